package http

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/wire/httpapi"
)

// maxCommand is what Linux allows in the one argument of bash -c.
const maxCommand = 128<<10 - 1

// quote makes one word of bash that stands for exactly text. Bytes that JSON
// cannot carry are spelled out.
func quote(text string) string {
	if utf8.ValidString(text) {
		return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
	}
	var b strings.Builder
	for i := range len(text) {
		if c := text[i]; c >= utf8.RuneSelf || c == '\'' || c == '\\' {
			fmt.Fprintf(&b, `\x%02x`, c)
		} else {
			b.WriteByte(c)
		}
	}
	return "$'" + b.String() + "'"
}

// A mark tells our own words in a command's output from the command's.
type mark string

func newMark() mark { return mark("sandseam-" + rand.Text()) }

// fail defines the shell function "fail CODES MESSAGE", where CODES are those of
// package httpapi, with commas between.
func (m mark) fail() string {
	return `fail() { printf '` + string(m) + `!%s %s' "$1" "$2" >&2; exit 127; }; `
}

// failure returns what a call of fail said, if there was one.
func (m mark) failure(stderr string) error {
	_, said, found := strings.Cut(stderr, string(m)+"!")
	if !found {
		return nil
	}
	codes, message, _ := strings.Cut(said, " ")
	return &httpapi.Error{Message: message, Also: strings.Split(codes, ",")}
}

// launch runs "$@" in its own place, or says why it cannot.
const launch = `case $1 in */*) p=$1;; *) p=$(type -P -- "$1");; esac
[[ -e $p ]] || fail program,not_found "program \"$1\": not found"
[[ -x $p && ! -d $p ]] || fail program,permission "program \"$1\": permission denied"
exec -- "$@"`

// commandText puts all of cmd in the command, since a daemon may ignore env, and
// takes cwd to lie in the workspace. Each stream starts with m, so that the loss
// of its head shows.
func commandText(cmd driver.Cmd, m mark, stdin *upload) string {
	var b strings.Builder
	b.WriteString(m.fail() + "exec </dev/null; ")
	if stdin.parts > 0 {
		fmt.Fprintf(&b, `cat %s/part-* >%[1]s/whole && exec <%[1]s/whole && rm -r %[1]s || fail unavailable 'cannot prepare the standard input'; `, quote(stdin.dir))
	}
	if dir := cmd.Dir; dir != "" {
		if !strings.HasPrefix(dir, "/") {
			dir = "./" + dir
		}
		fmt.Fprintf(&b, `set -- %s; cd -P "$1" 2>/dev/null || { [[ -d $1 ]] && fail permission "directory \"$1\": permission denied"; fail not_found "directory \"$1\": no such directory"; }; `, quote(dir))
	}
	fmt.Fprintf(&b, "printf %s; printf %[1]s >&2; exec env", m)
	for _, name := range cmd.Unset {
		// No variable has such a name, and env would refuse it.
		if name != "" && !strings.Contains(name, "=") {
			b.WriteString(" -u " + quote(name))
		}
	}
	b.WriteString(" --")
	for _, name := range slices.Sorted(maps.Keys(cmd.Env)) {
		b.WriteString(" " + quote(name+"=") + quote(cmd.Env[name]))
	}
	if cmd.Script != "" {
		b.WriteString(` "$BASH" -c -- ` + quote(cmd.Script) + " bash")
	} else {
		// With -p, bash runs no BASH_ENV and imports no function.
		b.WriteString(` "$BASH" -pc ` + quote(m.fail()+launch) + " bash")
		for _, arg := range cmd.Args {
			b.WriteString(" " + quote(arg))
		}
	}
	return b.String()
}

func checkPlain(cmd driver.Cmd) error {
	const remedy = "use the WebSocket"
	switch {
	case cmd.TTY:
		return beyondPlain("terminals", remedy)
	case cmd.User != "":
		return beyondPlain("other users", remedy)
	case cmd.Login:
		return beyondPlain("login shells", "run bash -l, or "+remedy)
	case cmd.Started != nil:
		return beyondPlain("word of a command before its end", "call Run, or "+remedy)
	}
	return nil
}

// Standard input travels before the command, so it must end without it.
const (
	maxInput  = 64 << 20
	inputWait = 5 * time.Second
)

// takeInput uploads all of r, unless that is nil or empty.
func (u *upload) takeInput(r io.Reader) error {
	if r == nil {
		return nil
	}
	var data []byte
	read := make(chan error, 1)
	go func() {
		var err error
		data, err = io.ReadAll(io.LimitReader(r, maxInput+1))
		read <- err
	}()
	select {
	case <-u.ctx.Done():
		return u.ctx.Err()
	case <-time.After(inputWait):
		return beyondPlain("streamed input", fmt.Sprintf("nothing ran, as standard input did not end within %v: give a file or /dev/null, or use the WebSocket", inputWait))
	case err := <-read:
		if err != nil || len(data) == 0 {
			return err
		}
	}
	if len(data) > maxInput {
		return invalid("the plain protocol takes %d MiB of standard input: write a file, and redirect from it", maxInput>>20)
	}
	if _, err := u.Write(data); err != nil {
		return err
	}
	return u.flush()
}

// Run implements [driver.Commands]. Output arrives at the command's end, as text.
func (s *session) Run(ctx context.Context, cmd driver.Cmd) (driver.Exit, error) {
	exit := driver.Exit{ExitCode: -1}
	if err := checkPlain(cmd); err != nil {
		return exit, err
	}
	stdin := s.newUpload(ctx)
	if err := stdin.takeInput(cmd.Stdin); err != nil {
		return exit, stdin.abandon(err)
	}
	m, began := newMark(), time.Now()
	res, err := s.exec(ctx, false, commandText(cmd, m, stdin), cmd.Timeout)
	if err = cmp.Or(err, m.failure(res.Stderr)); err != nil {
		return exit, stdin.abandon(err)
	}
	exit.Duration = time.Since(began)
	if res.ExitCode != nil {
		exit.ExitCode = *res.ExitCode
	} else if res.Signal > 0 {
		exit.ExitCode, exit.Signal = 128+res.Signal, driver.Signal(res.Signal)
	}
	err = cmp.Or(deliver(cmd.Stdout, "stdout", res.Stdout, res.StdoutDropped, m), deliver(cmd.Stderr, "stderr", res.Stderr, res.StderrDropped, m))
	if res.TimedOut {
		return exit, cmp.Or(ctx.Err(), driver.ErrTimeout)
	}
	return exit, err
}

// deliver writes what the daemon kept of a stream, and fails if that is not all.
func deliver(w io.Writer, name, text string, dropped int64, m mark) error {
	before, after, whole := strings.Cut(text, string(m))
	if w == nil || text == "" {
		return nil
	}
	if _, err := io.WriteString(w, before+after); err != nil {
		return err
	}
	if !whole || dropped > 0 {
		return driver.Errorf(driver.ErrNoCapacity, "the command ran, but the daemon kept only %d bytes of its %s: redirect that to a file, and read the file", len(before)+len(after), name)
	}
	return nil
}

func (s *session) exec(ctx context.Context, harmless bool, command string, timeout time.Duration) (httpapi.PlainResult, error) {
	if len(command) > maxCommand {
		return httpapi.PlainResult{}, invalid("with its quoting the command has %d bytes, and the plain protocol takes %d: put large data in a file", len(command), maxCommand)
	}
	// A daemon may let a command run on when its request is given up.
	if deadline, ok := ctx.Deadline(); ok {
		if left := max(time.Until(deadline), 0) + time.Second; timeout == 0 || left < timeout {
			timeout = left
		}
	}
	req := httpapi.PlainExec{Command: command, TimeoutSecs: uint64(timeout / time.Second)}
	if timeout%time.Second != 0 {
		req.TimeoutSecs++
	}
	var reply struct {
		httpapi.PlainResult
		httpapi.PlainDone
		// Every result has this field, and other JSON that a proxy may send does not.
		TimedOut *bool `json:"timed_out"`
	}
	err := s.post(ctx, "exec", harmless, req, &reply)
	if err = cmp.Or(err, s.failure(reply.PlainDone)); err != nil {
		return httpapi.PlainResult{}, err
	}
	if reply.TimedOut == nil {
		return httpapi.PlainResult{}, s.c.garbled(request{harmless: harmless}, "its reply is no command's result")
	}
	reply.PlainResult.TimedOut = *reply.TimedOut
	return reply.PlainResult, nil
}

// helper runs a script of ours in the workspace, with args as $1 and so on, and
// returns its output.
func (s *session) helper(ctx context.Context, harmless bool, script string, args ...string) (string, error) {
	m := newMark()
	text := m.fail() + "export LC_ALL=C; unset CDPATH; shopt -s dotglob nullglob; set -e --"
	for _, arg := range args {
		text += " " + quote(arg)
	}
	res, err := s.exec(ctx, harmless, text+"\n"+script, 0)
	if err = cmp.Or(err, m.failure(res.Stderr)); err != nil {
		return "", err
	}
	if res.ExitCode != nil && *res.ExitCode == 0 {
		return res.Stdout, nil
	}
	e := &httpapi.Error{Message: cmp.Or(strings.TrimSpace(res.Stderr), "the shell in the sandbox was ended")}
	for text, code := range map[string]string{
		"No such file or directory": "not_found", "Permission denied": "permission", "Read-only file system": "permission",
		"Not a directory": "invalid", "No space left on device": "no_capacity",
	} {
		if strings.HasSuffix(e.Message, text) {
			e.Code = code
		}
	}
	if strings.Contains(e.Message, "command not found") {
		return "", driver.Errorf(errors.ErrUnsupported, "the plain protocol needs coreutils, tar and gzip in the sandbox for this: %w", e)
	}
	return "", e
}

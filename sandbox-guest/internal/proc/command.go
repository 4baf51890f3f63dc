//go:build linux

package proc

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandseam/sandseam/sandbox-guest/internal/account"
	"github.com/sandseam/sandseam/sandbox/driver"
)

const (
	defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/usr/local/go/bin"
	// maxArg is a little under the most that Linux allows in one argument.
	maxArg = 127 << 10
)

// nonInteractive keeps programs from waiting for a person who is not there.
var nonInteractive = []string{
	"PAGER=cat", "GIT_PAGER=cat", "EDITOR=true", "VISUAL=true", "GIT_EDITOR=true",
	"GIT_TERMINAL_PROMPT=0", "DEBIAN_FRONTEND=noninteractive",
}

func (r *Runner) buildEnv(u *account.User, tty bool, unset []string, set map[string]string) []string {
	env := map[string]string{"PATH": defaultPath}
	if r.shell != "" {
		env["SHELL"] = r.shell
	}
	defaults := nonInteractive
	if tty {
		env["LANG"], defaults = "C.UTF-8", []string{"TERM=xterm-256color"}
	}
	for _, pair := range slices.Concat(r.cfg.ImageEnv, defaults) {
		name, value, _ := strings.Cut(pair, "=")
		env[name] = value
	}
	env["HOME"], env["USER"], env["LOGNAME"] = u.Home, u.Name, u.Name
	maps.Copy(env, r.cfg.SpecEnv)
	for _, name := range unset {
		delete(env, name)
	}
	maps.Copy(env, set)
	list := make([]string, 0, len(env))
	for name, value := range env {
		list = append(list, name+"="+value)
	}
	slices.Sort(list)
	return list
}

// A command is a Cmd with everything looked up.
type command struct {
	user         *account.User
	program, dir string
	args, env    []string
}

func (r *Runner) resolve(cmd driver.Cmd) (c command, err error) {
	if c.user, err = r.cfg.Users.Find(cmd.User); err != nil {
		return c, err
	}
	c.dir, c.env, c.args = r.cfg.Workspace, r.baseEnv, cmd.Args
	if cmd.Dir != "" {
		c.dir = Join(c.dir, cmd.Dir)
	}
	if c.user != r.cfg.Users.Default || cmd.TTY || len(cmd.Env)+len(cmd.Unset) > 0 {
		c.env = r.buildEnv(c.user, cmd.TTY, cmd.Unset, cmd.Env)
	}
	err = c.user.Do(func() (err error) {
		if len(cmd.Args) > 0 && !cmd.Login {
			c.program, err = lookPath(cmd.Args[0], pathOf(c.env), c.dir)
			return err
		}
		// Looked up each time, as bash may have been installed since.
		if c.program = findShell(pathOf(r.baseEnv)); c.program == "" {
			return programError(fs.ErrNotExist, "the sandbox has no shell, neither bash nor sh: use Args without Login, or another image")
		}
		c.args = shellArgs(path.Base(c.program), cmd)
		return nil
	})
	return c, err
}

// findShell finds the sandbox's shell even if its PATH leaves it out.
func findShell(search string) string {
	for _, shell := range []string{"bash", "sh"} {
		if program, err := lookPath(shell, search+":"+defaultPath, "/"); err == nil {
			return program
		}
	}
	return ""
}

// Join starts a relative name at dir. It does not clean the result, which would
// change the meaning of ".." after a symlink.
func Join(dir, name string) string {
	if path.IsAbs(name) {
		return name
	}
	return dir + "/" + name
}

func shellArgs(shell string, cmd driver.Cmd) []string {
	args := []string{shell, "-c", "--"}
	if cmd.Login {
		args[1] = "-lc"
	}
	switch {
	case len(cmd.Args) > 0:
		return append(append(args, `exec "$@"`, shell), cmd.Args...)
	case len(cmd.Script) <= maxArg:
		return append(args, cmd.Script)
	}
	// A long script goes in pieces, which the shell joins and then forgets.
	var pieces []string
	text := `eval "set --;`
	for piece := range slices.Chunk([]byte(cmd.Script), maxArg) {
		pieces = append(pieces, string(piece))
		text += fmt.Sprintf("${%d}", len(pieces))
	}
	return append(append(args, text+`"`, shell), pieces...)
}

func pathOf(env []string) string {
	for _, pair := range env {
		if value, ok := strings.CutPrefix(pair, "PATH="); ok {
			return value
		}
	}
	return defaultPath
}

// lookPath is exec.LookPath for another PATH and directory than the guest's own.
func lookPath(name, search, dir string) (string, error) {
	if strings.Contains(name, "/") {
		return name, nil
	}
	denied := ""
	for entry := range strings.SplitSeq(search, ":") {
		file := Join(dir, cmp.Or(entry, ".")+"/"+name)
		var st unix.Stat_t
		if unix.Stat(file, &st) != nil || st.Mode&unix.S_IFMT == unix.S_IFDIR {
			continue
		}
		if unix.Faccessat(unix.AT_FDCWD, file, unix.X_OK, unix.AT_EACCESS) == nil {
			return file, nil
		}
		denied = cmp.Or(denied, file)
	}
	if denied != "" {
		return "", programError(fs.ErrPermission, "program %q is not executable", denied)
	}
	return "", programError(fs.ErrNotExist, "program %q is not in the sandbox's PATH (%s)", name, search)
}

func programError(cause error, format string, args ...any) error {
	return driver.Errorf(errors.Join(driver.ErrProgram, cause), format, args...)
}

// explain finds which part of c a failed fork or exec was about.
func (c command) explain(err error) error {
	var errno unix.Errno
	switch {
	case !errors.As(err, &errno):
		return err
	case errno == unix.EAGAIN || errno == unix.ENOMEM || errno == unix.EMFILE:
		return driver.Errorf(driver.ErrNoCapacity, "cannot start %q: the sandbox is at its limit of processes, files or memory (%w)", c.args[0], errno)
	case errno == unix.E2BIG:
		return driver.Errorf(fs.ErrInvalid, "cannot start %q: an argument or variable is longer than 128 KiB, or there are too many: pass large data on Stdin", c.args[0])
	}
	return c.user.Do(func() error {
		if err := unix.Faccessat(unix.AT_FDCWD, c.dir+"/.", unix.X_OK, unix.AT_EACCESS); err != nil {
			return fmt.Errorf("working directory %q: %w", c.dir, err)
		}
		hint := ""
		if errno == unix.ENOEXEC {
			hint = ": it is for another CPU, or a script with no #! line"
		} else if errno == unix.ENOENT && unix.Access(Join(c.dir, c.program), unix.F_OK) == nil {
			hint = ": its interpreter or loader is missing, or its #! line ends in CRLF"
		}
		return programError(errno, "program %q: %v%s", c.program, errno, hint)
	})
}

// describe returns the start of cmd, for listings.
func describe(cmd driver.Cmd) string {
	const most = 256
	text := cmp.Or(cmd.Script, strings.Join(cmd.Args, " "))
	if len(text) > most {
		return strings.ToValidUTF8(text[:most], "") + "…"
	}
	return text
}

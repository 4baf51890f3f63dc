//go:build linux

package daemon

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	remote "github.com/sandseam/sandseam/sandbox-http"
	"github.com/sandseam/sandseam/sandbox/seed"
	"github.com/sandseam/sandseam/test/internal/need"
)

// gitFlags let the daemon clone from the test's own server.
var gitFlags = []string{"--allow-git-private"}

// fetchOnly is an injected transport that cannot upgrade.
type fetchOnly struct{ http.Transport }

func (f *fetchOnly) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Header.Get("Upgrade") != "" {
		return nil, errors.New("there is no WebSocket here")
	}
	return f.Transport.RoundTrip(r)
}

func TestPlain(t *testing.T) {
	t.Parallel()
	for daemon, url := range map[string]string{"sandboxd": startDaemon(t, gitFlags...).url(), "stand-in": startStandIn(t)} {
		transport := &fetchOnly{}
		t.Cleanup(transport.CloseIdleConnections)
		p := connect(t, remote.Options{URL: url, Plain: true, Transport: transport})
		for name, check := range map[string]func(*testing.T, *sandbox.Sandbox){
			"commands": plainCommands, "text": plainText, "files": plainFiles, "seeds": plainSeeds, "git": gitSeed, "refusals": plainRefusals,
		} {
			t.Run(daemon+"/"+name, func(t *testing.T) {
				check(t, create(t, p, sandbox.Spec{Name: name, Keep: true}))
			})
		}
		t.Run(daemon+"/kept", func(t *testing.T) {
			first := create(t, p, sandbox.Spec{Name: "kept", Keep: true})
			output(t, first, "echo x >.f")
			require.NoError(t, first.Close())
			_, err := p.Create(t.Context(), sandbox.Spec{Name: "kept", Keep: true})
			require.ErrorIs(t, err, fs.ErrExist)
			again, err := p.Open(t.Context(), "kept")
			require.NoError(t, err)
			assert.Equal(t, "x\n", contents(t, again, ".f"))
		})
	}
}

func plainCommands(t *testing.T, sb *sandbox.Sandbox) {
	run := func(cmd sandbox.Cmd) (sandbox.Result, error) { return sb.Run(t.Context(), cmd) }
	res, err := run(sandbox.Cmd{Script: "cat; echo $0 $# $PWD; printf é >&2; exit 127"})
	require.NoError(t, err)
	assert.Equal(t, []any{127, "bash 0 " + sb.Workspace() + "\n", "é"}, []any{res.ExitCode, string(res.Stdout), string(res.Stderr)})

	for _, input := range [][]byte{{}, noise(1<<20 + 1)} {
		res, err = run(sandbox.Cmd{Script: "ls -A; sha256sum", Stdin: bytes.NewReader(input)})
		require.NoError(t, err)
		assert.Equal(t, fmt.Sprintf("%x  -\n", sha256.Sum256(input)), string(res.Stdout))
	}

	res, err = run(sandbox.Cmd{Script: "kill -KILL $$"})
	require.NoError(t, err)
	assert.Contains(t, []sandbox.Exit{{ExitCode: -1}, {ExitCode: 137, Signal: 9}}, sandbox.Exit{ExitCode: res.ExitCode, Signal: res.Signal})

	_, err = run(sandbox.Cmd{Script: "sleep 600", Timeout: time.Millisecond})
	require.ErrorIs(t, err, sandbox.ErrTimeout)
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	_, err = sb.Run(ctx, sandbox.Cmd{Script: "sleep 600"})
	require.ErrorIs(t, err, context.DeadlineExceeded)

	output(t, sb, "mkdir -- -; echo >text")
	for dir, want := range map[string]string{"-": sb.Workspace() + "/-\n", "/usr": "/usr\n"} {
		res, err = run(sandbox.Cmd{Args: []string{"pwd"}, Dir: dir})
		require.NoError(t, err)
		assert.Equal(t, want, string(res.Stdout))
	}
	_, err = run(sandbox.Cmd{Script: "touch ran", Dir: "absent"})
	require.ErrorIs(t, err, fs.ErrNotExist)
	assert.ErrorContains(t, err, "absent")
	for program, class := range map[string]error{"no-such-program": fs.ErrNotExist, "cd": fs.ErrNotExist, "./text": fs.ErrPermission} {
		_, err = run(sandbox.Cmd{Args: []string{program}})
		require.ErrorIs(t, err, sandbox.ErrProgram)
		require.ErrorIs(t, err, class)
		assert.ErrorContains(t, err, program)
	}

	// Output that the daemon cuts is never passed off as whole.
	res, err = run(sandbox.Cmd{Script: "seq 300000; exit 4"})
	require.ErrorIs(t, err, sandbox.ErrNoCapacity)
	assert.Equal(t, 4, res.ExitCode)
	assert.True(t, bytes.HasSuffix(res.Stdout, []byte("\n300000\n")))
}

func plainText(t *testing.T, sb *sandbox.Sandbox) {
	for _, text := range []string{"", "a  b", `'; touch ran; '`, "$(touch ran) `touch ran` $HOME * ~ \\", "-n\n\r\n", "é\"<&>", "\xff'\\x41"} {
		_, err := sb.Run(t.Context(), sandbox.Cmd{
			Args: []string{"sh", "-c", `printf '%s|%s|%s' "$1" "$V" "${HOME-unset}" >out`, "sh", text}, Env: map[string]string{"V": text}, Unset: []string{"HOME"},
		})
		require.NoError(t, err)
		assert.Equal(t, text+"|"+text+"|unset", contents(t, sb, "out"))
	}
	res, err := sb.Run(t.Context(), sandbox.Cmd{Args: []string{"printenv", "--", "-$(touch ran); x"}, Env: map[string]string{"-$(touch ran); x": "odd"}})
	require.NoError(t, err)
	assert.Equal(t, "odd\n", string(res.Stdout))
	assert.Equal(t, "out\n", output(t, sb, "ls -A"))
}

func plainFiles(t *testing.T, sb *sandbox.Sandbox) {
	ctx := t.Context()
	const odd = "d/-it's $(a) *\n"
	for name, size := range map[string]int{"empty": 0, "workspace/small": 5000, "part": 1 << 20, odd: 2<<20 + 1} {
		data := noise(size)
		require.NoError(t, sb.WriteFile(ctx, name, data, 0))
		assert.True(t, string(data) == contents(t, sb, sb.Workspace()+"/"+name), name)
	}
	require.NoError(t, sb.WriteFile(ctx, "bin/run", []byte("#!/bin/sh\necho ran"), 0o750))
	assert.Equal(t, "ran\n", output(t, sb, "bin/run; ln -s bin/run link"))
	require.NoError(t, sb.WriteFile(ctx, "link", []byte("0123456789"), 0o600))
	info, err := sb.Stat(ctx, "link")
	require.NoError(t, err)
	assert.Equal(t, []any{"link", fs.FileMode(0o750), int64(10)}, []any{info.Name, info.Mode, info.Size})
	info, err = sb.Lstat(ctx, "link")
	require.NoError(t, err)
	assert.Equal(t, []any{fs.ModeSymlink, "bin/run"}, []any{info.Mode.Type(), info.Link})
	var part strings.Builder
	require.NoError(t, sb.ReadRange(ctx, "link", 7, 5, &part))
	assert.Equal(t, "789", part.String())

	broken := io.MultiReader(bytes.NewReader(noise(2<<20)), iotest.ErrReader(io.ErrClosedPipe))
	require.ErrorIs(t, sb.WriteFrom(ctx, "link", broken, 0), io.ErrClosedPipe)
	assert.Equal(t, "0123456789", contents(t, sb, "link"))
	require.ErrorIs(t, sb.WriteFile(ctx, "bin", nil, 0o600), fs.ErrInvalid)
	_, err = sb.ReadFile(ctx, "absent")
	require.ErrorIs(t, err, fs.ErrNotExist)
	_, err = sb.Stat(ctx, "absent")
	require.ErrorIs(t, err, fs.ErrNotExist)
	assert.Equal(t, "bin d empty link part workspace\n", output(t, sb, "echo $(ls -A)"), "nothing is left of the uploads")
}

func plainSeeds(t *testing.T, sb *sandbox.Sandbox) {
	ctx, dir := t.Context(), t.TempDir()
	require.NoError(t, os.WriteFile(dir+"/a", []byte("first"), 0o755))
	archive, err := exec.Command("tar", "-czf", "-", "-C", dir, ".").Output()
	require.NoError(t, err)
	require.NoError(t, seed.Tar(ctx, sb, bytes.NewReader(archive), seed.Options{}))
	assert.Equal(t, "first", output(t, sb, "test -x a && cat a"))
	require.ErrorIs(t, seed.Tar(ctx, sb, bytes.NewReader(archive), seed.Options{}), fs.ErrExist)

	files := map[string]seed.File{"a": {Data: []byte("second")}, "0/l": {Link: "../a"}, "ro": {Mode: fs.ModeDir | 0o555}, "ro/suid": {Mode: fs.ModeSetuid | 0o755}}
	require.ErrorIs(t, seed.Files(ctx, sb, files, seed.Options{}), fs.ErrExist)
	assert.Equal(t, "a\nfirst", output(t, sb, "ls -A; cat a"), "a conflict changes nothing")
	require.NoError(t, seed.Files(ctx, sb, files, seed.Options{Overwrite: true}))
	assert.Equal(t, "second555\n755\n", output(t, sb, "cat 0/l; stat -c %a ro ro/suid"))
	require.NoError(t, seed.Files(ctx, sb, map[string]seed.File{"0/more": {}}, seed.Options{}))
	require.ErrorIs(t, seed.Files(ctx, sb, map[string]seed.File{"0/l/x": {}}, seed.Options{Overwrite: true}), fs.ErrExist)

	large := noise(2 << 20)
	require.NoError(t, os.WriteFile(dir+"/large", large, 0o644))
	require.NoError(t, seed.Dir(ctx, sb, dir, seed.DirOptions{Into: "new/dir"}))
	assert.True(t, string(large) == contents(t, sb, "new/dir/large"))
	require.ErrorIs(t, seed.Dir(ctx, sb, dir, seed.DirOptions{Into: "new"}), fs.ErrExist)
	assert.Equal(t, "0 a new ro\n", output(t, sb, "echo $(ls -A)"))
}

// serveGit serves a repository with one file, README.
func serveGit(t *testing.T) string {
	git, err := exec.LookPath("git")
	if err != nil {
		need.Lacks(t, "git")
	}
	dir := t.TempDir()
	cmd := exec.Command("sh", "-ec", "git init -q repo; cd repo; echo hello >README; git add .; git -c user.name=t -c user.email=t@example.invalid commit -qm one")
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "GIT_CONFIG_GLOBAL=/dev/null")
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	s := httptest.NewServer(&cgi.Handler{Path: git, Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + dir, "GIT_HTTP_EXPORT_ALL=1"}, Stderr: io.Discard})
	t.Cleanup(s.Close)
	return s.URL + "/repo/.git"
}

func gitSeed(t *testing.T, sb *sandbox.Sandbox) {
	repo := serveGit(t)
	require.Error(t, remote.SeedGit(t.Context(), sb, repo+"-absent"))
	require.NoError(t, remote.SeedGit(t.Context(), sb, repo))
	assert.Equal(t, "hello\n", contents(t, sb, "README"))
}

func plainRefusals(t *testing.T, sb *sandbox.Sandbox) {
	ctx, caps := t.Context(), sb.Capabilities()
	assert.True(t, caps.Commands)
	assert.False(t, caps.Detach || caps.Terminals || caps.Ports || caps.Search || caps.Users)
	endless, w := io.Pipe()
	defer w.Close()
	for _, cmd := range []sandbox.Cmd{{Stdin: endless}, {TTY: true}, {User: "0"}, {Login: true}} {
		cmd.Script = "touch ran"
		_, err := sb.Run(ctx, cmd)
		require.ErrorIs(t, err, errors.ErrUnsupported)
	}
	for _, detach := range []bool{false, true} {
		_, err := sb.Start(ctx, sandbox.Cmd{Script: "touch ran", Detach: detach})
		require.ErrorIs(t, err, errors.ErrUnsupported)
	}
	_, err := sb.Run(ctx, sandbox.Cmd{Script: "touch ran #" + strings.Repeat("x", 128<<10)})
	require.ErrorIs(t, err, fs.ErrInvalid)
	for _, err := range []error{
		sb.WriteFile(ctx, "/tmp/f", nil, 0), sb.WriteFile(ctx, "a/../f", nil, 0), sb.WriteFile(ctx, "\xff", nil, 0),
		sb.As("0").WriteFile(ctx, "f", nil, 0), sb.Append(ctx, "f", strings.NewReader("x")), sb.Mkdir(ctx, "d", 0),
	} {
		require.ErrorIs(t, err, errors.ErrUnsupported)
	}
	assert.Empty(t, output(t, sb, "ls -A"))
}

func TestADaemonWithOnlyThePlainProtocol(t *testing.T) {
	t.Parallel()
	ctx, url := t.Context(), startStandIn(t)
	_, err := connect(t, remote.Options{URL: url}).Create(ctx, sandbox.Spec{})
	require.ErrorIs(t, err, errors.ErrUnsupported)
	assert.ErrorContains(t, err, "plain=true")

	p := connect(t, remote.Options{URL: url, Plain: true})
	asked := reflect.ValueOf(sandbox.Spec{
		TTL: time.Hour, IdleTimeout: time.Hour, Labels: map[string]string{"a": "b"}, Image: "i", Platform: "linux/amd64", Workspace: "/w", User: "u",
		Env: map[string]string{"A": "b"}, Mounts: []sandbox.Mount{{Kind: sandbox.MountTmpfs, Target: "/t"}}, Network: sandbox.NetworkNone,
		Limits: sandbox.Limits{CPUs: 1}, Isolation: sandbox.IsolationNamespace,
	})
	// By reflection, so that a new field of Spec cannot be ignored unnoticed.
	for field, value := range asked.Fields() {
		// Scratch only permits something, so it may go unused.
		if !slices.Contains([]string{"Name", "Keep", "Progress", "Scratch"}, field.Name) {
			spec := sandbox.Spec{Keep: true}
			reflect.ValueOf(&spec).Elem().FieldByIndex(field.Index).Set(value)
			_, err = p.Create(ctx, spec)
			require.ErrorIs(t, err, errors.ErrUnsupported, field.Name)
			assert.ErrorContains(t, err, field.Name)
		}
	}
	_, err = p.Create(ctx, sandbox.Spec{})
	require.ErrorIs(t, err, errors.ErrUnsupported)
	assert.ErrorContains(t, err, "Keep")

	sb := create(t, p, sandbox.Spec{Keep: true})
	assert.Equal(t, sandbox.IsolationNone, sb.Capabilities().Isolation)
	_, listErr := p.List(ctx)
	_, pruneErr := p.Prune(ctx)
	for _, err := range []error{listErr, pruneErr, p.Destroy(ctx, sb.Name()), sb.Destroy(ctx), sb.Pause(ctx)} {
		require.ErrorIs(t, err, errors.ErrUnsupported)
	}
}

func TestUnderNode(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("node"); err != nil {
		need.Lacks(t, "Node.js")
	}
	program := filepath.Join(t.TempDir(), "worker.wasm")
	require.NoError(t, build(program, "testdata/wasm", "GOOS=js", "GOARCH=wasm"))
	root, err := exec.Command("go", "env", "GOROOT").Output()
	require.NoError(t, err)
	other := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("a redirect was followed") }))
	defer other.Close()
	redirect := httptest.NewServer(http.RedirectHandler(other.URL, http.StatusTemporaryRedirect))
	defer redirect.Close()
	d, repo := startDaemon(t, gitFlags...), serveGit(t)

	// Go uses fetch for an injected http.Transport only if the runtime is not called node.
	for name, transport := range map[string]string{"node": "own", "worker": "injected"} {
		ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
		cmd := exec.CommandContext(ctx, "node", strings.TrimSpace(string(root))+"/lib/wasm/wasm_exec_node.js", program, transport, d.url(), repo, redirect.URL)
		cmd.Args[0], cmd.Env = name, []string{"SANDSEAM_TOKEN=" + token}
		out, err := cmd.CombinedOutput()
		cancel()
		require.NoError(t, err, "%s", out)
		assert.Equal(t, `run: 3 "hello\nseeded it's $text" "oops\n"
read: true
missing: true
deadline: true
ports: true
left: 0
redirect: true
`, string(out), name)
	}
}

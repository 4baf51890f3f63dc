//go:build linux

package main

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/creack/pty"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// A console is a terminal with a program on it.
type console struct {
	*testing.T
	cmd         *exec.Cmd
	master, tty *os.File
	before      unix.Termios

	mu     sync.Mutex
	output strings.Builder
}

func onConsole(t *testing.T, cmd *exec.Cmd) *console {
	master, tty, err := pty.Open()
	require.NoError(t, err)
	t.Cleanup(func() { tty.Close(); master.Close() })
	c := &console{T: t, cmd: cmd, master: master, tty: tty}
	c.resize(30, 100)
	c.before = c.modes()
	cmd.Env = append(cmd.Env, "TERM=vt220")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = tty, tty, tty
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	require.NoError(t, cmd.Start())
	go func() { _, _ = io.Copy(c, master) }()
	return c
}

func (c *console) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.output.Write(p)
}

func (c *console) text() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.output.String()
}

func (c *console) expect(pattern string) {
	c.Helper()
	eventually(c.T, pattern, c.text)
}

func (c *console) send(keys string) {
	_, err := c.master.WriteString(keys)
	require.NoError(c, err)
}

func (c *console) resize(rows, cols uint16) {
	require.NoError(c, pty.Setsize(c.master, &pty.Winsize{Rows: rows, Cols: cols}))
}

func (c *console) modes() unix.Termios {
	modes, err := unix.IoctlGetTermios(int(c.tty.Fd()), unix.TCGETS)
	require.NoError(c, err)
	return *modes
}

// ends waits for that exit status, and a terminal that is as it was.
func (c *console) ends(status int) {
	c.Helper()
	require.Equal(c, status, exitCode(c.cmd), c.text())
	require.Equal(c, c.before, c.modes())
}

func TestTTYFeelsLikeSSH(t *testing.T) {
	c := onConsole(t, newBackend(t).command("run", "-t", "--", "sh", "-c",
		`trap 'stty size' WINCH; trap 'echo caught; exit 9' INT; echo "$TERM $(stty size)"; while :; do sleep 0.05; done`))
	c.expect("vt220 30 100\r\n")
	require.Zero(t, c.modes().Lflag&(unix.ICANON|unix.ECHO|unix.ISIG))
	c.resize(40, 120)
	c.expect("40 120\r\n")
	c.send("\x03")
	c.expect("caught")
	c.ends(9)
}

func TestTerminalIsRestored(t *testing.T) {
	b := newBackend(t)
	b.ok("create", "box")
	fullScreen := func(flags ...string) *console {
		args := append(append([]string{"exec", "box", "-t"}, flags...), "--", "sh", "-c", `printf '\033[?1049hup'; sleep 600`)
		c := onConsole(t, b.command(args...))
		c.expect("up")
		return c
	}
	for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT} {
		c := fullScreen()
		require.NoError(t, c.cmd.Process.Signal(sig))
		c.ends(128 + int(sig))
		c.expect(`\[\?1049l`)
	}
	c := fullScreen("--timeout", "3s")
	c.ends(124)
	c.expect(`\[\?1049l.*timed out.*\r\n`)

	onConsole(t, b.command("exec", "box", "-t", "--", "no-such-program")).ends(127)

	c = fullScreen()
	b.ok("rm", "box")
	_ = c.cmd.Wait() // either the command's death or the sandbox's is heard of first
	require.Equal(t, c.before, c.modes())
}

func TestTerminalWithoutTTYFlag(t *testing.T) {
	b := newBackend(t)
	onConsole(t, b.command("run", "--", "true")).ends(0)

	c := onConsole(t, b.command("run", "--", "sh", "-c", "test -t 0 || tr a-z A-Z"))
	c.send("typed\n\x04")
	c.expect("TYPED")
	c.ends(0)

	// A job in the background is not stopped for reading the terminal.
	job := b.command()
	job.Path, job.Args = "/bin/sh", []string{"sh", "-mc", "sandseam run -- sleep 0.5 & wait $!"}
	onConsole(t, job).ends(0)
}

func TestProgressShowsOnATerminal(t *testing.T) {
	archive := filepath.Join(t.TempDir(), "slow.tar")
	require.NoError(t, unix.Mkfifo(archive, 0o600))
	writer, err := os.OpenFile(archive, os.O_RDWR, 0)
	require.NoError(t, err)
	defer writer.Close()
	b := newBackend(t)
	c := onConsole(t, b.command("create", "box", "--tar", archive))
	c.expect(`\w \(\d+s\)`)
	c.send("\x03")
	c.ends(130)
	c.expect(`\r\x1b\[K\z`)
	b.requireEmpty()
}

func TestLessInTmux(t *testing.T) {
	need(t, "tmux", "less")
	b := newBackend(t)
	b.ok("create", "box")
	b.ok("exec", "box", "--", "sh", "-c", "seq -f 'line %g' 500 >lines")

	socket := filepath.Join(t.TempDir(), "tmux")
	tmux := func(args ...string) string {
		cmd := exec.Command("tmux", append([]string{"-S", socket, "-f", os.DevNull}, args...)...)
		cmd.Env = b.command().Env
		out, err := cmd.CombinedOutput()
		require.NoError(t, err, string(out))
		return string(out)
	}
	expect := func(pattern string) {
		t.Helper()
		eventually(t, pattern, func() string { return tmux("capture-pane", "-p") })
	}
	tmux("new-session", "-d", "-x", "80", "-y", "24", "sh", "-c",
		`before=$(stty -g); TERM=screen sandseam shell box; echo "status $?"; [ "$before" = "$(stty -g)" ] && echo restored; cat`)
	defer tmux("kill-server")

	expect(`\S`)
	tmux("send-keys", "less lines", "Enter")
	expect(`line 23\nlines`)
	tmux("send-keys", "/^line 300", "Enter")
	expect(`\Aline 300\n(.*\n){22}:`)
	tmux("resize-window", "-y", "40")
	expect(`\A(line \d+\n){39}:`)
	tmux("send-keys", "q")
	expect(`less lines\n.+\n`)
	tmux("send-keys", "echo $((6*7)); sleep 600", "Enter")
	expect(`\n42\n`)
	tmux("send-keys", "C-c")
	expect(`\^C\n.+\n`)
	tmux("send-keys", "exit 5", "Enter")
	expect(`status 5\nrestored`)
}

package docker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"os/exec"
	"strings"
	"time"
)

// sshDialer reaches an engine as the docker command does: through the user's
// own ssh, and `docker system dial-stdio` at the other end.
func sshDialer(host string) (func(context.Context, string, string) (net.Conn, error), error) {
	u, err := url.Parse(host)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	if _, has := u.User.Password(); has || u.Hostname() == "" || u.RawQuery != "" || u.Fragment != "" {
		return nil, errors.New("write ssh://[user@]host[:port][/path/to/socket]")
	}
	args := []string{"-T", "-o", "BatchMode=yes", "-o", "ConnectTimeout=30"}
	if user := u.User.Username(); user != "" {
		args = append(args, "-l", user)
	}
	if port := u.Port(); port != "" {
		args = append(args, "-p", port)
	}
	remote := "docker"
	if u.Path != "" && u.Path != "/" {
		remote += " --host '" + strings.ReplaceAll("unix://"+u.Path, "'", `'\''`) + "'"
	}
	args = append(args, "--", u.Hostname(), remote+" system dial-stdio")
	return func(context.Context, string, string) (net.Conn, error) { return startSSH(args) }, nil
}

// An sshConn is the standard input and output of ssh.
type sshConn struct {
	net.Conn
	cmd    *exec.Cmd
	said   complaint
	exited chan struct{}
}

func startSSH(args []string) (net.Conn, error) {
	ours, theirs := net.Pipe()
	c := &sshConn{Conn: ours, cmd: exec.Command("ssh", args...), exited: make(chan struct{})}
	// A ControlMaster that ssh leaves behind keeps the pipes open.
	c.cmd.Stdout, c.cmd.Stderr, c.cmd.WaitDelay = theirs, &c.said, time.Second
	stdin, err := c.cmd.StdinPipe()
	if err == nil {
		err = c.cmd.Start()
	}
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: "ssh", Err: err}
	}
	go func() { _, _ = io.Copy(stdin, theirs) }() // a failure shows as the end of the output
	go func() {
		if c.cmd.Wait() == nil {
			c.said = nil
		}
		close(c.exited)
		theirs.Close()
	}()
	return c, nil
}

// explain puts what ssh said in the place of a bare end of the stream.
func (c *sshConn) explain(n int, err error) (int, error) {
	if err == nil {
		return n, nil
	}
	select {
	case <-c.exited:
		if len(c.said) > 0 {
			err = &net.OpError{Op: "run", Net: "ssh", Err: fmt.Errorf("%s", c.said)}
		}
	default:
	}
	return n, err
}

func (c *sshConn) Read(p []byte) (int, error)  { return c.explain(c.Conn.Read(p)) }
func (c *sshConn) Write(p []byte) (int, error) { return c.explain(c.Conn.Write(p)) }

func (c *sshConn) Close() error {
	_ = c.cmd.Process.Kill() // it may have exited
	return c.Conn.Close()
}

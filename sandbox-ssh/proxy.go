package ssh

import (
	"context"
	"io"
	"net"
	"runtime"
	"sync"
	"time"

	"github.com/sandseam/sandseam/sandbox-ssh/internal/config"
)

// A proxy is the stream through a ProxyCommand.
type proxy struct {
	net.Conn
	stop func()
}

func startProxy(command string, stderr io.Writer) (net.Conn, error) {
	if runtime.GOOS != "windows" {
		command = "exec " + command // so that it is the process that we end
	}
	ctx, kill := context.WithCancel(context.Background())
	ours, theirs := net.Pipe()
	cmd := config.Shell(ctx, command)
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = theirs, stderr, time.Second
	stdin, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		kill()
		return nil, err
	}
	var running sync.WaitGroup
	running.Go(func() {
		_, _ = io.Copy(stdin, theirs) // a failure shows when the command exits
		stdin.Close()
	})
	running.Go(func() {
		_ = cmd.Wait() // its stderr says more than its status
		theirs.Close()
	})
	return &proxy{ours, func() {
		kill()
		running.Wait()
	}}, nil
}

func (p *proxy) Close() error {
	defer p.stop()
	return p.Conn.Close()
}

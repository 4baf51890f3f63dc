package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"strconv"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"github.com/sandseam/sandseam/sandbox"
)

// A route leads from a port on the host's loopback to one on the sandbox's.
type route struct{ host, guest int }

func parseRoute(word string) (route, error) {
	hostText, guestText, both := strings.Cut(word, ":")
	if !both {
		guestText = hostText
	}
	host, hostErr := strconv.ParseUint(hostText, 10, 16)
	guest, guestErr := strconv.ParseUint(guestText, 10, 16)
	if hostErr != nil || guestErr != nil || guest == 0 {
		return route{}, fmt.Errorf("bad port %q: write PORT or HOSTPORT:PORT, from 1 to 65535; only the loopback is ever bound", word)
	}
	return route{int(host), int(guest)}, nil
}

func (a *app) forwardVerb() *cobra.Command {
	return &cobra.Command{
		Use:   "forward NAME [HOSTPORT:]PORT...",
		Short: "Reach a sandbox's ports from this machine's loopback",
		Long: `Reach a sandbox's ports from 127.0.0.1 on this machine, until interrupted.
The sandbox needs no network. HOSTPORT 0 takes a free port.`,
		Example:           "  sandseam forward dev 3000 8443:443",
		Args:              arguments(2, -1),
		ValidArgsFunction: a.completeName,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			routes := make([]route, len(args)-1)
			for i, word := range args[1:] {
				if routes[i], err = parseRoute(word); err != nil {
					return err
				}
			}
			return a.withSandbox(cmd.Context(), args[0], func(sb *sandbox.Sandbox) error { return a.forward(cmd.Context(), sb, routes) })
		},
	}
}

func (a *app) forward(ctx context.Context, sb *sandbox.Sandbox, routes []route) error {
	if !sb.Capabilities().Ports {
		return fmt.Errorf("sandbox %s has no loopback of its own to forward to: make it with stronger --isolation, or --network open", sb.Name())
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var banner strings.Builder
	for _, r := range routes {
		listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: r.host})
		if err != nil {
			return fmt.Errorf("%w: choose another with HOSTPORT:%d, or 0:%[2]d for a free one", err, r.guest)
		}
		defer listener.Close()
		fmt.Fprintf(&banner, "forwarding %s to port %d of %s\n", listener.Addr(), r.guest, sb.Name())
		go func() {
			for {
				client, err := listener.AcceptTCP()
				if err != nil {
					stop(err)
					return
				}
				go a.relay(ctx, sb, client, r.guest, stop)
			}
		}()
	}
	if _, err := io.WriteString(a.stdout, banner.String()); err != nil {
		return err
	}
	<-ctx.Done()
	return context.Cause(ctx)
}

// relay serves one connection, and calls stop if the sandbox is gone.
func (a *app) relay(ctx context.Context, sb *sandbox.Sandbox, client *net.TCPConn, port int, stop func(error)) {
	defer client.Close()
	server, err := sb.Dial(ctx, port)
	switch {
	case err == nil:
		defer server.Close()
		splice(client, server)
	case errors.Is(err, sandbox.ErrLost) || errors.Is(err, sandbox.ErrUnavailable) || errors.Is(err, fs.ErrClosed) || ctx.Err() != nil:
		stop(err)
	default:
		a.warn("%v", err)
	}
}

// splice copies both ways until both have ended. The end of one direction is
// passed on as a half-close, and a failure ends both.
func splice(client *net.TCPConn, server net.Conn) {
	abort := func() {
		_ = client.SetLinger(0) // a reset, so that a cut answer does not pass for a whole one
		client.Close()
		server.Close()
	}
	var wg sync.WaitGroup
	wg.Go(func() {
		// A server may stop reading while its answer is still on the way.
		if err := pass(server, client); err != nil && !errors.Is(err, errRefused) {
			abort()
		}
	})
	if pass(client, server) != nil {
		abort()
	}
	wg.Wait()
}

var errRefused = errors.New("the receiver takes no more")

// pass copies src to dst and half-closes that. A failure of dst is errRefused.
func pass(dst, src net.Conn) error {
	buf := make([]byte, 128<<10)
	for {
		n, err := src.Read(buf)
		if n > 0 {
			if _, err := dst.Write(buf[:n]); err != nil {
				return errRefused
			}
		}
		if errors.Is(err, io.EOF) {
			// If this fails, so does the other direction, once it has read what was sent.
			_ = dst.(interface{ CloseWrite() error }).CloseWrite()
			return nil
		}
		if err != nil {
			return err
		}
	}
}

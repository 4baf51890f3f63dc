// Sandboxd serves sandboxes over HTTP.
package main

import (
	"context"
	"crypto/tls"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"runtime/debug"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/sandseam/sandseam/sandbox"
	k8s "github.com/sandseam/sandseam/sandbox-k8s"
	server "github.com/sandseam/sandseam/sandbox-server"
)

func main() {
	args := make([]string, len(os.Args)-1)
	for i, arg := range os.Args[1:] {
		args[i] = strings.Clone(arg)
	}
	hideToken(os.Args[1:])
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(50) // most of the heap is streams' buffers, which cost nothing to mark
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	cfg, err := parseFlags(args, os.Stdout)
	status := 2
	if err == nil {
		status, err = 1, run(ctx, cfg, os.Stdout, os.Stderr)
	}
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "sandboxd:", err)
		os.Exit(status)
	}
}

func run(ctx context.Context, cfg *config, stdout, stderr io.Writer) (err error) {
	log := slog.New(slog.NewJSONHandler(stderr, &slog.HandlerOptions{Level: cfg.logLevel}))
	audit := stderr
	if cfg.auditLog != "" {
		f, err := os.OpenFile(cfg.auditLog, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
		if err != nil {
			return err
		}
		defer f.Close()
		audit = f
	}
	cfg.Log, cfg.Audit = log, slog.New(slog.NewJSONHandler(audit, nil))

	listener, address, err := listen(cfg)
	if err != nil {
		return err
	}
	defer listener.Close()
	provider, err := sandbox.OpenProvider(ctx, cfg.backend)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, provider.Close()) }()
	if cfg.cluster {
		store, err := k8s.OpenStore(ctx, cfg.backend)
		if err != nil {
			return err
		}
		defer store.Close()
		cfg.Store = store
	}
	handler, err := server.New(ctx, provider, cfg.Options)
	if err != nil {
		return err
	}
	web := &http.Server{
		Handler: handler, ReadHeaderTimeout: min(cfg.Limits.Stall, 10*time.Second), IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 64 << 10,
		ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
	debug.FreeOSMemory() // installing the guest leaves more garbage than serving makes
	failed := make(chan error, 1)
	go func() { failed <- web.Serve(listener) }()
	fmt.Fprintln(stdout, "sandboxd listening on", address)

	select {
	case err = <-failed:
	case <-ctx.Done():
	}
	log.Info("shutting down")
	drain, cancel := context.WithTimeout(context.Background(), cfg.drain)
	defer cancel()
	err = errors.Join(err, handler.Shutdown(drain))
	// The requests that were ended have yet to be told.
	last, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	if web.Shutdown(last) != nil {
		web.Close()
	}
	return err
}

// listen offers HTTP/1.1 alone, which a WebSocket needs.
func listen(cfg *config) (net.Listener, string, error) {
	addr, err := net.ResolveTCPAddr("tcp", net.JoinHostPort(cfg.host, strconv.Itoa(cfg.port)))
	if err != nil {
		return nil, "", err
	}
	var secure *tls.Config
	if cfg.tlsCert != "" {
		cert, err := tls.LoadX509KeyPair(cfg.tlsCert, cfg.tlsKey)
		if err != nil {
			return nil, "", fmt.Errorf("--tls-cert and --tls-key: %w", err)
		}
		secure = &tls.Config{Certificates: []tls.Certificate{cert}, NextProtos: []string{"http/1.1"}}
	} else if !addr.IP.IsLoopback() && !cfg.insecureHTTP {
		return nil, "", fmt.Errorf("plain HTTP on %q would show tokens to the network: give --tls-cert and --tls-key, or --insecure-http", cfg.host)
	}
	network := "tcp"
	if addr.IP.To4() != nil {
		network = "tcp4" // or 0.0.0.0 would mean IPv6 as well
	}
	tcp, err := net.ListenTCP(network, addr)
	if err != nil {
		return nil, "", err
	}
	if secure != nil {
		return tls.NewListener(tcp, secure), tcp.Addr().String(), nil
	}
	return tcp, tcp.Addr().String(), nil
}

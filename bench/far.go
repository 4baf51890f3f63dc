package main

import (
	"context"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandseam/sandseam/sandbox"
	remote "github.com/sandseam/sandseam/sandbox-http"
)

func (d *daemonBench) distant() error {
	l, err := farLink(d.address)
	if err != nil {
		return err
	}
	defer l.Close()
	p, err := remote.New(remote.Options{URL: "http://" + l.Addr().String(), Token: d.token})
	if err != nil {
		return err
	}
	defer p.Close()
	return d.far(d.ctx, "daemon", p)
}

func (b *bench) distantSSH(ctx context.Context) error {
	if !slices.ContainsFunc(farRows, func(row string) bool { return b.wants("ssh/" + row) }) {
		return nil
	}
	u, err := url.Parse(os.Getenv("SANDSEAM_TEST_SSH"))
	if err != nil {
		return err
	} else if u.Host == "" {
		fmt.Printf("%-38s %v\n", "ssh/far", errNoServer)
		return nil
	}
	l, err := farLink(u.Host)
	if err != nil {
		return err
	}
	defer l.Close()
	// The server's key is known under its own port.
	query := u.Query()
	known, err := os.ReadFile(query.Get("known_hosts"))
	if err != nil {
		return err
	}
	query.Set("known_hosts", filepath.Join(b.dir, "known_hosts"))
	text := strings.Replace(string(known), ":"+u.Port(), fmt.Sprint(":", l.Addr().(*net.TCPAddr).Port), 1)
	if err := os.WriteFile(query.Get("known_hosts"), []byte(text), 0o600); err != nil {
		return err
	}
	u.Host, u.RawQuery = l.Addr().String(), query.Encode()
	p, err := sandbox.OpenProvider(ctx, u.String())
	if err != nil {
		return err
	}
	defer p.Close()
	return b.far(ctx, "ssh", p)
}

package lxd

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"github.com/sandseam/sandseam/sandbox/driver"
)

const (
	defaultPort = "8443"
	dialTimeout = 30 * time.Second
	// A buffer of this size sends a WebSocket message in few system calls.
	bufferSize = 128 << 10
)

func newAPI(opts Options) (*api, error) {
	dialer := &net.Dialer{Timeout: dialTimeout}
	transport := &http.Transport{
		DialContext: dialer.DialContext, TLSHandshakeTimeout: dialTimeout, IdleConnTimeout: 20 * time.Second,
		MaxIdleConnsPerHost: concurrentCreates, DisableCompression: true, WriteBufferSize: bufferSize,
	}
	a := &api{project: opts.Project, client: &http.Client{
		Transport:     transport,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	if opts.Address == "" {
		a.base, a.where = "http://lxd", cmp.Or(opts.Socket, findSocket(opts.Incus))
		transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return dialer.DialContext(ctx, "unix", a.where)
		}
		return a, nil
	}
	u, err := url.Parse("https://" + opts.Address)
	if err != nil || u.Host != opts.Address {
		return nil, invalid("bad address %q: write HOST or HOST:PORT", opts.Address)
	}
	a.where = net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), defaultPort))
	a.base = "https://" + a.where
	transport.TLSClientConfig, err = tlsConfig(opts)
	return a, err
}

func findSocket(incusOnly bool) string {
	variables := []string{"LXD_DIR", "INCUS_DIR"}
	usual := []string{"/var/snap/lxd/common/lxd", "/var/lib/lxd", "/var/lib/incus", "/run/incus"}
	if incusOnly {
		variables, usual = variables[1:], usual[2:]
	}
	for _, name := range variables {
		if dir := os.Getenv(name); dir != "" {
			return filepath.Join(dir, "unix.socket")
		}
	}
	for _, dir := range usual {
		if _, err := os.Lstat(dir + "/unix.socket"); !errors.Is(err, fs.ErrNotExist) {
			return dir + "/unix.socket"
		}
	}
	return usual[0] + "/unix.socket"
}

var errPin = errors.New("its certificate is not the pinned one")

func tlsConfig(opts Options) (*tls.Config, error) {
	if opts.Cert == "" || opts.Key == "" {
		return nil, invalid("HTTPS needs a client certificate: set cert and key, to client.crt and client.key in ~/.config/lxc or ~/.config/incus for example")
	}
	pair, err := tls.LoadX509KeyPair(opts.Cert, opts.Key)
	if err != nil {
		return nil, invalid("cannot load the client certificate: %s", err.Error())
	}
	// A server lists no authorities, or not ours: the certificate goes regardless.
	config := &tls.Config{GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }}
	if opts.ServerCert == "" {
		return config, nil
	}
	text, err := os.ReadFile(opts.ServerCert)
	if err != nil {
		return nil, invalid("cannot load the server's certificate: %s", err.Error())
	}
	pinned, _ := pem.Decode(text)
	if pinned == nil || pinned.Type != "CERTIFICATE" {
		return nil, invalid("%s does not start with a PEM certificate", opts.ServerCert)
	}
	// A server signs its own certificate, for names that it may not be reached by.
	config.InsecureSkipVerify = true
	config.VerifyConnection = func(state tls.ConnectionState) error {
		if shown := state.PeerCertificates[0].Raw; !bytes.Equal(shown, pinned.Bytes) {
			return fmt.Errorf("%w, and has the fingerprint %x", errPin, sha256.Sum256(shown))
		}
		return nil
	}
	return config, nil
}

// unreachable explains a request that got no answer. The cause goes in as text,
// or a missing socket would seem to be a missing sandbox.
func (a *api) unreachable(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if request, ok := errors.AsType[*url.Error](err); ok {
		err = request.Err
	}
	remedy := "check that it is running, or name another in the URL"
	if _, unknown := errors.AsType[*tls.CertificateVerificationError](err); unknown || errors.Is(err, errPin) {
		remedy = "if it is the right server, set server_cert to a copy of its server.crt"
	} else if errors.Is(err, fs.ErrPermission) {
		remedy = "join the group lxd or incus-admin"
	}
	return driver.Errorf(driver.ErrUnavailable, "cannot reach LXD or Incus at %s (%s): %s", a.where, err.Error(), remedy)
}

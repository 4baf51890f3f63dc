package egress

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/sandseam/sandseam/sandbox/driver"
)

var (
	// ALL_PROXY is http too: for socks5, several clients need a package that is rarely there.
	proxyVariables  = []string{"HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "http_proxy", "https_proxy", "all_proxy"}
	exceptVariables = []string{"NO_PROXY", "no_proxy"}
	trustVariables  = []string{
		"SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS", "npm_config_cafile",
		"REQUESTS_CA_BUNDLE", "PIP_CERT", "CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE",
	}
	// bundles are where systems keep their roots.
	bundles = []string{"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}
)

const (
	nodeVariable = "NODE_USE_ENV_PROXY"
	maxBundle    = 4 << 20
)

func isOurs(name string) bool {
	return slices.Contains(slices.Concat(proxyVariables, exceptVariables, trustVariables, []string{nodeVariable}), name)
}

// equip gives cmd the variables for the proxy at port, but none that it sets or unsets itself.
func (p *proxy) equip(ctx context.Context, cmd *driver.Cmd, port int) error {
	r := p.gate.ruling.Load()
	env := map[string]string{nodeVariable: "1"}
	set := func(names []string, value string) {
		for _, name := range names {
			env[name] = value
		}
	}
	set(proxyVariables, fmt.Sprint("http://127.0.0.1:", port))
	set(exceptVariables, r.ownLoopback())
	if len(r.secrets) > 0 {
		if err := p.trust.install(ctx, p.Sandbox, trustFile(p.port), p.authority()); err != nil {
			return fmt.Errorf("put the egress proxy's certificate at %s: %w", trustFile(p.port), err)
		}
		set(trustVariables, trustFile(port))
	}
	for _, s := range r.secrets {
		env[s.name] = s.placeholder
	}
	for _, name := range cmd.Unset {
		delete(env, name)
	}
	maps.Copy(env, cmd.Env)
	cmd.Env = env
	return nil
}

// ownLoopback lists the names that stay in the sandbox. One that a rule lists means the host's.
func (r *ruling) ownLoopback() string {
	return strings.Join(slices.DeleteFunc([]string{"localhost", "127.0.0.1", "::1"}, func(name string) bool {
		addr, _ := netip.ParseAddr(name)
		return slices.ContainsFunc(r.layers[0].allow, func(r rule) bool {
			return r.name == name || r.network.Addr().IsLoopback() && r.network.Contains(addr)
		})
	}), ",")
}

func trustFile(port int) string { return fmt.Sprintf("/tmp/.sandseam-egress-%d.pem", port) }

// trust is the file with the usual roots and the proxy's. Most programs take only one.
type trust struct {
	mu   sync.Mutex
	size int64 // as it was written
}

// install writes the file again if a command has cleared /tmp.
func (t *trust) install(ctx context.Context, sb driver.Files, file string, a *authority) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	path := driver.Path{Name: file}
	if t.size > 0 {
		if info, err := sb.Stat(ctx, driver.StatRequest{Path: path}); err == nil && info.Size == t.size {
			return nil
		}
	}
	data := slices.Concat(a.pem, usualRoots(ctx, sb))
	if err := sb.WriteFile(ctx, driver.WriteRequest{Path: path, Mode: 0o644}, bytes.NewReader(data)); err != nil {
		return err
	}
	t.size = int64(len(data))
	return nil
}

// usualRoots are the sandbox's, or this machine's for an image that has yet to install some.
func usualRoots(ctx context.Context, sb driver.Files) []byte {
	for _, name := range bundles {
		var roots bounded
		if sb.ReadFile(ctx, driver.ReadRequest{Name: name, Length: maxBundle}, &roots) == nil && len(roots) > 0 {
			return roots
		}
	}
	for _, name := range bundles {
		if roots, err := os.ReadFile(name); err == nil {
			return roots
		}
	}
	return nil
}

// bounded does not rely on the guest to send no more than was asked for.
type bounded []byte

func (b *bounded) Write(p []byte) (int, error) {
	if len(*b)+len(p) > maxBundle {
		return 0, bytes.ErrTooLarge
	}
	*b = append(*b, p...)
	return len(p), nil
}

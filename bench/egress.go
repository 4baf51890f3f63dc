package main

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/sandseam/sandseam/sandbox"
	egress "github.com/sandseam/sandseam/sandbox-egress"
	local "github.com/sandseam/sandseam/sandbox-local"
)

const (
	// connections are made one after another by one curl, so that its start counts for little.
	connections = 100
	mostAdded   = time.Millisecond
)

// egressRows times curl through the proxy, beside curl in a sandbox with an open
// network. The server is on loopback, so no network hides the proxy's cost.
func (l *localBench) egressRows() error {
	downloads := []string{"egress/256 MiB, http", "egress/256 MiB, https", "egress/256 MiB, https with a secret"}
	dials := []string{"egress/new connection, http", "egress/new connection, https", "egress/new connection, SOCKS5"}
	if !l.wants(downloads...) && !l.wants(dials...) {
		return nil
	}
	if _, err := exec.LookPath("curl"); err != nil {
		fmt.Printf("%-38s %v\n", "egress", err)
		return nil
	}
	data := noise(largeFile)
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		size, _ := strconv.Atoi(r.URL.Path[1:])
		w.Header().Set("Content-Length", strconv.Itoa(size))
		_, _ = w.Write(data[:size]) // curl counts
	})
	plain, secure, bound := httptest.NewServer(handler), httptest.NewTLSServer(handler), httptest.NewTLSServer(handler)
	defer plain.Close()
	defer secure.Close()
	defer bound.Close()
	gate, err := egress.New(egress.Options{
		Policy: egress.Policy{Allow: []string{"127.0.0.1"}, Secrets: []egress.Secret{{Name: "TOKEN", Value: "token/0123456789+abcdefghijklmnopqrstuv", Hosts: []string{bound.Listener.Addr().String()}}}},
		Roots:  bound.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs,
	})
	if err != nil {
		return err
	}
	backend, err := local.New(local.Options{Dir: l.state})
	if err != nil {
		return err
	}
	p := gate.Wrap(backend)
	defer p.Close()
	proxied, err := p.Create(l.ctx, sandbox.Spec{})
	if err != nil {
		return err
	}
	direct, err := l.provider.Create(l.ctx, sandbox.Spec{Network: sandbox.NetworkOpen})
	if err != nil {
		return err
	}
	defer direct.Close()

	// curl fetches size bytes that many times, each on a new connection.
	curl := func(sb *sandbox.Sandbox, flags, server string, size, times int) job {
		script := fmt.Sprintf(`curl -fsSk %s -H "Authorization: $TOKEN" -H 'Connection: close' -w '%%{size_download}/%%{num_connects} ' -o /dev/null '%s/%d?[1-%d]'`, flags, server, size, times)
		return timed(func() error {
			res, err := sb.Run(l.ctx, sandbox.Cmd{Script: script})
			if err == nil && string(res.Stdout) != strings.Repeat(fmt.Sprint(size, "/1 "), times) {
				return fmt.Errorf("curl said %.100s %s", res.Stdout, res.Stderr)
			}
			return err
		})
	}
	// relayed has the flags that send curl to a server by way of a guest's and a proxy's hop.
	relayed := map[string]string{}
	for _, server := range []*httptest.Server{plain, secure, bound} {
		path := &hops{ctx: l.ctx, dir: l.dir, last: server.Listener.Addr()}
		defer path.close()
		if server == bound {
			err = path.terminate(server)
		} else {
			err = path.add("unix")
		}
		if err := errors.Join(err, path.add("tcp")); err != nil {
			return err
		}
		relayed[server.URL] = "--connect-to ::" + path.last.String()
	}
	for i, server := range []string{plain.URL, secure.URL, bound.URL} {
		if err := l.measure(row{downloads[i], 5, curl(proxied, "", server, largeFile, 1), []baseline{
			{"an open network", curl(direct, "", server, largeFile, 1), 0.5},
			{bareHops, curl(direct, relayed[server], server, largeFile, 1), 0},
		}}); err != nil {
			return err
		}
	}
	socks := &hops{ctx: l.ctx, dir: l.dir}
	defer socks.close()
	if err := errors.Join(socks.socks(plain), socks.add("tcp")); err != nil {
		return err
	}
	for i, way := range []struct{ flags, bare, server string }{
		{"", relayed[plain.URL], plain.URL}, {"", relayed[secure.URL], secure.URL},
		{`-x "socks5h${http_proxy#http}"`, "-x socks5h://" + socks.last.String(), plain.URL},
	} {
		if !l.wants(dials[i]) {
			continue
		}
		times, err := medians([]job{
			curl(proxied, way.flags, way.server, 1, connections), curl(direct, "", way.server, 1, connections),
			curl(direct, way.bare, way.server, 1, connections),
		}, 10)
		if err != nil {
			return fmt.Errorf("%s: %w", dials[i], err)
		}
		ours, base, bare := times[0]/connections, times[1]/connections, times[2]/connections
		fmt.Printf(rowFormat, dials[i], format(ours), "an open network", format(base), "+"+format(ours-base), verdict(ours-base <= mostAdded, "+"+format(mostAdded)))
		fmt.Printf(rowFormat, dials[i], format(ours), bareHops, format(bare), "they add "+format(bare-base), "")
	}
	return nil
}

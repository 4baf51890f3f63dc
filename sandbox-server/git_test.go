//go:build linux

package server

import (
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// public stands for a public server. It is for documentation, and is never dialled.
const public = "203.0.113.7"

// A network only records. Dialling the public address leads to a test's own
// server on loopback, if it has one, and any other fails.
type network struct {
	names   map[string]string
	servers map[string]string // by port

	mu      sync.Mutex
	dialled []string
}

func (n *network) policy(g GitPolicy) GitPolicy {
	g.Resolve = func(_ context.Context, _, host string) (addrs []netip.Addr, _ error) {
		for text := range strings.FieldsSeq(n.names[host]) {
			addrs = append(addrs, netip.MustParseAddr(text))
		}
		return addrs, nil
	}
	g.Dial = func(_ context.Context, _, address string) (net.Conn, error) {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.dialled = append(n.dialled, address)
		if host, port, _ := net.SplitHostPort(address); host == public && n.servers[port] != "" {
			return net.Dial("tcp", n.servers[port])
		}
		return nil, errors.New("only recorded")
	}
	return g
}

func TestOnlyPublicAddressesAreDialled(t *testing.T) {
	private := strings.Fields(`127.0.0.1 127.9.9.9 10.0.0.1 172.31.0.1 192.168.1.1 100.64.0.1 ::1 fd12::1 ::ffff:10.0.0.1 64:ff9b::7f00:1`)
	never := strings.Fields(`169.254.169.254 ::ffff:169.254.169.254 64:ff9b::a9fe:a9fe 64:ff9b:1::1 0.0.0.0 :: ::7f00:1 fe80::1 fe80::1%eth0 fec0::1 ff02::1
		224.0.0.1 255.255.255.255 198.18.0.1 192.0.0.192 2002:7f00:1::1 2001::1 100.100.100.200 168.63.129.16 fd00:ec2::254`)
	dialled := func(g GitPolicy, addrs string) []string {
		n := &network{names: map[string]string{"git.test": addrs}}
		g = n.policy(g)
		for _, host := range []string{"git.test", addrs} {
			if _, err := g.dial(t.Context(), net.JoinHostPort(host, "443")); len(n.dialled) == 0 && host == "git.test" {
				require.ErrorIs(t, err, fs.ErrPermission, addrs)
			}
		}
		return n.dialled
	}
	for _, addr := range append(private, never...) {
		assert.Empty(t, dialled(GitPolicy{}, addr), addr)
		assert.Empty(t, dialled(GitPolicy{}, public+" "+addr), addr)
		assert.Empty(t, dialled(GitPolicy{Hosts: []string{"other.test", "git.test:80", "10.9.0.0/16"}}, addr), addr)
	}
	for _, addr := range private {
		assert.Len(t, dialled(GitPolicy{Private: true}, addr), 2, addr)
	}
	for _, addr := range never {
		assert.Empty(t, dialled(GitPolicy{Private: true}, addr), addr)
	}
	assert.Equal(t, []string{public + ":443", public + ":443"}, dialled(GitPolicy{}, public))
	assert.Len(t, dialled(GitPolicy{}, "2001:db8::1"), 2)
	assert.Len(t, dialled(GitPolicy{Hosts: []string{"GIT.test:443"}}, "10.0.0.1"), 1)
	assert.Len(t, dialled(GitPolicy{Hosts: []string{"10.0.0.0/8"}}, "10.0.0.1"), 2)
}

type gitRig struct {
	*rig
	*network
	dir   string
	inner *httptest.Server // on loopback, where no clone may get to
	count int

	seenMu sync.Mutex
	seen   string // the headers that the public server got
}

// newGitRig serves the repository "app" as http://example.com and https://example.com.
func newGitRig(t *testing.T, policy GitPolicy, script string) *gitRig {
	program, err := exec.LookPath("git")
	if err != nil && os.Getenv("SANDSEAM_TEST_ALL") != "1" {
		t.Skip("this test needs git")
	}
	g := &gitRig{dir: t.TempDir()}
	g.inner = httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { t.Errorf("git reached loopback: %s", r.URL) }))
	t.Cleanup(g.inner.Close)
	cmd := exec.Command("sh", "-ec", `repo() { git init -q $1; cd $1; echo $1 >file; git add .; git commit -qm one; }
		withsub() { (repo $1; printf '[submodule "s"]\npath = s\nurl = %s\n' $2 >.gitmodules; git add .
			git update-index --add --cacheinfo 160000,$(git -C ../app rev-parse HEAD),s; git commit -qm two); }
		(repo app); `+script)
	cmd.Dir, cmd.Env = g.dir, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + g.dir, "INNER=" + g.inner.URL, "EMAIL=t@a.test", "GIT_AUTHOR_NAME=t", "GIT_COMMITTER_NAME=t"}
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, string(out))

	backend := &cgi.Handler{Path: program, Args: []string{"http-backend"}, Stderr: io.Discard, Env: []string{"GIT_PROJECT_ROOT=" + g.dir, "GIT_HTTP_EXPORT_ALL=1"}}
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		user, password, _ := r.BasicAuth()
		g.seenMu.Lock()
		g.seen += fmt.Sprintln(r.Header, user, password)
		g.seenMu.Unlock()
		switch first, rest, _ := strings.Cut(r.URL.RequestURI()[1:], "/"); {
		case first == "moved":
			http.Redirect(w, r, "/app/"+rest, http.StatusFound)
		case first == "inward":
			http.Redirect(w, r, g.inner.URL+"/app/"+rest, http.StatusFound)
		case first == "silent":
			<-r.Context().Done()
		case first == "locked" && password != "given-token":
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
		default:
			backend.ServeHTTP(w, r)
		}
	})
	plain, secure := httptest.NewServer(handler), httptest.NewTLSServer(handler)
	t.Cleanup(plain.Close)
	t.Cleanup(secure.Close)
	require.NoError(t, os.WriteFile(g.dir+"/ca.pem", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw}), 0o600))
	t.Setenv("GIT_SSL_CAINFO", g.dir+"/ca.pem")
	// The name is in the test certificate; only this resolver is asked for it.
	g.network = &network{
		names:   map[string]string{"example.com": public, "localhost": "127.0.0.1"},
		servers: map[string]string{"80": plain.Listener.Addr().String(), "443": secure.Listener.Addr().String()},
	}
	g.rig = rigWithBox(t, Options{Git: g.policy(policy)})
	return g
}

func (g *gitRig) clone(url, more string) answer {
	g.count++
	return g.do("POST "+theBox+"/seed", fmt.Sprintf(`{"git": %q, "into": "%d"%s}`, url, g.count, more))
}

func (g *gitRig) file(name string) string {
	return g.mock.Files(g.backendName("box"))[fmt.Sprint(g.count, "/", name)]
}

func TestGitReachesOnlyWhatWasChecked(t *testing.T) {
	g := newGitRig(t, GitPolicy{}, `withsub good ../app; withsub sly $INNER/app; withsub local $PWD/app; withsub git git://${INNER#http://}/app`)
	const submodules = `, "submodules": true`
	for _, url := range []string{"http://example.com/app", "https://example.com/app", "https://example.com/moved"} {
		g.clone(url, "").is(204)
		assert.Equal(t, "app\n", g.file("file"))
	}
	g.clone("http://example.com/good", submodules).is(204)
	assert.Equal(t, "app\n", g.file("s/file"))
	g.do("POST /s/seed", `{"git": "http://example.com/app"}`).is(200)
	g.do("POST /s/seed", `{"git": "http://example.com/app"}`).is(400)
	g.do("POST /t/seed", `{"git": "`+g.inner.URL+`/app"}`).is(400, "not public")

	inner := strings.TrimPrefix(g.inner.URL, "http://")
	for _, url := range []string{
		g.dir + "/app", "file://" + g.dir + "/app", "app", "ext::false", "ext::false http://x", "--version", "git://" + inner + "/app", "ssh://" + inner + "/app",
		g.inner.URL + "/app", "https://" + inner + "/app", "http://" + strings.Replace(inner, "127.0.0.1", "localhost", 1) + "/app",
		"http://example.com@" + inner + "/app", "http://example.com/inward", "https://example.com/inward",
	} {
		g.clone(url, "").is(403)
	}
	g.clone("http://example.com/sly", submodules).is(403)
	g.clone("http://example.com/local", submodules).is(400, "not allowed")
	g.clone("http://example.com/git", submodules).is(400, "not allowed")
	assert.Empty(t, g.file("file"))
	g.clone("http://example.com/none", "").is(400)
	g.clone("http://unknown.test/app", "").is(400, "cannot resolve")
	for _, address := range g.dialled {
		assert.Contains(t, []string{public + ":80", public + ":443"}, address)
	}
}

func TestGitIsLentNothing(t *testing.T) {
	g := newGitRig(t, GitPolicy{}, `(repo locked); echo 'machine example.com login me password canary' >.netrc
		printf '[http]\nextraHeader = X-Lent: canary\n[credential]\nhelper = "!echo username=me; echo password=canary #"\n' >.gitconfig`)
	for name, value := range map[string]string{
		"HOME": g.dir, "NETRC": g.dir + "/.netrc", "GIT_CONFIG_GLOBAL": g.dir + "/.gitconfig", "GIT_CONFIG_SYSTEM": g.dir + "/.gitconfig",
		"GIT_HTTP_USER_AGENT": "canary", "http_proxy": g.inner.URL, "HTTPS_PROXY": g.inner.URL,
	} {
		t.Setenv(name, value)
	}
	g.clone("http://example.com/locked", "").is(400)
	g.clone("https://example.com/locked", `, "token": "given-token"`).is(204)
	g.clone("https://me:given-token@example.com/locked", "").is(204)
	assert.NotContains(t, g.seen, "canary")
	assert.NotContains(t, g.log.String()+g.file(".git/config"), "given-token")
	assert.Contains(t, g.log.String(), `"git":"https://example.com/locked"`)
}

func TestACloneIsBounded(t *testing.T) {
	g := newGitRig(t, GitPolicy{Bytes: 1 << 20, Schemes: []string{"http", "file"}}, `repo big; head -c 3000000 /dev/zero >zeros; git add .; git commit -qm two`)
	g.clone("http://example.com/big", "").is(400, "1048576")
	g.clone("https://example.com/app", "").is(403)
	g.clone(g.dir+"/app", "").is(204)

	g = newGitRig(t, GitPolicy{Timeout: 200 * time.Millisecond}, "")
	g.do("POST /s/seed", `{"git": "http://example.com/silent"}`).is(504)
}

//go:build linux

package main

import (
	"bufio"
	"encoding/pem"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const boundValue = "canary-of-the-egress-tests"

// An outside is a project's directory, and two servers that say whether they got the secret.
type outside struct {
	backend
	dir, plain, secure string
}

func newOutside(t *testing.T) outside {
	need(t, "curl")
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(w, "key", r.Header.Get("Key") == boundValue)
	})
	plain, secure := httptest.NewServer(handler), httptest.NewTLSServer(handler)
	t.Cleanup(plain.Close)
	t.Cleanup(secure.Close)
	o := outside{newBackend(t), t.TempDir(), plain.Listener.Addr().String(), secure.Listener.Addr().String()}
	o.put("roots.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw})))
	t.Chdir(o.dir)
	t.Setenv("SSL_CERT_FILE", filepath.Join(o.dir, "roots.pem"))
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	t.Cleanup(func() {
		assert.NoError(t, filepath.WalkDir(os.Getenv("XDG_STATE_HOME"), func(name string, _ fs.DirEntry, err error) error {
			text, _ := os.ReadFile(name)
			assert.NotContains(t, string(text), boundValue, name)
			return err
		}))
	})
	return o
}

func (o outside) put(name, text string) {
	require.NoError(o, os.WriteFile(filepath.Join(o.dir, name), []byte(text), 0o600))
}

func (o outside) getPlain() string { return "curl -fsS --noproxy '' http://" + o.plain }
func (o outside) getSecure() string {
	return `curl -fsS --noproxy '' -H "Key: $KEY" https://` + o.secure
}

// fails returns all that the program said.
func (o outside) fails(args ...string) string {
	o.Helper()
	out, err := o.command(args...).CombinedOutput()
	require.Error(o, err, "%s", out)
	assert.NotContains(o, string(out), boundValue)
	return string(out)
}

func TestEgressByFlags(t *testing.T) {
	o := newOutside(t)
	assert.Equal(t, "key false\n", o.ok("run", "--allow", "@npm,"+o.plain, "--", "curl", "-fsS", "http://"+o.plain))
	assert.Contains(t, o.fails("run", "--allow", "@npm", "--audit-log", "audit", "sh", "-c", o.getPlain()),
		"sandseam: egress to "+o.plain+" was refused: no rule allows it; add --allow "+o.plain+"\n")
	assert.Contains(t, o.fails("run", "--allow", o.plain, "--deny", "127.0.0.0/8", "sh", "-c", o.getPlain()), "the rule 127.0.0.0/8 denies it")

	o.put("key[1]", boundValue+"\r\n")
	out := o.ok("run", "--dir", ".", "--discard", "--bind-secret", "KEY:key[1]="+o.secure, "--audit-log", "audit", "sh", "-c", o.getSecure()+"; env; grep -r '' .")
	assert.Contains(t, out, "key true\n")
	assert.Contains(t, out, "roots.pem:")
	assert.NotContains(t, out, boundValue)
	audit, err := os.ReadFile("audit")
	require.NoError(t, err)
	assert.Regexp(t, `(?s)"decision":"deny".*"decision":"allow".*"secrets":\["KEY"\]`, string(audit))

	for flags, want := range map[string]string{
		"--allow https://a.test":                "not a URL",
		"--allow=":                              "bad rule",
		"--allow a.test --network open":         "cannot hold in an open network",
		"--deny a.test --network open":          "cannot hold in an open network",
		"--allow a.test --isolation none":       "egress rules need",
		"--bind-secret " + boundValue:           "write NAME=HOST",
		"--bind-secret NOT_SET=a.test":          "export the variable NOT_SET",
		"--allow a.test --audit-log missing/it": "the audit log",
	} {
		assert.Contains(t, o.fails(append(append([]string{"run"}, strings.Fields(flags)...), "true")...), want)
	}
	o.requireEmpty()
	notes, _ := filepath.Glob(os.Getenv("XDG_STATE_HOME") + "/sandseam/workspaces/notes/*")
	assert.Empty(t, notes)
}

func TestEgressOverMCP(t *testing.T) {
	o := newOutside(t)
	server := o.command("mcp", "--allow", "@npm")
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), &mcp.CommandTransport{Command: server}, nil)
	require.NoError(t, err)
	defer session.Close()
	res, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: "bash", Arguments: map[string]string{"command": o.getPlain()}})
	require.NoError(t, err)
	assert.Contains(t, res.Content[0].(*mcp.TextContent).Text, "no rule allows it; add --allow "+o.plain)
}

func TestEgressOfAKeptSandbox(t *testing.T) {
	o := newOutside(t)
	t.Setenv("KEY", boundValue)
	o.ok("create", "dev", "--bind-secret", "KEY="+o.secure)
	assert.Equal(t, "key true\n", o.ok("exec", "dev", "sh", "-c", o.getSecure()))
	seen := o.ok("exec", "dev", "sh", "-c", "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline 2>/dev/null; true")
	assert.Contains(t, seen, "KEY=sandseam-secret-")
	assert.NotContains(t, seen, boundValue)
	assert.Equal(t, "key false\n", o.ok("exec", "dev", "--allow", o.plain, "sh", "-c", o.getPlain()))
	shell := o.command("shell", "dev")
	shell.Stdin = strings.NewReader(o.getSecure() + ";" + o.getPlain())
	said, _ := shell.CombinedOutput()
	assert.Regexp(t, "(?s)key true.*no rule allows it", string(said))

	server := o.command("egress", "dev", "--serve")
	out, err := server.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, server.Start())
	_, err = bufio.NewReader(out).ReadString('\n')
	require.NoError(t, err)
	said, err = o.command("exec", "dev", "--detach", "--name", "loop", "sh", "-c", "while :; do { "+o.getSecure()+";"+o.getPlain()+"; } >new 2>&1; mv new last; sleep 0.05; done").CombinedOutput()
	require.NoError(t, err, "%s", said)
	assert.Contains(t, string(said), "sandseam egress dev --serve")
	last := func() string { return o.ok("exec", "dev", "sh", "-c", "cat last 2>&1; true") }
	eventually(t, "(?s)^key true.*403", last)
	assert.Regexp(t, "allow +"+o.plain+"\n$", o.ok("egress", "dev", "--allow", o.plain, "--remove", "KEY"))
	eventually(t, "(?s)403.*key false", last)
	require.NoError(t, server.Process.Signal(syscall.SIGTERM))
	assert.Equal(t, 143, exitCode(server))

	assert.Contains(t, o.fails("egress", "dev", "--remove", "KEY"), `no rule or secret "KEY"`)
	assert.Contains(t, o.fails("exec", "dev", "--detach", "--allow", "a.test", "true"), "give them to sandseam egress dev")
	notes, _ := filepath.Glob(os.Getenv("XDG_STATE_HOME") + "/sandseam/workspaces/notes/*")
	require.Len(t, notes, 1)
	const fixture = `{"format":1,"data":{"allow":["a.test"],"deny":["b.test"],"secrets":[{"name":"A","env":"KEY","hosts":["c.test"]}],"auditLog":"/dev/null"}}`
	require.NoError(t, os.WriteFile(notes[0], []byte(fixture), 0o600))
	assert.JSONEq(t, fixture, `{"format":1,"data":`+o.ok("egress", "dev", "--json")+"}")

	o.ok("rm", "dev")
	assert.NoFileExists(t, notes[0])
	o.ok("create", "dev")
	assert.Equal(t, "none\n", o.ok("exec", "dev", "sh", "-c", "echo ${http_proxy-none}"), "a new sandbox inherits nothing by its name")
}

func TestEgressInTheConfig(t *testing.T) {
	o := newOutside(t)
	t.Setenv("FROM", boundValue)
	for _, text := range []string{`allow = "a.test"`, `audit_log = "log"`, `secrets.KEY = { env = "FROM", hosts = "a.test" }`} {
		o.put("sandseam.toml", "[egress]\n"+text)
		assert.Contains(t, o.fails("run", "true"), "sandseam trust")
	}
	o.put("sandseam.toml", "[egress]\ndeny = ['127.0.0.1']")
	assert.Contains(t, o.fails("run", "--allow", o.plain, "sh", "-c", o.getPlain()), "denies it")
	o.put("sandseam.toml", "[egress]\ndeny = ['a.test/path']")
	assert.Contains(t, o.fails("run", "true"), "sandseam.toml:2: bad rule")
	o.put("sandseam.toml", "[egress.secrets]\nKEY = '"+boundValue+"'")
	assert.Contains(t, o.fails("run", "true"), "a reference")

	o.put("sandseam.toml", fmt.Sprintf("setup = [%q, %q]\n[egress]\nallow = [%q]\nsecrets.KEY = { env = 'FROM', hosts = [%q] }",
		o.getPlain()+" >/tmp/got", o.getSecure()+" >>/tmp/got", o.plain, o.secure))
	o.ok("trust", "--yes")
	for range 2 {
		assert.Equal(t, "key false\nkey true\nkey true\n", o.ok("run", "--resume", "sh", "-c", "cat /tmp/got; "+o.getSecure()))
	}
	assert.Regexp(t, `egress.secrets.KEY +project +\S+ from \$FROM, for `+o.secure, o.ok("config"))
}

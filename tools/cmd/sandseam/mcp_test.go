//go:build linux

package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	agentRepo = "../../../examples/agent/testdata/repo"
	npmSDK    = "@modelcontextprotocol/sdk@1.32.3"
)

// The newer protocol asks through the call's result, and the older by a request.
var protocols = []string{"2026-07-28", "2025-06-18"}

type client struct {
	backend
	*sdk.ClientSession
}

func (b backend) connect(protocol string, opts *sdk.ClientOptions, args ...string) client {
	cmd := b.command(append([]string{"mcp"}, args...)...)
	cmd.Stderr = b.Output()
	session, err := sdk.NewClient(&sdk.Implementation{Name: "test"}, opts).
		Connect(b.Context(), &sdk.CommandTransport{Command: cmd, TerminateDuration: patience}, &sdk.ClientSessionOptions{ProtocolVersion: protocol})
	require.NoError(b, err)
	require.Equal(b, protocol, session.InitializeResult().ProtocolVersion)
	return client{b, session}
}

func (c client) call(name, args string) string {
	c.Helper()
	res, err := c.CallTool(c.Context(), &sdk.CallToolParams{Name: name, Arguments: json.RawMessage(args)})
	require.NoError(c, err)
	text := res.Content[0].(*sdk.TextContent).Text
	if res.IsError {
		return "error: " + text
	}
	return text
}

func (c client) leave() {
	c.Helper()
	require.NoError(c, c.Close())
	c.requireEmpty()
}

func TestMCPWithTheGoClient(t *testing.T) {
	for _, protocol := range protocols {
		t.Run(protocol, func(t *testing.T) {
			t.Parallel()
			questions, answers := make(chan string, 3), make(chan string, 3)
			c := newBackend(t).connect(protocol, &sdk.ClientOptions{
				ElicitationHandler: func(_ context.Context, req *sdk.ElicitRequest) (*sdk.ElicitResult, error) {
					select {
					case answer := <-answers:
						questions <- req.Params.Message
						return &sdk.ElicitResult{Action: answer}, nil
					default:
						return nil, fmt.Errorf("an unexpected question: %s", req.Params.Message)
					}
				},
			}, "--dir", agentRepo, "-e", "GREETING=hello")
			assert.Contains(t, c.InitializeResult().Instructions, `The workspace is "/workspace"`)
			hints := map[string]*sdk.ToolAnnotations{}
			for tool, err := range c.Tools(t.Context(), nil) {
				require.NoError(t, err)
				hints[tool.Name] = tool.Annotations
			}
			assert.True(t, hints["read"].ReadOnlyHint && !*hints["read"].OpenWorldHint && *hints["bash"].DestructiveHint && !hints["bash"].ReadOnlyHint)

			assert.Contains(t, c.call("bash", `{"command": "sh test.sh"}`), "FAIL")
			assert.Contains(t, c.call("read", `{"path": "sum.sh"}`), "total - n")
			c.call("edit", `{"path": "sum.sh", "old": "total - n", "new": "total + n"}`)
			assert.Contains(t, c.call("bash", `{"command": "sh test.sh"}`), "PASS")

			assert.Regexp(t, `^error: .*"path"`, c.call("read", `{}`))
			for _, step := range [][2]string{{"decline", "^error: .*did not approve"}, {"cancel", "^error: .*did not approve"}, {"accept", "restarted"}} {
				answers <- step[0]
				assert.Regexp(t, step[1], c.call("mount_add", `{"kind": "tmpfs", "path": "/scratch"}`))
				require.Len(t, questions, 1)
				assert.Contains(t, <-questions, `"/scratch"`)
			}
			assert.Contains(t, c.call("bash", `{"command": "test -d /scratch && echo $GREETING && grep total sum.sh"}`), "hello\ntotal=0\n\ttotal=$((total + n))")

			c.call("bash", `{"command": "echo iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNkYPhfDwAChwGA60e6kgAAAABJRU5ErkJggg== | base64 -d >dot.png"}`)
			res, err := c.CallTool(t.Context(), &sdk.CallToolParams{Name: "read", Arguments: map[string]any{"path": "dot.png"}})
			require.NoError(t, err)
			image, _ := json.Marshal(res.Content)
			assert.Contains(t, string(image), `"mimeType":"image/png"`)
			c.leave()
		})
	}
}

func TestMCPWithTheNpmClient(t *testing.T) {
	t.Parallel()
	need(t, "node", "npm")
	b, dir := newBackend(t), t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS("testdata/npm")))
	repo, err := filepath.Abs(agentRepo)
	require.NoError(t, err)
	var out []byte
	for _, args := range [][]string{
		{"npm", "install", "--prefix", dir, "--no-save", "--no-package-lock", "--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier", "--prefer-offline", npmSDK},
		{"node", "client.mjs", "--on", b.url, "--dir", repo},
	} {
		ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
		cmd := exec.CommandContext(ctx, args[0], args[1:]...)
		cmd.Dir = dir
		out, err = cmd.CombinedOutput()
		cancel()
		require.NoError(t, err, "%s", out)
	}
	assert.Contains(t, string(out), "done\n")
	b.requireEmpty()
}

func TestMCPWithoutElicitationMeansNo(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	require.NoError(t, os.CopyFS(root+"/app", os.DirFS(agentRepo)))
	require.NoError(t, os.CopyFS(root+"/keys", os.DirFS(agentRepo)))
	for _, protocol := range protocols {
		c := newBackend(t).connect(protocol, nil, "--dir", root+"/app", "--mask", "test.sh", "--project-root", root,
			"--offer-secret", "token="+root+"/keys/README.md", "--allow-tool", "mount_add("+root+")", "--deny-tool", "bash(git push)")
		assert.Regexp(t, `^error: .*denies`, c.call("bash", `{"command": "ls && env git push"}`))
		assert.Regexp(t, `^error: .*lacks elicitation`, c.call("bash", `{"command": "git $verb"}`))
		assert.Regexp(t, "^error: .*lacks elicitation", c.call("mount_add", `{"kind": "secret", "name": "token"}`))
		for _, name := range []string{"app", "keys"} {
			assert.Regexp(t, "^error: .*withholds", c.call("mount_add", fmt.Sprintf(`{"kind": "project", "path": "%s/%s"}`, root, name)))
		}
		c.leave()
	}
}

func TestMCPProgressAndCancellation(t *testing.T) {
	t.Parallel()
	for _, protocol := range protocols {
		progress := make(chan any, 1000)
		c := newBackend(t).connect(protocol, &sdk.ClientOptions{
			ProgressNotificationHandler: func(_ context.Context, req *sdk.ProgressNotificationClientRequest) {
				progress <- req.Params.ProgressToken
			},
		}, "--name", "served")
		ctx, cancel := context.WithCancel(t.Context())
		params := &sdk.CallToolParams{Name: "bash", Arguments: map[string]any{"command": "setsid sleep 4321 & echo begun; sleep 4321", "timeout": 600}}
		params.SetProgressToken("token")
		ended := make(chan error, 1)
		go func() {
			_, err := c.CallTool(ctx, params)
			ended <- err
		}()
		sleepers := func() string {
			return c.ok("exec", "served", "--", "sh", "-c", `cat /proc/[0-9]*/comm 2>/dev/null | grep -cx sleep; :`)
		}
		eventually(t, "^2\n", sleepers)
		select {
		case token := <-progress:
			assert.Equal(t, "token", token)
		case err := <-ended:
			t.Fatalf("no progress came: %v", err)
		}
		cancel()
		assert.ErrorIs(t, <-ended, context.Canceled)
		eventually(t, "^0\n", sleepers)
		assert.Contains(t, c.call("bash", `{"command": "echo still here"}`), "still here")
		c.leave()
	}
}

func TestMCPEndsWithItsClient(t *testing.T) {
	t.Parallel()
	for _, want := range []int{0, 128 + int(syscall.SIGTERM)} {
		b := newBackend(t)
		cmd := b.command("mcp", "--name", "served")
		var stdout, stderr strings.Builder
		cmd.Stdout, cmd.Stderr = &stdout, &stderr
		in, err := cmd.StdinPipe()
		require.NoError(t, err)
		require.NoError(t, cmd.Start())
		_, err = io.WriteString(in, `{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"t","version":"1"}}}
{"jsonrpc":"2.0","method":"notifications/initialized"}
{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"bash","arguments":{"command":"echo noise; touch begun; sleep 4321","timeout":600}}}
`)
		require.NoError(t, err)
		eventually(t, "begun", func() string {
			out, _ := b.command("exec", "served", "--", "ls").Output() // it may not be there yet
			return string(out)
		})
		if want == 0 {
			require.NoError(t, in.Close())
		} else {
			require.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
		}
		assert.Equal(t, want, exitCode(cmd))
		assert.Empty(t, stderr.String())
		assert.NotEmpty(t, stdout.String())
		for line := range strings.Lines(stdout.String()) {
			assert.True(t, json.Valid([]byte(line)), line)
		}
		b.requireEmpty()
	}
}

package tools

import (
	"context"
	"encoding/json"
	"errors"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/mock"
)

// guarded makes a toolbox on the mock whose person answers yes, and notes each question.
func guarded(t *testing.T, opts Options, mounts ...sandbox.Mount) (b *Toolbox, m *mock.Mock, asked *[]string) {
	m, asked = mock.New(t), new([]string)
	opts.Mounts.Provider, opts.Mounts.Spec = m.Provider(), sandbox.Spec{Mounts: mounts}
	opts.Asker = func(_ context.Context, req Request) (bool, error) {
		*asked = append(*asked, req.Question)
		return true, nil
	}
	sb, err := m.Provider().Create(t.Context(), opts.Mounts.Spec)
	require.NoError(t, err)
	b, err = New(sb, opts)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, errors.Join(b.Close(), sb.Close())) })
	return b, m, asked
}

func TestRulesDecide(t *testing.T) {
	bash := func(text string) Request { return Request{Tool: "bash", Command: text, Changes: true} }
	write := func(name string) Request { return Request{Tool: "write", Paths: []string{name}, Changes: true} }
	project := Request{Tool: "mount_add", Paths: []string{"/src/app"}, Widens: true}
	secret := Request{Tool: "mount_add", Paths: []string{"/src/app"}, Widens: true, beyondPaths: true}
	for _, c := range []struct {
		allow, ask, deny string
		req              Request
		want             string
	}{
		{"", "", "", bash("$anything"), "allow"},
		{"", "", "", project, "ask"},
		{"mount_add", "", "", secret, "allow"},
		{"mount_add(/src)", "", "", project, "allow"},
		{"mount_add(/src)", "", "", secret, "ask"},
		{"mount_add(/sr)", "", "", project, "ask"},
		{"*", "", "mount_add", project, "deny"},
		{"", "", "*", bash("ls"), "deny"},
		{"bash(git)", "bash(git push)", "bash(git push)", bash("ls; sudo git -C x push"), "deny"},
		{"bash(git)", "bash(git push)", "", bash("git push"), "ask"},
		{"bash(git)", "", "bash(git push)", bash("git $x"), "ask"},
		{"bash", "bash(git push)", "", bash("echo 'open"), "ask"},
		{"", "", "bash(git push)", bash("echo git push"), "allow"},
		{"", "", "bash(git push)", write("/workspace/git"), "allow"},
		{"bash(ls)", "bash", "", bash("ls -l | ls"), "allow"},
		{"bash(ls)", "*", "", bash("ls -l; rm x"), "ask"},
		{"bash", "bash", "", bash("ls"), "ask"},
		{"", "", "write(.env)", write("/workspace/a/.env"), "deny"},
		{"", "", "write(*.pem)", write("/tmp/a.pem"), "deny"},
		{"", "", "write(.github/)", write("/workspace/.github/workflows/ci.yml"), "deny"},
		{"", "", "write(./a)", write("/workspace/b/a"), "allow"},
		{"", "", "write(workspace)", write("/workspace/a"), "allow"},
		{"", "", "write(/)", write("/a"), "deny"},
		{"write(.)", "write", "", write("/workspace/a"), "allow"},
		{"write(.)", "write", "", write("/workspace2/a"), "ask"},
	} {
		one := func(rule string) []string { return strings.FieldsFunc(rule, func(r rune) bool { return r == '\n' }) }
		b, _, asked := guarded(t, Options{Allow: one(c.allow), Ask: one(c.ask), Deny: one(c.deny)})
		got := "allow"
		if err := b.approve(t.Context(), c.req); err != nil {
			got = "deny"
		}
		if len(*asked) > 0 {
			got = "ask"
		}
		assert.Equal(t, c.want, got, "%+v", c)
	}
}

func TestBadRulesAreRefused(t *testing.T) {
	sb := mock.New(t).Sandbox()
	for _, rule := range []string{"", "git push", "Bash", "bash(", "bash()", "bash(a) b", "bash(a; b)", "*(x)", "mount_list(x)", "read([)", "read(**/x)", "read(~/x)"} {
		_, err := New(sb, Options{Deny: []string{rule}})
		assert.ErrorContains(t, err, "bad rule "+strconv.Quote(rule))
	}
	_, err := New(sb, Options{Allow: []string{"bash(ls)"}, Deny: []string{"bash"}})
	assert.ErrorContains(t, err, "can never apply")
}

func TestOnlyYesIsYes(t *testing.T) {
	for want, ask := range map[string]Asker{
		"nobody to ask":   nil,
		"did not approve": func(context.Context, Request) (bool, error) { return false, nil },
		"no terminal":     func(context.Context, Request) (bool, error) { return true, errors.New("no terminal") },
	} {
		m := mock.New(t)
		b, err := New(m.Sandbox(), Options{Ask: []string{"*"}, Asker: ask})
		require.NoError(t, err)
		res := b.Call(t.Context(), "bash", json.RawMessage(`{"command": "ls"}`))
		assert.True(t, res.IsError)
		assert.Contains(t, res.Text(), want)
		assert.NoError(t, b.Close())
		assert.Empty(t, m.Commands())
	}
}

func TestReadOnlyModeRefusesEveryToolThatChanges(t *testing.T) {
	b, _, asked := guarded(t, Options{ReadOnly: true, Allow: []string{"*"}})
	var passed []string
	for _, tool := range b.Tools() {
		if b.approve(t.Context(), Request{Tool: tool.Name}) == nil {
			passed = append(passed, tool.Name)
		}
	}
	assert.ElementsMatch(t, []string{"read", "list", "glob", "grep", "job_read", "path_list", "mount_list"}, passed)
	assert.Empty(t, *asked)
}

func TestAQuestionIsOnePrintableLineWithNoSecret(t *testing.T) {
	secrets := []string{"canary\"one\\", "canary-two"}
	b, _, asked := guarded(t, Options{Ask: []string{"*"}, Mounts: MountOptions{Secrets: map[string][]byte{"a": []byte(secrets[0] + "\r\n")}}},
		sandbox.Mount{Kind: sandbox.MountSecret, Target: "/run/env", Data: []byte("A=1\nTOKEN='" + secrets[1] + "'\n")})
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.String().Draw(t, "before") + rapid.SampledFrom(secrets).Draw(t, "secret") + "\x1b[2K\n\u202e" + rapid.String().Draw(t, "after")
		for _, req := range []Request{{Command: text}, {Paths: []string{text}}, {Question: text}, {Question: strconv.Quote(text)}} {
			*asked, req.Tool = nil, "bash"
			require.NoError(t, b.approve(t.Context(), req))
			question := (*asked)[0]
			require.NotContains(t, question, "canary")
			require.Contains(t, question, `[secret]\x1b[2K\n\u202e`)
			require.False(t, strings.ContainsFunc(question, func(r rune) bool { return !strconv.IsPrint(r) }), question)
		}
	})
	assert.ErrorContains(t, b.approve(t.Context(), Request{Tool: "bash", Command: strings.Repeat("x", maxQuestion)}), "too long")
}

func TestAFailedRestartLeavesTheOldSandbox(t *testing.T) {
	for _, op := range []mock.Op{mock.OpCreate, mock.OpReadTree, mock.OpWriteTree} {
		b, m, _ := guarded(t, Options{})
		ctx, old, add := t.Context(), b.Sandbox(), json.RawMessage(`{"kind": "tmpfs", "path": "/scratch"}`)
		require.NoError(t, old.WriteFile(ctx, "a/b", []byte("kept"), 0o644))
		m.FailNext(op, sandbox.ErrNoCapacity)
		res := b.Call(ctx, "mount_add", add)
		require.True(t, res.IsError, op)
		assert.Contains(t, res.Text(), "as they were")
		assert.Same(t, old, b.Sandbox())

		for range 2 { // after the failure, and after the success
			list, err := m.Provider().List(ctx)
			require.NoError(t, err)
			assert.Len(t, list, 1)
			data, err := b.Sandbox().ReadFile(ctx, "a/b")
			require.NoError(t, err)
			assert.Equal(t, "kept", string(data))
			res = b.Call(ctx, "mount_add", add)
			require.False(t, res.IsError, res.Text())
		}
		require.NoError(t, b.Close())
		list, err := m.Provider().List(ctx)
		require.NoError(t, err)
		assert.Empty(t, list, "the toolbox destroys the sandbox that it made")
	}
}

func TestARestartWaitsForCallsUnderWay(t *testing.T) {
	b, m, _ := guarded(t, Options{Allow: []string{"*"}})
	hold, results := m.HoldNext(mock.OpWrite), make(chan Result, 2)
	go func() { results <- b.Call(t.Context(), "write", json.RawMessage(`{"path": "late", "content": "x"}`)) }()
	<-hold.Reached()
	go func() {
		results <- b.Call(t.Context(), "mount_add", json.RawMessage(`{"kind": "tmpfs", "path": "/scratch"}`))
	}()
	// The gate turns newcomers away once the restart is queued.
	for gate := b.policy.mounts.gate; gate.TryAcquire(1); gate.Release(1) {
		require.Empty(t, results)
	}
	hold.Release()
	for range 2 {
		res := <-results
		require.False(t, res.IsError, res.Text())
	}
	_, err := b.Sandbox().Stat(t.Context(), "late")
	assert.NoError(t, err)
}

func TestMountOptionsAreChecked(t *testing.T) {
	m := mock.New(t)
	sb, err := m.Provider().Create(t.Context(), sandbox.Spec{Mounts: []sandbox.Mount{{Kind: sandbox.MountMask, Target: ".env"}}})
	require.NoError(t, err)
	defer sb.Close()
	for want, opts := range map[string]MountOptions{
		"need Mounts.Provider":      {Secrets: map[string][]byte{"a": nil}},
		"cannot be a kept one":      {Provider: m.Provider(), Spec: sandbox.Spec{Keep: true}},
		"cannot mount the projects": {Provider: m.Provider(), ProjectRoots: []string{"."}},
		"lacks the sandbox's mount": {Provider: m.Provider()},
		"bad name for a secret":     {Provider: m.Provider(), Spec: sandbox.Spec{Mounts: sb.Info().Mounts}, Secrets: map[string][]byte{"../a": nil}},
	} {
		_, err := New(sb, Options{Mounts: opts})
		assert.ErrorContains(t, err, want)
	}
	_, err = New(sb.As("nobody"), Options{Mounts: MountOptions{Provider: m.Provider()}})
	assert.ErrorContains(t, err, "Spec.User")
}

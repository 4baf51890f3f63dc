//go:build linux

package test

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	local "github.com/sandseam/sandseam/sandbox-local"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
	"github.com/sandseam/sandseam/sandbox/mock"
)

// outcome is all that a caller can act on in a file call's error.
func outcome(err error) string {
	text := fmt.Sprint("failed=", err != nil)
	for _, class := range []error{fs.ErrNotExist, fs.ErrExist, fs.ErrPermission} {
		if errors.Is(err, class) {
			text += ", " + class.Error()
		}
	}
	return text
}

func TestMockFilesBehaveAsRealOnes(t *testing.T) {
	ctx := t.Context()
	p, err := local.New(local.Options{Dir: t.TempDir()})
	require.NoError(t, err)
	defer p.Close()
	actual, err := p.Create(ctx, sandbox.Spec{Isolation: sandbox.IsolationNone})
	require.NoError(t, err)
	pretended := mock.New(t).Sandbox()

	calls := []struct {
		name string
		do   func(sb *sandbox.Sandbox, dir, a, b string) error
	}{
		{"write", func(sb *sandbox.Sandbox, dir, a, b string) error { return sb.WriteFile(ctx, dir+a, []byte(b), 0o640) }},
		{"append", func(sb *sandbox.Sandbox, dir, a, b string) error { return sb.Append(ctx, dir+a, strings.NewReader(b)) }},
		{"read", func(sb *sandbox.Sandbox, dir, a, _ string) error { return sb.ReadTo(ctx, dir+a, io.Discard) }},
		{"list", func(sb *sandbox.Sandbox, dir, a, _ string) error { _, err := sb.ReadDir(ctx, dir+a); return err }},
		{"mkdir", func(sb *sandbox.Sandbox, dir, a, _ string) error { return sb.Mkdir(ctx, dir+a, 0o750) }},
		{"chmod", func(sb *sandbox.Sandbox, dir, a, _ string) error { return sb.Chmod(ctx, dir+a, 0o700) }},
		{"symlink", func(sb *sandbox.Sandbox, dir, a, b string) error { return sb.Symlink(ctx, b, dir+a) }},
		{"rename", func(sb *sandbox.Sandbox, dir, a, b string) error { return sb.Rename(ctx, dir+a, dir+b) }},
		{"remove", func(sb *sandbox.Sandbox, dir, a, _ string) error { return sb.Remove(ctx, dir+a) }},
		{"remove all", func(sb *sandbox.Sandbox, dir, a, _ string) error { return sb.RemoveAll(ctx, dir+a) }},
	}
	state := func(sb *sandbox.Sandbox, dir string) (lines []string) {
		require.NoError(t, sb.ReadTree(ctx, dir, func(e tree.Entry, content io.Reader) error {
			data, err := io.ReadAll(content)
			lines = append(lines, fmt.Sprintf("%s %v %s%s", e.Name, e.Mode, e.Link, data))
			return err
		}))
		return lines
	}

	for seed := range uint64(40) {
		random, dir := rand.New(rand.NewPCG(seed, 0)), fmt.Sprint(seed, "/")
		// No name leads upwards, so nothing can leave the unconfined workspace.
		name := func() string { return []string{"a", "b", "c", "a/a", "a/b", "b/a", "a/b/c"}[random.IntN(7)] }
		require.NoError(t, errors.Join(actual.Mkdir(ctx, dir, 0), pretended.Mkdir(ctx, dir, 0)))
		var history []string
		for range 25 {
			call, a, b := calls[random.IntN(len(calls))], name(), name()
			history = append(history, fmt.Sprintf("%s %s %s", call.name, a, b))
			want, got := call.do(actual, dir, a, b), call.do(pretended, dir, a, b)
			require.Equal(t, want == nil, got == nil, "%v, and %v, after %q", want, got, history)
			if call.name != "rename" { // both of its names can be at fault, and either may be blamed
				require.Equal(t, outcome(want), outcome(got), "%v, and %v, after %q", want, got, history)
			}
			require.Equal(t, state(actual, dir), state(pretended, dir), "after %q", history)
		}
	}
}

//go:build linux

package search

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"golang.org/x/sys/unix"

	"github.com/sandseam/sandseam/sandbox/driver"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type files = map[string]string

func direct(fn func()) { fn() }

// unprivileged runs fn without root's right to read everything.
func unprivileged(fn func()) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	old, _ := unix.SetfsuidRetUid(65534)
	defer func() { _ = unix.Setfsuid(old) }()
	fn()
}

// newTree makes a directory that anyone may enter.
func newTree(t *testing.T, content files) string {
	root := t.TempDir()
	require.NoError(t, os.Chmod(filepath.Dir(root), 0o755))
	write(t, root, content)
	return root
}

func write(t require.TestingT, root string, content files) {
	for name, text := range content {
		name = filepath.Join(root, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(name), 0o755))
		require.NoError(t, os.WriteFile(name, []byte(text), 0o644))
	}
}

func mustGrep(t *testing.T, root string, req driver.GrepRequest) driver.GrepResult {
	t.Helper()
	if req.Limit == 0 {
		req.Limit = 1000
	}
	res, err := Grep(t.Context(), root, req, direct)
	require.NoError(t, err)
	return res
}

// printed formats a result as grep -n would.
func printed(res driver.GrepResult) string {
	var lines []string
	for _, l := range res.Lines {
		mark := map[bool]string{false: ":", true: "-"}[l.Context]
		lines = append(lines, fmt.Sprint(l.Path, mark, l.Number, mark, l.Text))
	}
	return strings.Join(lines, "|")
}

package main

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
)

// faulty is a source that sends these entries, or half a file.
type faulty struct {
	side
	mode    fs.FileMode
	entries []tree.Entry
}

func (f faulty) stat(context.Context, string, bool) (sandbox.FileInfo, error) {
	return sandbox.FileInfo{Mode: f.mode}, nil
}

func (f faulty) readFile(_ context.Context, _ string, w io.Writer) error {
	_, err := io.WriteString(w, "half")
	return errors.Join(err, sandbox.ErrLost)
}

func (f faulty) readTree(_ context.Context, _ string, visit tree.Visitor) error {
	for _, e := range f.entries {
		if err := visit(e, strings.NewReader("")); err != nil {
			return err
		}
	}
	return nil
}

func TestFailedCopyChangesNothing(t *testing.T) {
	dir := func(entries ...tree.Entry) faulty {
		return faulty{mode: fs.ModeDir | 0o755, entries: append([]tree.Entry{{Name: "fine"}}, entries...)}
	}
	for name, tt := range map[string]struct {
		from faulty
		dst  string
	}{
		"half a file":    {faulty{mode: 0o644}, "canary"},
		"a parent":       {dir(tree.Entry{Name: "../canary"}), "new"},
		"below a link":   {dir(tree.Entry{Name: "up", Mode: fs.ModeSymlink, Link: ".."}, tree.Entry{Name: "up/canary"}), "new"},
		"a link outward": {dir(tree.Entry{Name: "hard", Link: "../canary"}), "new"},
	} {
		host := t.TempDir()
		require.NoError(t, os.WriteFile(filepath.Join(host, "canary"), []byte("safe"), 0o644))
		require.Error(t, copyPath(t.Context(), tt.from, "src", hostSide{}, filepath.ToSlash(filepath.Join(host, tt.dst)), &progress{}), name)
		entries, err := os.ReadDir(host)
		require.NoError(t, err)
		require.Len(t, entries, 1, name)
		data, err := os.ReadFile(filepath.Join(host, "canary"))
		require.NoError(t, err)
		require.Equal(t, "safe", string(data), name)
	}
}

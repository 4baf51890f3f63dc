package sandbox_test

import (
	"bytes"
	"context"
	"io"
	"io/fs"
	"strings"
	"testing"
	"testing/fstest"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
	"github.com/sandseam/sandseam/sandbox/mock"
)

func treeOf(entries ...tree.Entry) tree.Source {
	return func(visit tree.Visitor) error {
		for _, e := range entries {
			e.Mode |= 0o644
			if err := visit(e, strings.NewReader("")); err != nil {
				return err
			}
		}
		return nil
	}
}

func TestWriteTreeLeavesOutMasks(t *testing.T) {
	ctx := t.Context()
	sb, err := mock.New(t).Provider().Create(ctx, sandbox.Spec{Mounts: []sandbox.Mount{
		{Kind: sandbox.MountMask, Target: "app/.env"}, {Kind: sandbox.MountMask, Target: "app/keys"},
	}})
	require.NoError(t, err)
	defer sb.Close()
	src := treeOf(
		tree.Entry{Name: ".env"}, tree.Entry{Name: ".env.example"}, tree.Entry{Name: "keys/id"},
		tree.Entry{Name: "alias", Link: ".env"}, tree.Entry{Name: "alias2", Link: "alias"},
		tree.Entry{Name: "symlink", Mode: fs.ModeSymlink, Link: ".env"},
	)
	require.NoError(t, sb.WriteTree(ctx, "app", src, tree.RequireEmpty))
	names, err := fs.Glob(sb.FS(ctx), "app/*")
	require.NoError(t, err)
	assert.Equal(t, []string{"app/.env.example", "app/symlink"}, names)
	assert.ErrorIs(t, sb.WriteTree(ctx, "app/keys/sub", src, tree.Replace), fs.ErrPermission)
}

func TestTarInAndOut(t *testing.T) {
	ctx, m := t.Context(), mock.New(t)
	m.Seed("from/d/f", "data")
	sb := m.Sandbox()
	var archive bytes.Buffer
	require.NoError(t, sb.ReadTar(ctx, "from", &archive))
	require.NoError(t, sb.WriteTar(ctx, "to", bytes.NewReader(archive.Bytes()), tree.RequireEmpty))
	data, err := sb.ReadFile(ctx, "to/d/f")
	require.NoError(t, err)
	assert.Equal(t, "data", string(data))
	assert.ErrorIs(t, sb.WriteTar(ctx, "to", &archive, tree.NoReplace), fs.ErrExist)
	assert.ErrorIs(t, sb.ReadTar(ctx, "missing", io.Discard), fs.ErrNotExist)
}

// treeSender is a provider whose sandbox answers every ReadTree with src.
type treeSender struct {
	driver.Provider
	sandbox treeSenderSandbox
}

type treeSenderSandbox struct {
	driver.Sandbox
	src tree.Source
}

func (p treeSender) Create(context.Context, driver.Spec) (driver.Sandbox, error) {
	return p.sandbox, nil
}

func (s treeSenderSandbox) ReadTree(_ context.Context, _ driver.Path, visit tree.Visitor) error {
	return s.src(visit)
}

func TestReadTreeDistrustsTheGuest(t *testing.T) {
	src := treeOf(tree.Entry{Name: "etc", Mode: fs.ModeSymlink, Link: "/etc"}, tree.Entry{Name: "etc/passwd"})
	p := sandbox.NewProvider(treeSender{sandbox: treeSenderSandbox{mock.New(t).Sandbox().Driver(), src}})
	sb, err := p.Create(t.Context(), sandbox.Spec{})
	require.NoError(t, err)
	err = sb.ReadTree(t.Context(), ".", func(e tree.Entry, _ io.Reader) error {
		assert.Equal(t, "etc", e.Name)
		return nil
	})
	assert.ErrorIs(t, err, fs.ErrInvalid)
}

func TestFS(t *testing.T) {
	ctx, m := t.Context(), mock.New(t)
	m.Seed("a.txt", "hello")
	m.Seed("d/e/empty", "")
	sb := m.Sandbox()
	require.NoError(t, sb.Mkdir(ctx, "none", 0))
	require.NoError(t, sb.Symlink(ctx, "../a.txt", "d/link"))
	view := sb.FS(ctx)
	require.NoError(t, fstest.TestFS(view, "a.txt", "d/e/empty", "d/link", "none"))

	_, err := view.Open("missing")
	var pathErr *fs.PathError
	require.ErrorAs(t, err, &pathErr)
	assert.Equal(t, "open missing", pathErr.Op+" "+pathErr.Path)
	assert.ErrorIs(t, err, fs.ErrNotExist)
	_, err = fs.ReadLink(view, "a.txt")
	assert.ErrorIs(t, err, fs.ErrInvalid)
}

func TestFSReadsLargeFilesInPieces(t *testing.T) {
	m := mock.New(t)
	content := strings.Repeat("0123456", 100_000)
	m.Seed("big", content)
	f, err := m.Sandbox().FS(t.Context()).Open("big")
	require.NoError(t, err)
	data, err := io.ReadAll(iotest.HalfReader(f))
	require.NoError(t, err)
	assert.True(t, content == string(data))
	assert.Len(t, m.Calls(mock.OpRead), 4, "64, 128, 256 and 512 KiB")

	_, err = f.(io.Seeker).Seek(3, io.SeekStart)
	require.NoError(t, err)
	var rest strings.Builder
	_, err = io.CopyN(&rest, f, 2)
	require.NoError(t, err)
	_, err = io.Copy(&rest, f)
	require.NoError(t, err)
	assert.True(t, content[3:] == rest.String())

	require.NoError(t, f.Close())
	_, err = f.Read(data)
	assert.ErrorIs(t, err, fs.ErrClosed)
}

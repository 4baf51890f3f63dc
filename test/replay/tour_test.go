// Package replay tests sandbox-mock around a real backend.
package replay

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	replay "github.com/sandseam/sandseam/sandbox-mock"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
)

var patient = replay.Options{Patience: time.Minute}

type writerFunc func([]byte)

func (f writerFunc) Write(p []byte) (int, error) {
	f(p)
	return len(p), nil
}

// tour makes every call that can be recorded, and checks each answer. It must
// go on making just these calls, which testdata/format-1.replay holds.
func tour(t *testing.T, p *sandbox.Provider, token string) {
	ctx := t.Context()
	secret := sandbox.Mount{Kind: sandbox.MountSecret, Target: "/run/key", Data: []byte("key-" + token + "\n")}
	sb, err := p.Create(ctx, sandbox.Spec{Keep: true, Env: map[string]string{"TOKEN": token}, Mounts: []sandbox.Mount{secret}})
	require.NoError(t, err)
	assert.False(t, sb.Capabilities().Ports)
	tourCommands(t, sb, token)
	tourFiles(t, sb, token)
	tourProcesses(t, sb, token)

	stats, err := sb.Stats(ctx)
	assert.Equal(t, sb.Capabilities().Stats, stats.Processes > 0)
	needs := func(capable bool, err error) {
		assert.True(t, capable && err == nil || !capable && errors.Is(err, errors.ErrUnsupported), "%v", err)
	}
	needs(sb.Capabilities().Stats, err)
	needs(sb.Capabilities().Pause, sb.Pause(ctx))
	needs(sb.Capabilities().Pause, sb.Resume(ctx))
	list, err := p.List(ctx)
	require.NoError(t, err)
	require.Len(t, list, 1)
	assert.Equal(t, sb.Name(), list[0].Name)
	require.NoError(t, sb.Close())
	sb, err = p.Open(ctx, sb.Name(), secret)
	require.NoError(t, err)
	require.NoError(t, sb.Destroy(ctx))
	assert.ErrorIs(t, p.Destroy(ctx, sb.Name()), fs.ErrNotExist)
	_, err = p.Prune(ctx)
	assert.NoError(t, err)
}

func tourCommands(t *testing.T, sb *sandbox.Sandbox, token string) {
	ctx := t.Context()
	res, err := sb.Run(ctx, sandbox.Cmd{Script: `cat - /run/key; printf '\377\0%s' "$TOKEN" >&2; exit 3`, Stdin: strings.NewReader("é\r\n")})
	require.NoError(t, err)
	assert.Equal(t, 3, res.ExitCode)
	assert.Equal(t, "é\r\nkey-"+token+"\n", string(res.Stdout))
	assert.Equal(t, "\xff\x00"+token, string(res.Stderr))

	// Each piece of output is answered before the next, which fixes their order.
	in, feed := io.Pipe()
	defer feed.Close()
	var order string
	stream := func(name string) io.Writer {
		return writerFunc(func(p []byte) {
			order += name + string(p)
			fmt.Fprintln(feed)
		})
	}
	_, err = sb.Run(ctx, sandbox.Cmd{Script: "printf a; read; printf b >&2; read; printf c; read", Stdin: in, Stdout: stream("1"), Stderr: stream("2")})
	require.NoError(t, err)
	assert.Equal(t, "1a2b1c", order)

	_, err = sb.Run(ctx, sandbox.Cmd{Args: []string{"no-" + token}})
	assert.ErrorIs(t, err, sandbox.ErrProgram)
	assert.ErrorIs(t, err, fs.ErrNotExist)
	assert.ErrorContains(t, err, token)
	_, err = sb.Run(ctx, sandbox.Cmd{Args: []string{"sleep", "600"}, Timeout: 10 * time.Millisecond})
	assert.ErrorIs(t, err, sandbox.ErrTimeout)

	proc, err := sb.Start(ctx, sandbox.Cmd{Args: []string{"sleep", "600"}})
	require.NoError(t, err)
	require.NoError(t, proc.Signal(ctx, sandbox.SIGTERM))
	res, err = proc.Wait(ctx)
	require.NoError(t, err)
	assert.Equal(t, 143, res.ExitCode)
	assert.Equal(t, sandbox.SIGTERM, res.Signal)
}

func tourFiles(t *testing.T, sb *sandbox.Sandbox, token string) {
	ctx, content := t.Context(), "token = "+token+"\n"
	require.NoError(t, sb.WriteTree(ctx, "src", func(visit tree.Visitor) error {
		return visit(tree.Entry{Name: "a", Mode: 0o640, ModTime: time.Now(), Size: int64(len(content))}, strings.NewReader(content))
	}, tree.Replace))
	require.NoError(t, sb.Symlink(ctx, "a", "src/link"))
	var archive bytes.Buffer
	require.NoError(t, sb.ReadTar(ctx, "src", &archive))
	assert.Contains(t, archive.String(), content)
	data, err := sb.ReadFile(ctx, "src/link")
	require.NoError(t, err)
	assert.Equal(t, content, string(data))
	info, err := sb.Stat(ctx, "src/a")
	require.NoError(t, err)
	assert.Equal(t, fs.FileMode(0o640), info.Mode)
	entries, err := sb.ReadDir(ctx, "src")
	require.NoError(t, err)
	require.Len(t, entries, 2)
	assert.Equal(t, "a", entries[1].Link)

	paths, err := sb.Glob(ctx, "*/a", sandbox.GlobOptions{})
	require.NoError(t, err)
	assert.Equal(t, []string{"src/a"}, paths.Paths)
	found, err := sb.Grep(ctx, "token =", sandbox.GrepOptions{})
	require.NoError(t, err)
	require.Len(t, found.Lines, 1)
	assert.Equal(t, strings.TrimSpace(content), found.Lines[0].Text)

	watcher, err := sb.Watch(ctx, "src", sandbox.WatchOptions{})
	require.NoError(t, err)
	defer watcher.Close()
	require.NoError(t, sb.Append(ctx, "src/a", strings.NewReader("more\n")))
	for event, err := range watcher.Events() {
		require.NoError(t, err)
		assert.Equal(t, sandbox.Event{Op: sandbox.EventWrite, Path: "a"}, event)
		break
	}
}

func tourProcesses(t *testing.T, sb *sandbox.Sandbox, token string) {
	ctx := t.Context()
	proc, err := sb.Start(ctx, sandbox.Cmd{Script: "head -n 1; cat", Detach: true, OpenStdin: true})
	require.NoError(t, err)
	require.NoError(t, proc.Input(ctx, strings.NewReader(token+"\n")))
	require.NoError(t, proc.CloseInput(ctx))
	_, err = proc.Wait(ctx)
	require.NoError(t, err)

	var log []byte
	var offset int64
	for range 2 {
		info, err := proc.Attach(ctx, sandbox.AttachOptions{Offset: offset}, func(c sandbox.Chunk) error {
			log, offset = append(log, c.Data...), c.End()
			return nil
		})
		require.NoError(t, err)
		assert.Equal(t, token+"\n", string(log))
		assert.EqualValues(t, len(log), offset)
		assert.Equal(t, offset, info.LogEnd)
	}
	list, err := sb.Processes(ctx)
	require.NoError(t, err)
	require.Len(t, list, 1)
	assert.Equal(t, proc.ID(), list[0].ID)
	report, err := sb.Prune(ctx, 0)
	require.NoError(t, err)
	assert.Len(t, report.Removed, 1)
}

func play(t *testing.T, file string, run func(*sandbox.Provider)) {
	t.Helper()
	player, err := replay.Load(file, patient)
	require.NoError(t, err)
	run(player.Provider)
	assert.NoError(t, player.Close())
}

// The fixture is never recorded again: it stands for the files that users keep.
func TestFormat1Replays(t *testing.T) {
	const fixture = "testdata/format-1.replay"
	data, err := os.ReadFile(fixture)
	require.NoError(t, err)
	windows := filepath.Join(t.TempDir(), "windows.replay")
	text := strings.NewReplacer("\r\n", "\r\n", "\n", "\r\n").Replace(string(data))
	require.NoError(t, os.WriteFile(windows, []byte("\ufeff"+text), 0o644))
	for _, file := range []string{fixture, windows} {
		play(t, file, func(p *sandbox.Provider) { tour(t, p, "any-other-value") })
	}
}

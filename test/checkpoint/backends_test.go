//go:build linux

package checkpoint_test

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox-workspace/checkpoint"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
	"github.com/sandseam/sandseam/test/internal/need"
)

const (
	awkward = `mkdir -p empty locked/in shut 'sp ace' sticky; echo text >"$(printf 'line\nbreak\377')"; echo x >locked/in/f; echo y >shut/f
		head -c 2500000 /dev/urandom >large; echo z >./-n; echo s >setuid; ln -s /no/where dangling; ln -s locked link; : >zero
		chmod 4711 setuid; chmod 1777 sticky; chmod 555 locked/in locked; chmod 400 ./-n; chmod 0 zero shut/f shut`
	// The sandbox's own tools are the witness. They need what is shut opened for a moment.
	describe = `export LC_ALL=C; stat -c '%n %a' shut zero; chmod 700 shut zero; stat -c %a shut/f; chmod 600 shut/f
		find . -mindepth 1 -printf '%p %y %m %l\n' -type f -printf '%p %T@\n' -exec md5sum {} + | sort; chmod 0 zero shut/f shut`
	wreck = `chmod -R u+rwx .; rm -r locked/in empty link; echo new >locked/new; chmod 555 locked; echo file >empty; mkdir link; echo more >>large; chmod 0 shut/f shut zero`
)

// hop restores a checkpoint, changes the files, rolls back and forth, and returns a new checkpoint of the same files.
func (r rig) hop(p *sandbox.Provider, id, want string) string {
	t := r.t
	sb, err := r.Restore(ctx, p, sandbox.Spec{}, id)
	require.NoError(t, err)
	defer sb.Close()
	require.Equal(t, want, sh(t, sb, describe))
	sh(t, sb, wreck)
	wrecked := sh(t, sb, describe)
	undo := r.rollBack(sb, id)
	require.Equal(t, want, sh(t, sb, describe))
	c := r.take(sb)
	assert.Empty(t, c.Omitted)
	r.rollBack(sb, undo)
	require.Equal(t, wrecked, sh(t, sb, describe))
	return c.ID
}

func (r rig) awkward() (id, description string) {
	sb := r.create(sandbox.Spec{})
	sh(r.t, sb, awkward)
	return r.take(sb).ID, sh(r.t, sb, describe)
}

func TestLocalToLocal(t *testing.T) {
	r := newRig(t)
	id, want := r.awkward()
	r.hop(r.p, id, want)
}

func TestLocalToDockerToSSH(t *testing.T) {
	host, ssh := need.Server(t, "DOCKER"), need.Server(t, "SSH")
	// A rig's restart, which other packages' tests call, waits for this lock.
	if lock, err := os.Open(filepath.Join(filepath.Dir(strings.TrimPrefix(host, "unix://")), "rig")); err == nil {
		defer lock.Close()
		require.NoError(t, syscall.Flock(int(lock.Fd()), syscall.LOCK_SH))
	}
	r := newRig(t)
	id, want := r.awkward()
	for _, url := range []string{"docker:?pull=never&image=sbx/debian&host=" + host, ssh, r.url} {
		id = r.hop(connect(t, url), id, want)
	}
}

func TestAWorkspaceWhoseOwnModeIsShut(t *testing.T) {
	r := newRig(t)
	sb := r.create(sandbox.Spec{})
	sh(t, sb, "echo old >f")
	require.NoError(t, r.Track(ctx, sb, checkpoint.TrackOptions{}))
	id := r.take(sb).ID
	for _, mode := range []fs.FileMode{0, 0o311, 0o555, 0o644} {
		sh(t, sb, fmt.Sprintf("echo new | tee f >g; chmod %o .", mode))
		assert.Equal(t, []string{"M f", "A g"}, changes(t)(r.Review(ctx, sb)))
		info, err := sb.Stat(ctx, sb.Workspace())
		require.NoError(t, err)
		assert.Equal(t, mode, info.Mode.Perm(), "a review changes nothing")
		r.rollBack(sb, id)
		assert.Equal(t, "old\n", sh(t, sb, "cat *"))
	}
}

// settle lets files get their stamps, so that only those can tell of the next change.
func settle() { time.Sleep(40 * time.Millisecond) }

func TestAChangeThatKeepsSizeAndTimeIsSeen(t *testing.T) {
	r := newRig(t)
	sb := r.create(sandbox.Spec{})
	var ids []string
	texts := []string{"a", "b", "c", "d", "e", "f"}
	for i, text := range texts {
		sh(t, sb, "printf "+text+" 1<>f; touch -d @1600000000 f")
		if i%3 == 0 {
			settle()
		}
		ids = append(ids, r.take(sb).ID)
	}
	for i, id := range ids {
		r.rollBack(sb, id)
		assert.Equal(t, texts[i], sh(t, sb, "cat f"))
	}
}

func TestAWriteThroughMemoryIsSeen(t *testing.T) {
	need.Program(t, "python3")
	r := newRig(t)
	sb := r.create(sandbox.Spec{})
	sh(t, sb, `printf 0 >f; mkfifo /tmp/go /tmp/done
		python3 -c '
import mmap
f = open("f", "r+b"); m = mmap.mmap(f.fileno(), 1)
for text in b"12":
    open("/tmp/go").read(); m[0] = text; open("/tmp/done", "w").close()' &`)
	var last string
	for range 2 {
		sh(t, sb, ": >/tmp/go; cat /tmp/done")
		settle()
		last = r.take(sb).ID
	}
	fork, err := r.Restore(ctx, r.p, sandbox.Spec{}, last)
	require.NoError(t, err)
	assert.Equal(t, "2", sh(t, fork, "cat f"))
}

func TestARollbackLeavesMountsAlone(t *testing.T) {
	r := newRig(t)
	theirs := r.create(sandbox.Spec{})
	sh(t, theirs, "mkdir -p d/host; echo theirs | tee d/host/f d/host/g token >file")
	empty, full := r.take(r.create(sandbox.Spec{})), r.take(theirs)
	host := project(t, "dir/f", "precious", "dir/.env", "canary", "file", "precious")
	want := onHost(t, host)
	sb := r.create(sandbox.Spec{Mounts: []sandbox.Mount{
		{Source: host + "/dir", Target: "d/host", Writable: true}, {Source: host + "/file", Target: "file", Writable: true},
		{Kind: sandbox.MountMask, Target: "d/host/.env"}, {Kind: sandbox.MountSecret, Target: "token", Data: []byte("canary")},
	}})
	sh(t, sb, "mkfifo pipe")
	assert.Equal(t, []checkpoint.Omission{{Path: "d/host", Reason: "mount"}, {Path: "file", Reason: "mount"}, {Path: "pipe", Reason: "special"}, {Path: "token", Reason: "secret"}},
		r.take(sb).Omitted)
	for _, c := range []checkpoint.Checkpoint{empty, full} {
		sh(t, sb, "echo own >d/own")
		r.rollBack(sb, c.ID)
		assert.Equal(t, want, onHost(t, host))
		assert.Equal(t, "canary", sh(t, sb, "test ! -e d/own -a -p pipe; cat token"))
	}

	// Nor does it follow a link that leads into one.
	sh(t, sb, "mkdir sub; echo own >sub/f")
	id := r.take(sb).ID
	sh(t, sb, "rm -r sub; ln -s d/host sub")
	undo := r.rollBack(sb, id)
	assert.Equal(t, "own\n", sh(t, sb, "cat sub/f"))
	r.rollBack(sb, undo)
	assert.Equal(t, want, onHost(t, host))
}

func TestWatchEventsCarryDiffs(t *testing.T) {
	r := newRig(t)
	sb := r.create(sandbox.Spec{Mounts: []sandbox.Mount{{Kind: sandbox.MountSecret, Target: "token", Data: []byte("canary")}}})
	sh(t, sb, "echo old | tee f >gone")
	require.NoError(t, r.Track(ctx, sb, checkpoint.TrackOptions{Hide: []string{"*.key"}}))
	w, err := r.Watch(t.Context(), sb, sandbox.WatchOptions{})
	require.NoError(t, err)
	defer w.Close()
	sh(t, sb, "echo new >>f; rm gone; ln -s token link; echo x >a.key; mkdir end")
	diffs := map[string]string{}
	for e, err := range w.Events() {
		require.NoError(t, err)
		if e.Path == "end" {
			break
		}
		_, diffs[e.Path], _ = strings.Cut(e.Diff, "@@\n")
	}
	assert.Equal(t, map[string]string{"f": " old\n+new\n", "gone": "-old\n", "link": "", "a.key": ""}, diffs)
}

func TestACheckpointNeedsNoNewThread(t *testing.T) {
	r := newRig(t)
	sb, err := r.p.Create(ctx, sandbox.Spec{Limits: sandbox.Limits{Processes: 20}})
	if errors.Is(err, errors.ErrUnsupported) {
		t.Skipf("this test needs a limit on processes: %v", err)
	}
	require.NoError(t, err)
	const files = 3000
	sh(t, sb, fmt.Sprintf("seq %d | xargs touch", files))
	// Each shell that cannot fork keeps trying, and so takes any place that comes free.
	_, err = sb.Start(ctx, sandbox.Cmd{Script: "exec 2>/tmp/full; for i in {1..100}; do sleep 600 & done"})
	require.NoError(t, err)
	require.Eventually(t, func() bool {
		complaint, _ := sb.ReadFile(ctx, "/tmp/full")
		return len(complaint) > 0
	}, time.Minute, 10*time.Millisecond)
	var all sync.WaitGroup
	for range 8 {
		all.Go(func() {
			for range 5 {
				assert.NoError(t, sb.Scan(ctx, ".", nil, func(tree.Entry, io.Reader) error { return nil }))
			}
		})
	}
	all.Wait()
	assert.Equal(t, files, r.take(sb).Files)
}

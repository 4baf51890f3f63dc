//go:build linux

package checkpoint_test

import (
	"bufio"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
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
	"github.com/sandseam/sandseam/sandbox/mock"
	"github.com/sandseam/sandseam/test/internal/need"
)

// childVariable makes a copy of this test do one operation: its name, the store, the backend, the sandbox and an ID.
const childVariable = "CHECKPOINT_TEST_CHILD"

func TestMain(m *testing.M) {
	if words := strings.Split(os.Getenv(childVariable), "\n"); len(words) == 5 {
		if err := child(words[0], words[1], words[2], words[3], words[4]); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	m.Run()
}

func child(op, dir, url, name, id string) error {
	store, err := checkpoint.Open(dir)
	if err != nil {
		return err
	}
	p, err := sandbox.OpenProvider(ctx, url)
	if err != nil {
		return err
	}
	sb, err := p.Open(ctx, name)
	if err != nil {
		return err
	}
	return operate(store, sb, op, id, func() { fmt.Println("starting") }, func() { fmt.Println("done") })
}

var operations = []string{"checkpoint", "rollback", "apply", "collect"}

func operate(store *checkpoint.Store, sb *sandbox.Sandbox, op, id string, starting, done func()) (err error) {
	var review *checkpoint.Review
	if op == "apply" {
		if review, err = store.Review(ctx, sb); err != nil {
			return err
		}
		defer review.Close()
	}
	starting()
	defer done()
	switch op {
	case "checkpoint":
		_, err = store.Take(ctx, sb, "")
	case "rollback":
		_, err = store.Rollback(ctx, sb, id)
	case "apply":
		err = review.Apply(ctx, "")
	case "collect":
		_, err = store.Collect(ctx)
	}
	return err
}

// A history is a sandbox whose files keep changing, its project, and what its checkpoints must hold.
type history struct {
	t       *testing.T
	store   *checkpoint.Store
	sb      *sandbox.Sandbox
	project string
	random  *rand.ChaCha8
	first   string
	want    map[string]state
	probes  *sandbox.Provider
}

func newHistory(t *testing.T, store *checkpoint.Store, sb *sandbox.Sandbox, project string, seed byte) *history {
	h := &history{t, store, sb, project, rand.NewChaCha8([32]byte{seed}), "", map[string]state{}, mock.New(t).Provider()}
	require.NoError(t, store.Track(ctx, sb, checkpoint.TrackOptions{Project: project}))
	h.edit()
	h.first = h.take()
	return h
}

// edit gives most files new content, and trades one directory for another.
func (h *history) edit() {
	require.NoError(h.t, h.sb.RemoveAll(ctx, "moving"))
	moving := fmt.Sprint("moving/", h.random.Uint64())
	require.NoError(h.t, h.sb.WriteTree(ctx, ".", func(visit tree.Visitor) (err error) {
		for i := 0; i < 12 && err == nil; i++ {
			data := make([]byte, 1500)
			_, _ = h.random.Read(data)
			err = visit(tree.Entry{Name: fmt.Sprint([]string{"a", "b/c", moving}[i%3], "/", i), Mode: 0o644, Size: 1500}, strings.NewReader(string(data)))
		}
		return err
	}, tree.Replace))
}

func (h *history) take() string {
	c, err := h.store.Take(ctx, h.sb, "")
	require.NoError(h.t, err)
	h.want[c.ID] = inSandbox(h.t, h.sb)
	return c.ID
}

// try gives an operation work to do, lets attempt spoil it, and checks that nothing is lost and that it can be finished.
func (h *history) try(op string, attempt func()) {
	t := h.t
	if op == "collect" {
		// The deleted checkpoint's pack stays partly in use, and has to be rewritten.
		h.edit()
		garbage := h.take()
		require.NoError(t, h.sb.RemoveAll(ctx, "a"))
		h.take()
		require.NoError(t, h.store.Delete(ctx, garbage))
		delete(h.want, garbage)
	}
	h.edit()
	before, onDisk := inSandbox(t, h.sb), onHost(t, h.project)
	earlier, err := h.store.List()
	require.NoError(t, err)

	attempt()

	require.NoError(t, h.store.Verify(ctx))
	list, err := h.store.List()
	require.NoError(t, err)
	saved := false
	for _, c := range list {
		if c.Of(h.sb.Info()) && !slices.ContainsFunc(earlier, func(e checkpoint.Checkpoint) bool { return e.ID == c.ID }) {
			h.want[c.ID], saved = before, true
		}
	}
	if op == "rollback" && !saved {
		require.Equal(t, before, inSandbox(t, h.sb), "nothing changes before the undo is safe")
	}
	for name, sum := range onHost(t, h.project) {
		require.Contains(t, []string{onDisk[name], before[name]}, sum, "%s is neither old nor new", name)
	}
	switch op {
	case "rollback":
		// The guest may still be finishing, or taking back, the dead caller's last request.
		require.EventuallyWithT(t, func(c *assert.CollectT) {
			require.NoError(c, operate(h.store, h.sb, op, h.first, func() {}, func() {}))
			require.Equal(c, h.want[h.first], inSandbox(t, h.sb))
		}, time.Minute, 10*time.Millisecond)
	case "apply":
		require.NoError(t, operate(h.store, h.sb, op, "", func() {}, func() {}))
		require.Equal(t, before, onHost(t, h.project))
		_, err := os.Stat(filepath.Join(h.project, tree.StagingPrefix+"apply"))
		require.ErrorIs(t, err, fs.ErrNotExist)
	}
}

func (h *history) allRestore() {
	for id, want := range h.want {
		sb, err := h.store.Restore(ctx, h.probes, sandbox.Spec{}, id)
		require.NoError(h.t, err)
		require.Equal(h.t, want, inSandbox(h.t, sb))
		require.NoError(h.t, errors.Join(h.store.Retire(ctx, sb.Info()), sb.Close()))
	}
}

// Two writers share the store, and each is killed at moments spread over each operation.
func TestKilledWriters(t *testing.T) {
	r := newRig(t)
	var killed sync.Map
	t.Run("two", func(t *testing.T) {
		for seed := range byte(2) {
			t.Run(fmt.Sprint(seed), func(t *testing.T) {
				t.Parallel()
				h := newHistory(t, r.Store, r.create(sandbox.Spec{Keep: true}), t.TempDir(), seed)
				for _, op := range operations {
					var whole time.Duration
					h.try(op, func() { whole, _ = r.spawn(h, op, time.Minute) })
					const moments = 5
					for i := range time.Duration(moments) {
						h.try(op, func() {
							if _, cut := r.spawn(h, op, whole*i/moments); cut {
								killed.Store(op, true)
							}
						})
					}
				}
				h.allRestore()
			})
		}
	})
	for _, op := range operations {
		_, cut := killed.Load(op)
		assert.True(t, cut, "no %s was cut short", op)
	}
}

// spawn runs an operation in another process, and kills that if it takes longer than limit.
func (r rig) spawn(h *history, op string, limit time.Duration) (took time.Duration, cut bool) {
	cmd := exec.CommandContext(h.t.Context(), os.Args[0])
	cmd.Env = append(os.Environ(), "GORACE=atexit_sleep_ms=0", childVariable+"="+strings.Join([]string{op, r.dir, r.url, h.sb.Name(), h.first}, "\n"))
	cmd.Stderr = os.Stderr
	out, err := cmd.StdoutPipe()
	require.NoError(h.t, err)
	require.NoError(h.t, cmd.Start())
	lines := bufio.NewScanner(out)
	require.True(h.t, lines.Scan())
	start, timer := time.Now(), time.AfterFunc(limit, func() { _ = cmd.Process.Kill() })
	defer timer.Stop()
	cut, took = !lines.Scan(), time.Since(start)
	if err := cmd.Wait(); cmd.ProcessState.Exited() {
		require.NoError(h.t, err)
	}
	return took, cut
}

// The store and the project are on a small file system of the test's own, in a mount namespace.
func TestAFullDisk(t *testing.T) {
	const variable = "CHECKPOINT_TEST_DISK"
	disk := os.Getenv(variable)
	if disk == "" {
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestAFullDisk$")
		cmd.Env = append(os.Environ(), "GORACE=atexit_sleep_ms=0", variable+"="+t.TempDir())
		cmd.SysProcAttr = &syscall.SysProcAttr{
			Cloneflags: syscall.CLONE_NEWUSER, Unshareflags: syscall.CLONE_NEWNS,
			UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}}, GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
		}
		out, err := cmd.CombinedOutput()
		if errors.Is(err, fs.ErrPermission) {
			need.Lacks(t, "user namespaces")
		}
		require.NoError(t, err, "%s", out)
		return
	}
	require.NoError(t, syscall.Mount("tmpfs", disk, "tmpfs", 0, "size=4m"))
	store, err := checkpoint.Open(disk + "/store")
	require.NoError(t, err)
	require.NoError(t, os.Mkdir(disk+"/project", 0o755))
	h := newHistory(t, store, mock.New(t).Sandbox(), disk+"/project", 0)
	for _, op := range operations {
		// With ever more room, the disk fills at each step in turn, until there is enough.
		for room, full := 0, true; full; room += 4096 + room/8192*4096 {
			h.try(op, func() {
				var st syscall.Statfs_t
				err := operate(store, h.sb, op, h.first, func() {
					require.NoError(t, syscall.Statfs(disk, &st))
					require.NoError(t, os.WriteFile(disk+"/ballast", make([]byte, int(st.Bavail)*int(st.Bsize)-room), 0o600))
				}, func() { require.NoError(t, os.Remove(disk+"/ballast")) })
				if full = err != nil; full || room == 0 && op != "collect" {
					require.ErrorIs(t, err, syscall.ENOSPC)
				}
			})
		}
	}
	h.allRestore()
}

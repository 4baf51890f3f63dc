//go:build linux

package ssh

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/spawn"
)

func guest(t *testing.T) *spawn.Binary {
	b, err := spawn.Guest(runtime.GOARCH)
	require.NoError(t, err)
	return b
}

// forget empties a user's cache, now and after the test, and returns its path.
func (r *rig) forget(t *testing.T, user string) string {
	cache := r.home(user) + "/.cache/sandseam"
	empty := func() { r.do(t, "in", "rm", "-rf", cache, "/var/tmp/sandseam-"+user) }
	empty()
	t.Cleanup(empty)
	return cache
}

// profile writes a file of a user's home for the length of the test.
func (r *rig) profile(t *testing.T, user, name, text string) {
	file := write(t, r.home(user)+"/"+name, text)
	t.Cleanup(func() { os.Remove(file) })
}

// holdsTheGuest checks that cache has it, intact, and nothing else.
func holdsTheGuest(t *testing.T, cache string) {
	t.Helper()
	file := filepath.Join(cache, guest(t).FileName())
	files, err := filepath.Glob(cache + "/*")
	require.NoError(t, err)
	require.Equal(t, []string{file}, files)
	assert.Equal(t, guest(t).SHA256, fmt.Sprintf("%x", sha256.Sum256([]byte(read(t, file)))))
	for name, mode := range map[string]fs.FileMode{cache: fs.ModeDir | 0o700, file: 0o755} {
		info, err := os.Lstat(name)
		require.NoError(t, err)
		assert.Equal(t, mode, info.Mode(), name)
	}
}

func TestScriptsSuitEveryLoginShell(t *testing.T) {
	for _, command := range []string{newLauncher(nil).command(), installCommand(guest(t), 0)} {
		script := strings.TrimSuffix(strings.TrimPrefix(command, "exec /bin/sh -c '"), "'")
		assert.NotRegexp(t, `['\\!\n]`, script)
	}
}

func TestLoginShells(t *testing.T) {
	r := server(t)
	const noise = "touch ran; seq 20000; sh -c 'seq 500000 >&2'; printf 'no newline'; cd /usr; umask 0\n"
	for user, file := range map[string]string{
		"sbx": ".bashrc", "sbx-dash": "", "sbx-zsh": ".zshenv", "sbx-tcsh": ".tcshrc", "sbx-fish": ".config/fish/config.fish",
	} {
		t.Run(user, func(t *testing.T) {
			cache := r.forget(t, user)
			if file != "" { // dash reads none
				r.profile(t, user, file, noise)
			}
			opts := r.as(user)
			opts.Dir = `~/it's a "dir" $HOME!`
			const value = "a 'quote\" and\na $newline\\!"
			for range 2 { // cold, then cached
				p := provider(t, opts)
				sb := create(t, p, sandbox.Spec{Env: map[string]string{"V": value}})
				assert.Equal(t, value, output(t, sb, `printf %s "$V"`))
				assert.NotContains(t, r.do(t, "in", "ps", "-eww", "-o", "args"), "$newline")
				require.NoError(t, p.Close())
			}
			holdsTheGuest(t, cache)
			assert.DirExists(t, r.home(user)+opts.Dir[1:]+"/sandboxes")
			assert.Equal(t, file != "", os.Remove(r.home(user)+"/ran") == nil, "whether the profile ran")
		})
	}
}

func TestAccountsThatRunNothing(t *testing.T) {
	r := server(t)
	fails(t, try(t, r.as("sbx-nologin")), errors.ErrUnsupported, "not available.*login shell")
	r.profile(t, "sbx", ".bashrc", "printf '\\033[2Jexpired\\n' >&2; exit 1")
	fails(t, try(t, r.opts), errors.ErrUnsupported, `complained "\\x1b\[2Jexpired"`)
	r.profile(t, "sbx", ".bashrc", "exec yes $(seq 1000)")
	fails(t, try(t, r.opts), errors.ErrUnsupported, `printed ".*999 1000"`)

	r.profile(t, "sbx", ".bashrc", "exec zsh")
	l := newLauncher(provider(t, r.opts).Driver().(*machine).conns)
	l.patience = 200 * time.Millisecond
	_, err := l.launch(t.Context())
	fails(t, err, sandbox.ErrUnavailable, "starts no other shell")
}

// fake puts a program of the test's before the real one in sbx's PATH.
func (r *rig) fake(t *testing.T, name, script string) string {
	file := write(t, openDir(t)+"/"+name, "#!/bin/sh\n"+script)
	require.NoError(t, os.Chmod(file, 0o755))
	r.profile(t, "sbx", ".bashrc", "PATH="+filepath.Dir(file)+":$PATH")
	return file
}

func TestAnotherSystemIsRefused(t *testing.T) {
	r := server(t)
	r.forget(t, "sbx")
	r.fake(t, "uname", "echo Darwin")
	fails(t, try(t, r.opts), errors.ErrUnsupported, `runs "Darwin".*need Linux`)
}

func TestCPUsWithNoGuest(t *testing.T) {
	l := newLauncher(&pool{name: "box"})
	_, err := l.install(t.Context(), "riscv64", 0)
	fails(t, err, errors.ErrUnsupported, "no guest for linux/riscv64")
	_, err = l.install(t.Context(), "../x", 0)
	fails(t, err, errors.ErrUnsupported, "calls its CPU")
}

func TestOtherPlacesForTheGuest(t *testing.T) {
	r := server(t)
	elsewhere := func(t *testing.T, opts Options) {
		output(t, create(t, provider(t, opts), sandbox.Spec{}), "true")
		assert.Equal(t, guest(t).FileName()+"\n", r.do(t, "in", "ls", "/var/tmp/sandseam-"+opts.User))
		assert.Empty(t, r.do(t, "in", "ls", "-AH", r.home(opts.User)+"/.cache/sandseam"))
	}
	for _, user := range []string{"sbx-noexec", "sbx-full"} {
		t.Run(user, func(t *testing.T) {
			r.forget(t, user)
			opts := r.as(user)
			opts.Dir = openDir(t) + "/state"
			elsewhere(t, opts)
		})
	}
	t.Run("the cache is another user's", func(t *testing.T) {
		cache := r.forget(t, "sbx")
		require.NoError(t, try(t, r.opts))
		require.NoError(t, errors.Join(os.RemoveAll(cache), os.Mkdir(cache, 0), os.Chmod(cache, 0o777)))
		elsewhere(t, r.opts)
	})
	t.Run("the cache is a link", func(t *testing.T) {
		cache, target := r.forget(t, "sbx"), openDir(t)
		require.NoError(t, try(t, r.opts))
		require.NoError(t, errors.Join(os.RemoveAll(cache), os.Chown(target, r.uid(t, "sbx"), 0), os.Symlink(target, cache)))
		elsewhere(t, r.opts)
	})
	_, err := provider(t, r.as("sbx-noexec")).Create(t.Context(), sandbox.Spec{})
	fails(t, err, errors.ErrUnsupported, `noexec.*\?dir=`)
}

func TestTheCacheIsKeptRight(t *testing.T) {
	r := server(t)
	cache := r.forget(t, "sbx")
	file := cache + "/" + guest(t).FileName()
	p := provider(t, r.opts)
	list := func() error {
		_, err := p.List(t.Context())
		return err
	}
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() { assert.NoError(t, list()) })
		wg.Go(func() { assert.NoError(t, try(t, r.opts)) })
	}
	wg.Wait()
	holdsTheGuest(t, cache)

	// Cleared in mid-connection, with another release's guest long unused.
	old, past := write(t, cache+"/guest-old", ""), time.Now().AddDate(0, -2, 0)
	require.NoError(t, errors.Join(os.Remove(file), os.Chtimes(old, past, past)))
	require.NoError(t, list())
	holdsTheGuest(t, cache)

	// A file that is not the user's own is never run.
	require.NoError(t, errors.Join(os.Remove(file), os.WriteFile(file, []byte("#!/bin/sh\ntouch ran\n"), 0o755)))
	require.NoError(t, list())
	assert.NoFileExists(t, r.home("sbx")+"/ran")
	holdsTheGuest(t, cache)

	for _, size := range []int64{0, 100_000} { // as after a power cut
		require.Eventually(t, func() bool { return os.Truncate(file, size) == nil }, patience, poll, "it stays busy")
		fails(t, list(), sandbox.ErrUnavailable, "damaged, and has been replaced")
		require.NoError(t, list())
		holdsTheGuest(t, cache)
	}
}

func TestTidyingTheCacheSparesASandboxKeptThere(t *testing.T) {
	r := server(t)
	cache := r.forget(t, "sbx")
	opts := r.opts
	opts.Dir = cache
	p := provider(t, opts)
	sb, err := p.Create(t.Context(), sandbox.Spec{Keep: true})
	require.NoError(t, err)
	defer func() { assert.NoError(t, sb.Destroy(t.Context())) }()
	output(t, sb, "echo names >guest-list && touch -t 200001010000 guest-list")

	require.NoError(t, os.Remove(cache+"/"+guest(t).FileName()))
	require.NoError(t, try(t, opts))
	assert.Equal(t, "names\n", output(t, sb, "cat guest-list"))
}

func TestAKeptSandboxCannotChooseItsNextMounts(t *testing.T) {
	p := provider(t, Options{Host: "127.0.0.1", Port: closedPort(t), Config: "none"})
	_, err := p.Create(t.Context(), sandbox.Spec{Keep: true, Mounts: []sandbox.Mount{{Source: "/p", Target: "/w", Writable: true}, {Source: "/p/d", Target: "/d"}}})
	fails(t, err, errors.ErrUnsupported, "could replace")
}

func TestABadUploadIsRetriedTwice(t *testing.T) {
	r := server(t)
	for spoiled, works := range map[int]bool{2: true, 3: false} {
		cache := r.forget(t, "sbx")
		cat := r.fake(t, "cat", fmt.Sprintf(`echo >>"$0.log"; /bin/cat; [ "$(wc -l <"$0.log")" -gt %d ] || echo extra`, spoiled))
		if err := try(t, r.opts); works {
			require.NoError(t, err)
			holdsTheGuest(t, cache)
		} else {
			fails(t, err, sandbox.ErrUnavailable, "SHA-256")
			assert.Empty(t, r.do(t, "in", "ls", "-A", cache))
		}
		assert.Equal(t, "\n\n\n", read(t, cat+".log"))
	}
}

func TestACutUploadIsRetried(t *testing.T) {
	r := server(t)
	cache := r.forget(t, "sbx")
	opts, via := r.behind(t, r.opts)
	via.cutAt.Store(1 << 20)
	via.cuts.Store(2)
	require.NoError(t, try(t, opts))
	assert.Equal(t, 3, via.made())
	assert.Eventually(t, func() bool {
		files, _ := os.ReadDir(cache)
		return len(files) == 1
	}, patience, poll)
	holdsTheGuest(t, cache)
}

//go:build linux

// Package e2b drives sandboxd with E2B's own SDK. The cases are in testdata.
package e2b

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/test/internal/need"
)

func run(t *testing.T, dir string, env []string, args ...string) {
	t.Helper()
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir, cmd.Env = dir, env
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s\n%s", args, out)
}

// cached returns a directory that fill has filled, in this run or an earlier one.
func cached(t *testing.T, name string, fill func(dir string)) string {
	t.Helper()
	dir := filepath.Join(os.TempDir(), fmt.Sprintf("sandseam-test-cache-%d-%s", os.Getuid(), name))
	if info, err := os.Lstat(dir); err == nil {
		require.EqualValues(t, os.Getuid(), info.Sys().(*syscall.Stat_t).Uid, "the owner of %s", dir)
		return dir
	}
	fresh, err := os.MkdirTemp("", "sandseam-test-")
	require.NoError(t, err)
	defer os.RemoveAll(fresh)
	fill(fresh)
	_ = os.Rename(fresh, dir) // another run may have come first
	return dir
}

func installSDK(t *testing.T) string {
	lock, err := os.ReadFile("testdata/package-lock.json")
	require.NoError(t, err)
	return cached(t, fmt.Sprintf("e2b-%.6x", sha256.Sum256(lock)), func(dir string) {
		require.NoError(t, os.CopyFS(dir, os.DirFS("testdata")))
		run(t, dir, nil, need.Program(t, "npm"), "ci", "--engine-strict", "--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier")
	}) + "/node_modules"
}

// buildBase builds deploy's template. The engine has no route out, so the one
// package that the cases need beyond the rig's Debian comes from this machine.
func buildBase(t *testing.T, host string) string {
	need.Program(t, "docker")
	dir := cached(t, "sudo", func(dir string) {
		run(t, dir, nil, "apt-get", "download", "-qq", "sudo")
		require.NoError(t, os.WriteFile(dir+"/Dockerfile", []byte("FROM sbx/debian\nCOPY *.deb /sudo.deb\nRUN dpkg -i /sudo.deb\n"), 0o600))
	})
	env := []string{"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir(), "DOCKER_HOST=" + host, "DOCKER_BUILDKIT=0"}
	build := func(args ...string) string {
		image := "e2b-" + strings.ToLower(rand.Text()[:12])
		run(t, "", env, append([]string{"docker", "build", "--force-rm", "--network", "none", "--tag", image}, args...)...)
		t.Cleanup(func() { run(t, "", env, "docker", "rmi", image) })
		return image
	}
	return build("--build-arg", "BASE_IMAGE="+build(dir), "--build-arg", "PACKAGES=", "../../deploy/e2b")
}

func TestTheSDK(t *testing.T) {
	need.Everything(t)
	node, modules, sandboxd := need.Program(t, "node"), installSDK(t), need.Command(t, "sandboxd")
	driveOne := func(t *testing.T, sdk, backend string, flags []string) {
		dir := need.PublicDir(t)
		require.NoError(t, os.CopyFS(dir, os.DirFS("testdata")))
		require.NoError(t, os.Symlink(modules, dir+"/node_modules"))
		ctx, cancel := context.WithTimeout(t.Context(), 4*time.Minute)
		defer cancel()
		args := []string{"--test-reporter=spec", "--conditions=" + sdk, "main.mjs", sandboxd}
		cmd := exec.CommandContext(ctx, node, append(args, flags...)...)
		const url = "http://127.0.0.1:8080"
		cmd.Dir, cmd.Env = dir, []string{
			"E2B_API_URL=" + url, "E2B_SANDBOX_URL=" + url, "E2B_DOMAIN=sandbox.invalid", "E2B_API_KEY=" + rand.Text(),
			"SDK=" + sdk, "BACKEND=" + backend, "PATH=" + os.Getenv("PATH"), "HOME=" + dir, "SANDSEAM_GUEST_DIR=" + os.Getenv("SANDSEAM_GUEST_DIR"),
		}
		// The daemon is in its group.
		cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
		cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
		var out []byte
		err := offline(t, func() (err error) {
			out, err = cmd.CombinedOutput()
			return err
		})
		t.Logf("%s", out)
		require.NoError(t, err)
		assert.Contains(t, string(out), "ℹ fail 0\nℹ cancelled 0\nℹ skipped 0\n")
	}
	drive := func(t *testing.T, backend string, flags ...string) {
		// The cases mostly wait, so they need not queue for -parallel.
		var all sync.WaitGroup
		for _, sdk := range []string{"e2b", "e2b-oldest"} { // as package.json names them
			all.Go(func() { t.Run(sdk, func(t *testing.T) { driveOne(t, sdk, backend, flags) }) })
		}
		all.Wait()
	}
	t.Run("local", func(t *testing.T) {
		t.Parallel()
		drive(t, "local")
	})
	t.Run("docker", func(t *testing.T) {
		t.Parallel()
		host := need.Server(t, "DOCKER")
		drive(t, "docker", "--backend", "docker:?setuid=on&host="+host, "--allow-image", "base="+buildBase(t, host), "--allow-image", "bare=sbx/busybox")
	})
}

// offline calls fn on a thread whose children have no network but a loopback of their own.
func offline(t *testing.T, fn func() error) error {
	if os.Geteuid() != 0 {
		need.Lacks(t, "root, to make a network namespace")
	}
	ip, done := need.Program(t, "ip"), make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, so the thread ends with the goroutine
		err := syscall.Unshare(syscall.CLONE_NEWNET)
		if err == nil {
			err = exec.Command(ip, "link", "set", "lo", "up").Run()
		}
		if err == nil {
			err = fn()
		}
		done <- err
	}()
	return <-done
}

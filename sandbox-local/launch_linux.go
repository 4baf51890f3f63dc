package local

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/spawn"
	"github.com/sandseam/sandseam/sandbox/wire"
)

// exitWait bounds how long closing a stream waits for its keeper.
const exitWait = 5 * time.Second

func newLauncher(dir string) (wire.Dialer, error) {
	guest, err := spawn.Guest(runtime.GOARCH)
	if err != nil {
		return nil, err
	}
	program := filepath.Join(dir, "guest", guest.FileName())
	return func(context.Context) (io.ReadWriteCloser, error) {
		if err := install(guest, program); err != nil {
			return nil, fmt.Errorf("cannot keep sandboxes in %s: %w: name another directory with ?dir=", dir, err)
		}
		return launch(program)
	}, nil
}

var installMu sync.Mutex

func install(guest *spawn.Binary, program string) error {
	installMu.Lock()
	defer installMu.Unlock()
	dir := filepath.Dir(program)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	// We are about to run what is in there.
	var st syscall.Stat_t
	if syscall.Lstat(dir, &st) != nil || int(st.Uid) != os.Geteuid() || st.Mode&syscall.S_IFMT != syscall.S_IFDIR || st.Mode&0o022 != 0 {
		return driver.Errorf(fs.ErrPermission, "%s is not a directory that only this user can write", dir)
	}
	if _, err := os.Stat(program); err == nil {
		return nil
	}
	content, err := guest.Open()
	if err != nil {
		return err
	}
	// A child forked meanwhile would hold the file open for writing, and
	// running it would then fail with ETXTBSY.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	f, err := os.CreateTemp(dir, ".tmp-")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	_, err = io.Copy(f, content)
	if err = errors.Join(err, f.Chmod(0o755), f.Sync(), f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), program)
}

// A keeper is the stream to a process that this one started.
type keeper struct {
	*wire.Socket
	cmd       *exec.Cmd
	once      sync.Once
	succeeded atomic.Bool
}

func launch(program string) (io.ReadWriteCloser, error) {
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	ours, theirs := wire.NewSocket(fds[0]), os.NewFile(uintptr(fds[1]), "guest")
	defer theirs.Close()
	cmd := &exec.Cmd{
		Path: program, Args: []string{program, spawn.KeeperArg}, Stdin: theirs, Stdout: theirs,
		// The keeper needs the home's path only to hide it.
		Env: []string{"HOME=" + os.Getenv("HOME")},
		// Ctrl-C must not reach the keeper, which has to clean up.
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if err = cmd.Start(); err == nil {
		return &keeper{Socket: ours, cmd: cmd}, nil
	}
	ours.Close()
	if errors.Is(err, fs.ErrPermission) {
		return nil, fmt.Errorf("%w: if that directory is mounted noexec, name another with ?dir=", err)
	}
	return nil, driver.Errorf(driver.ErrUnavailable, "cannot start the guest program: %s", err.Error())
}

// Close waits for the process, which has then cleaned up what it should.
func (k *keeper) Close() error {
	k.once.Do(func() {
		k.Socket.Close()
		exited := make(chan struct{})
		go func() {
			defer close(exited)
			k.succeeded.Store(k.cmd.Wait() == nil)
		}()
		select {
		case <-exited:
		case <-time.After(exitWait):
		}
	})
	return nil
}

// Succeeded is for [spawn.Machine].
func (k *keeper) Succeeded() bool { return k.succeeded.Load() }

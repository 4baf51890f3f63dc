//go:build linux

package keeper

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
	"github.com/sandseam/sandseam/sandbox/wire"
)

// The state directory's layout. The keeper works inside it, so these are paths.
const (
	sandboxesDir = "sandboxes"
	volumesDir   = "volumes"
	imagesDir    = "images"

	// Each sandbox's directory has these, and its data under its ID.
	recordFile = "record.json"
	lockFile   = "lock" // locked by the keeper of a running sandbox
	socketFile = "socket"
	stopFile   = "stop" // a FIFO that the keeper reads

	// tempPrefix marks a directory that is being made or removed.
	tempPrefix = ".tmp-"
)

// recordFormat is the version of record.json, and of the layout around it.
const recordFormat = 1

// A record is all that is needed to start a sandbox again. It has no secret's data.
type record struct {
	Format int `json:"format"`
	// Protocol is that of the guest that was last started.
	Protocol int               `json:"protocol"`
	ID       string            `json:"id"`
	Name     string            `json:"name"`
	Keep     bool              `json:"keep"`
	Created  time.Time         `json:"created"`
	Expires  time.Time         `json:"expires,omitzero"`
	Labels   map[string]string `json:"labels,omitempty"`
	Image    string            `json:"image,omitempty"`
	// ImageKey names the unpacked image.
	ImageKey  string           `json:"imageKey,omitempty"`
	Isolation driver.Isolation `json:"isolation"`
	Network   driver.Network   `json:"network,omitempty"`
	Workspace string           `json:"workspace,omitempty"`
	User      string           `json:"user,omitempty"`
	// Env is left out of a temporary sandbox's file.
	Env         map[string]string `json:"env,omitempty"`
	Mounts      []driver.Mount    `json:"mounts,omitempty"`
	Memory      int64             `json:"memory,omitempty"`
	CPUs        float64           `json:"cpus,omitempty"`
	Processes   int               `json:"processes,omitempty"`
	IdleTimeout time.Duration     `json:"idleTimeout,omitempty"`
	// Outside holds the data, under the ID, when the sandbox's directory cannot.
	Outside string `json:"outside,omitempty"`
	// Cgroups are the directories that the last start made.
	Cgroups []string `json:"cgroups,omitempty"`
}

func (r *record) expired() bool { return !r.Expires.IsZero() && time.Now().After(r.Expires) }

func (r *record) info(state driver.State) driver.Info {
	return driver.Info{Name: r.Name, State: state, Keep: r.Keep, Image: r.Image, Created: r.Created, Expires: r.Expires, Labels: r.Labels}
}

type store struct{ dir string }

func openStore(dir string) (*store, error) {
	dir, err := wire.StateDir(dir)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(filepath.Join(dir, sandboxesDir), 0o700); err != nil {
		return nil, fmt.Errorf("cannot keep sandboxes in %s: %w: name another directory with ?dir=", dir, err)
	}
	if dir, err = filepath.EvalSymlinks(dir); err == nil {
		err = os.Chdir(dir)
	}
	if err != nil {
		return nil, err
	}
	// Records say what is mounted and deleted, so nobody else may write them.
	var st unix.Stat_t
	if unix.Lstat(sandboxesDir, &st) != nil || int(st.Uid) != os.Geteuid() || st.Mode&unix.S_IFMT != unix.S_IFDIR || st.Mode&0o022 != 0 {
		return nil, driver.Errorf(fs.ErrPermission, "%s/%s is not a directory that only this user can write: name another with ?dir=", dir, sandboxesDir)
	}
	return &store{dir}, nil
}

// An entry is one sandbox's open directory.
type entry struct {
	record
	// base is the directory's present name in sandboxesDir.
	base string
	dir  *os.File
	lock *os.File
}

func (e *entry) path() string { return sandboxesDir + "/" + e.base }

// short names a file of e within a socket's limit of 107 bytes, and across renames.
func (e *entry) short(name string) string {
	return fmt.Sprintf("/proc/self/fd/%d/%s", e.dir.Fd(), name)
}

func (e *entry) close() {
	e.dir.Close()
	e.lock.Close()
}

func openEntry(base string) (e *entry, err error) {
	e = &entry{base: base}
	if e.dir, err = os.OpenFile(e.path(), unix.O_DIRECTORY|unix.O_NOFOLLOW, 0); err == nil {
		e.lock, err = os.OpenFile(e.short(lockFile), os.O_RDWR, 0)
	}
	if err == nil {
		err = e.load()
	}
	if err != nil {
		e.close()
		return nil, err
	}
	return e, nil
}

func (e *entry) load() error {
	text, err := os.ReadFile(e.short(recordFile))
	if err != nil {
		return err
	}
	if e.record = (record{}); len(text) == 0 {
		return errUnwritten
	}
	err = json.Unmarshal(text, &e.record)
	if e.Format > recordFormat {
		return driver.Errorf(errors.ErrUnsupported, "the record of %q has format %d and this release reads up to %d: upgrade sandseam", e.base, e.Format, recordFormat)
	}
	if err != nil || e.Format < 1 || !isID(e.ID) {
		return fmt.Errorf("the record of %q is damaged: repair or delete its directory by hand", e.base)
	}
	return nil
}

// errUnwritten is what a power cut can make of a temporary sandbox's record. A
// kept one's is synced before it has its name.
var errUnwritten = errors.New("the sandbox's record was never written out: prune removes it")

func isID(id string) bool {
	return len(id) >= 16 && len(id) <= 64 && strings.Trim(id, "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567") == ""
}

// save replaces the record. That of a kept sandbox must survive a power cut.
func (e *entry) save() error {
	r := e.record
	if !r.Keep {
		r.Env = nil
	}
	text, err := json.Marshal(&r)
	if err != nil {
		return err
	}
	temp := e.short(recordFile + ".new")
	f, err := os.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if _, err = f.Write(text); err == nil && r.Keep {
		err = f.Sync()
	}
	if err = cmp.Or(err, f.Close()); err != nil {
		return fmt.Errorf("cannot write the record of %q: %w", e.Name, errors.Unwrap(err))
	}
	return os.Rename(temp, e.short(recordFile))
}

// find opens a sandbox. An id that is not empty must match.
func (s *store) find(name, id string) (*entry, error) {
	missing := driver.Errorf(fs.ErrNotExist, "there is no sandbox %q in %s", name, s.dir)
	if !filepath.IsLocal(name) || strings.ContainsAny(name, "/.") {
		return nil, missing
	}
	e, err := openEntry(name)
	if err == nil && id != "" && e.ID != id {
		e.close()
		return nil, missing
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, missing
	}
	return e, err
}

// The lock belongs to the open file, so it ends with its process and no child holds it.
func (e *entry) lockOp(op int) (unix.Flock_t, error) {
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	err := unix.FcntlFlock(e.lock.Fd(), op, &lock)
	return lock, err
}

func (e *entry) tryLock() bool {
	_, err := e.lockOp(unix.F_OFD_SETLK)
	return err == nil
}

func (e *entry) inUse() bool {
	lock, err := e.lockOp(unix.F_OFD_GETLK)
	return err != nil || lock.Type != unix.F_UNLCK
}

// current reports whether e is still under its name, and reads its record again.
func (e *entry) current() bool {
	opened, err := e.dir.Stat()
	named, namedErr := os.Lstat(e.path())
	return err == nil && namedErr == nil && os.SameFile(opened, named) && e.load() == nil
}

func (e *entry) askToStop() {
	// This fails when no keeper is reading, and then there is nothing to stop.
	if fd, err := unix.Open(e.short(stopFile), unix.O_WRONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0); err == nil {
		_, _ = unix.Write(fd, []byte{0})
		unix.Close(fd)
	}
}

// stopAndLock returns once e's keeper, if it has one, has cleaned up and gone.
func (e *entry) stopAndLock() error {
	locked := make(chan error, 1)
	go func() {
		_, err := e.lockOp(unix.F_OFD_SETLKW)
		locked <- err
	}()
	for {
		e.askToStop() // again each time, as another keeper may have started it meanwhile
		select {
		case err := <-locked:
			return os.NewSyscallError("fcntl", err)
		case <-time.After(100 * time.Millisecond):
		}
	}
}

func (e *entry) rename(base string) error {
	if err := unix.Renameat2(unix.AT_FDCWD, e.path(), unix.AT_FDCWD, sandboxesDir+"/"+base, unix.RENAME_NOREPLACE); err != nil {
		return &os.PathError{Op: "rename", Path: e.path(), Err: err}
	}
	e.base = base
	return nil
}

// remove deletes a locked sandbox. Its name goes first and its record last, so
// that a sweep can finish what a crash interrupts.
func (e *entry) remove() error {
	if !strings.HasPrefix(e.base, tempPrefix) {
		if err := e.rename(tempPrefix + e.ID); err != nil {
			return err
		}
	}
	data := e.path()
	if e.Outside != "" {
		data = e.Outside
	}
	if err := errors.Join(removeCgroups(e.Cgroups, e.ID), removeTree(data, e.ID)); err != nil {
		return fmt.Errorf("cannot delete sandbox %q: %w", e.Name, err)
	}
	return removeTree(sandboxesDir, e.base)
}

func removeTree(dir, name string) error {
	root, err := os.OpenRoot(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer root.Close()
	return tree.RemoveAll(root, name)
}

func (s *store) destroy(name, id string) error {
	e, err := s.find(name, id)
	if errors.Is(err, fs.ErrNotExist) && isID(id) {
		// Its keeper may be in the middle of deleting it.
		if leaving, leavingErr := openEntry(tempPrefix + id); leavingErr == nil {
			e, err = leaving, nil
		}
	}
	if err != nil {
		return err
	}
	defer e.close()
	return e.destroy()
}

func (e *entry) destroy() error {
	if err := e.stopAndLock(); err != nil {
		return err
	}
	if !e.current() {
		if e.base = tempPrefix + e.ID; !e.current() {
			return nil // its keeper did it
		}
	}
	return e.remove()
}

// each calls fn with every name in sandboxesDir, and its entry or the reason for none.
func each(fn func(base string, e *entry, err error)) error {
	dir, _ := filepath.Abs(sandboxesDir) // for the sake of its errors
	dirs, err := os.ReadDir(dir)
	for _, d := range dirs {
		e, err := openEntry(d.Name())
		if fn(d.Name(), e, err); e != nil {
			e.close()
		}
	}
	return err
}

func (s *store) list() (list []driver.Info, err error) {
	err = each(func(base string, e *entry, err error) {
		switch {
		case err != nil || strings.HasPrefix(base, tempPrefix): // Prune reports these
		case e.expired() && !e.inUse() && e.destroy() == nil:
		case e.inUse() && e.paused():
			list = append(list, e.info(driver.StatePaused))
		case e.inUse():
			list = append(list, e.info(driver.StateRunning))
		default:
			list = append(list, e.info(driver.StateStopped))
		}
	})
	return list, err
}

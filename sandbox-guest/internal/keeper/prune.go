//go:build linux

package keeper

import (
	"errors"
	"io/fs"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandseam/sandseam/sandbox/driver"
)

const (
	// settle is the age at which a half-made directory cannot still be in the making.
	settle = time.Minute
	// keepImages is how long an unpacked image stays after its last use.
	keepImages = 7 * 24 * time.Hour
)

// A sweep is one run of prune.
type sweep struct {
	report driver.PruneReport
	limit  int
}

func (s *sweep) keep(name, reason string) {
	s.report.Kept = append(s.report.Kept, driver.PruneItem{Name: name, Reason: reason})
}

func (s *sweep) remove(name, reason string, remove func() error) {
	if len(s.report.Removed) >= s.limit {
		s.keep(name, "this sweep has reached its limit")
	} else if err := remove(); err != nil {
		s.keep(name, err.Error())
	} else {
		s.report.Removed = append(s.report.Removed, driver.PruneItem{Name: name, Reason: reason})
	}
}

func olderThan(name string, age time.Duration) bool {
	info, err := os.Lstat(name)
	return err == nil && time.Since(info.ModTime()) > age
}

func (*store) prune(limit int) (driver.PruneReport, error) {
	s := &sweep{limit: limit}
	images, undecided := map[string]bool{}, false
	err := each(func(base string, e *entry, err error) {
		id, temp := strings.CutPrefix(base, tempPrefix)
		switch {
		case e != nil:
			images[e.ImageKey] = true
			s.sandbox(e, temp)
		case temp && isID(id) && errors.Is(err, fs.ErrNotExist) && olderThan(sandboxesDir+"/"+base, settle):
			s.remove(base, "it was left half made or half deleted", func() error { return removeTree(sandboxesDir, base) })
		case errors.Is(err, errUnwritten):
			s.remove(base, "it is temporary and the machine lost power", func() error { return removeTree(sandboxesDir, base) })
		case temp && isID(id):
			s.keep(base, "it may be in the making")
		case errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR):
			s.keep(base, "it has no record, so it may not be ours")
		default:
			undecided = true
			s.keep(base, err.Error())
		}
	})
	if !undecided && err == nil {
		s.images(images)
	}
	return s.report, err
}

func (s *sweep) sandbox(e *entry, temp bool) {
	switch {
	case e.expired():
		s.remove(e.Name, "its TTL has passed", e.destroy)
	case e.inUse():
		s.keep(e.Name, "it is running")
	case temp:
		s.remove(e.Name, "it was left half made or half deleted", e.destroy)
	case e.Keep:
		s.keep(e.Name, "it is kept")
	default:
		s.remove(e.Name, "it is temporary and its keeper is gone", e.destroy)
	}
}

func (s *sweep) images(used map[string]bool) {
	entries, _ := os.ReadDir(imagesDir) // missing until an image is used
	for _, d := range entries {
		key, name := d.Name(), imagesDir+"/"+d.Name()
		id, temp := strings.CutPrefix(key, tempPrefix)
		switch {
		case used[key] || !isImageKey(key) && (!temp || !isID(id)):
		case !olderThan(name, keepImages):
			s.keep(name, "it was used within a week")
		default:
			s.remove(name, "no sandbox has used it for a week", func() error { return removeImage(key) })
		}
	}
}

//go:build linux

package watch

import (
	"context"
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandseam/sandseam/sandbox/driver"
)

// maxQueued bounds the events that are read ahead.
const maxQueued = 1 << 16

const (
	arrivals   = unix.IN_CREATE | unix.IN_MOVED_TO
	departures = unix.IN_DELETE | unix.IN_MOVED_FROM
)

// A slot is a name in a watched directory.
type slot struct {
	wd   int
	name string
}

type event struct {
	slot
	mask uint32
	// serial counts events from 1.
	serial uint64
}

// A queue is an inotify instance that can be read ahead. The file system is
// always newer than the event in hand, and the events behind it tell where.
type queue struct {
	fd     int
	file   *os.File
	buf    []byte
	events []event
	serial uint64
	// last has the serial of the last waiting arrival or departure in a slot.
	last map[slot]uint64
}

func newQueue() (*queue, error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if errors.Is(err, unix.EMFILE) {
		return nil, driver.Errorf(driver.ErrNoCapacity,
			"out of inotify instances or descriptors: close other watches, or raise fs.inotify.max_user_instances on the host")
	} else if err != nil {
		return nil, os.NewSyscallError("inotify_init1", err)
	}
	return &queue{fd: fd, file: os.NewFile(uintptr(fd), "inotify"), buf: make([]byte, 16<<10), last: map[slot]uint64{}}, nil
}

func (q *queue) close() { q.file.Close() }

func (q *queue) add(dir string, mask uint32) (wd int, err error) {
	wd, err = unix.InotifyAddWatch(q.fd, dir, mask|unix.IN_MASK_ADD|unix.IN_ONLYDIR|unix.IN_DONT_FOLLOW|unix.IN_EXCL_UNLINK)
	if errors.Is(err, unix.ENOSPC) {
		return 0, driver.Errorf(driver.ErrNoCapacity,
			"out of inotify watches at %s: ignore large directories, or raise fs.inotify.max_user_watches on the host", dir)
	} else if err != nil {
		return 0, &fs.PathError{Op: "watch", Path: dir, Err: err}
	}
	return wd, nil
}

// remove ends a watch, if the kernel has not done so with its directory.
func (q *queue) remove(wd int) { _, _ = unix.InotifyRmWatch(q.fd, uint32(wd)) }

// next waits, in the runtime's poller, for an event.
func (q *queue) next(ctx context.Context) (event, error) {
	if len(q.events) == 0 {
		stop := context.AfterFunc(ctx, func() { _ = q.file.SetReadDeadline(time.Unix(1, 0)) })
		n, err := q.file.Read(q.buf)
		if stop(); err != nil && ctx.Err() == nil {
			return event{}, err
		}
		q.parse(q.buf[:n])
	}
	if err := ctx.Err(); err != nil {
		return event{}, err
	}
	e := q.events[0]
	if q.events = q.events[1:]; q.last[e.slot] == e.serial {
		delete(q.last, e.slot)
	}
	return e, nil
}

// readAhead takes in all that has happened so far, or else ends the queue with
// an overflow.
func (q *queue) readAhead() {
	for len(q.events) < maxQueued {
		n, err := unix.Read(q.fd, q.buf)
		if err != nil {
			return // drained; next reports any other failure
		}
		q.parse(q.buf[:n])
	}
	if q.events[len(q.events)-1].mask != unix.IN_Q_OVERFLOW {
		q.events = append(q.events, event{mask: unix.IN_Q_OVERFLOW})
	}
}

// parse reads records of four 32-bit words (wd, mask, cookie, length) and a name.
func (q *queue) parse(data []byte) {
	for word := binary.NativeEndian.Uint32; len(data) > 0; {
		end := unix.SizeofInotifyEvent + word(data[12:])
		q.serial++
		e := event{
			slot: slot{int(int32(word(data))), unix.ByteSliceToString(data[unix.SizeofInotifyEvent:end])},
			mask: word(data[4:]), serial: q.serial,
		}
		if e.mask&(arrivals|departures) != 0 {
			q.last[e.slot] = e.serial
		}
		q.events, data = append(q.events, e), data[end:]
	}
}

package docker

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/spawn"
	"github.com/sandseam/sandseam/sandbox/wire"
)

// linkMount is where a sandbox sees its directory of [links].
const linkMount = "/.sandseam-link"

// links is the directory that has one for each sandbox of an engine on this
// machine, or empty for any other engine. A client listens there for a moment
// and the guest connects, which takes the engine's slow relay out of the stream.
// The sandbox has it read-only, so nothing there is of a command's making.
type links string

func newLinks(dir string, at endpoint) links {
	dir, err := wire.StateDir(dir)
	if err != nil || runtime.GOOS != "linux" || !at.onThisMachine() || strings.Contains(dir, ":") {
		return ""
	}
	socket := strings.TrimPrefix(at.host, "unix://")
	if resolved, err := filepath.EvalSymlinks(filepath.Dir(socket)); err == nil {
		socket = filepath.Join(resolved, filepath.Base(socket))
	}
	// One for each engine, since each can vouch only for its own sandboxes.
	return links(filepath.Join(dir, "docker", fmt.Sprintf("v1-%.8x", sha256.Sum256([]byte(socket)))))
}

// of returns a sandbox's directory, or nothing. The ID may be a server's word.
func (l links) of(id string) string {
	if l == "" || !isID(id) {
		return ""
	}
	return filepath.Join(string(l), id)
}

func isID(id string) bool {
	return len(id) >= 16 && strings.Trim(id, "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567") == ""
}

// make returns nothing if there can be no directory: the relay still works.
func (l links) make(id string) string {
	dir := l.of(id)
	if dir == "" || os.MkdirAll(dir, 0o700) != nil {
		return ""
	}
	return dir
}

func (l links) remove(id string) error { return os.RemoveAll(l.of(id)) }

// abandoned proves that the owner of a temporary sandbox has died, as it holds
// a lock on the directory. A guest that is paused or never ran cannot notice.
func (l links) abandoned(id string) bool {
	lock := lockDir(l.of(id))
	lock.Close()
	return lock != nil
}

// An offer is a socket for one guest to connect to. A nil one offers nothing.
type offer struct {
	dir      *os.File
	listener *net.UnixListener
	name     string
}

func newOffer(dirName string) *offer {
	dir, err := os.Open(dirName)
	if err != nil {
		return nil
	}
	o := &offer{dir: dir, name: spawn.NewID()}
	// Through the descriptor, since a socket's path ends at 107 bytes.
	o.listener, err = net.ListenUnix("unix", &net.UnixAddr{Name: fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), o.name)})
	if err != nil {
		dir.Close()
		return nil
	}
	return o
}

// flag tells the guest of the offer, and makes it answer.
func (o *offer) flag() string {
	if o == nil {
		return "-link="
	}
	return "-link=" + linkMount + "/" + o.name
}

// accept is for when the guest has said that it is connected, and what it sent.
// Any other connection is a command's, from a sandbox that can see the socket.
func (o *offer) accept(proof [proofSize]byte) (net.Conn, error) {
	for deadline := time.Now().Add(startWait); o != nil; {
		_ = o.listener.SetDeadline(deadline) // it is open
		conn, err := o.listener.AcceptUnix()
		if err != nil {
			break
		}
		var sent [proofSize]byte
		_ = conn.SetReadDeadline(time.Now().Add(startWait / 10))
		if _, err := io.ReadFull(conn, sent[:]); err == nil && sent == proof {
			_ = conn.SetWriteBuffer(1 << 20) // only for speed
			return conn, conn.SetReadDeadline(time.Time{})
		}
		conn.Close()
	}
	return nil, driver.Errorf(driver.ErrUnavailable, "the guest did not connect")
}

func (o *offer) close() {
	if o != nil {
		o.listener.Close()
		o.dir.Close()
	}
}

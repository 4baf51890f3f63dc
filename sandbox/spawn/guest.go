// Package spawn is what backends share: the embedded guest program, and
// starting and reaching it. A backend that can run a program on a machine gets a
// whole provider from [Machine]. One that makes containers or VMs puts a
// [Binary] there, starts it, and passes the stream to [Connect].
package spawn

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"embed"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/sandseam/sandseam/sandbox/driver"
)

// DirVariable names a directory whose files guest-linux-GOARCH replace the
// embedded guests: for another CPU, or while working on the guest.
const DirVariable = "SANDSEAM_GUEST_DIR"

//go:embed guest-linux-*
var embedded embed.FS

// A Binary is the guest program for one CPU.
type Binary struct {
	// SHA256 is that of the program, in hex.
	SHA256 string
	// Open streams the program, for a caller that needs it once.
	Open func() (io.Reader, error)
	// Bytes returns the program, and keeps it in memory. The caller must not change it.
	Bytes func() ([]byte, error)
}

var binaries sync.Map // path → *Binary

// Guest returns the guest for a CPU, named as Go or as uname -m names it.
func Guest(arch string) (*Binary, error) {
	arch = GoArch(arch)
	name, load := "guest-linux-"+arch, loadEmbedded
	if dir := os.Getenv(DirVariable); dir != "" {
		name, load = filepath.Join(dir, name), loadFile
	}
	if b, ok := binaries.Load(name); ok {
		return b.(*Binary), nil
	}
	b, err := load(name)
	if err != nil {
		return nil, driver.Errorf(errors.ErrUnsupported, "there is no guest for linux/%s (%s): build sandbox-guest for it, and set %s to its directory", arch, err.Error(), DirVariable)
	}
	binaries.Store(name, b)
	return b, nil
}

// GoArch turns the name that uname -m has for a CPU into Go's.
func GoArch(arch string) string {
	switch arch {
	case "x86_64":
		return "amd64"
	case "aarch64":
		return "arm64"
	case "loongarch64":
		return "loong64"
	}
	return arch
}

func loadEmbedded(name string) (*Binary, error) {
	sum, err := embedded.ReadFile(name + ".sha256")
	if err != nil {
		return nil, errors.New("only amd64 and arm64 are built in")
	}
	return newBinary(strings.TrimSpace(string(sum)), func() (io.Reader, error) {
		packed, err := embedded.Open(name + ".gz") // an embedded file needs no closing
		if err != nil {
			return nil, err
		}
		return gzip.NewReader(packed)
	}), nil
}

func newBinary(sum string, open func() (io.Reader, error)) *Binary {
	return &Binary{SHA256: sum, Open: open, Bytes: sync.OnceValues(func() ([]byte, error) {
		r, err := open()
		if err != nil {
			return nil, err
		}
		return io.ReadAll(r)
	})}
}

func loadFile(name string) (*Binary, error) {
	program, err := os.ReadFile(name)
	if err != nil {
		return nil, err
	}
	sum := sha256.Sum256(program)
	return newBinary(hex.EncodeToString(sum[:]), func() (io.Reader, error) { return bytes.NewReader(program), nil }), nil
}

// FileName is a name under which b can be cached: no other build has it.
func (b *Binary) FileName() string { return fmt.Sprintf("guest-%.24s", b.SHA256) }

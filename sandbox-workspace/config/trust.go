package config

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/sandseam/sandseam/sandbox-workspace/internal/state"
	"github.com/sandseam/sandseam/sandbox/driver"
)

// An UntrustedError names what a project's file asks for and may not have. It
// matches [fs.ErrPermission].
type UntrustedError struct {
	File     string
	Requests []Request
	// Changed is whether another version of the file was trusted.
	Changed bool
}

func (e *UntrustedError) Error() string {
	const most = 8
	var asks []string
	for _, r := range e.Requests[:min(len(e.Requests), most)] {
		asks = append(asks, fmt.Sprintf("%s (line %d) %s", r.Key, r.Line, r.Why))
	}
	if len(e.Requests) > most {
		asks = append(asks, fmt.Sprintf("and %d more", len(e.Requests)-most))
	}
	how := "is not trusted"
	if e.Changed {
		how = "or a symlink that it uses has changed since it was trusted"
	}
	return fmt.Sprintf("%s %s: %s: review it with sandseam trust", e.File, how, strings.Join(asks, "; "))
}

func (e *UntrustedError) Unwrap() error { return fs.ErrPermission }

// A Review is a project's file as it was at one moment, for its user to read.
type Review struct {
	File string
	// Text may hold control characters: escape them for a terminal.
	Text string
	// Requests are what it asks for with these options. Others can make more.
	Requests []Request
	Trusted  bool

	record string
	grant  grant
}

// A grant is the stored trust in one file.
type grant struct {
	File string `json:"file"`
	// Digest covers the file's bytes, and where its paths in the project lead.
	Digest string `json:"digest"`
}

// Inspect reads the project's file. If there is none, that is [fs.ErrNotExist].
func Inspect(opts Options) (*Review, error) {
	opts.Flags.Spec.Keep = true // it is trusted for those too
	l, err := load(opts)
	if err != nil {
		return nil, err
	} else if l.file == nil {
		return nil, driver.Errorf(fs.ErrNotExist, "there is no %s in %s", FileName, l.project)
	}
	r := &Review{File: l.file.name, Text: l.file.text, Requests: l.requests(), Trusted: l.trusted(), grant: l.grant()}
	r.record, err = l.record()
	return r, err
}

// Trust records the file that was inspected, whatever has become of it since.
func (r *Review) Trust() error { return state.Write(r.record, r.grant) }

// Revoke forgets the trust in any version of the file.
func (r *Review) Revoke() error {
	if err := os.Remove(r.record); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (l *layers) record() (string, error) {
	dir, err := state.Dir(l.opts.StateDir)
	return filepath.Join(dir, "trust", fmt.Sprintf("%x.json", sha256.Sum256([]byte(l.file.name)))), err
}

func (l *layers) grant() grant {
	return grant{l.file.name, fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q %q", l.file.raw, l.file.links)))}
}

// granted is empty if the record cannot be read, for whatever reason.
func (l *layers) granted() string {
	var stored grant
	if name, err := l.record(); err != nil || state.Read(name, &stored) != nil {
		return ""
	}
	return stored.Digest
}

func (l *layers) trusted() bool { return l.file == nil || l.granted() == l.grant().Digest }

func (l *layers) refuse(requests []Request) error {
	if len(requests) == 0 || l.trusted() {
		return nil
	}
	return &UntrustedError{File: l.file.name, Requests: requests, Changed: l.granted() != ""}
}

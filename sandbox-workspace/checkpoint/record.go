package checkpoint

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox-workspace/internal/objects"
	"github.com/sandseam/sandseam/sandbox-workspace/internal/patch"
	"github.com/sandseam/sandseam/sandbox/driver"
)

// Kind says why a checkpoint was taken. A [Manual] one lasts until it is deleted
// or its sandbox is retired, and the others for [Retention], or until [Store.Label].
type Kind string

const (
	// Manual was asked for.
	Manual Kind = "manual"
	// Model was asked for by a model, through [Tools].
	Model Kind = "model"
	// Undo is the workspace as it was before a rollback.
	Undo Kind = "undo"
	// Setup is the workspace after its definition's setup.
	Setup Kind = "setup"
	// Run is the workspace after a run, where its definition asks for that.
	Run Kind = "run"
	// Kept is the workspace of a temporary sandbox that ended with changes, without what git ignores and only setup wrote.
	Kept Kind = "kept"
)

// A Checkpoint describes a workspace as it was at one time.
type Checkpoint struct {
	ID      string    `json:"id"`
	Sandbox string    `json:"sandbox"`
	Kind    Kind      `json:"kind"`
	Label   string    `json:"label,omitempty"`
	Created time.Time `json:"created"`
	// Expires is when it may be collected. Zero means never.
	Expires time.Time `json:"expires,omitzero"`
	// Files counts regular files and symlinks, and Bytes is their size before compression.
	Files int   `json:"files"`
	Bytes int64 `json:"bytes"`
	// Omitted has the first hundred paths that were left out.
	Omitted []Omission `json:"omitted,omitempty"`
	// Instance tells its sandbox from others that have had the name: see [Checkpoint.Of].
	Instance string `json:"instance"`
}

// Of reports whether the checkpoint was taken of that very sandbox.
func (c Checkpoint) Of(info sandbox.Info) bool { return c.Instance == instance(info) }

// An Omission is a path that a checkpoint does not hold, and that a rollback leaves alone.
type Omission struct {
	Path string `json:"path"`
	// Reason is "secret", "mask", "mount", "unreadable", "too large", or "special", which is a socket, a FIFO or a device.
	Reason string `json:"reason"`
}

const (
	unreadable = "unreadable"
	tooLarge   = "too large"
)

// Missed reports whether the path may hold work: it was left out because it could not be stored, and not by design.
func (o Omission) Missed() bool { return o.Reason == unreadable || o.Reason == tooLarge }

// String returns printable text such as "token (secret)".
func (o Omission) String() string { return patch.Quote(o.Path) + " (" + o.Reason + ")" }

// A record is a checkpoint as it is stored.
type record struct {
	Checkpoint
	Root objects.Hash `json:"root"`
	// Baseline is that of the sandbox at the time, if it had one.
	Baseline *baseline `json:"baseline,omitempty"`
	// Key says what a [Setup] checkpoint can stand in for.
	Key string `json:"key,omitempty"`
}

// A baseline is what a review compares with.
type baseline struct {
	Root    objects.Hash `json:"root"`
	Project path         `json:"project,omitempty"`
	// Hide has patterns, which start at HideFrom on the host and at Workspace in the sandbox.
	Hide      []string `json:"hide,omitempty"`
	HideFrom  path     `json:"hideFrom,omitempty"`
	Workspace path     `json:"workspace,omitempty"`
	// AfterRun is the definition's, for those who open the sandbox without it.
	AfterRun bool      `json:"afterRun,omitempty"`
	Mounts   []path    `json:"mounts,omitempty"`
	Expires  time.Time `json:"expires,omitzero"`
}

// A path survives JSON though it is not UTF-8.
type path string

func (p path) MarshalText() ([]byte, error) {
	return []byte(strings.ReplaceAll(url.PathEscape(string(p)), "%2F", "/")), nil
}

func (p *path) UnmarshalText(text []byte) error {
	name, err := url.PathUnescape(string(text))
	*p = path(name)
	return err
}

func checksum(line []byte) []byte { return fmt.Appendf(nil, "%08x\n", crc32.ChecksumIEEE(line)) }

func (s *Store) save(dir, name string, v any) error {
	line, err := json.Marshal(v)
	if err != nil {
		return err
	}
	return s.publish(s.path(dir, name), slices.Concat(line, []byte("\n"), checksum(line)))
}

func load[T any](name string) (*T, error) {
	data, err := os.ReadFile(name)
	if err != nil {
		return nil, err
	}
	v := new(T)
	if line, sum, _ := bytes.Cut(data, []byte("\n")); !bytes.Equal(sum, checksum(line)) || json.Unmarshal(line, v) != nil {
		return nil, objects.Damaged("%s is not what was written: delete it", name)
	}
	return v, nil
}

var idPattern = regexp.MustCompile(`^[0-9a-f]{12}$`)

func (s *Store) record(id string) (*record, error) {
	if idPattern.MatchString(id) {
		if r, err := load[record](s.path(recordsDir, id)); !errors.Is(err, fs.ErrNotExist) {
			return r, err
		}
	}
	return nil, driver.Errorf(fs.ErrNotExist, "there is no checkpoint %.60q", id)
}

// records returns, oldest first, those that can be read, beside any error.
func (s *Store) records() (list []*record, err error) {
	files, err := os.ReadDir(s.path(recordsDir))
	for _, f := range files {
		if r, failed := s.record(f.Name()); failed == nil {
			list = append(list, r)
		} else if !errors.Is(failed, fs.ErrNotExist) {
			err = errors.Join(err, failed)
		}
	}
	slices.SortFunc(list, func(a, b *record) int { return a.Created.Compare(b.Created) })
	return list, err
}

// add stores a new record, whose objects are committed.
func (s *session) add(r *record) error {
	var id [6]byte
	rand.Read(id[:])
	r.ID, r.Created = fmt.Sprintf("%x", id), time.Now().Round(0)
	if r.Kind != Manual {
		r.Expires = r.Created.Add(Retention)
	}
	return s.save(recordsDir, r.ID, r)
}

// baseline returns nil for a sandbox that is not tracked.
func (s *Store) baseline(info sandbox.Info) (*baseline, error) {
	b, err := load[baseline](s.path(baselinesDir, instance(info)))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return b, err
}

// List returns every checkpoint, oldest first. If some are damaged, it returns the others beside the error.
func (s *Store) List() ([]Checkpoint, error) {
	records, err := s.records()
	list := make([]Checkpoint, len(records))
	for i, r := range records {
		list[i] = r.Checkpoint
	}
	return list, wrap("list checkpoints", err)
}

// Get returns the checkpoint with an ID. An unknown one is [fs.ErrNotExist].
func (s *Store) Get(id string) (Checkpoint, error) {
	r, err := s.record(id)
	if err != nil {
		return Checkpoint{}, err
	}
	return r.Checkpoint, nil
}

// Same reports whether two checkpoints can be read, and have the same files.
func (s *Store) Same(id, other string) bool {
	a, _ := s.record(id)
	b, _ := s.record(other)
	return a != nil && b != nil && a.Root == b.Root
}

// Find returns the checkpoint that ref names for a sandbox. That is any
// checkpoint's ID, or the label of one of its own. An empty ref means its latest
// but for those that undo a rollback. Without one, the error is [fs.ErrNotExist].
func (s *Store) Find(info sandbox.Info, ref string) (Checkpoint, error) {
	if idPattern.MatchString(ref) {
		return s.Get(ref)
	}
	key := instance(info)
	return s.find(info.Name, ref, func(c Checkpoint) bool { return c.Instance == key })
}

func (s *Store) find(name, ref string, own func(Checkpoint) bool) (Checkpoint, error) {
	list, err := s.List()
	if err != nil {
		return Checkpoint{}, err // the damaged one may be the one that is meant
	}
	for _, c := range slices.Backward(list) {
		if own(c) && (ref == "" && c.Kind != Undo || ref != "" && (c.Label == ref || c.ID == ref)) {
			return c, nil
		}
	}
	if ref == "" {
		return Checkpoint{}, driver.Errorf(fs.ErrNotExist, "sandbox %s has no checkpoint", name)
	}
	return Checkpoint{}, driver.Errorf(fs.ErrNotExist, "sandbox %s has no checkpoint with the ID or label %.60q", name, ref)
}

func checkLabel(label string) error {
	if len(label) > 200 || patch.Printable(label) != label || strings.Contains(label, "\t") || idPattern.MatchString(label) {
		return driver.Errorf(fs.ErrInvalid, "a label is one line of at most 200 bytes, and does not look like an ID")
	}
	return nil
}

// update changes a record. The caller has its ID alone.
func (s *session) update(id string, change func(*record) error) error {
	r, err := s.record(id)
	if err == nil {
		err = change(r)
	}
	if err != nil {
		return err
	}
	return s.save(recordsDir, id, r)
}

// Label sets a checkpoint's label, and keeps it from expiring.
func (s *Store) Label(ctx context.Context, id, label string) error {
	return s.with(ctx, "label checkpoint", digest(id), func(s *session) error {
		return s.update(id, func(r *record) error {
			r.Label, r.Expires = label, time.Time{}
			return checkLabel(label)
		})
	})
}

// Delete forgets a checkpoint, a damaged one too. [Store.Collect] frees its space.
func (s *Store) Delete(ctx context.Context, id string) error {
	return s.with(ctx, "delete checkpoint", digest(id), func(s *session) error {
		if _, err := s.record(id); err != nil && !errors.Is(err, ErrDamaged) {
			return err
		}
		return remove(s.path(recordsDir, id))
	})
}

// remove deletes a file for good, so that no power cut brings it back without its objects.
func remove(name string) error {
	if err := os.Remove(name); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return objects.SyncDir(filepath.Dir(name))
}

// Retire is for a sandbox that was destroyed. Its baseline goes, and its
// checkpoints that have no label expire after [Retention].
func (s *Store) Retire(ctx context.Context, info sandbox.Info) error {
	err := s.untrack(info)
	records, _ := s.records() // a damaged one is reported to whoever wants it
	for _, r := range records {
		if r.Of(info) && r.Label == "" && r.Expires.IsZero() {
			err = cmp.Or(err, s.with(ctx, "retire checkpoint", digest(r.ID), func(s *session) error {
				return s.update(r.ID, func(r *record) error {
					r.Expires = time.Now().Add(Retention).Round(0)
					return nil
				})
			}))
		}
	}
	return err
}

func (s *Store) untrack(info sandbox.Info) error {
	_ = os.Remove(s.path(stampsDir, instance(info))) // it is only a cache
	return remove(s.path(baselinesDir, instance(info)))
}

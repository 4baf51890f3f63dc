// Package objects keeps byte strings under their SHA-256, compressed, in pack
// files that never change once they have their names.
package objects

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

// ErrDamaged means that something stored is missing, or is not what was written.
var ErrDamaged = errors.New("the checkpoint store is damaged")

// Damaged formats an error that matches [ErrDamaged].
func Damaged(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrDamaged, fmt.Sprintf(format, args...))
}

// A Hash names an object.
type Hash [sha256.Size]byte

// MarshalText implements [encoding.TextMarshaler].
func (h Hash) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, h[:]), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (h *Hash) UnmarshalText(text []byte) error {
	if len(text) != hex.EncodedLen(len(h)) {
		return hex.ErrLength
	}
	_, err := hex.Decode(h[:], text)
	return err
}

// A Dir is a directory of packs. It is safe for concurrent use.
type Dir struct {
	// Path holds the packs, and Temp, on the same file system, those being written.
	Path, Temp string

	mu      sync.Mutex
	indexes map[string]index
}

// A Set is one goroutine's view of a Dir. Any number can be open, in any number
// of programs, but [Set.Sweep] needs to be alone.
type Set struct {
	dir   *Dir
	packs []*pack // the one that was last of use comes first
	// unreadable names the packs whose index is damaged.
	unreadable []string
	reader
	writer
}

// Open reads the indexes that it has not read before.
func (d *Dir) Open() (*Set, error) {
	files, err := os.ReadDir(d.Path)
	if err != nil {
		return nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	s, indexes := &Set{dir: d}, map[string]index{}
	for _, f := range files {
		if name, marks := strings.CutSuffix(f.Name(), suspectSuffix); marks {
			if last := len(s.packs) - 1; last >= 0 && filepath.Base(s.packs[last].path) == name {
				s.packs[last].suspect = true
			}
			continue
		} else if !strings.HasSuffix(name, packSuffix) {
			continue
		}
		p := &pack{path: filepath.Join(d.Path, f.Name()), index: d.indexes[f.Name()]}
		if p.index == nil {
			if p.index, err = readIndex(p.path); errors.Is(err, ErrDamaged) {
				s.unreadable = append(s.unreadable, p.path)
				continue
			} else if err != nil {
				return nil, err
			}
		}
		s.packs, indexes[f.Name()] = append(s.packs, p), p.index
	}
	d.indexes = indexes
	slices.SortFunc(s.packs, func(a, b *pack) int { return len(b.index) - len(a.index) })
	return s, nil
}

// Has reports whether there is no need to store an object. A pack in which damage
// was seen does not count, so storing the same files again mends the store.
func (s *Set) Has(h Hash) bool {
	if _, ok := s.pending[h]; ok {
		return true
	}
	for i, p := range s.packs {
		if _, ok := p.index.find(h); ok && !p.suspect {
			s.packs[0], s.packs[i] = p, s.packs[0]
			return true
		}
	}
	return false
}

// Put stores data, which can be read back after [Set.Commit].
func (s *Set) Put(data []byte) (Hash, error) {
	h := Hash(sha256.Sum256(data))
	if s.Has(h) {
		return h, nil
	}
	return h, s.add(h, data)
}

// Get returns an object that matches its hash. The caller must not change it.
func (s *Set) Get(h Hash) ([]byte, error) {
	failure := error(nil)
	for _, p := range s.packs {
		at, ok := p.index.find(h)
		if !ok {
			continue
		}
		data, err := s.read(p, at)
		if err == nil && sha256.Sum256(data) != h {
			err = Damaged("object %.6x in %s is not what was written", h[:], p.path)
		}
		if !errors.Is(err, ErrDamaged) {
			return data, err
		}
		failure, p.suspect = err, true
		_ = os.WriteFile(p.path+suspectSuffix, nil, 0o600) // without it, the damage is just found again
	}
	if failure == nil {
		failure = Damaged("object %.6x is missing from %s", h[:], s.dir.Path)
	}
	return nil, failure
}

// Close forgets what was not committed.
func (s *Set) Close() { s.abandon() }

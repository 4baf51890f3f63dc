package objects

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"hash/crc32"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"

	"github.com/klauspost/compress/zstd"
)

const (
	// Small files share a block, which compresses better and faster than each alone.
	fullBlock = 256 << 10
	fullPack  = 256 << 20
)

var encoders = sync.Pool{New: func() any {
	// The options are valid. Hashes do the checksum's work.
	e, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1),
		zstd.WithEncoderCRC(false), zstd.WithWindowSize(1<<20), zstd.WithZeroFrames(true))
	return e
}}

// A writer is a pack being written.
type writer struct {
	file    *os.File
	size    uint32
	pending map[Hash]place
	// open has the objects of the block being filled, whose content is plain.
	open          []Hash
	plain, packed []byte
}

func (s *Set) add(h Hash, data []byte) (err error) {
	if s.file == nil {
		if s.file, err = os.CreateTemp(s.dir.Temp, "pack-"); err != nil {
			return err
		}
		s.pending = map[Hash]place{}
	}
	s.pending[h] = place{block: s.size, offset: uint32(len(s.plain)), size: uint32(len(data))}
	s.open, s.plain = append(s.open, h), append(s.plain, data...)
	if len(s.plain) >= fullBlock {
		err = s.endBlock()
	}
	if err == nil && s.size >= fullPack {
		err = s.Commit()
	}
	return err
}

func (w *writer) endBlock() error {
	if len(w.open) == 0 {
		return nil
	}
	encoder := encoders.Get().(*zstd.Encoder)
	w.packed = encoder.EncodeAll(w.plain, w.packed[:0])
	encoders.Put(encoder)
	for _, h := range w.open {
		at := w.pending[h]
		at.blockSize = uint32(len(w.packed))
		w.pending[h] = at
	}
	w.open, w.plain, w.size = w.open[:0], w.plain[:0], w.size+uint32(len(w.packed))
	_, err := w.file.Write(w.packed)
	if err != nil {
		w.abandon()
	}
	return err
}

// Commit makes what was put durable. After an error from it or from Put, all
// since the last Commit is forgotten.
func (s *Set) Commit() error {
	if s.file == nil {
		return nil
	}
	defer s.abandon()
	if err := s.endBlock(); err != nil {
		return err
	}
	p := &pack{path: filepath.Join(s.dir.Path, rand.Text()+packSuffix), index: make(index, 0, len(s.pending)*rowSize+trailerSize)}
	for _, h := range slices.SortedFunc(maps.Keys(s.pending), func(a, b Hash) int { return bytes.Compare(a[:], b[:]) }) {
		p.index = p.index.append(h, s.pending[h])
	}
	tail := order.AppendUint32(order.AppendUint32(p.index, uint32(p.index.len())), crc32.ChecksumIEEE(p.index))
	if err := Publish(s.file, tail, p.path); err != nil {
		return err
	}
	s.packs = append(s.packs, p)
	return nil
}

func (w *writer) abandon() {
	if w.file != nil {
		w.file.Close()
		os.Remove(w.file.Name())
	}
	*w = writer{}
}

// Publish ends a temporary file with tail, closes it and gives it a name, in
// such an order that after a power cut the name has all of it or none.
func Publish(f *os.File, tail []byte, name string) error {
	_, err := f.Write(tail)
	if err = cmp.Or(err, f.Sync(), f.Close()); err == nil {
		err = os.Rename(f.Name(), name)
	}
	if err != nil {
		os.Remove(f.Name())
		return err
	}
	return SyncDir(filepath.Dir(name))
}

// SyncDir makes the names in a directory durable.
func SyncDir(name string) error {
	if runtime.GOOS == "windows" {
		return nil // it has no such call
	}
	dir, err := os.Open(name)
	if err != nil {
		return err
	}
	return cmp.Or(dir.Sync(), dir.Close())
}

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
	// maxPacking is how many blocks are compressed at once, which keeps up with hashing.
	maxPacking = 3
)

var encoders = sync.Pool{New: func() any {
	// The options are valid. Hashes do the checksum's work.
	e, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1),
		zstd.WithEncoderCRC(false), zstd.WithWindowSize(1<<20), zstd.WithZeroFrames(true))
	return e
}}

// A writer is a pack being written. Its blocks are compressed in the background, and written in order.
type writer struct {
	file *os.File
	size uint32
	// pending has all that was added. An object gets its block's place when that is written.
	pending map[Hash]place
	filling newBlock
	packing []*newBlock
}

type newBlock struct {
	objects       []Hash
	plain, packed []byte
	done          chan struct{}
}

func (s *Set) add(h Hash, data []byte) (err error) {
	if s.file == nil {
		if s.file, err = os.CreateTemp(s.dir.Temp, "pack-"); err != nil {
			return err
		}
		s.pending = map[Hash]place{}
	}
	b := &s.filling
	s.pending[h] = place{offset: uint32(len(b.plain)), size: uint32(len(data))}
	b.objects, b.plain = append(b.objects, h), append(b.plain, data...)
	if len(b.plain) >= fullBlock {
		err = s.endBlock(maxPacking)
	}
	if err == nil && s.size >= fullPack {
		err = s.Commit()
	}
	return err
}

// endBlock starts on the block being filled, and writes the oldest until at most keep are left.
func (w *writer) endBlock(keep int) error {
	if b := w.filling; len(b.objects) > 0 {
		b.done = make(chan struct{})
		w.packing, w.filling = append(w.packing, &b), newBlock{}
		go b.compress()
	}
	for len(w.packing) > keep {
		b := w.packing[0]
		w.packing = slices.Delete(w.packing, 0, 1)
		<-b.done
		if _, err := w.file.Write(b.packed); err != nil {
			w.abandon()
			return err
		}
		for _, h := range b.objects {
			at := w.pending[h]
			at.block, at.blockSize = w.size, uint32(len(b.packed))
			w.pending[h] = at
		}
		w.size += uint32(len(b.packed))
		w.filling = newBlock{objects: b.objects[:0], plain: b.plain[:0], packed: b.packed[:0]}
	}
	return nil
}

func (b *newBlock) compress() {
	defer close(b.done)
	encoder := encoders.Get().(*zstd.Encoder)
	defer encoders.Put(encoder)
	b.packed = encoder.EncodeAll(b.plain, b.packed)
}

// Commit makes what was put durable. After an error from it or from Put, all
// since the last Commit is forgotten.
func (s *Set) Commit() error {
	if s.file == nil {
		return nil
	}
	defer s.abandon()
	if err := s.endBlock(0); err != nil {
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
	for _, b := range w.packing {
		<-b.done
	}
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

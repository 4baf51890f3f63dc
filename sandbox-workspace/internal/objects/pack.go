package objects

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"os"
	"sync"

	"github.com/klauspost/compress/zstd"
)

const (
	packSuffix    = ".pack"
	suspectSuffix = ".damaged"

	rowSize     = len(Hash{}) + 4*4
	trailerSize = 2 * 4
	// maxBlock is far above the largest object, a directory of a million long names.
	maxBlock = 1 << 30
)

var order = binary.BigEndian

type pack struct {
	path    string
	index   index
	suspect bool
}

// A place is a compressed block of a pack, and an object's span in its content.
type place struct{ block, blockSize, offset, size uint32 }

// An index is rows of a hash and a place, sorted, as they are on disk.
type index []byte

func (x index) len() int { return len(x) / rowSize }

func (x index) row(i int) (Hash, place) {
	row := x[i*rowSize:]
	at := row[len(Hash{}):]
	return Hash(row), place{order.Uint32(at), order.Uint32(at[4:]), order.Uint32(at[8:]), order.Uint32(at[12:])}
}

func (x index) append(h Hash, at place) index {
	x = append(x, h[:]...)
	for _, n := range [...]uint32{at.block, at.blockSize, at.offset, at.size} {
		x = order.AppendUint32(x, n)
	}
	return x
}

// find goes by how far off a row's hash is. Hashes spread evenly, so that touches far
// fewer rows than halving would. It turns to halving if they do not.
func (x index) find(h Hash) (at place, found bool) {
	const guesses = 8
	rows, want := int64(x.len()), int64(order.Uint32(h[:]))
	i := want * rows >> 32
	for low, high, step := int64(0), rows, 0; low < high; step++ {
		if i = min(max(i, low), high-1); step >= guesses {
			i = (low + high) / 2
		}
		row := x[i*int64(rowSize):]
		off := want - int64(order.Uint32(row))
		side := off
		if side == 0 {
			side = int64(bytes.Compare(h[:], row[:len(h)]))
		}
		switch {
		case side < 0:
			high = i
		case side > 0:
			low = i + 1
		default:
			_, at = x.row(int(i))
			return at, true
		}
		i += off * rows >> 32
	}
	return at, false
}

func readIndex(path string) (index, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	end := info.Size() - trailerSize
	trailer, err := readAt(f, end, trailerSize)
	if err != nil {
		return nil, err
	}
	size := int64(order.Uint32(trailer)) * int64(rowSize)
	x, err := readAt(f, end-size, size)
	if err == nil && (size == 0 || crc32.ChecksumIEEE(x) != order.Uint32(trailer[4:])) {
		err = Damaged("the index of %s is not what was written", path)
	}
	return x, err
}

func readAt(f *os.File, offset, size int64) ([]byte, error) {
	if offset >= 0 && size <= maxBlock {
		data := make([]byte, size)
		if _, err := f.ReadAt(data, offset); !errors.Is(err, io.EOF) {
			return data, err
		}
	}
	return nil, Damaged("%s is cut short", f.Name())
}

var decoder = sync.OnceValue(func() *zstd.Decoder {
	d, _ := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(maxBlock)) // the option is valid
	return d
})

// A reader keeps the last blocks, since neighbours in a tree are mostly neighbours in a pack.
type reader struct {
	recent [8]block // the latest first
}

type block struct {
	pack  *pack
	start uint32
	data  []byte
}

func (r *reader) read(p *pack, at place) (_ []byte, err error) {
	i := 0
	for i < len(r.recent)-1 && (r.recent[i].pack != p || r.recent[i].start != at.block) {
		i++
	}
	b := r.recent[i]
	if b.pack != p || b.start != at.block {
		b = block{pack: p, start: at.block}
		if b.data, err = p.inflate(at); err != nil {
			return nil, err
		}
	}
	copy(r.recent[1:], r.recent[:i])
	r.recent[0] = b
	if uint64(at.offset)+uint64(at.size) > uint64(len(b.data)) {
		return nil, Damaged("a block of %s is too short", p.path)
	}
	return b.data[at.offset:][:at.size:at.size], nil
}

func (p *pack) inflate(at place) ([]byte, error) {
	f, err := os.Open(p.path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := readAt(f, int64(at.block), int64(at.blockSize))
	if err != nil {
		return nil, err
	}
	if data, err = decoder().DecodeAll(data, nil); err != nil {
		return nil, Damaged("a block of %s does not decompress (%v)", p.path, err)
	}
	return data, nil
}

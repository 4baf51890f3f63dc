package checkpoint

import (
	"encoding/binary"
	"hash/crc32"
	"os"
	"time"

	"github.com/sandseam/sandseam/sandbox-workspace/internal/objects"
)

// A known is the content that a file had when it had a stamp.
type known struct {
	objects.File
	stamp uint64
}

// A written is a file that the host has just put into a new sandbox. Nothing
// runs there yet, so the same size and time mean that it is still the same.
type written struct {
	objects.File
	modTime time.Time
}

// A stampReader goes through the cache in step with a listing, whose order it has.
type stampReader struct{ parser }

// loadStamps returns an empty reader if the cache is missing or damaged, which only costs time.
func (s *Store) loadStamps(instance string) *stampReader {
	data, _ := os.ReadFile(s.path(stampsDir, instance))
	end := len(data) - crc32.Size
	if end < 0 || crc32.ChecksumIEEE(data[:end]) != binary.BigEndian.Uint32(data[end:]) {
		return &stampReader{}
	}
	return &stampReader{parser{rest: data[:end]}}
}

// find passes over the names before name.
func (r *stampReader) find(name string) (known, bool) {
	for len(r.rest) > 0 {
		next := r.parser
		cached := next.take(next.number())
		same := string(cached) == name
		if !same && !listedBefore(cached, name) {
			break
		}
		k := known{stamp: next.number()}
		k.Size, k.Hash = int64(next.number()), next.hash()
		if r.parser = next; same {
			return k, !next.bad
		}
	}
	return known{}, false
}

// listedBefore is byte order, but that "a/b" comes before "a.b".
func listedBefore(a []byte, b string) bool {
	for i := range min(len(a), len(b)) {
		if a[i] != b[i] {
			return a[i] == '/' || b[i] != '/' && a[i] < b[i]
		}
	}
	return len(a) < len(b)
}

func (s *Store) saveStamps(instance string, items []item) {
	data := make([]byte, 0, 80*len(items))
	for i := range items {
		if it := &items[i]; it.hashed && it.stamp != 0 {
			data = binary.AppendUvarint(binary.AppendUvarint(appendText(data, it.path), it.stamp), uint64(it.Size))
			data = append(data, it.Hash[:]...)
		}
	}
	// Not by a rename over the old one, which makes some file systems wait for the disk.
	name := s.path(stampsDir, instance)
	os.Remove(name)
	_ = os.WriteFile(name, binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(data)), 0o600)
}

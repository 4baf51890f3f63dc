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

// loadStamps returns nothing if the cache is missing or damaged, which only costs time.
func (s *Store) loadStamps(instance string) map[string]known {
	data, _ := os.ReadFile(s.path(stampsDir, instance))
	end := len(data) - crc32.Size
	if end < 0 || crc32.ChecksumIEEE(data[:end]) != binary.BigEndian.Uint32(data[end:]) {
		return nil
	}
	stamps := make(map[string]known, end/80)
	for p := (parser{rest: data[:end]}); len(p.rest) > 0; {
		name, k := p.text(), known{stamp: p.number()}
		if k.Size, k.Hash = int64(p.number()), p.hash(); p.bad {
			return nil
		}
		stamps[name] = k
	}
	return stamps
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

package objects

import (
	"crypto/sha256"
	"io"
	"slices"
)

// ChunkSize is the most of a file that one object holds. A larger file is a
// list of its chunks' hashes, so an append or a change in place stores little.
const ChunkSize = 1 << 20

// A File names content of any size.
type File struct {
	Size int64
	Hash Hash
}

// A FileWriter turns a stream into a [File]. With no Set it only hashes.
type FileWriter struct {
	Set *Set

	size        int64
	chunk, list []byte
}

func (w *FileWriter) put(data []byte) (Hash, error) {
	if w.Set == nil {
		return sha256.Sum256(data), nil
	}
	return w.Set.Put(data)
}

func (w *FileWriter) endChunk() error {
	h, err := w.put(w.chunk)
	w.chunk, w.list = w.chunk[:0], append(w.list, h[:]...)
	return err
}

// Write implements [io.Writer].
func (w *FileWriter) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		if len(w.chunk) == ChunkSize {
			if err := w.endChunk(); err != nil {
				return 0, err
			}
		}
		n := min(len(rest), ChunkSize-len(w.chunk))
		w.chunk, rest, w.size = append(w.chunk, rest[:n]...), rest[n:], w.size+int64(n)
	}
	return len(p), nil
}

// End returns the file that was written, and starts the next.
func (w *FileWriter) End() (File, error) {
	err := w.endChunk()
	f := File{w.size, Hash(w.list)}
	if err == nil && f.Size > ChunkSize {
		f.Hash, err = w.put(w.list)
	}
	w.size, w.list = 0, w.list[:0]
	return f, err
}

// Chunks returns the objects that hold a file's bytes, in order.
func (s *Set) Chunks(f File) ([]Hash, error) {
	if f.Size <= ChunkSize {
		return []Hash{f.Hash}, nil
	}
	list, err := s.Get(f.Hash)
	if err != nil {
		return nil, err
	}
	if int64(len(list)) != (f.Size+ChunkSize-1)/ChunkSize*sha256.Size {
		return nil, Damaged("object %.6x does not list a file of %d bytes", f.Hash[:], f.Size)
	}
	var chunks []Hash
	for h := range slices.Chunk(list, sha256.Size) {
		chunks = append(chunks, Hash(h))
	}
	return chunks, nil
}

// HasFile is [Set.Has] for all of a committed file.
func (s *Set) HasFile(f File) bool {
	if f.Size <= ChunkSize {
		return s.Has(f.Hash)
	}
	chunks, err := s.Chunks(f)
	return err == nil && s.Has(f.Hash) && !slices.ContainsFunc(chunks, func(h Hash) bool { return !s.Has(h) })
}

// Content reads a file. No byte comes that was not verified.
func (s *Set) Content(f File) io.Reader {
	chunks, err := s.Chunks(f)
	return &fileReader{set: s, chunks: chunks, err: err}
}

type fileReader struct {
	set    *Set
	chunks []Hash
	rest   []byte
	err    error
}

func (r *fileReader) Read(p []byte) (int, error) {
	for r.err == nil && len(r.rest) == 0 {
		if len(r.chunks) == 0 {
			return 0, io.EOF
		}
		r.rest, r.err = r.set.Get(r.chunks[0])
		r.chunks = r.chunks[1:]
	}
	n := copy(p, r.rest)
	r.rest = r.rest[n:]
	return n, r.err
}

package patch

import (
	"bufio"
	"cmp"
	"compress/zlib"
	"crypto/sha1"
	"encoding/binary"
	"fmt"
	"io"
	"slices"
)

// writeBinary writes both versions whole, so that the patch can be reversed too.
func (f File) writeBinary(w *bufio.Writer) error {
	from, errFrom := f.Old.blobID()
	to, errTo := f.New.blobID()
	if err := cmp.Or(errFrom, errTo); err != nil {
		return err
	}
	fmt.Fprintf(w, "index %x..%x\nGIT binary patch\n", from, to)
	for _, v := range [...]Version{f.New, f.Old} {
		fmt.Fprintf(w, "literal %d\n", v.Size)
		lines := &base85{w: w}
		z := zlib.NewWriter(lines)
		if _, err := io.Copy(z, v.open()); err != nil {
			return err
		}
		if err := cmp.Or(z.Close(), lines.endLine(), w.WriteByte('\n')); err != nil {
			return err
		}
	}
	return nil
}

// blobID is git's name for the content, which git apply checks.
func (v Version) blobID() ([]byte, error) {
	if v.Mode == 0 {
		return make([]byte, sha1.Size), nil
	}
	sum := sha1.New()
	fmt.Fprintf(sum, "blob %d\x00", v.Size)
	_, err := io.Copy(sum, v.Open())
	return sum.Sum(nil), err
}

const (
	lengths = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
	digits  = "0123456789" + lengths + "!#$%&()*+-;<=>?@^_`{|}~"
)

// base85 writes git's lines: a letter for the number of bytes, and five digits for each four.
type base85 struct {
	w    *bufio.Writer
	line []byte
}

func (b *base85) Write(p []byte) (int, error) {
	for _, c := range p {
		if b.line = append(b.line, c); len(b.line) == len(lengths) {
			if err := b.endLine(); err != nil {
				return 0, err
			}
		}
	}
	return len(p), nil
}

func (b *base85) endLine() error {
	if len(b.line) == 0 {
		return nil
	}
	out := append(b.w.AvailableBuffer(), lengths[len(b.line)-1])
	for group := range slices.Chunk(b.line, 4) {
		var word [4]byte
		copy(word[:], group)
		n := binary.BigEndian.Uint32(word[:])
		for scale := uint32(85 * 85 * 85 * 85); scale > 0; scale /= 85 {
			out = append(out, digits[n/scale%85])
		}
	}
	b.line = b.line[:0]
	_, err := b.w.Write(append(out, '\n'))
	return err
}

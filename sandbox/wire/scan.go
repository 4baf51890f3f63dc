package wire

import (
	"context"
	"encoding/binary"
	"io"
	"io/fs"
	"math"
	"strings"
	"time"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
)

// listingBatch is how many entries of a listing share a message.
const listingBatch = 256

// Scan implements [driver.Search].
func (c *Client) Scan(ctx context.Context, req driver.ScanRequest, visit tree.Visitor) error {
	if len(req.Read) > 0 {
		return c.fetchTree(ctx, opScan, &req, visit)
	}
	r, err := c.start(ctx, opScan, &req, &none{})
	if err != nil {
		return err
	}
	return r.each(func(kind byte, payload []byte) error {
		if kind != kindValue {
			return errOutOfTurn
		}
		return visitBatch(payload, visit)
	})
}

func (c served) scan(ctx context.Context, g driver.Guest, req driver.ScanRequest) error {
	if len(req.Read) > 0 {
		return c.sendTree(tree.Gather(func(visit tree.Visitor) error { return g.Scan(ctx, req, visit) }))
	}
	batch := make([]tree.Entry, 0, listingBatch)
	var encoded []byte
	flush := func() error {
		encoded, batch = appendBatch(encoded[:0], batch), batch[:0]
		return c.sendEncoded(kindValue, encoded)
	}
	if err := g.Scan(ctx, req, func(e tree.Entry, _ io.Reader) error {
		if batch = append(batch, e); len(batch) < listingBatch {
			return nil
		}
		return flush()
	}); err != nil {
		return err
	}
	return flush()
}

// appendBatch and visitBatch are package codec's encoding of a slice of entries,
// written out: its reflection would be an eighth of the work of a checkpoint.
func appendBatch(b []byte, batch []tree.Entry) []byte {
	b = binary.AppendUvarint(b, uint64(len(batch)))
	for i := range batch {
		e := &batch[i]
		b = append(binary.AppendUvarint(b, uint64(len(e.Name))), e.Name...)
		b = binary.AppendUvarint(b, uint64(e.Mode))
		b = binary.AppendUvarint(binary.AppendVarint(b, e.ModTime.Unix()), uint64(e.ModTime.Nanosecond()))
		b = binary.AppendVarint(b, e.Size)
		b = append(binary.AppendUvarint(b, uint64(len(e.Link))), e.Link...)
		b = binary.AppendUvarint(binary.AppendUvarint(b, e.Stamp), uint64(e.Marks))
	}
	return b
}

func visitBatch(payload []byte, visit tree.Visitor) error {
	r, nothing := batchReader{payload: payload, text: string(payload)}, strings.NewReader("")
	for range r.uint(uint64(len(payload))) {
		e := tree.Entry{
			Name: r.string(), Mode: fs.FileMode(r.uint(math.MaxUint32)), ModTime: r.time(), Size: r.int(),
			Link: r.string(), Stamp: r.uint(math.MaxUint64), Marks: tree.Marks(r.uint(math.MaxUint8)),
		}
		if r.bad {
			break
		}
		if err := visit(e, nothing); err != nil {
			return err
		}
	}
	if r.bad || r.at < len(payload) {
		return errOutOfTurn
	}
	return nil
}

type batchReader struct {
	payload []byte
	// text is a copy of payload, which all the strings share.
	text string
	at   int
	bad  bool
}

func (r *batchReader) uint(most uint64) uint64 {
	v, n := binary.Uvarint(r.payload[r.at:])
	if n <= 0 || v > most {
		r.bad = true
		return 0
	}
	r.at += n
	return v
}

func (r *batchReader) int() int64 {
	v := r.uint(math.MaxUint64)
	return int64(v>>1) ^ -int64(v&1)
}

func (r *batchReader) string() string {
	size := r.uint(math.MaxUint64)
	if size > uint64(len(r.text)-r.at) {
		r.bad = true
		return ""
	}
	r.at += int(size)
	return r.text[r.at-int(size) : r.at]
}

func (r *batchReader) time() time.Time {
	if t := time.Unix(r.int(), int64(r.uint(math.MaxUint64)%1e9)); !t.IsZero() {
		return t
	}
	return time.Time{}
}

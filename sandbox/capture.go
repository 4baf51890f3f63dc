package sandbox

import (
	"cmp"
	"slices"
)

// capture keeps the head and the tail of a stream, in memory that grows with
// the stream up to the limit.
type capture struct {
	headMax, tailMax int64
	head             []byte
	tail             []byte // a ring once it is full, whose oldest byte is at next
	next             int
	total            int64
}

func newCapture(limit int64) *capture {
	limit = cmp.Or(limit, DefaultMaxOutput)
	return &capture{headMax: limit / 2, tailMax: limit - limit/2}
}

func (c *capture) Write(p []byte) (int, error) {
	n := len(p)
	c.total += int64(n)
	c.head, p = fill(c.head, p, c.headMax)
	c.tail, p = fill(c.tail, p, c.tailMax)
	p = p[max(0, len(p)-len(c.tail)):]
	for len(p) > 0 {
		k := copy(c.tail[c.next:], p)
		c.next, p = (c.next+k)%len(c.tail), p[k:]
	}
	return n, nil
}

// fill appends to dst as much of p as limit allows, and returns the rest.
func fill(dst, p []byte, limit int64) (filled, rest []byte) {
	n := min(int64(len(p)), limit-int64(len(dst)))
	return append(dst, p[:n]...), p[n:]
}

func (c *capture) result() (kept []byte, dropped int64) {
	kept = c.head
	if len(c.tail) > 0 {
		kept = slices.Concat(c.head, c.tail[c.next:], c.tail[:c.next])
	}
	return kept, c.total - int64(len(kept))
}

package mux

import "slices"

// outbox holds frames from when they are queued until the peer is known to have
// them. Offsets count bytes from the start of the session.
type outbox struct {
	bufs []*buffer
	base uint64 // offset of bufs[0]
	// taken is the offset up to which the link has been handed bytes. Buffers
	// that start before it no longer grow.
	taken uint64
	end   uint64
}

// gather is the size of the buffers in which small frames collect.
const gather = 16 << 10

func (o *outbox) add(h header, payload []byte) {
	h.length = uint32(len(payload))
	size := headerSize + len(payload)
	var buf *buffer
	if n := len(o.bufs); n > 0 {
		last := o.bufs[n-1]
		if o.end-uint64(len(last.b)) >= o.taken && !last.pinned && cap(last.b)-len(last.b) >= size {
			buf = last
		}
	}
	if buf == nil {
		// Gather only under a backlog: an idle link keeps one buffer a frame
		// until it is acknowledged, and those should be small.
		room := 512
		if o.end > o.taken {
			room = gather
		}
		buf = getBuffer(max(len(payload), room))
		o.bufs = append(o.bufs, buf)
	}
	at := len(buf.b)
	buf.b = buf.b[:at+size]
	h.put(buf.b[at:])
	copy(buf.b[at+headerSize:], payload)
	o.end += uint64(size)
}

// adopt queues a buffer that holds one frame with room left for its header.
func (o *outbox) adopt(h header, buf *buffer) {
	h.length = uint32(len(buf.b) - headerSize)
	h.put(buf.b)
	o.bufs = append(o.bufs, buf)
	o.end += uint64(len(buf.b))
}

// take appends to batch every byte that the link has not been handed yet.
func (o *outbox) take(batch [][]byte) [][]byte {
	first, at := len(o.bufs), o.end
	for at > o.taken {
		first--
		at -= uint64(len(o.bufs[first].b))
	}
	skip := o.taken - at
	for _, buf := range o.bufs[first:] {
		batch, skip = append(batch, buf.b[skip:]), 0
	}
	o.taken = o.end
	return batch
}

// trim frees the buffers that end at or before offset.
func (o *outbox) trim(offset uint64) {
	n := 0
	for ; n < len(o.bufs) && o.base+uint64(len(o.bufs[n].b)) <= offset; n++ {
		o.base += uint64(len(o.bufs[n].b))
		o.bufs[n].release()
	}
	o.bufs = slices.Delete(o.bufs, 0, n)
}

func (o *outbox) pin() {
	for _, buf := range o.bufs {
		buf.pinned = true
	}
}

package mux

import "slices"

// outbox holds frames from when they are queued until the peer is known to have
// them. Offsets count bytes from the start of the session.
type outbox struct {
	bufs []*buffer
	base uint64 // offset of bufs[0]
	// taken is the offset up to which the link has been handed bytes.
	taken uint64
	end   uint64
}

// gather is the size of the buffers in which small frames collect.
const gather = 16 << 10

func (o *outbox) add(h header, payload []byte) {
	var raw [headerSize]byte
	h.length = uint32(len(payload))
	h.put(raw[:])
	o.write(raw[:], len(payload))
	o.write(payload, 0)
}

// write appends p, with more bytes to follow. A frame may span buffers.
func (o *outbox) write(p []byte, more int) {
	for len(p) > 0 {
		n := len(o.bufs)
		if n == 0 || o.bufs[n-1].pinned || o.bufs[n-1].room() == 0 {
			// An idle link keeps a buffer until it is acknowledged, so that should be small.
			size := max(len(p)+more, 512)
			if o.end-o.base >= packFrom {
				size = MaxPayload
			} else if o.end > o.taken {
				size = max(size, gather)
			}
			o.bufs, n = append(o.bufs, getBuffer(min(size, MaxPayload))), n+1
		}
		last := o.bufs[n-1]
		fits := min(len(p), last.room())
		last.b, p, o.end = append(last.b, p[:fits]...), p[fits:], o.end+uint64(fits)
	}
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

package tree

import (
	"bytes"
	"io"
)

// These bound a run of [Gather], and the files in it.
const (
	runEntries = 256
	runBytes   = 256 << 10
	smallFile  = 32 << 10
)

// Gather reads small files ahead, and passes them on in runs. A connection then
// carries a run in a few writes, where it would wake both of its ends for every
// file. It is for a source that does not keep its visitor waiting.
func Gather(src Source) Source {
	return func(visit Visitor) error {
		g := gatherer{visit: visit}
		if err := src(g.add); err != nil {
			return err
		}
		return g.flush()
	}
}

type gatherer struct {
	visit   Visitor
	entries []gathered
	content bytes.Buffer // of all the entries
	err     error        // kept, since a source may go on after an error
}

type gathered struct {
	Entry
	length int
}

func (g *gatherer) add(e Entry, content io.Reader) error {
	if g.err != nil {
		return g.err
	}
	if e.Size > smallFile {
		if g.flush() == nil {
			g.err = g.visit(e, content)
		}
		return g.err
	}
	var length int64
	if e.hasContent() {
		// One byte more than stated, so that whoever checks sizes still can.
		if length, g.err = g.content.ReadFrom(io.LimitReader(content, e.Size+1)); g.err != nil {
			return g.err
		}
	}
	if g.entries = append(g.entries, gathered{e, int(length)}); len(g.entries) < runEntries && g.content.Len() < runBytes {
		return nil
	}
	return g.flush()
}

func (g *gatherer) flush() error {
	var content bytes.Reader
	for i := 0; i < len(g.entries) && g.err == nil; i++ {
		content.Reset(g.content.Next(g.entries[i].length))
		g.err = g.visit(g.entries[i].Entry, &content)
	}
	g.entries = g.entries[:0]
	g.content.Reset()
	return g.err
}

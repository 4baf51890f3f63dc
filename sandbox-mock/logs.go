package replay

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/sandseam/sandseam/sandbox/driver"
)

// A log moves a process's recorded offsets to this run's, in which the secrets
// and names that it printed may have other lengths.
type log []shift

// A shift applies to the recorded offsets from its own on.
type shift struct{ from, by int64 }

func (l log) search(recorded int64) (int, bool) {
	return slices.BinarySearchFunc(l, recorded, func(s shift, at int64) int { return cmp.Compare(s.from, at) })
}

func (l log) live(recorded int64) int64 {
	i, found := l.search(recorded)
	if found {
		return recorded + l[i].by
	}
	if i > 0 {
		return recorded + l[i-1].by
	}
	return recorded
}

// logs holds them by the name or ID that Attach was given.
type logs map[string]log

func (ls logs) place(process string, piece logPiece) driver.Chunk {
	l := ls[process]
	piece.Offset = l.live(piece.Offset)
	if i, found := l.search(piece.recordedEnd); !found && l.live(piece.recordedEnd) != piece.End() {
		ls[process] = slices.Insert(l, i, shift{piece.recordedEnd, piece.End() - piece.recordedEnd})
	}
	return piece.Chunk
}

func (ls logs) move(result any) {
	switch result := result.(type) {
	case *driver.ProcessInfo:
		l := ls[result.ID]
		if l == nil {
			l = ls[result.Name]
		}
		result.LogStart, result.LogEnd = l.live(result.LogStart), l.live(result.LogEnd)
	case *[]driver.ProcessInfo:
		for i := range *result {
			ls.move(&(*result)[i])
		}
	}
}

// request returns a recorded Attach's request as this run would make it.
func (l log) request(recorded []field) []field {
	moved := slices.Clone(recorded)
	for i, f := range moved {
		if offset, err := strconv.ParseInt(literal(f.parts), 10, 64); f.key == "Offset" && err == nil {
			moved[i].parts = []part{{text: strconv.FormatInt(l.live(offset), 10)}}
		}
	}
	return moved
}

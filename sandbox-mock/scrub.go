package replay

import (
	"fmt"
	"slices"
	"strings"
)

// A span is the place of a reference in a text.
type span struct {
	start, end int
	ref        string
}

// find returns the leftmost and longest occurrences. In a text that may have
// been cut, it also finds a secret's end at the start, and its start at the end.
func (s *scrubber) find(text string, cut bool) (spans []span) {
	i := 0
	if cut {
		if rest := s.findRest(text); rest.end > 0 {
			spans, i = append(spans, rest), rest.end
		}
	}
	for ; i < len(text); i++ {
		if !s.starts[text[i]] {
			continue
		}
		best, rest := span{start: i, end: i}, text[i:]
		for _, list := range [][]part{s.heads[rest[:min(minEcho, len(rest))]], s.short} {
			for _, p := range list {
				if strings.HasPrefix(rest, p.text) && i+len(p.text) >= best.end {
					best.end, best.ref = i+len(p.text), p.ref
				} else if cut && len(rest) >= minPiece && best.end < len(text) && s.since[p.ref] <= s.now && strings.HasPrefix(p.text, rest) && !s.whole(rest) {
					best.end, best.ref = len(text), fmt.Sprintf("%s[:%d]", p.ref, len(rest))
				}
			}
		}
		if best.ref != "" {
			spans, i = append(spans, best), best.end-1
		}
	}
	return spans
}

// whole reports whether a piece of one secret is all of one too.
func (s *scrubber) whole(text string) bool { return s.known[text] || s.known[strings.TrimSpace(text)] }

func (s *scrubber) findRest(text string) span {
	for end := min(len(text), s.longest); end >= minPiece; end-- {
		for _, p := range s.tails[text[end-minEcho:end]] {
			if s.since[p.ref] > s.now || !strings.HasSuffix(p.text, text[:end]) {
				continue
			}
			if s.whole(text[:end]) {
				return span{}
			}
			return span{0, end, fmt.Sprintf("%s[%d:]", p.ref, len(p.text)-end)}
		}
	}
	return span{}
}

// scrub sets the parts of the fields of one stream, across which a secret may lie.
func (s *scrubber) scrub(cut bool, stream ...*field) {
	var whole strings.Builder
	for _, f := range stream {
		whole.WriteString(f.text)
	}
	text := whole.String()
	spans, at, end := s.find(text, cut), 0, 0
	for _, f := range stream {
		f.parts, end = nil, end+len(f.text)
		for ; len(spans) > 0 && spans[0].start < end; at, spans = spans[0].end, spans[1:] {
			if at < spans[0].start {
				f.parts = append(f.parts, part{text: text[at:spans[0].start]})
			}
			f.parts = append(f.parts, part{ref: spans[0].ref})
		}
		if at < end {
			f.parts, at = append(f.parts, part{text: text[at:end]}), end
		}
	}
}

// scrubEntry sets the parts of all of an entry's fields.
func (s *scrubber) scrubEntry(e *entry) {
	streams := map[string][]*field{}
	inShell := slices.ContainsFunc(e.request, func(f field) bool { return f.key == shellKey })
	if inShell {
		e.output = gatherState(e.output)
	}
	for _, section := range e.sections() {
		for i := range *section {
			switch f := &(*section)[i]; {
			case f.plain:
				f.parts = []part{{text: f.text}}
			case section == &e.request && s.secretName(f.key) != "":
				f.parts = []part{{ref: s.refs[pair{s.secretName(f.key), f.text}]}}
			case section == &e.output && isStream(f.key):
				if f.key == keyStderr && inShell {
					f.text = joinState(f.text)
				}
				streams[f.key] = append(streams[f.key], f)
			case section == &e.input:
				s.scrub(f.key == keyData && i == len(e.input)-1, f)
			case strings.HasSuffix(f.key, "Command") && strings.HasSuffix(f.text, "…"):
				f.text = strings.TrimSuffix(f.text, "…")
				s.scrub(true, f)
				f.text, f.parts = f.text+"…", append(f.parts, part{text: "…"})
			default:
				s.scrub(strings.HasSuffix(f.key, ".Text"), f) // a long line that grep found is cut
			}
		}
	}
	for _, stream := range streams {
		s.scrub(true, stream...)
	}
}

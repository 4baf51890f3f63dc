package replay

import (
	"encoding/base64"
	"fmt"
	"maps"
	"math"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/sandseam/sandseam/sandbox-mock/internal/call"
	"github.com/sandseam/sandseam/sandbox/driver"
)

const (
	// minEcho is the shortest value of a variable that is looked for elsewhere:
	// blanking out every "1" would hide nothing.
	minEcho = 4
	// minPiece is the shortest line, start or end of a secret that is looked for.
	minPiece = 8
	// generatedRef starts the references to generated text.
	generatedRef = "#"
)

var generatedNames = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`\b(sb-[a-z2-7]{12}|[A-Z2-7]{26})\b`)
})

func (o Options) generated() []*regexp.Regexp {
	return append([]*regexp.Regexp{generatedNames()}, o.Generated...)
}

// secretName returns the name of the secret that a field of a request holds, if any.
func (o Options) secretName(key string) string {
	if key == shellKey {
		return "shell"
	}
	if name, ok := strings.CutPrefix(strings.TrimPrefix(key, shellKey+"."), envKey); ok {
		if slices.ContainsFunc(o.Public, func(public string) bool { return url.QueryEscape(public) == name }) {
			return ""
		}
		return name
	}
	if strings.HasPrefix(key, "Mounts.") && strings.HasSuffix(key, ".Data") {
		return "mount"
	}
	return ""
}

// forms returns the ways in which a secret gets written, each with its reference.
func forms(ref, value string) (list []part) {
	// A command may take a piece of a secret, as $(cat FILE) and source do, and quote that.
	pieces := []part{{value, ref}, {strings.TrimSpace(value), ref + ":trimmed"}}
	whole := len(pieces)
	for i, line := range strings.Split(value, "\n") {
		if line = strings.TrimSpace(line); len(line) >= minPiece {
			pieces = append(pieces, part{line, fmt.Sprintf("%s:line%d", ref, i+1)})
		}
		_, assigned, _ := strings.Cut(line, "=")
		if assigned = strings.Trim(assigned, " \t'\""); len(assigned) >= minPiece {
			pieces = append(pieces, part{assigned, fmt.Sprintf("%s:value%d", ref, i+1)})
		}
	}
	for i, p := range pieces {
		quoted := strconv.Quote(p.text)
		list = append(list, p,
			part{quoted[1 : len(quoted)-1], p.ref + ":quoted"},
			part{strings.ReplaceAll(p.text, "'", `'\''`), p.ref + ":shell"},
			part{url.QueryEscape(p.text), p.ref + ":url"})
		if i < whole {
			list = append(list, part{base64.StdEncoding.EncodeToString([]byte(p.text)), p.ref + ":base64"})
		}
		list = append(list, stateForms(p.ref, p.text)...)
	}
	return list
}

// A scrubber learns the secrets and generated names of a run, and replaces them
// by references.
type scrubber struct {
	Options
	refs   map[pair]string // by a secret's name and value
	counts map[string]int
	sought map[string]bool // the references whose values are looked for
	known  map[string]bool
	// answered holds what looks generated, but came from the backend.
	answered map[string]bool
	exported map[pair]bool
	// heads and tails find what is looked for by its first and last minEcho bytes.
	heads, tails map[string][]part
	starts       [256]bool
	short        []part
	longest      int
	// since holds the call at which each reference was learnt, and now is the
	// present one. Part of a value in an earlier answer is where the value came from.
	since map[string]int
	now   int
}

func newScrubber(opts Options) *scrubber {
	s := &scrubber{
		Options: opts, refs: map[pair]string{}, counts: map[string]int{}, sought: map[string]bool{}, since: map[string]int{}, known: map[string]bool{},
		answered: map[string]bool{}, exported: map[pair]bool{}, heads: map[string][]part{}, tails: map[string][]part{},
	}
	for _, name := range slices.Sorted(maps.Keys(opts.Secrets)) {
		s.addSecret(url.QueryEscape(name), opts.Secrets[name], 1)
	}
	return s
}

func (s *scrubber) addSecret(name, value string, shortest int) {
	ref := s.refs[pair{name, value}]
	if ref == "" {
		if ref, s.counts[name] = name, s.counts[name]+1; s.counts[name] > 1 {
			ref += "/" + strconv.Itoa(s.counts[name])
		}
		s.refs[pair{name, value}] = ref
	}
	if len(value) >= shortest && !s.sought[ref] {
		s.sought[ref] = true
		for _, form := range forms(ref, value) {
			if len(form.text) >= shortest {
				s.add(form)
			}
		}
	}
}

func (s *scrubber) add(p part) {
	if s.known[p.text] || p.text == "" {
		return
	}
	s.known[p.text], s.starts[p.text[0]], s.longest = true, true, max(s.longest, len(p.text))
	s.since[p.ref] = s.now
	if len(p.text) < minEcho {
		s.short = append(s.short, p)
		return
	}
	head, tail := p.text[:minEcho], p.text[len(p.text)-minEcho:]
	s.heads[head], s.tails[tail] = append(s.heads[head], p), append(s.tails[tail], p)
}

// learn takes the secrets and generated names from a request.
func (s *scrubber) learn(request []field) {
	for _, f := range request {
		switch name := s.secretName(f.key); {
		case name == "":
		case strings.HasPrefix(f.key, "Mounts."):
			s.addSecret(name, f.text, 1)
		case name == "PATH" || strings.HasPrefix(f.key, shellKey) && s.exported[pair{name, f.text}]:
			// These are made from what the sandbox answered, which a replay must repeat.
			s.addSecret(name, f.text, math.MaxInt)
		default:
			s.addSecret(name, f.text, minEcho)
		}
	}
	for _, f := range request {
		for _, text := range s.generatedIn(f.text) {
			if !s.known[text] && !s.answered[text] && s.secretName(f.key) == "" {
				s.counts[generatedRef]++
				s.add(part{text, generatedRef + strconv.Itoa(s.counts[generatedRef])})
			}
		}
	}
}

// keepAnswered keeps the names that the backend made up, such as a process's
// ID, as they are: a replay hands out the same ones.
func (s *scrubber) keepAnswered(e *entry) {
	for _, f := range slices.Concat(e.output, e.result) {
		for _, text := range s.generatedIn(f.text) {
			s.answered[text] = true
		}
		for _, export := range shellExports(f.text) {
			s.exported[export] = true
		}
	}
}

func (s *scrubber) generatedIn(text string) (found []string) {
	for _, pattern := range s.generated() {
		found = append(found, pattern.FindAllString(text, -1)...)
	}
	return found
}

// secretSizes holds the sizes of the secrets given to Open, by target.
type secretSizes map[string]int64

// describe lists a call's request.
func (sizes secretSizes) describe(c *call.Call) []field {
	switch req := c.Request.(type) {
	case driver.Cmd:
		return describeCmd(req)
	case call.Open:
		for _, m := range req.Mounts {
			sizes[m.Target] = int64(len(m.Data))
		}
	case driver.ReadRequest:
		// Provider.Open reads each secret back, by a length that would give its size away.
		if size, ok := sizes[req.Name]; ok && req.Offset == 0 && req.Length == size+1 {
			req.Length = -1
			return flatten("", req)
		}
	}
	return flatten("", c.Request)
}

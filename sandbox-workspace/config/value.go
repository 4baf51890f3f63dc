package config

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// A file is one layer being read. Its readers go on after a mistake, and the first is kept.
type file struct {
	name, project string
	layer         Layer
	raw           []byte
	text          string
	// lines has the line of each key and element, by its value's at.
	lines map[string]int
	// links are where the paths that pass through the project lead.
	links    []string
	settings []Setting
	err      error
}

func (f *file) parse() {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), f.raw)
	// A script of several lines must not get the carriage returns.
	text = bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))
	var all map[string]any
	if f.text = string(text); err == nil {
		err = toml.Unmarshal(text, &all)
	}
	if err != nil {
		line, hint := 1, ""
		if bad, ok := errors.AsType[*toml.DecodeError](err); ok {
			line, _ = bad.Position()
		}
		if strings.Contains(err.Error(), "escape") {
			hint = ": write a path with /, or put it in single quotes"
		} else if strings.Contains(err.Error(), "UTF-8") || bytes.IndexByte(text, 0) >= 0 {
			hint = ": save the file as UTF-8"
		} else if lines := strings.Split(f.text, "\n"); line > 0 && line <= len(lines) && strings.ContainsAny(lines[line-1], "\u00a0“”‘’") {
			hint = ": retype the line's no-break spaces or curly quotes"
		}
		f.err = invalid("%s:%d: %s%s", f.name, line, strings.TrimPrefix(err.Error(), "toml: "), hint)
		return
	}
	f.index(text)
	readAll(value{f: f, v: all})
	slices.SortStableFunc(f.settings, func(a, b Setting) int { return a.Line - b.Line })
}

// index finds the lines, which decoding does not keep.
func (f *file) index(text []byte) {
	const deepest = 6
	f.lines = map[string]int{}
	line, offset := 1, 0
	note := func(at string, n *unstable.Node) {
		if to := int(n.Raw.Offset); to > offset {
			line, offset = line+bytes.Count(text[offset:to], []byte("\n")), to
		}
		if _, known := f.lines[at]; !known {
			f.lines[at] = line
		}
	}
	key := func(at string, n *unstable.Node) string {
		for it := n.Key(); it.Next() && strings.Count(at, "\x00") < deepest; {
			at += "\x00" + string(it.Node().Data)
			note(at, it.Node())
		}
		return at
	}
	var walk func(at string, n *unstable.Node, depth int)
	walk = func(at string, n *unstable.Node, depth int) {
		if n.Kind == unstable.KeyValue {
			at, n = key(at, n), n.Value()
		}
		note(at, n)
		for it, i := n.Children(), 0; depth < deepest && it.Next(); i++ {
			if n.Kind == unstable.Array {
				walk(at+"\x00"+strconv.Itoa(i), it.Node(), depth+1)
			} else {
				walk(at, it.Node(), depth+1)
			}
		}
	}
	var p unstable.Parser
	table, counts := "", map[string]int{}
	for p.Reset(text); p.NextExpression(); {
		switch n := p.Expression(); n.Kind {
		case unstable.Table:
			table = key("", n)
		case unstable.ArrayTable:
			list := key("", n)
			table = list + "\x00" + strconv.Itoa(counts[list])
			f.lines[table] = line
			counts[list]++
		default:
			walk(table, n, 0)
		}
	}
}

// A value is a part of a file. That of a missing key reads as zero.
type value struct {
	f       *file
	key, at string
	line    int
	v       any
}

func (v value) fail(format string, args ...any) {
	if v.f.err == nil {
		v.f.err = invalid("%s:%d: %s", v.f.name, v.line, fmt.Sprintf(format, args...))
	}
}

func (v value) child(key, step string, data any) value {
	c := value{f: v.f, key: key, at: v.at + "\x00" + step, line: v.line, v: data}
	if line, ok := v.f.lines[c.at]; ok {
		c.line = line
	}
	return c
}

func (v value) get(name string) value {
	table, _ := v.v.(map[string]any)
	return v.child(strings.TrimPrefix(v.key+"."+name, "."), name, table[name])
}

func (v value) given() bool { return v.v != nil }

func as[T any](v value, what string) T {
	t, ok := v.v.(T)
	if !ok && v.given() {
		v.fail("%s must be %s", v.key, what)
	}
	return t
}

func (v value) text() string { return as[string](v, "text in quotes") }
func (v value) flag() bool   { return as[bool](v, "true or false") }

// word is text that is not empty, and must be there.
func (v value) word() string {
	text := v.text()
	if text == "" {
		v.fail("%s is missing or empty", v.key)
	}
	return text
}

// list takes a lone value as a list of one.
func (v value) list() (all []value) {
	items, ok := v.v.([]any)
	if !ok && v.given() {
		return []value{v}
	}
	for i, item := range items {
		all = append(all, v.child(v.key, strconv.Itoa(i), item))
	}
	return all
}

func (v value) isTable() bool {
	_, ok := v.v.(map[string]any)
	return ok
}

// names lists a table's keys.
func (v value) names() []string { return slices.Sorted(maps.Keys(as[map[string]any](v, "a table"))) }

// only refuses a table's other keys.
func (v value) only(known ...string) {
	for _, name := range v.names() {
		if slices.Contains(known, name) {
			continue
		}
		bad := v.get(name)
		if _, top := sections[name]; top && v.key != "" {
			bad.fail("unknown key %q: to set %s, move it above the first [table]", bad.key, name)
		}
		bad.fail("unknown key %q: did you mean %q?", bad.key, nearest(name, known))
	}
}

func nearest(name string, known []string) string {
	name = strings.ToLower(name[:min(len(name), 64)])
	distance := func(word string) int {
		d := 2 * levenshtein.ComputeDistance(name, word)
		if len(word) > 2 && (strings.Contains(name, word) || strings.Contains(word, name)) {
			return min(d, 3) // "environment" is nearer to "env" than its edits say
		}
		return d
	}
	return slices.MinFunc(known, func(a, b string) int { return distance(a) - distance(b) })
}

// oneOf is text that is one of the choices.
func (v value) oneOf(choices ...string) string {
	text := v.text()
	if v.given() && !slices.Contains(choices, text) {
		v.fail("%s cannot be %q: use %s", v.key, text, strings.Join(choices, ", "))
	}
	return text
}

// slashed is a path, which on Windows may have been typed with backslashes.
func (v value) slashed() string { return strings.ReplaceAll(v.word(), `\`, "/") }

// hostPath is an absolute path of this machine. One that passes through the
// project is resolved, so that what is judged is what is used.
func (v value) hostPath() string {
	f, name := v.f, v.slashed()
	switch {
	case name == "~" || strings.HasPrefix(name, "~/"):
		home, err := os.UserHomeDir()
		if err != nil {
			v.fail("%s: %v", v.key, err)
		}
		name = filepath.Join(home, name[1:])
	case strings.HasPrefix(name, "~"):
		v.fail("%s: only ~/ is understood: write the whole path, or ./%s", v.key, name)
	case filepath.IsAbs(name):
		name = filepath.Clean(name)
	case strings.HasPrefix(name, "/"):
		return name // on Windows, a path of the backend's machine
	default:
		name = filepath.Join(f.project, name)
	}
	if len(name) > 4096 {
		v.fail("%s is too long for a path", v.key)
		return ""
	}
	direct := f.enterProject(name)
	if direct == "" || holdsHome(f.project) {
		return name
	}
	resolved, ok := resolve(name)
	if !ok {
		v.fail("%s: %s is a symlink that leads nowhere", v.key, name)
	} else if f.layer == User && resolved != direct {
		v.fail("%s: the project's symlink leads %s to %s: name that path if you mean it", v.key, name, resolved)
	}
	f.links = append(f.links, resolved)
	return resolved
}

// enterProject follows name's symlinks until it is in the project, and none of
// the project's own. It is empty if name never gets there.
func (f *file) enterProject(name string) (direct string) {
	if inside(f.project, name) {
		return name
	}
	for dir := name; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if resolved, err := filepath.EvalSymlinks(dir); err == nil && inside(f.project, resolved) {
			direct = filepath.Join(resolved, name[len(dir):])
		}
	}
	return direct
}

// add records a setting at v's place.
func (v value) add(s Setting) {
	if s.Key == "" {
		s.Key = v.key
	}
	s.Layer, s.File, s.Line = v.f.layer, v.f.name, v.line
	v.f.settings = append(v.f.settings, s)
}

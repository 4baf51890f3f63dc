package egress

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"html"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// masks are the spellings in which a server may echo credentials, in any case.
// They are overwritten byte for byte, so that every length stays true.
type masks struct {
	texts             [][]byte // folded
	shortest, longest int
	ascii             bool
}

func spellings(value string) []string {
	quoted, _ := json.Marshal(value) // a string cannot fail
	texts := []string{
		value, url.QueryEscape(value), url.PathEscape(value), strings.ReplaceAll(url.QueryEscape(value), "%2F", "/"), html.EscapeString(value),
		strings.NewReplacer("&#34;", "&quot;").Replace(html.EscapeString(value)),
		strings.Join(strings.Split(value, ""), "\x00"), // UTF-16, of either order
	}
	// Only some writers of JSON escape <, > and &, or a slash.
	for _, text := range []string{string(quoted), strconv.QuoteToASCII(value)} {
		text = text[1 : len(text)-1]
		texts = append(texts, text, strings.ReplaceAll(text, "/", `\/`))
	}
	// In base64 it may start anywhere in a group, and shares its outermost characters.
	for shift := range 3 {
		text := base64.StdEncoding.EncodeToString(append(make([]byte, shift), value...))
		text = text[(shift*8+5)/6 : (shift+len(value))*8/6]
		texts = append(texts, text, url.QueryEscape(text), strings.ReplaceAll(text, "/", `\/`), strings.NewReplacer("+", "-", "/", "_").Replace(text))
	}
	return texts
}

func newMasks(values ...string) *masks {
	m := &masks{ascii: true}
	for _, value := range values {
		m.ascii = m.ascii && !strings.ContainsFunc(value, func(r rune) bool { return r >= utf8.RuneSelf })
		for _, text := range spellings(value) {
			if text != "" {
				m.texts = append(m.texts, fold(make([]byte, len(text)), []byte(text)))
			}
		}
	}
	slices.SortFunc(m.texts, bytes.Compare)
	m.texts = slices.CompactFunc(m.texts, bytes.Equal)
	for i, text := range m.texts {
		if m.longest = max(m.longest, len(text)); i == 0 || len(text) < m.shortest {
			m.shortest = len(text)
		}
	}
	return m
}

// fold copies src with the bit set in which the two cases of a letter differ.
func fold(dst, src []byte) []byte {
	i := 0
	for ; i+8 <= len(src); i += 8 {
		binary.LittleEndian.PutUint64(dst[i:], binary.LittleEndian.Uint64(src[i:])|0x2020202020202020)
	}
	for ; i < len(src); i++ {
		dst[i] = src[i] | 0x20
	}
	return dst[:len(src)]
}

// mayHold spares compressed data the search: it has no run of ASCII that is long
// enough. A filter on the secret's own bytes would tell them by the time it takes.
func (m *masks) mayHold(data []byte) bool {
	if !m.ascii || m.shortest < 8 {
		return true
	}
	// Such a run holds one of these words whole.
	for i := 0; i+8 <= len(data); i += m.shortest - 7 {
		if binary.LittleEndian.Uint64(data[i:])&0x8080808080808080 != 0 {
			continue
		}
		start, end := i, i+8
		for start > 0 && data[start-1] < utf8.RuneSelf {
			start--
		}
		for end < len(data) && end-start < m.shortest && data[end] < utf8.RuneSelf {
			end++
		}
		if end-start >= m.shortest {
			return true
		}
	}
	return false
}

func (m *masks) apply(data []byte) {
	if len(m.texts) == 0 || !m.mayHold(data) {
		return
	}
	// The search is in a copy, so one secret that is masked does not hide another that overlaps it.
	folded := chunkPool{}.Get()
	defer chunkPool{}.Put(folded)
	folded = fold(slices.Grow(folded[:0], len(data))[:len(data)], data)
	for _, text := range m.texts {
		for at := 0; ; {
			i := bytes.Index(folded[at:], text)
			if i < 0 {
				break
			}
			at += i + copy(data[at+i:], bytes.Repeat([]byte{'*'}, len(text)))
		}
	}
}

func (m *masks) text(s string) string {
	data := []byte(s)
	m.apply(data)
	return string(data)
}

func (m *masks) header(h http.Header) {
	for name, values := range h {
		if m.text(name) != name {
			delete(h, name)
		}
		for i := range values {
			values[i] = m.text(values[i])
		}
	}
}

// A maskedWriter masks a response: its headers, informational ones too, its body and its trailers.
type maskedWriter struct {
	http.ResponseWriter
	masks *masks
	held  []byte
}

func (w *maskedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *maskedWriter) WriteHeader(status int) {
	w.masks.header(w.Header())
	w.ResponseWriter.WriteHeader(status)
}

// Write holds back the end of an unfinished line, which could begin a secret.
// Holding back only what does begin one would let a command guess it byte by byte.
func (w *maskedWriter) Write(p []byte) (int, error) {
	data := append(w.held, p...) //nolint:gocritic // held gets the rest below
	w.masks.apply(data)
	safe := max(0, len(data)-w.masks.longest+1)
	safe += bytes.LastIndexAny(data[safe:], "\r\n") + 1
	_, err := w.ResponseWriter.Write(data[:safe])
	w.held = data[:copy(data, data[safe:])]
	return len(p), err
}

// finish follows a body that is whole. What was held of a broken one is dropped.
func (w *maskedWriter) finish() {
	if len(w.held) > 0 {
		_, _ = w.ResponseWriter.Write(w.held) // the client has gone
	}
	w.masks.header(w.Header())
}

// readBuffer is the size of the buffer through which a transport reads all but bodies.
const readBuffer = 4 << 10

// A maskedConn masks each read from a server, because package http quotes what
// it cannot parse, in errors and in the standard logger.
type maskedConn struct {
	net.Conn
	masks *masks
}

func (c maskedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if len(p) <= readBuffer { // a larger read is for a body, which is masked later
		c.masks.apply(p[:n])
	}
	return n, err
}

// maskAlso returns the masks of r's secrets and of other values.
func (r *ruling) maskAlso(values ...string) *masks {
	for _, s := range r.secrets {
		values = append(values, s.value)
	}
	return newMasks(values...)
}

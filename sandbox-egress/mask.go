package egress

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// masks are the spellings in which a server may echo credentials. They are
// overwritten byte for byte, so that every length stays true.
type masks struct {
	texts   [][]byte
	longest int
}

func newMasks(values ...string) *masks {
	var texts []string
	for _, value := range values {
		quoted, _ := json.Marshal(value) // a string cannot fail
		inJSON := string(quoted[1 : len(quoted)-1])
		texts = append(texts, value, url.QueryEscape(value), url.PathEscape(value), inJSON, strings.ReplaceAll(inJSON, "/", `\/`))
		// In base64 it may start anywhere in a group, and shares its outermost characters.
		for shift := range 3 {
			text := base64.StdEncoding.EncodeToString(append(make([]byte, shift), value...))
			text = text[(shift*8+5)/6 : (shift+len(value))*8/6]
			texts = append(texts, text, url.QueryEscape(text), strings.ReplaceAll(text, "/", `\/`))
		}
	}
	// The longest go first, as one secret may hold another.
	slices.SortFunc(texts, func(a, b string) int {
		if len(a) != len(b) {
			return len(b) - len(a)
		}
		return strings.Compare(a, b)
	})
	m := &masks{}
	for _, text := range slices.Compact(texts) {
		m.texts, m.longest = append(m.texts, []byte(text)), max(m.longest, len(text))
	}
	return m
}

func (m *masks) apply(data []byte) {
	for _, text := range m.texts {
		for rest := data; ; {
			i := bytes.Index(rest, text)
			if i < 0 {
				break
			}
			copy(rest[i:], bytes.Repeat([]byte{'*'}, len(text)))
			rest = rest[i+len(text):]
		}
	}
}

func (m *masks) text(s string) string {
	data := []byte(s)
	m.apply(data)
	return string(data)
}

func (m *masks) header(h http.Header) {
	for _, values := range h {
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

package tools

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"
)

// A form is how a file's bytes make characters. It decodes one at a time, so
// that an edit knows which bytes each stands for.
type form int

const (
	// formBytes is UTF-8, in which any other byte stands for its character in Windows-1252.
	formBytes form = iota
	formUTF16LE
	formUTF16BE
)

// formOf goes by the byte order mark, whose length it also returns.
func formOf(raw []byte) (f form, bom int) {
	for f, mark := range []string{formBytes: "\xef\xbb\xbf", formUTF16LE: "\xff\xfe", formUTF16BE: "\xfe\xff"} {
		if bytes.HasPrefix(raw, []byte(mark)) {
			return form(f), len(mark)
		}
	}
	return formBytes, 0
}

func (f form) binary(raw []byte) bool {
	return strings.ContainsRune(f.decode(raw[:min(len(raw), sniffed)], false), 0)
}

func (f form) unit(raw []byte) rune {
	if f == formUTF16LE {
		return rune(binary.LittleEndian.Uint16(raw))
	}
	return rune(binary.BigEndian.Uint16(raw))
}

// next decodes the first character of raw. With fold, CRLF is one newline.
func (f form) next(raw []byte, fold bool) (r rune, size int) {
	switch {
	case f == formBytes:
		if r, size = utf8.DecodeRune(raw); r == utf8.RuneError && size == 1 {
			r = charmap.Windows1252.DecodeByte(raw[0])
		}
	case len(raw) < 2:
		return utf8.RuneError, len(raw)
	case !utf16.IsSurrogate(f.unit(raw)):
		r, size = f.unit(raw), 2
	default:
		if len(raw) >= 4 {
			if r = utf16.DecodeRune(f.unit(raw), f.unit(raw[2:])); r != utf8.RuneError {
				return r, 4
			}
		}
		return utf8.RuneError, 2
	}
	if fold && r == '\r' {
		if after, n := f.next(raw[size:], false); after == '\n' {
			return '\n', size + n
		}
	}
	return r, size
}

func (f form) decode(raw []byte, fold bool) string {
	if f == formBytes && utf8.Valid(raw) {
		if fold {
			return strings.ReplaceAll(string(raw), "\r\n", "\n")
		}
		return string(raw)
	}
	var b strings.Builder
	for b.Grow(len(raw)); len(raw) > 0; {
		r, size := f.next(raw, fold)
		b.WriteRune(r)
		raw = raw[size:]
	}
	return b.String()
}

// An encoder appends a character in a file's own encoding.
type encoder func(dst []byte, r rune) ([]byte, error)

// encoder returns the encoder for the whole file raw. It refuses a character
// rather than mix two encodings.
func (f form) encoder(raw []byte) encoder {
	if f != formBytes {
		order := map[form]binary.AppendByteOrder{formUTF16LE: binary.LittleEndian, formUTF16BE: binary.BigEndian}[f]
		return func(dst []byte, r rune) ([]byte, error) {
			for _, unit := range utf16.AppendRune(nil, r) {
				dst = order.AppendUint16(dst, unit)
			}
			return dst, nil
		}
	}
	if utf8.Valid(raw) {
		return func(dst []byte, r rune) ([]byte, error) { return utf8.AppendRune(dst, r), nil }
	}
	// A file with some UTF-8 in it is mixed, or in an encoding that we do not know.
	singleBytes := utf8.RuneCount(raw) == len(raw)
	return func(dst []byte, r rune) ([]byte, error) {
		c, ok := charmap.Windows1252.EncodeRune(r)
		if !ok || r >= utf8.RuneSelf && !singleBytes {
			return nil, fmt.Errorf(`argument "new" holds %q, which cannot be written to a file that is not UTF-8: leave it out, or convert the file with iconv`, r)
		}
		return append(dst, c), nil
	}
}

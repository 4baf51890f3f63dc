package tools

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	defaultLines = 2000
	// maxLine is the most bytes shown of a line, unless it is the only one asked for.
	maxLine = 2000
	// maxImage is 5 MiB in base64.
	maxImage = 5 << 20 / 4 * 3
	// sniffed is how much of a file's start decides whether it is text.
	sniffed = 16 << 10
)

type readArgs struct {
	Path   string `json:"path" doc:"The file: absolute, or relative to the workspace."`
	Offset int    `json:"offset,omitempty" min:"0" doc:"The first line to show, counted from 1."`
	Limit  int    `json:"limit,omitempty" min:"0" doc:"The most lines to show. Default: 2000."`
	Column int    `json:"column,omitempty" min:"0" doc:"The byte of each line to start at, counted from 1. For very long lines."`
}

func (b *Toolbox) defineRead() {
	define(b, definition[readArgs]{
		name: "read",
		description: "Read a text file, or see a PNG, JPEG, GIF or WebP image. Each line comes after its number and a tab, which are not part " +
			"of the file. A long file comes in parts.",
		hints: Hints{ReadOnly: true, Idempotent: true},
		check: func(_ context.Context, a *readArgs) (Request, error) {
			return b.fileRequest("Read", &a.Path, false), nil
		},
		run: func(ctx context.Context, a readArgs) (Result, error) {
			res, err := read(&fileReader{ctx: ctx, sb: b.sandbox(), name: a.Path}, a)
			return res, b.explain(ctx, a.Path, err)
		},
	})
}

func read(file io.Reader, a readArgs) (Result, error) {
	raw := bufio.NewReaderSize(file, sniffed)
	start, err := raw.Peek(sniffed)
	if err != nil && err != io.EOF {
		return Result{}, err
	}
	kind := http.DetectContentType(start)
	if slices.Contains([]string{"image/png", "image/jpeg", "image/gif", "image/webp"}, kind) && bytes.IndexByte(start, 0) >= 0 {
		return readImage(raw, kind, a)
	}
	form, bom := formOf(start)
	if form.binary(start[bom:]) {
		return Result{}, errBinary(a.Path)
	}
	if form == formBytes {
		_, _ = raw.Discard(bom) // it was peeked
		return readLines(raw, a)
	}
	return readLines(bufio.NewReaderSize(transform.NewReader(raw, unicode.BOMOverride(encoding.Nop.NewDecoder())), sniffed), a)
}

func errBinary(name string) error {
	return fmt.Errorf("%s holds NUL bytes, so it is binary, or UTF-16 with no byte order mark: use bash, with od, file or iconv", display(name))
}

func readImage(r io.Reader, kind string, a readArgs) (Result, error) {
	if a.Offset > 1 || a.Column > 1 {
		return Result{}, fmt.Errorf(`%s is an image, which has no lines: leave out "offset" and "column"`, display(a.Path))
	}
	data, err := io.ReadAll(io.LimitReader(r, maxImage+1))
	if len(data) > maxImage {
		err = fmt.Errorf("%s is an image of more than %d KiB: make a smaller copy with bash, and read that", display(a.Path), maxImage>>10)
	}
	return Result{Content: []Content{{Image: data, MediaType: kind}}}, err
}

func readLines(r *bufio.Reader, a readArgs) (Result, error) {
	first, limit, skip := max(a.Offset, 1), cmp.Or(a.Limit, defaultLines), max(a.Column-1, 0)
	width := maxLine
	if limit == 1 {
		width = maxOutput / 2
	}
	var (
		out    page
		line   []byte
		legacy string
	)
	n, err := skipLines(r, first-1)
	if err != nil {
		return Result{}, err
	}
	for n++; ; n++ {
		if _, err := r.Peek(1); err == io.EOF {
			break
		} else if err != nil {
			return Result{}, err
		}
		if out.full = out.lines == limit; out.full {
			break
		}
		var length int
		if line, length, err = nextLine(r, line[:0], skip, width+utf8.UTFMax); err != nil {
			return Result{}, err
		}
		shown, at, rest := line, skip, ""
		if skip > 0 {
			shown = fromRune(line)
			at += len(line) - len(shown)
		}
		if len(shown) > width {
			shown = wholeRunes(shown[:width])
		}
		if at += len(shown); at < length {
			rest = fmt.Sprintf("… [The line has %d bytes: go on with offset %d, limit 1 and column %d.]", length, n, at+1)
		}
		if !out.add(strconv.Itoa(n) + "\t" + formBytes.decode(shown, false) + rest) {
			break
		}
		if !utf8.Valid(shown) {
			legacy = "The file is not UTF-8: such bytes are shown as in Windows-1252 (Latin-1), and edit keeps them."
		}
	}
	switch {
	case n == 1:
		return textResult("[The file is empty.]"), nil
	case out.lines == 0:
		return Result{}, errors.New(`argument "offset" is past the end: the last line is ` + strconv.Itoa(n-1))
	}
	return out.result(false, fmt.Sprintf("More lines follow: go on with offset %d.", n), legacy), nil
}

// skipLines passes over at most limit lines, and returns how many there were.
func skipLines(r *bufio.Reader, limit int) (n int, err error) {
	for inLine := false; n < limit; {
		if _, err := r.Peek(1); err == io.EOF && inLine {
			return n + 1, nil
		} else if err == io.EOF {
			break
		} else if err != nil {
			return 0, err
		}
		buf, _ := r.Peek(r.Buffered()) // this and Discard cannot fail within the buffer
		size, count := len(buf), bytes.Count(buf, []byte("\n"))
		if n+count < limit {
			n += count
		} else {
			for size = 0; n < limit; n++ {
				size += bytes.IndexByte(buf[size:], '\n') + 1
			}
		}
		inLine = buf[size-1] != '\n'
		_, _ = r.Discard(size)
	}
	return n, nil
}

// nextLine reads a line of any length, which it returns without the line's
// ending, and appends at most keep of the bytes after skip to dst.
func nextLine(r *bufio.Reader, dst []byte, skip, keep int) (kept []byte, length int, err error) {
	for more := true; more; {
		var part []byte
		if part, more, err = r.ReadLine(); err == io.EOF {
			break
		} else if err != nil {
			return nil, 0, err
		}
		wanted := part[min(len(part), max(skip-length, 0)):]
		dst, length = append(dst, wanted[:min(len(wanted), keep-len(dst))]...), length+len(part)
	}
	return dst, length, nil
}

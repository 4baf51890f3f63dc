package tools

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strconv"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
)

type writeArgs struct {
	Path    string `json:"path" doc:"The file: absolute, or relative to the workspace."`
	Content string `json:"content" text:"any" doc:"The file's whole content."`
}

func (b *Toolbox) defineWrite() {
	define(b, definition[writeArgs]{
		name:        "write",
		description: "Make or replace a whole file with exactly this text, as UTF-8. Missing directories are made. To change part of a file, use edit.",
		hints:       Hints{Destructive: true, Idempotent: true},
		check: func(_ context.Context, a *writeArgs) (Request, error) {
			return b.fileRequest("Write", &a.Path, true), nil
		},
		run: func(ctx context.Context, a writeArgs) (Result, error) {
			unlock, err := b.lockChanges(ctx)
			if err != nil {
				return Result{}, err
			}
			defer unlock()
			err = b.sandbox().WriteFrom(ctx, a.Path, strings.NewReader(a.Content), 0)
			return textResult(fmt.Sprintf("Wrote %d bytes to %s.", len(a.Content), display(b.locate(&a.Path)[0]))), err
		},
	})
}

// locate expands a leading ~ in name, and returns it as Request.Paths. name is
// not cleaned, since that would change what ".." means after a symlink.
func (b *Toolbox) locate(name *string) []string {
	sb := b.sandbox()
	if home := sb.Info().Home; home != "" && (*name == "~" || strings.HasPrefix(*name, "~/")) {
		*name = home + (*name)[1:]
	}
	return []string{driver.Abs(sb.Workspace(), *name)}
}

func (b *Toolbox) fileRequest(verb string, name *string, changes bool) Request {
	paths := b.locate(name)
	return Request{Paths: paths, Changes: changes, Question: fmt.Sprintf("%s %q?", verb, paths[0])}
}

// explain adds what to do next to the failure of a call on name.
func (b *Toolbox) explain(ctx context.Context, name string, err error) error {
	sb := b.sandbox()
	switch {
	case errors.Is(err, fs.ErrNotExist) && !path.IsAbs(name) && b.shell.Dir() != sb.Workspace():
		return fmt.Errorf("%w. A relative path starts at the workspace, %s, not at the shell's directory, %s", err, sb.Workspace(), b.shell.Dir())
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("%w. Find the path with list or glob", err)
	case errors.Is(err, fs.ErrInvalid):
		if info, statErr := sb.Stat(ctx, name); statErr == nil && info.Mode.IsDir() {
			return fmt.Errorf("%s is a directory: use list", display(name))
		}
	}
	return err
}

// display quotes a name that would otherwise not read as itself on one line.
func display(name string) string {
	if !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) || strings.HasPrefix(name, `"`) {
		return strconv.Quote(name)
	}
	return name
}

// changing holds a channel for each sandbox in which a change is under way,
// which is closed when that ends.
var changing sync.Map

// lockChanges makes reading, changing and writing back one step for all of this
// program's toolboxes. It covers the whole sandbox, as a file has many names.
func (b *Toolbox) lockChanges(ctx context.Context) (unlock func(), err error) {
	type identity struct {
		name    string
		created int64
	}
	info := b.sandbox().Info()
	id, mine := identity{info.Name, info.Created.UnixNano()}, make(chan struct{})
	for {
		other, taken := changing.LoadOrStore(id, mine)
		if !taken {
			return func() {
				changing.Delete(id)
				close(mine)
			}, nil
		}
		select {
		case <-other.(chan struct{}):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// A page is the lines of a result, as many as fit.
type page struct {
	text  strings.Builder
	lines int
	full  bool
}

// add reports whether line still fitted. The first always does.
func (p *page) add(line string) bool {
	if p.full = p.full || p.lines > 0 && p.text.Len()+len(line) >= maxOutput; !p.full {
		p.text.WriteString(line)
		p.text.WriteByte('\n')
		p.lines++
	}
	return !p.full
}

// result ends with the note more if anything was left out, here or before.
func (p *page) result(truncated bool, more string, notes ...string) Result {
	if p.full || truncated {
		notes = append(notes, more)
	}
	return textResult(withNotes(p.text.String(), notes...))
}

// A fileReader reads a file in ranges that grow, so that a small file takes one
// call and the start of a huge one does not fetch the rest.
type fileReader struct {
	ctx    context.Context
	sb     *sandbox.Sandbox
	name   string
	offset int64
	buf    bytes.Buffer
	ended  bool
	err    error // lasts, since a buffered reader may drop it once
}

func (f *fileReader) Read(p []byte) (int, error) {
	if f.buf.Len() == 0 && !f.ended && f.err == nil {
		want := min(max(3*f.offset, 128<<10), 4<<20)
		if f.offset > 0 {
			f.buf.Grow(int(want)) // growing bit by bit would copy a large file several times
		}
		f.err = f.sb.ReadRange(f.ctx, f.name, f.offset, want, &f.buf)
		f.offset, f.ended = f.offset+int64(f.buf.Len()), int64(f.buf.Len()) < want
	}
	if f.err != nil {
		return 0, f.err
	}
	return f.buf.Read(p)
}

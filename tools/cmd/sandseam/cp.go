package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
)

// A location is a path on the host, or in the sandbox if that is set.
type location struct{ sandbox, path string }

func parseLocation(word string) location {
	name, rest, found := strings.Cut(word, ":")
	if !found || !isName(name) || filepath.VolumeName(word) != "" {
		return location{path: word}
	}
	return location{name, cmp.Or(rest, ".")}
}

func (a *app) cpVerb() *cobra.Command {
	var user string
	cmd := &cobra.Command{
		Use:   "cp SRC DST",
		Short: "Copy a file or directory into or out of a sandbox",
		Long: `Copy a file or directory into or out of a sandbox, as cp -r does, all or nothing.

One side is NAME:PATH, where a relative PATH starts at the workspace. The other
is a host path, or - for standard input or output: the bytes of a file, or a tar
archive when PATH is a directory. Write a host path with a colon as ./a:b.`,
		Example: `  sandseam cp src dev:            # makes /workspace/src
  sandseam cp dev:dist/. public   # only what is in dist
  sandseam cp dev:out.log -`,
		Args:              arguments(2, 2),
		ValidArgsFunction: a.completeCopy,
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, src, dst := cmd.Context(), parseLocation(args[0]), parseLocation(args[1])
			if (src.sandbox == "") == (dst.sandbox == "") || src.path == "" || dst.path == "" {
				return errors.New("one side of cp must be NAME:PATH and the other a host path or -; write a host path with a colon as ./a:b")
			}
			return a.withSandbox(ctx, src.sandbox+dst.sandbox, func(sb *sandbox.Sandbox) error {
				return a.copy(ctx, sb.As(user), src, dst)
			})
		},
	}
	cmd.Flags().StringVarP(&user, "user", "u", "", "read and write in the sandbox as `USER`")
	return cmd
}

func (a *app) copy(ctx context.Context, sb *sandbox.Sandbox, src, dst location) error {
	stream := location{path: "-"}
	switch {
	case src == stream:
		if info, err := sb.Stat(ctx, dst.path); err == nil && info.Mode.IsDir() || namesDir(dst.path) {
			return sb.WriteTar(ctx, dst.path, interruptible(ctx, stdin{}), tree.Replace)
		}
		return sb.WriteFrom(ctx, dst.path, interruptible(ctx, stdin{}), 0)
	case dst == stream:
		info, err := sb.Stat(ctx, src.path)
		if err != nil {
			return err
		}
		return unlessStalled(ctx, func() error {
			if !info.Mode.IsDir() {
				return sb.ReadTo(ctx, src.path, a.stdout)
			}
			if isTerminal(os.Stdout) {
				return fmt.Errorf("%s is a directory, which is written as a tar archive: redirect the output", src.path)
			}
			return sb.ReadTar(ctx, src.path, a.stdout)
		})
	}
	return a.withProgress("copying", func(line *progress) error {
		if src.sandbox != "" {
			return copyPath(ctx, sandboxSide{sb}, src.path, hostSide{}, filepath.ToSlash(dst.path), line)
		}
		return copyPath(ctx, hostSide{}, filepath.ToSlash(src.path), sandboxSide{sb}, dst.path, line)
	})
}

// A side is the host's files or a sandbox's. Its paths have slashes.
type side interface {
	stat(ctx context.Context, name string, follow bool) (sandbox.FileInfo, error)
	readFile(ctx context.Context, name string, w io.Writer) error
	writeFile(ctx context.Context, name string, mode fs.FileMode, r io.Reader) error
	readTree(ctx context.Context, dir string, visit tree.Visitor) error
	writeTree(ctx context.Context, dir string, src tree.Source) error
}

// copyPath copies as cp -r does.
func copyPath(ctx context.Context, from side, src string, to side, dst string, line *progress) error {
	info, err := from.stat(ctx, src, namesDir(src))
	switch {
	case err != nil:
		return err
	case !info.Mode.IsDir() && !info.Mode.IsRegular() && info.Mode&fs.ModeSymlink == 0:
		return fmt.Errorf("%s is not a file, a directory or a symlink: stream it with -", src)
	}
	if dst, err = destination(ctx, to, src, dst, info.Mode); err != nil {
		return err
	}
	if info.Mode.IsRegular() {
		r, w := io.Pipe()
		defer r.Close()
		go func() { w.CloseWithError(from.readFile(ctx, src, w)) }()
		line.set(sandbox.Progress{Step: "copying " + src, Total: info.Size})
		return to.writeFile(ctx, dst, info.Mode.Perm(), io.TeeReader(r, line))
	}

	// What is there already is merged into. Anything else arrives as one entry of
	// its parent, so that it too is all or nothing, and no link is written through.
	old, err := to.stat(ctx, dst, namesDir(dst))
	if err == nil && old.Mode.IsDir() && info.Mode.IsDir() {
		return to.writeTree(ctx, dst, line.count(func(visit tree.Visitor) error { return from.readTree(ctx, src, visit) }))
	}
	parent, name := path.Split(strings.TrimRight(dst, "/"))
	return to.writeTree(ctx, cmp.Or(parent, "."), line.count(func(visit tree.Visitor) error {
		err := visit(tree.Entry{Name: name, Mode: info.Mode, ModTime: info.ModTime, Link: info.Link}, strings.NewReader(""))
		if err != nil || !info.Mode.IsDir() {
			return err
		}
		return from.readTree(ctx, src, func(e tree.Entry, content io.Reader) error {
			// Not path.Join, which would make a legal name of "../x".
			if e.Name = name + "/" + e.Name; e.Mode.IsRegular() && e.Link != "" {
				e.Link = name + "/" + e.Link
			}
			return visit(e, content)
		})
	}))
}

// destination returns the name that the copy gets: dst, or a name in it if it is a directory.
func destination(ctx context.Context, to side, src, dst string, mode fs.FileMode) (string, error) {
	info, err := to.stat(ctx, dst, true)
	switch {
	case err == nil && info.Mode.IsDir():
		dst = strings.TrimRight(dst, "/") + "/"
		if base := path.Base(src); base != "." && base != ".." && base != "/" {
			dst += base
		}
		return dst, nil
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return "", err
	case err == nil && mode.IsDir():
		return "", fmt.Errorf("%s is not a directory, so the directory %s cannot replace it", dst, src)
	case err == nil && !info.Mode.IsRegular():
		return "", fmt.Errorf("%s is not a regular file: stream to it with -", dst)
	case namesDir(dst) && !mode.IsDir():
		return "", fmt.Errorf("there is no directory %s: make it first, or name the new file", dst)
	}
	return dst, nil
}

// namesDir reports whether the way that name is written makes it a directory.
func namesDir(name string) bool {
	_, last := path.Split(name)
	return last == "" || last == "." || last == ".."
}

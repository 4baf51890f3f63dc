package tree

import (
	"archive/tar"
	"bufio"
	"bytes"
	"compress/flate"
	"compress/gzip"
	"errors"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"
)

const (
	bufferSize = 128 << 10
	blockSize  = 512
	// maxPadding is how much may follow the end of a compressed archive.
	maxPadding  = 64 << 20
	specialBits = fs.ModeSetuid | fs.ModeSetgid | fs.ModeSticky
)

// Tar reads a tar archive, plain or gzipped, once. It leaves out devices and
// FIFOs, which root file system archives hold, and ignores owners and extended
// attributes. It refuses absolute names and those with "..". Errors about the
// archive match [fs.ErrInvalid].
func Tar(r io.Reader) Source {
	return func(visit Visitor) error {
		in, zipped, err := decompress(r)
		if err != nil {
			return err
		}
		a := archive{Reader: tar.NewReader(unending{in}), others: map[string]string{}}
		for {
			h, err := a.Next()
			if err == io.EOF { //nolint:errorlint // a wrapped EOF is a failure
				break
			} else if err != nil {
				return archiveError(err)
			}
			if err := a.visit(h, visit); err != nil {
				return err
			}
		}
		if !zipped {
			return nil
		}
		// The checksum comes last. Some tools add padding after it, which looks
		// like a bad header.
		switch _, err := io.CopyN(io.Discard, in, maxPadding); {
		case err == nil:
			return invalid("more than %d MiB follow the end of the archive", maxPadding>>20)
		case errors.Is(err, io.EOF), errors.Is(err, gzip.ErrHeader):
			return nil
		default:
			return archiveError(err)
		}
	}
}

func decompress(r io.Reader) (_ io.Reader, zipped bool, _ error) {
	in := bufio.NewReaderSize(r, bufferSize)
	head, err := in.Peek(blockSize)
	if err != nil && err != io.EOF {
		return nil, false, err
	}
	if len(head) == 0 {
		return nil, false, invalid("the archive is empty: it has no bytes at all")
	}
	// A plain archive starts with a file's name, which may look like any magic.
	if len(head) == blockSize && string(head[257:262]) == "ustar" {
		return in, false, nil
	}
	if bytes.HasPrefix(head, []byte("\x1f\x8b")) {
		z, err := gzip.NewReader(in)
		return z, true, archiveError(err)
	}
	for _, f := range [...]struct{ name, magic string }{
		{"zip", "PK\x03\x04"}, {"zip", "PK\x05\x06"}, {"xz", "\xfd7zXZ\x00"}, {"zstd", "\x28\xb5\x2f\xfd"}, {"bzip2", "BZh"},
	} {
		if bytes.HasPrefix(head, []byte(f.magic)) {
			return nil, false, invalid("the archive is in %s format: convert it to tar or tar.gz", f.name)
		}
	}
	if len(head) < blockSize {
		return nil, false, invalid("the input is not a tar archive, or is truncated: it has only %d bytes", len(head))
	}
	return in, false, nil
}

// unending makes the end of input an error. Package tar would take it, between
// two entries, for the end of the archive.
type unending struct{ io.Reader }

func (u unending) Read(p []byte) (int, error) {
	n, err := u.Reader.Read(p)
	if err == io.EOF {
		if n > 0 {
			return n, nil
		}
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

func archiveError(err error) error {
	_, corrupt := errors.AsType[flate.CorruptInputError](err)
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF):
		return invalid("the archive is truncated: %w", err)
	case corrupt, errors.Is(err, gzip.ErrChecksum), errors.Is(err, gzip.ErrHeader):
		return invalid("the archive is corrupt: %w", err)
	case errors.Is(err, tar.ErrHeader), errors.Is(err, tar.ErrFieldTooLong), errors.Is(err, tar.ErrInsecurePath):
		return invalid("the archive is corrupt, or is not a tar archive: %w", err)
	}
	return err
}

type archive struct {
	*tar.Reader
	// others has the text of each symlink, and "" for each entry left out,
	// since tar writes hard links to those too.
	others map[string]string
}

func (a *archive) Read(p []byte) (int, error) {
	n, err := a.Reader.Read(p)
	if err != nil && err != io.EOF { //nolint:errorlint // a wrapped EOF is a failure
		err = archiveError(err)
	}
	return n, err
}

func (a *archive) visit(h *tar.Header, visit Visitor) error {
	const gnuVolumeLabel, gnuDumpDir = 'V', 'D'
	if h.Typeflag == tar.TypeXGlobalHeader || h.Typeflag == gnuVolumeLabel {
		return nil
	}
	e := Entry{Name: tidy(h.Name), Mode: h.FileInfo().Mode() & (fs.ModePerm | specialBits), ModTime: h.ModTime}
	isDir := h.Typeflag == tar.TypeDir || h.Typeflag == gnuDumpDir
	if isDir && (e.Name == "." || e.Name == "/") {
		return nil
	}
	if err := checkName(e.Name); err != nil {
		return err
	}
	var content io.Reader = empty{}
	switch h.Typeflag {
	case tar.TypeDir, gnuDumpDir:
		e.Mode |= fs.ModeDir
	case tar.TypeReg, tar.TypeCont, tar.TypeGNUSparse:
		e.Size, content = h.Size, a
	case tar.TypeSymlink:
		e.Mode, e.Link = e.Mode|fs.ModeSymlink, h.Linkname
		a.others[e.Name] = e.Link
		return visit(e, content)
	case tar.TypeLink:
		e.Link = tidy(h.Linkname)
		if err := checkName(e.Link); err != nil {
			return invalid("the hard link %q: %w", e.Name, err)
		}
		text, other := a.others[e.Link]
		switch {
		case e.Link == e.Name: // how tar stores a file that it was given twice
			return nil
		case other && text == "":
			a.others[e.Name] = ""
			return nil
		case other:
			h.Typeflag, h.Linkname = tar.TypeSymlink, text
			return a.visit(h, visit)
		}
	case tar.TypeChar, tar.TypeBlock, tar.TypeFifo:
		a.others[e.Name] = ""
		return nil
	default:
		return invalid("%q has the tar type %q, which is not supported", e.Name, h.Typeflag)
	}
	delete(a.others, e.Name)
	return visit(e, content)
}

// tidy drops "./" and spare slashes, but leaves ".." to be refused.
func tidy(name string) string {
	if strings.Contains(name, "..") && slices.Contains(strings.Split(name, "/"), "..") {
		return name
	}
	return path.Clean(name)
}

// WriteTar checks src and writes it as a tar archive, with root as the owner.
// After an error the archive has no end marker.
func WriteTar(w io.Writer, src Source) error {
	out := bufio.NewWriterSize(w, bufferSize)
	tw := tar.NewWriter(out)
	buf := make([]byte, bufferSize)
	err := Check(src, Limits{})(func(e Entry, content io.Reader) error {
		h := tar.Header{
			Typeflag: tar.TypeReg, Name: e.Name, Linkname: e.Link, Size: e.Size,
			Mode: int64(e.Mode.Perm()), ModTime: e.ModTime, Format: tar.FormatPAX,
		}
		for i, bit := range [...]fs.FileMode{fs.ModeSticky, fs.ModeSetgid, fs.ModeSetuid} {
			if e.Mode&bit != 0 {
				h.Mode |= 0o1000 << i
			}
		}
		switch {
		case e.Mode.IsDir():
			h.Typeflag, h.Name = tar.TypeDir, e.Name+"/"
		case !e.Mode.IsRegular():
			h.Typeflag = tar.TypeSymlink
		case e.Link != "":
			h.Typeflag = tar.TypeLink
		}
		if err := tw.WriteHeader(&h); err != nil {
			return err
		}
		_, err := io.CopyBuffer(tw, content, buf)
		return err
	})
	if err != nil {
		return err
	}
	if err := tw.Close(); err != nil {
		return err
	}
	return out.Flush()
}

package tree

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"io/fs"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// An item is an entry with its content.
type item struct {
	Entry
	Data string
}

var when = time.Unix(1_600_000_000, 123_456_789)

func file(name, data string) item {
	return item{Entry{Name: name, Mode: 0o644, ModTime: when, Size: int64(len(data))}, data}
}
func folder(name string) item { return file(name, "").mode(fs.ModeDir | 0o755) }
func hardlink(name, to string) item {
	return item{Name: name, Mode: 0o644, ModTime: when, Link: to}
}
func symlink(name, to string) item     { return hardlink(name, to).mode(fs.ModeSymlink | 0o777) }
func (i item) mode(m fs.FileMode) item { i.Mode = m; return i }
func (i item) size(n int64) item       { i.Size = n; return i }

func source(items ...item) Source {
	return func(visit Visitor) error {
		for _, i := range items {
			if err := visit(i.Entry, strings.NewReader(i.Data)); err != nil {
				return err
			}
		}
		return nil
	}
}

func collect(src Source) (items []item, err error) {
	err = src(func(e Entry, content io.Reader) error {
		data, err := io.ReadAll(content)
		items = append(items, item{e, string(data)})
		return err
	})
	return items, err
}

func tarOf(t require.TestingT, items ...item) []byte {
	var buf bytes.Buffer
	require.NoError(t, WriteTar(&buf, source(items...)))
	return buf.Bytes()
}

func rawTar(t require.TestingT, headers ...tar.Header) []byte {
	var buf bytes.Buffer
	w := tar.NewWriter(&buf)
	for _, h := range headers {
		require.NoError(t, w.WriteHeader(&h))
	}
	require.NoError(t, w.Close())
	return buf.Bytes()
}

func gzipped(data []byte) []byte {
	var buf bytes.Buffer
	w := gzip.NewWriter(&buf)
	_, _ = w.Write(data)
	w.Close()
	return buf.Bytes()
}

func TestCheckRefuses(t *testing.T) {
	for _, c := range []struct {
		want   string
		limits Limits
		items  []item
	}{
		{"clean", Limits{}, []item{file("", "")}},
		{"clean", Limits{}, []item{folder(".")}},
		{"clean", Limits{}, []item{file("a//b", "")}},
		{"clean", Limits{}, []item{folder("a/")}},
		{`".."`, Limits{}, []item{file("a/../b", "")}},
		{"absolute", Limits{}, []item{file("/a", "")}},
		{"NUL", Limits{}, []item{file("a\x00", "")}},
		{"255 bytes", Limits{}, []item{file(strings.Repeat("a", 256), "")}},
		{"4095 bytes", Limits{}, []item{file(strings.Repeat("a/", 2048)+"a", "")}},
		{"not a directory, a regular", Limits{}, []item{file("a", "").mode(fs.ModeNamedPipe)}},
		{"needs a target", Limits{}, []item{symlink("a", "")}},
		{"impossible size", Limits{}, []item{file("a", "").size(-1)}},
		{"size that its entry states", Limits{}, []item{file("a", "xy").size(1)}},
		{"size that its entry states", Limits{}, []item{file("a", "xy").size(0)}},
		{"size that its entry states", Limits{}, []item{file("a", "xy").size(3)}},
		{"earlier file", Limits{}, []item{hardlink("a", "b"), file("b", "")}},
		{"earlier file", Limits{}, []item{file("a", ""), hardlink("a", "a")}},
		{"earlier file", Limits{}, []item{file("a", ""), symlink("a", "/"), hardlink("b", "a")}},
		{"lies below", Limits{}, []item{symlink("a", "/"), file("a/b/c", "")}},
		{"both a directory", Limits{}, []item{file("a/b", ""), symlink("a", "/")}},
		{"limit of 2 entries", Limits{Entries: 2}, []item{file("a/b/c", "")}},
		{"limit of 3 bytes", Limits{Bytes: 3}, []item{file("a", "xy"), file("b", "xy")}},
		{"limit of", Limits{}, []item{file("a", "x"), file("b", "").size(1<<63 - 1)}},
	} {
		src := Check(source(c.items...), c.limits)
		_, err := collect(src)
		assert.ErrorIs(t, err, fs.ErrInvalid, c.want)
		assert.ErrorContains(t, err, c.want)
		assert.ErrorContains(t, src(func(Entry, io.Reader) error { return nil }), c.want, "with the content unread")
	}
}

func TestCheckOutlastsASourceThatIgnoresErrors(t *testing.T) {
	items, err := collect(Check(func(visit Visitor) error {
		_ = visit(file("/a", "").Entry, nil)
		_ = visit(file("b", "").Entry, nil)
		return nil
	}, Limits{}))
	assert.ErrorIs(t, err, fs.ErrInvalid)
	assert.Empty(t, items)
}

func TestTarNamesTheCause(t *testing.T) {
	good := tarOf(t, file("a", strings.Repeat("x", 700)), file("b", "y"))
	flip := func(data []byte, at int) []byte {
		data = bytes.Clone(data)
		data[(at+len(data))%len(data)] ^= 0xff
		return data
	}
	for _, c := range []struct {
		want string
		data []byte
	}{
		{"empty", nil},
		{"not a tar archive", []byte("hello")},
		{"not a tar archive", bytes.Repeat([]byte("<html>"), 200)},
		{"not a tar archive", gzipped(bytes.Repeat([]byte("<html>"), 200))},
		{"corrupt", flip(good, 3)},
		{"checksum", flip(gzipped(good), -6)},
		{"zip format", []byte("PK\x03\x04..")},
		{"xz format", []byte("\xfd7zXZ\x00..")},
		{"zstd format", []byte("\x28\xb5\x2f\xfd..")},
		{"bzip2 format", []byte("BZh91AY&SY")},
		{`".."`, rawTar(t, tar.Header{Name: "a/../b"})},
		{"absolute", rawTar(t, tar.Header{Name: "/etc/x"})},
		{"absolute", rawTar(t, tar.Header{Name: "x", Typeflag: tar.TypeLink, Linkname: "/etc/x"})},
		{"tar type", rawTar(t, tar.Header{Name: "x", Typeflag: 'M'})},
	} {
		_, err := collect(Tar(bytes.NewReader(c.data)))
		assert.ErrorIs(t, err, fs.ErrInvalid, c.want)
		assert.ErrorContains(t, err, c.want)
	}
	for _, whole := range [][]byte{good, gzipped(good)} {
		for n := 1; n < len(whole); n += 1 + len(whole)/1024*4 {
			_, err := collect(Tar(bytes.NewReader(whole[:n])))
			require.ErrorContains(t, err, "truncated", "cut at %d of %d", n, len(whole))
		}
	}
	for n := blockSize; n < len(good); n += blockSize {
		_, err := collect(Tar(bytes.NewReader(good[:n])))
		require.ErrorContains(t, err, "truncated", "cut at %d", n)
	}

	broken := errors.New("connection reset")
	_, err := collect(Tar(io.MultiReader(bytes.NewReader(good[:1600]), iotest.ErrReader(broken))))
	assert.ErrorIs(t, err, broken)
	assert.NotErrorIs(t, err, fs.ErrInvalid)
}

func TestTarTakesWhatToolsWrite(t *testing.T) {
	data := rawTar(t,
		tar.Header{Name: "BZh"},
		tar.Header{Typeflag: tar.TypeXGlobalHeader, PAXRecords: map[string]string{"comment": "abc"}},
		tar.Header{Name: "./", Typeflag: tar.TypeDir},
		tar.Header{Name: "./d//", Typeflag: tar.TypeDir},
		tar.Header{Name: "./d/a..b"},
		tar.Header{Name: "./d/a..b", Typeflag: tar.TypeLink, Linkname: "./d/a..b"},
		tar.Header{Name: "./h", Typeflag: tar.TypeLink, Linkname: "./d/a..b"},
		tar.Header{Name: "null", Typeflag: tar.TypeChar},
		tar.Header{Name: "null2", Typeflag: tar.TypeLink, Linkname: "null"},
		tar.Header{Name: "s", Typeflag: tar.TypeSymlink, Linkname: "../x"},
		tar.Header{Name: "s2", Typeflag: tar.TypeLink, Linkname: "s"},
	)
	for _, data := range [][]byte{data, append(gzipped(data), make([]byte, 4000)...), append(gzipped(data[:700]), gzipped(data[700:])...)} {
		items, err := collect(Check(Tar(iotest.OneByteReader(bytes.NewReader(data))), Limits{}))
		require.NoError(t, err)
		var got []string
		for _, i := range items {
			got = append(got, i.Mode.String()[:1]+i.Name+">"+i.Link)
		}
		assert.Equal(t, []string{"-BZh>", "dd>", "-d/a..b>", "-h>d/a..b", "Ls>../x", "Ls2>../x"}, got)
	}
}

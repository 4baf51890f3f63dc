//go:build linux

package search

import (
	"context"
	"encoding/binary"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/sandseam/sandseam/sandbox/driver"
)

func TestGrep(t *testing.T) {
	root := newTree(t, files{
		"log:12:x y.txt": "a\nuse --flag\n", "binary": "--flag\x00", ".ci/a.yml": "one\ntwo\nthree\nfour\none",
		"src/a.go": "a.c\n", "src/x/b.go": "ABC\n", "src.go": "abc\n", "empty": "",
	})
	require.NoError(t, unix.Mkfifo(root+"/fifo", 0o644))
	require.NoError(t, os.Symlink("src", root+"/dirlink"))
	require.NoError(t, os.Symlink("src.go", root+"/link"))
	for _, c := range []struct {
		dir  string
		req  driver.GrepRequest
		want string
	}{
		{"", driver.GrepRequest{Pattern: "--flag"}, "log:12:x y.txt:2:use --flag"},
		{"", driver.GrepRequest{Pattern: "a.c", IgnoreCase: true}, "src.go:1:abc|src/a.go:1:a.c|src/x/b.go:1:ABC"},
		{"", driver.GrepRequest{Pattern: "A.C", Literal: true, IgnoreCase: true}, "src/a.go:1:a.c"},
		{"", driver.GrepRequest{Pattern: ".", Glob: "b.{go,c}"}, "src/x/b.go:1:ABC"},
		{"", driver.GrepRequest{Pattern: ".", Glob: "./*.go"}, "src.go:1:abc"},
		{"", driver.GrepRequest{Pattern: ".", Glob: "src/"}, "src/a.go:1:a.c|src/x/b.go:1:ABC"},
		{"/.ci", driver.GrepRequest{Pattern: "one", Before: 1, After: 1}, "a.yml:1:one|a.yml-2-two|a.yml-4-four|a.yml:5:one"},
		{"/.ci", driver.GrepRequest{Pattern: "one", Before: 1, After: 1, Limit: 1}, "a.yml:1:one|a.yml-2-two"},
		{"/link", driver.GrepRequest{Pattern: "b"}, "link:1:abc"},
		{"/link", driver.GrepRequest{Pattern: "b", Glob: "*.c"}, ""},
		{"/dirlink", driver.GrepRequest{Pattern: "B"}, "x/b.go:1:ABC"},
	} {
		assert.Equal(t, c.want, printed(mustGrep(t, root+c.dir, c.req)), "%+v", c)
	}
}

func TestGrepFails(t *testing.T) {
	root := newTree(t, nil)
	require.NoError(t, unix.Mkfifo(root+"/fifo", 0o644))
	_, err := Grep(t.Context(), root+"/missing", driver.GrepRequest{Pattern: "a", Limit: 1}, direct)
	require.ErrorIs(t, err, fs.ErrNotExist)
	_, err = Grep(t.Context(), root+"/fifo", driver.GrepRequest{Pattern: "a", Limit: 1}, direct)
	require.ErrorIs(t, err, fs.ErrInvalid)
	for hint, req := range map[string]driver.GrepRequest{
		"set Literal": {Pattern: "f("}, "line break": {Pattern: `a\r?\nb`}, "UTF-8": {Pattern: "\xff", Literal: true},
		"longer than":    {Pattern: strings.Repeat("a", maxPattern+1)},
		"smaller counts": {Pattern: "(" + strings.Repeat("ab", 100) + "){1000}"},
		"not closed":     {Pattern: "a", Glob: "[a"}, "negated": {Pattern: "a", Glob: "!*.go"},
	} {
		_, err := Grep(t.Context(), root, req, direct)
		require.ErrorIs(t, err, fs.ErrInvalid)
		require.ErrorContains(t, err, hint)
	}
}

func TestGrepReadsFilesAsTheyAreSaved(t *testing.T) {
	text := "foo 😀\r\n" + strings.Repeat("é😀\r\n", 100_000) + "foo 😀"
	wide := func(order binary.ByteOrder) string {
		data, err := binary.Append(nil, order, utf16.Encode([]rune("\ufeff"+text)))
		require.NoError(t, err)
		return string(data)
	}
	for _, saved := range []string{text, "\ufeff" + text, wide(binary.LittleEndian), wide(binary.BigEndian)} {
		res := mustGrep(t, newTree(t, files{"f": saved}), driver.GrepRequest{Pattern: "^foo .$|\ufffd"})
		assert.Equal(t, "f:1:foo 😀|f:100002:foo 😀", printed(res))
	}
}

func TestGrepCutsLongLinesRoundTheMatch(t *testing.T) {
	root := newTree(t, nil)
	spots := []int{0, 1, 5000, 3 * bufferSize}
	for _, edge := range []int{bufferSize - 2*maxText, bufferSize} {
		for at := edge - 9; at < edge+3; at++ {
			spots = append(spots, at)
		}
	}
	for _, at := range spots {
		for _, tail := range []int{0, bufferSize} {
			line := strings.Repeat("x", at%3) + strings.Repeat("€", at/3) + "ne€dle" + strings.Repeat("€", tail)
			write(t, root, files{"f": line + "\r\n" + strings.Repeat("y", bufferSize+at) + "\nne€dle"})
			lines := mustGrep(t, root, driver.GrepRequest{Pattern: "^x*€*ne€dle€*$|z", After: 1}).Lines
			require.Len(t, lines, 3, at)
			assert.Equal(t, driver.GrepLine{Path: "f", Number: 2, Text: strings.Repeat("y", maxText), Context: true, Cut: true}, lines[1])
			assert.Equal(t, driver.GrepLine{Path: "f", Number: 3, Text: "ne€dle"}, lines[2])

			got := mustGrep(t, root, driver.GrepRequest{Pattern: "ne€dle"}).Lines[0]
			assert.Contains(t, got.Text, "ne€dle")
			assert.True(t, len(got.Text) <= maxText && utf8.ValidString(got.Text) && strings.Contains(line, got.Text), at)
			assert.Equal(t, len(line) > maxText, got.Cut)
		}
	}
}

// hugeLine makes a file whose second line is mostly a hole.
func hugeLine(t *testing.T, size int64) string {
	name := newTree(t, files{"f": "\n" + strings.Repeat("x", binaryProbe)}) + "/f"
	f, err := os.OpenFile(name, os.O_WRONLY, 0)
	require.NoError(t, err)
	defer f.Close()
	_, err = f.WriteAt([]byte("needle"), size)
	require.NoError(t, err)
	return name
}

func TestGrepMemoryDoesNotGrowWithALine(t *testing.T) {
	name := hugeLine(t, 32<<20)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	res := mustGrep(t, name, driver.GrepRequest{Pattern: "needle$"})
	runtime.ReadMemStats(&after)
	require.Len(t, res.Lines, 1)
	assert.Equal(t, 2, res.Lines[0].Number)
	assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(2<<20))
}

func TestGrepStopsInsideAFile(t *testing.T) {
	name := hugeLine(t, 1<<40)
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err := Grep(ctx, name, driver.GrepRequest{Pattern: "needle", Limit: 1}, direct)
	require.ErrorIs(t, err, context.DeadlineExceeded)

	// Nor does a full result wait for a later file.
	root := strings.TrimSuffix(name, "/f")
	write(t, root, files{"a": strings.Repeat("filler\n", 1<<20) + "needle\nneedle\n"})
	assert.True(t, mustGrep(t, root, driver.GrepRequest{Pattern: "needle", Limit: 1}).Truncated)
}

func TestGrepBoundsItsBytes(t *testing.T) {
	text := strings.Repeat(strings.Repeat("x", maxText)+"\n", 3000)
	res := mustGrep(t, newTree(t, files{"a": text, "b": text, "c": text, "d": text}), driver.GrepRequest{Pattern: "x", Limit: 1e6})
	assert.True(t, res.Truncated)
	require.Equal(t, maxResult/(1+maxText+lineCost), len(res.Lines))
	assert.Equal(t, "c", res.Lines[len(res.Lines)-1].Path)
}

func TestUnreadablePathsAreNamed(t *testing.T) {
	content := files{"a/f": "x", "b": "x", "c": "x"}
	closed := []string{"a", "b"}
	for i := range 3 * maxUnreadable {
		name := fmt.Sprintf("d%03d", i)
		content[name], closed = "x", append(closed, name)
	}
	root := newTree(t, content)
	for _, name := range closed {
		require.NoError(t, os.Chmod(root+"/"+name, 0))
	}
	defer func() { require.NoError(t, os.Chmod(root+"/a", 0o755)) }()
	unprivileged(func() {
		req := driver.GrepRequest{Pattern: "x", Limit: 9}
		res, err := Grep(t.Context(), root, req, unprivileged)
		require.NoError(t, err)
		assert.Equal(t, "c:1:x", printed(res))
		assert.Equal(t, closed[:maxUnreadable], res.Unreadable)
		for _, name := range []string{"/a", "/b"} {
			_, err = Grep(t.Context(), root+name, req, unprivileged)
			require.ErrorIs(t, err, fs.ErrPermission)
		}

		_, err = Glob(t.Context(), root, driver.GlobRequest{Pattern: "**/f", Limit: 9})
		require.ErrorIs(t, err, fs.ErrPermission)
		_, err = Glob(t.Context(), root, driver.GlobRequest{Pattern: "z*/f", Limit: 9})
		require.NoError(t, err, "a directory that cannot match is not entered")
	})
}

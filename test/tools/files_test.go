//go:build linux

package tools_test

import (
	"bytes"
	"fmt"
	"image"
	"image/png"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/tools"
)

func TestFilesAsPeopleSaveThem(t *testing.T) {
	b := newBox(t)
	for before, after := range map[string]string{
		"a\né":                              "a\nx\nè",
		"\uFEFFa\r\né":                      "\uFEFFa\r\nx\r\nè",
		"a\r\n\xe9\n":                       "a\r\nx\n\xe8\n",
		"\xff\xfea\x00\r\x00\n\x00\xe9\x00": "\xff\xfea\x00\r\x00\n\x00x\x00\r\x00\n\x00\xe8\x00",
		"\xfe\xff\x00a\x00\n\x00\xe9":       "\xfe\xff\x00a\x00\n\x00x\x00\n\x00\xe8",
	} {
		b.put("f", before)
		assert.Regexp(t, "^1\ta\n2\té\n(\\[The file is not UTF-8.*)?$", b.ok("read", args{"path": "f"}), "%q", before)
		b.ok("edit", args{"path": "f", "old": "a\né", "new": "a\nx\nè"})
		assert.Equal(t, after, b.get("f"))
	}
}

func TestRead(t *testing.T) {
	b := newBox(t)
	b.bash(`seq 300000 >many; : >empty; printf 'a\0b' >binary; mkfifo fifo; truncate -s 50G huge`)
	assert.Equal(t, "299998\t299998\n299999\t299999\n[More lines follow: go on with offset 300000.]", b.ok("read", args{"path": "many", "offset": 299998, "limit": 2}))
	assert.Equal(t, "300000\t300000\n", b.ok("read", args{"path": "many", "offset": 300000, "limit": 1}))
	assert.Contains(t, b.ok("read", args{"path": "many"}), "2000\t2000\n[More lines follow: go on with offset 2001.]")
	assert.Less(t, len(b.ok("read", args{"path": "many", "limit": 1 << 30})), 31_000)
	assert.Contains(t, b.fails("read", args{"path": "many", "offset": 300001}), "last line is 300000")
	assert.Equal(t, "[The file is empty.]", b.ok("read", args{"path": "empty"}))
	for name, want := range map[string]string{"binary": "binary", "huge": "binary", ".": "use list", "fifo": "fifo", "missing": "glob"} {
		assert.Contains(t, b.fails("read", args{"path": name}), want)
	}
	assert.Contains(t, b.fails("edit", args{"path": "huge", "old": "a", "new": "b"}), "64 MiB")

	long := "a" + strings.Repeat("€", 12000)
	b.put("long", long+"\r\nnext")
	assert.Regexp(t, "^1\ta€+… \\[The line has 36001 bytes.* column 2000.\\]\n2\tnext\n$", b.ok("read", args{"path": "long"}))
	var whole string
	for len(whole) < len(long) {
		whole += find(t, "^1\t(a?€+)", b.ok("read", args{"path": "long", "limit": 1, "column": len(whole) + 1}))
	}
	assert.Equal(t, long, whole)

	var picture bytes.Buffer
	require.NoError(t, png.Encode(&picture, image.NewGray(image.Rect(0, 0, 2, 2))))
	b.put("picture", picture.String())
	assert.Equal(t, tools.Result{Content: []tools.Content{{Image: picture.Bytes(), MediaType: "image/png"}}}, b.call("read", args{"path": "picture"}))
}

func TestEditsAtOnce(t *testing.T) {
	b := newBox(t)
	boxes := []box{b, open(t, b.sb)}
	b.bash("mkdir d; seq -f '<%g>' 0 19 >d/f; chmod 750 d/f; ln -s d/f link; ln -s d dir")
	names := []string{"d/f", "link", "/workspace/d/../d/f", "./dir/f", "d//f"}
	var wg sync.WaitGroup
	var want string
	for i := range 20 {
		want += fmt.Sprintf("done %d\n", i)
		wg.Go(func() {
			res := boxes[i%2].call("edit", args{"path": names[i%len(names)], "old": fmt.Sprintf("<%d>", i), "new": fmt.Sprint("done ", i)})
			assert.False(t, res.IsError, res.Text())
		})
	}
	wg.Wait()
	assert.Equal(t, want, b.get("d/f"))
	assert.Equal(t, "d/f\n750\n", b.bash("readlink link; stat -c %a d/f"))
}

func TestWriteListAndSearch(t *testing.T) {
	b := newBox(t)
	for name, content := range map[string]string{
		"log:12:x y.txt": "one\nuse --flag\n", "binary": "--flag\x00", ".ci/a.yml": "run: é\r\n", ".gitignore": "out/\n", "out/x": "--flag", "a\nb": "", "~/note": "home",
	} {
		b.ok("write", args{"path": name, "content": content})
	}
	assert.Equal(t, "home", b.bash("ln -s out link; cat ~/note"))
	assert.Equal(t, ".ci/\n.gitignore\t5\n\"a\\nb\"\t0\nbinary\t7\nlink -> out\nlog:12:x y.txt\t15\nout/\n", b.ok("list", nil))
	assert.Equal(t, "log:12:x y.txt:2:use --flag\n", b.ok("grep", args{"pattern": "--flag"}))
	assert.Equal(t, "log:12:x y.txt-1-one\nlog:12:x y.txt:2:use --flag\nout/x:1:--flag\n", b.ok("grep", args{"pattern": "--FLAG", "ignore_case": true, "ignored": true, "context": 1}))
	for _, path := range []string{".ci", ".ci/", ".ci/a.yml"} {
		assert.Equal(t, ".ci/a.yml:1:run: é\n", b.ok("grep", args{"pattern": "é$", "path": path}))
	}
	assert.Contains(t, b.ok("grep", args{"pattern": ".", "limit": 1}), "More lines match")
	assert.Equal(t, ".ci/a.yml\n", b.ok("glob", args{"pattern": ".ci/*.yml"}))
	assert.Equal(t, "/workspace/.ci/a.yml\n", b.ok("glob", args{"pattern": "/workspace/**/*.yml"}))
	assert.Contains(t, b.ok("glob", args{"pattern": "*.yml"}), "**/")
	assert.Contains(t, b.fails("grep", args{"pattern": "("}), `"pattern"`)
	for _, tool := range []string{"grep", "glob"} {
		assert.Contains(t, b.fails(tool, args{"pattern": "x", "path": "missing"}), "missing")
	}
	b.fails("write", args{"path": "out", "content": "x"})
}

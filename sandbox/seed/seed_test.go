package seed

import (
	"bytes"
	"io/fs"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/mock"
)

// names lists all but what is in .git directories. Directories end in a slash.
func names(t *testing.T, sb *sandbox.Sandbox) (list []string) {
	require.NoError(t, fs.WalkDir(sb.FS(t.Context()), ".", func(name string, d fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		if d.IsDir() {
			name += "/"
		}
		list = append(list, name)
		if d.IsDir() && d.Name() == ".git" {
			return fs.SkipDir
		}
		return nil
	}))
	return list
}

func TestFiles(t *testing.T) {
	ctx, sb := t.Context(), mock.New(t).Sandbox()
	var last sandbox.Progress
	require.NoError(t, Files(ctx, sb, map[string]File{
		"./a": {Data: []byte("one")}, "bin/run": {Mode: 0o750}, "empty/": {Mode: fs.ModeDir}, "link": {Link: "bin"},
	}, Options{Progress: func(p sandbox.Progress) { last = p }}))
	assert.Equal(t, sandbox.Progress{Step: "copy files", Done: 3, Total: 3}, last)
	for name, want := range map[string]fs.FileMode{"a": 0o644, "bin/run": 0o750, "empty": fs.ModeDir | 0o755, "link": fs.ModeSymlink | 0o777} {
		info, err := sb.Lstat(ctx, name)
		require.NoError(t, err)
		assert.Equal(t, want, info.Mode, name)
	}
	before := names(t, sb)

	two := map[string]File{"a": {Data: []byte("two")}, "b": {}}
	for want, err := range map[string]error{
		"exists":                Files(ctx, sb, two, Options{}),
		"outside the workspace": Files(ctx, sb, two, Options{Into: "../tmp"}),
		"is a symlink":          Files(ctx, sb, two, Options{Into: "link/sub"}),
		"limit of 2 bytes":      Files(ctx, sb, two, Options{Overwrite: true, Limits: Limits{Bytes: 2}}),
		"at most":               Files(ctx, sb, two, Options{Limits: Limits{Bytes: 1 << 60}}),
		`".."`:                  Files(ctx, sb, map[string]File{"../x": {}}, Options{}),
		"given twice":           Files(ctx, sb, map[string]File{"x": {}, "./x": {}}, Options{}),
		"not a regular file":    Files(ctx, sb, map[string]File{"x": {Link: "a", Data: []byte("x")}}, Options{}),
	} {
		assert.ErrorContains(t, err, want)
	}
	assert.Equal(t, before, names(t, sb))

	require.NoError(t, Files(ctx, sb, two, Options{Overwrite: true}))
	data, err := sb.ReadFile(ctx, "a")
	require.NoError(t, err)
	assert.Equal(t, "two", string(data))
}

func TestTar(t *testing.T) {
	ctx, m := t.Context(), mock.New(t)
	m.Seed("f", "data")
	sb := m.Sandbox()
	var buf bytes.Buffer
	require.NoError(t, sb.ReadTar(ctx, ".", &buf))
	data := buf.Bytes()
	assert.ErrorIs(t, Tar(ctx, sb, bytes.NewReader(data), Options{}), fs.ErrExist)
	assert.ErrorContains(t, Tar(ctx, sb, bytes.NewReader(data[:len(data)-1024]), Options{Into: "sub"}), "truncated")
	require.NoError(t, Tar(ctx, sb, bytes.NewReader(data), Options{Into: "/workspace/sub"}))
	assert.Equal(t, []string{"f", "sub/", "sub/f"}, names(t, sb))
}

func TestScrub(t *testing.T) {
	for in, want := range map[string]string{
		"https://u:p@h/r.git":              "https://h/r.git",
		"https://tok@h:8/@org/r":           "https://h:8/@org/r",
		"http://u:p@ss word@h/r":           "http://h/r",
		"https://h/r?private_token=x":      "https://h/r",
		"ssh://git@h/r":                    "ssh://git@h/r",
		"ssh://git:p@h/r":                  "ssh://h/r",
		"git@h:r":                          "git@h:r",
		"pull https://t@a/b main: done\nx": "pull https://a/b main: done\nx",
	} {
		assert.Equal(t, want, scrub(in))
	}
}

const oddConfig = "\ufeff# c\r\n[Core] FileMode\r\n[remote \"a\\\"b\"]\n\turl = \" x#\\t\" y\\\nz ; c\n[branch.Main]\nmerge=\n[user]\nname = A  B \n"

func FuzzConfig(f *testing.F) {
	f.Add(oddConfig)
	f.Fuzz(func(t *testing.T, text string) {
		settings, err := parseConfig(text)
		if err != nil {
			return
		}
		// What is written must parse, and hold nothing but carried settings.
		again, err := parseConfig(formatConfig(settings))
		require.NoError(t, err)
		require.LessOrEqual(t, len(again), len(settings))
		for _, s := range again {
			require.Contains(t, carried[s.section], s.key)
		}
	})
}

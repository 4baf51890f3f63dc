package tree

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func newRoot(t testing.TB, items ...item) *os.Root {
	outer, err := os.OpenRoot(t.TempDir())
	require.NoError(t, err)
	require.NoError(t, outer.Mkdir("root", 0o755))
	root, err := outer.OpenRoot("root")
	require.NoError(t, err)
	t.Cleanup(func() {
		assert.NoError(t, errors.Join(RemoveAll(outer, "root"), root.Close(), outer.Close()))
	})
	require.NoError(t, Extract(root, source(items...), RequireEmpty))
	return root
}

// snapshot is all that is below root. Symlinks' times are not kept.
func snapshot(t require.TestingT, root *os.Root) []item {
	items, err := collect(Dir(root, nil))
	require.NoError(t, err)
	for i := range items {
		if items[i].Mode.Type() == fs.ModeSymlink {
			items[i].ModTime = when
		}
	}
	names, err := readNames(root)
	require.NoError(t, err)
	require.NotContains(t, strings.Join(names, " "), StagingPrefix)
	return items
}

// inNamespace runs the calling test again, in new user and mount namespaces as
// uid, and is true only there. Any uid but 0 has no capabilities.
func inNamespace(t *testing.T, uid int) bool {
	const marker = "TREE_TEST_IN_NAMESPACE"
	if os.Getenv(marker) != "" {
		return true
	}
	var out bytes.Buffer
	cmd := exec.Command("/proc/self/exe", "-test.v", "-test.run=^"+t.Name()+"$")
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), marker+"=1"), &out, &out
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: uid, HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: uid, HostID: os.Getgid(), Size: 1}},
	}
	if err := cmd.Start(); err != nil {
		t.Skipf("this test needs user namespaces: %v", err)
	}
	require.NoError(t, cmd.Wait(), "%s", &out)
	require.Contains(t, out.String(), "--- PASS: "+t.Name())
	return false
}

func TestExtractAsOrdinaryUser(t *testing.T) {
	if !inNamespace(t, 1000) {
		return
	}
	syscall.Umask(0o077)
	items := []item{
		folder("ro").mode(fs.ModeDir | 0o555),
		folder("ro/deep").mode(fs.ModeDir | 0o500),
		file("ro/deep/f", "one").mode(0o444),
		folder("tmp").mode(fs.ModeDir | fs.ModeSticky | 0o777),
		file("x", "").mode(0o777),
	}
	root := newRoot(t, items...)
	assert.Equal(t, items, snapshot(t, root))
	require.ErrorIs(t, root.WriteFile("ro/new", nil, 0o644), fs.ErrPermission)

	items[2].Data = "two"
	require.NoError(t, Extract(root, source(items...), Replace))
	assert.Equal(t, items, snapshot(t, root))

	require.ErrorIs(t, Extract(root, source(items[2]), NoReplace), fs.ErrExist)
	assert.Equal(t, items, snapshot(t, root), "directories are locked again")

	require.NoError(t, Extract(root, source(file("ro/new", ""), folder("none").mode(fs.ModeDir), file("none/a/f", "")), NoReplace))
	for name, want := range map[string]fs.FileMode{"ro": 0o555, "none": 0} {
		info, err := root.Stat(name)
		require.NoError(t, err)
		assert.Equal(t, want, info.Mode().Perm())
		require.NoError(t, RemoveAll(root, name))
	}
	assert.Equal(t, items[3:], snapshot(t, root))
}

func TestExtractDropsSetuidAndLetsTheLaterEntryWin(t *testing.T) {
	root := newRoot(t, file("a", "1"), hardlink("b", "a"), symlink("c", "b"), file("a", "2").mode(fs.ModeSetuid|fs.ModeSetgid|0o755), file("c", "3"))
	assert.Equal(t, []item{file("a", "2").mode(0o755), file("b", "1"), file("c", "3")}, snapshot(t, root))
}

func TestExtractFailsWhole(t *testing.T) {
	before := []item{folder("d"), file("d/f", "old"), file("f", "old"), symlink("in", "d"), symlink("out", "..")}
	for _, c := range []struct {
		want   string
		policy Policy
		last   item
	}{
		{"already has files", RequireEmpty, file("z", "")},
		{`"f" already exists`, NoReplace, file("f", "")},
		{`"f" is a file`, Replace, folder("f")},
		{`"d/f" is a file`, Replace, file("d/f/x", "")},
		{`"in" is a symlink`, Replace, file("in/x", "")},
		{`"out" is a symlink`, Replace, file("out/x", "")},
		{"size", Replace, file("f", "new").size(9)},
		{"policy", 9, file("z", "")},
	} {
		root := newRoot(t, before...)
		assert.ErrorContains(t, Extract(root, source(file("a", ""), file("d/e", ""), c.last), c.policy), c.want)
		assert.Equal(t, before, snapshot(t, root), c.want)
		assert.NoFileExists(t, filepath.Join(root.Name(), "../x"))
	}
	root := newRoot(t, before...)
	assert.ErrorContains(t, Extract(root, source(file("d", "")), Replace), `"d" is a directory`)
}

func TestReplaceSwapsASymlinkItself(t *testing.T) {
	root := newRoot(t, file("f", "old"), symlink("s", "f"))
	require.NoError(t, Extract(root, source(file("s", "new")), Replace))
	assert.Equal(t, []item{file("f", "old"), file("s", "new")}, snapshot(t, root))
}

func TestExtractUndoesMoves(t *testing.T) {
	if !inNamespace(t, 0) {
		return
	}
	// The last move meets a mount that appeared after the plan was made.
	root := newRoot(t, file("a", "old"), folder("z"))
	m := mover{root: root, hidden: "h", policy: Replace, moves: []move{{"a", true}, {"b", false}, {"z/c", false}}}
	require.NoError(t, Extract(root, source(file("h/new/a", "new"), file("h/new/b", ""), file("h/new/z/c", "")), NoReplace))
	mount(t, root, "tmpfs", "z", 0)
	empty := stage{top: newRoot(t)}
	require.ErrorIs(t, m.commit(&empty), syscall.EXDEV)
	require.NoError(t, RemoveAll(root, "h"))
	items := snapshot(t, root)
	assert.Equal(t, file("a", "old"), items[0])
	assert.Len(t, items, 2)
}

func mount(t *testing.T, root *os.Root, from, name string, flags uintptr) {
	target := filepath.Join(root.Name(), name)
	require.NoError(t, syscall.Mount(from, target, "tmpfs", flags, ""))
	t.Cleanup(func() { assert.NoError(t, syscall.Unmount(target, 0)) })
}

func TestMountPoints(t *testing.T) {
	if !inNamespace(t, 0) {
		return
	}
	host := newRoot(t, file("precious", "data"))
	root := newRoot(t, folder("d/bind"), file("d/secret", ""), folder("tmp"))
	mount(t, root, host.Name(), "d/bind", syscall.MS_BIND)
	mount(t, root, host.Name()+"/precious", "d/secret", syscall.MS_BIND)
	mount(t, root, "tmpfs", "tmp", 0)

	for _, name := range []string{"d/bind/x", "d/secret", "tmp/x"} {
		assert.ErrorContains(t, Extract(root, source(file("a", ""), file(name, "")), Replace), "is a mount point")
		assert.NoFileExists(t, root.Name()+"/a")
	}
	require.NoError(t, Extract(root, source(file("d/f", "")), RequireEmpty))

	f, err := root.Open(".")
	require.NoError(t, err)
	defer f.Close()
	assert.True(t, crossesMount(int(f.Fd()), "d/bind"), "as an old kernel is asked")
	assert.False(t, crossesMount(int(f.Fd()), "d"))

	assert.ErrorContains(t, RemoveAll(root, "d"), "is a mount point")
	assert.ErrorContains(t, RemoveAll(root, "d/bind"), `"d/bind": it is a mount point`)
	assert.NoFileExists(t, root.Name()+"/d/f")
	assert.Equal(t, []item{file("precious", "data")}, snapshot(t, host))
}

func TestExtractOnAFullDisk(t *testing.T) {
	if !inNamespace(t, 0) {
		return
	}
	dir := t.TempDir()
	require.NoError(t, syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=64k"))
	defer func() { assert.NoError(t, syscall.Unmount(dir, 0)) }()
	root, err := os.OpenRoot(dir)
	require.NoError(t, err)
	defer root.Close()
	err = Extract(root, source(file("a", "x"), file("d/big", strings.Repeat("x", 1<<20))), RequireEmpty)
	assert.ErrorIs(t, err, syscall.ENOSPC)
	assert.ErrorContains(t, err, "write d/big")
	assert.Empty(t, snapshot(t, root))
}

func TestRemoveAllOfADeepTree(t *testing.T) {
	if !inNamespace(t, 1000) {
		return
	}
	root := newRoot(t, file("kept/f", ""), symlink("d/out", "../kept"), symlink("s", "kept"))
	dir, err := syscall.Open(root.Name()+"/d", syscall.O_DIRECTORY, 0)
	require.NoError(t, err)
	for range 3000 {
		require.NoError(t, syscall.Mkdirat(dir, "dd", 0o700))
		next, err := syscall.Openat(dir, "dd", syscall.O_DIRECTORY, 0)
		require.NoError(t, errors.Join(err, syscall.Fchmod(dir, 0), syscall.Close(dir)))
		dir = next
	}
	require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 128, Max: 128}))
	for _, name := range []string{"d/", "s", "missing", "missing/too"} {
		require.NoError(t, RemoveAll(root, name))
	}
	assert.ErrorIs(t, RemoveAll(root, "."), fs.ErrInvalid)
	assert.Error(t, RemoveAll(root, "../root"))
	assert.Len(t, snapshot(t, root), 2)
}

func TestDirLeavesOut(t *testing.T) {
	root := newRoot(t, file("a", ""), file("skip/f", ""))
	require.NoError(t, syscall.Mkfifo(root.Name()+"/fifo", 0o644))
	items, err := collect(Dir(root, func(name string, isDir bool) bool { return name != "skip" || !isDir }))
	require.NoError(t, err)
	assert.Equal(t, []item{file("a", "")}, items)
}

func TestDirNoticesChanges(t *testing.T) {
	for name, change := range map[string]func(string) error{
		"shrinks": func(p string) error { return os.Truncate(p+"/a", 1) },
		"grows":   func(p string) error { return os.Truncate(p+"/a", 9) },
		"FIFO":    func(p string) error { return errors.Join(os.Remove(p+"/b"), syscall.Mkfifo(p+"/b", 0o644)) },
		"symlink": func(p string) error { return errors.Join(os.Remove(p+"/b"), os.Symlink("a", p+"/b")) },
	} {
		root := newRoot(t, file("a", "abc"), file("b", ""))
		err := Dir(root, nil)(func(e Entry, content io.Reader) error {
			if e.Name == "a" {
				require.NoError(t, change(root.Name()))
			}
			_, err := io.CopyN(io.Discard, content, e.Size)
			return err
		})
		assert.ErrorContains(t, err, "changed while", name)
	}
}

func TestDirTakesAFileAsItIsWhenOpened(t *testing.T) {
	root := newRoot(t, file("a", ""), file("b", "listed"), file("c", "removed"))
	items, err := collect(Dir(root, func(name string, _ bool) bool {
		if name == "a" {
			require.NoError(t, errors.Join(root.WriteFile("b", []byte("written since"), 0), root.Chtimes("b", when, when), root.Remove("c")))
		}
		return true
	}))
	require.NoError(t, err)
	assert.Equal(t, []item{file("a", ""), file("b", "written since")}, items)
}

// trees makes a tree in the order and form that Dir gives.
func trees(t *rapid.T) []item {
	names := rapid.OneOf(
		rapid.SampledFrom([]string{"a", "b", "-x", "a b", "\xff\xfe", "é", "a\nb", "..a", `a\b`, strings.Repeat("n", 255)}),
		rapid.StringMatching(`[a-z]{1,3}`),
	)
	var items, files []item
	var fill func(dir string, depth int)
	fill = func(dir string, depth int) {
		list := rapid.SliceOfNDistinct(names, 0, 4, rapid.ID).Draw(t, "names")
		for _, base := range slices.Sorted(slices.Values(list)) {
			i := file(join(dir, base), "").mode(fs.FileMode(rapid.IntRange(0, 0o777).Draw(t, "mode")) | 0o400)
			i.ModTime = time.Unix(0, rapid.Int64Range(0, 2e18).Draw(t, "time"))
			switch kind := rapid.IntRange(0, 3).Draw(t, "kind"); {
			case kind == 0 && depth < 3:
				items = append(items, i.mode(i.Mode|fs.ModeDir|0o100))
				fill(i.Name, depth+1)
			case kind == 1:
				items = append(items, symlink(i.Name, rapid.SampledFrom([]string{"/", "../..", "a", "./\xff//"}).Draw(t, "text")))
			case kind == 2 && len(files) > 0:
				first := rapid.SampledFrom(files).Draw(t, "file")
				items = append(items, item{Name: i.Name, Mode: first.Mode, ModTime: first.ModTime, Link: first.Name})
			default:
				i.Data = strings.Repeat("xyz", rapid.SampledFrom([]int{0, 1, 171, 50_000}).Draw(t, "size"))
				i.Size = int64(len(i.Data))
				items, files = append(items, i), append(files, i)
			}
		}
	}
	fill("", 0)
	return items
}

func TestRoundTrips(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		items := trees(rt)
		untarred, err := collect(Tar(bytes.NewReader(tarOf(rt, items...))))
		require.NoError(rt, err)
		require.Equal(rt, items, untarred)

		first, second := newRoot(t), newRoot(t)
		require.NoError(rt, Extract(first, source(items...), RequireEmpty))
		for range 2 {
			require.NoError(rt, Extract(second, Dir(first, nil), Replace))
			require.Equal(rt, items, snapshot(rt, second))
		}
	})
}

func TestWithTheTarProgram(t *testing.T) {
	want := newRoot(t, folder("d"), file("d/"+strings.Repeat("é", 90), "x"), file("f", "x"), hardlink("h", "f"), symlink("s", "/nowhere"))
	sparse, err := want.Create("sparse")
	require.NoError(t, err)
	_, err = sparse.WriteAt([]byte("end"), 1<<20)
	require.NoError(t, errors.Join(err, sparse.Close()))
	exact := snapshot(t, want)
	toSeconds := func(items []item) []item {
		items = slices.Clone(items)
		for i := range items {
			items[i].ModTime = items[i].ModTime.Truncate(time.Second)
		}
		return items
	}
	for _, format := range []string{"gnu", "pax"} {
		data, err := exec.Command("tar", "-cSzf-", "--format="+format, "-C", want.Name(), ".").Output()
		require.NoError(t, err)
		got := newRoot(t)
		require.NoError(t, Extract(got, Tar(bytes.NewReader(data)), RequireEmpty))
		assert.Equal(t, toSeconds(exact), toSeconds(snapshot(t, got)), format)
	}

	got := newRoot(t)
	cmd := exec.Command("tar", "-xpf-", "-C", got.Name())
	cmd.Stdin = bytes.NewReader(tarOf(t, exact...))
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	assert.Equal(t, exact, snapshot(t, got))
}

// resum repairs header checksums, which would stop nearly every mutation.
func resum(data []byte) []byte {
	data = bytes.Clone(data)
	for block := range slices.Chunk(data, blockSize) {
		if len(block) == blockSize && string(block[257:262]) == "ustar" {
			copy(block[148:], "        ")
			sum := 0
			for _, b := range block {
				sum += int(b)
			}
			copy(block[148:], fmt.Sprintf("%06o\x00", sum))
		}
	}
	return data
}

func FuzzExtractTar(f *testing.F) {
	f.Add(gzipped(tarOf(f, folder("d"), file("d/f", "data"), hardlink("h", "d/f"))))
	f.Add(rawTar(f, tar.Header{Name: "s", Typeflag: tar.TypeSymlink, Linkname: ".."}, tar.Header{Name: "s/canary"}))
	f.Add(rawTar(f, tar.Header{Name: "h", Typeflag: tar.TypeLink, Linkname: "../canary"}))
	f.Add(rawTar(f, tar.Header{Name: "f"}, tar.Header{Name: "out/canary"}))
	f.Add(rawTar(f, tar.Header{Name: "d/e/", Typeflag: tar.TypeDir}, tar.Header{Name: "out"}))
	f.Fuzz(func(t *testing.T, data []byte) {
		before := []item{file("canary", "safe"), folder("root"), file("root/f", "old"), symlink("root/out", "..")}
		outer := newRoot(t, before...)
		root, err := outer.OpenRoot("root")
		require.NoError(t, err)
		defer root.Close()
		if Extract(root, Check(Tar(bytes.NewReader(resum(data))), Limits{Entries: 100, Bytes: 1 << 20}), Replace) != nil {
			require.Equal(t, before[2].Data, snapshot(t, root)[0].Data)
			require.Len(t, snapshot(t, root), 2)
		}
		outside, err := collect(Dir(outer, func(name string, _ bool) bool { return name != "root" }))
		require.NoError(t, err)
		require.Equal(t, before[:1], outside)
	})
}

// BenchmarkCopy copies 10,000 small files, in turn with Extract and cp -a.
func BenchmarkCopy(b *testing.B) {
	var items []item
	for i := range 10_000 {
		items = append(items, file(fmt.Sprintf("p%d/d%d/f%d", i/1000, i/20, i), strings.Repeat("x", 2000)))
	}
	from := newRoot(b, items...)
	var ours, cp time.Duration
	for b.Loop() {
		a, c := newRoot(b), newRoot(b)
		start := time.Now()
		require.NoError(b, Extract(a, Dir(from, nil), RequireEmpty))
		middle := time.Now()
		require.NoError(b, exec.Command("cp", "-a", from.Name()+"/.", c.Name()).Run())
		ours, cp = ours+middle.Sub(start), cp+time.Since(middle)
	}
	b.ReportMetric(float64(ours.Milliseconds())/float64(b.N), "ms/copy")
	b.ReportMetric(float64(ours)/float64(cp), "x-cp")
}

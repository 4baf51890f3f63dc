package http

import (
	"cmp"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
	"github.com/sandseam/sandseam/sandbox/wire/httpapi"
)

// partSize, in base64, stays under the 2 MiB body that every daemon takes.
const partSize = 1 << 20

// locate returns a file's path from the workspace, as "." or "./name". The
// daemon would take any other absolute path to lie in the workspace too.
func (s *session) locate(p driver.Path) (string, error) {
	abs := driver.Abs(s.info.Workspace, p.Name)
	switch {
	case p.User != "":
		return "", beyondPlain("other users", "use the WebSocket")
	case slices.Contains(strings.Split(p.Name, "/"), ".."), !driver.Within(s.info.Workspace, abs):
		return "", beyondPlain(`paths with ".." or outside the workspace`, "use a command, or the WebSocket")
	case !utf8.ValidString(abs):
		return "", beyondPlain("paths that are not UTF-8", "use a command, or the WebSocket")
	}
	return "." + strings.TrimSuffix(abs[len(strings.TrimSuffix(s.info.Workspace, "/")):], "/"), nil
}

func protocolPath(located string) string { return driver.DefaultWorkspace + located[1:] }

// ReadFile implements [driver.Files]. The whole file travels, even for a range.
func (s *session) ReadFile(ctx context.Context, req driver.ReadRequest, w io.Writer) error {
	name, err := s.locate(req.Path)
	if err != nil {
		return err
	}
	var file httpapi.PlainFile
	err = s.post(ctx, "get", true, httpapi.PlainGet{Path: protocolPath(name)}, &file)
	if err = cmp.Or(err, s.failure(file.PlainDone)); err != nil {
		return err
	}
	if file.Content == nil {
		return s.c.garbled(request{harmless: true}, "its reply holds no file")
	}
	data := file.Content[min(req.Offset, int64(len(file.Content))):]
	if req.Length >= 0 {
		data = data[:min(req.Length, int64(len(data)))]
	}
	_, err = w.Write(data)
	return err
}

const statScript = `follow=; [[ $2 == true ]] || follow=-L
stat $follow -c '%f %s %Y %u %g' "$1"
[[ $follow || ! -L $1 ]] || readlink "$1"`

// Stat implements [driver.Files], to the second. Seeds need it.
func (s *session) Stat(ctx context.Context, req driver.StatRequest) (info driver.FileInfo, err error) {
	name, err := s.locate(req.Path)
	if err != nil {
		return info, err
	}
	out, err := s.helper(ctx, true, statScript, name, strconv.FormatBool(req.NoFollow))
	if err != nil {
		return info, err
	}
	var mode uint32
	var seconds int64
	line, link, _ := strings.Cut(strings.TrimSuffix(out, "\n"), "\n")
	if _, err := fmt.Sscanf(line, "%x %d %d %d %d", &mode, &info.Size, &seconds, &info.UID, &info.GID); err != nil {
		return info, s.c.garbled(request{harmless: true}, "stat printed "+s.c.excerpt([]byte(out)))
	}
	info.Name, info.ModTime, info.Link = path.Base(driver.Abs(s.info.Workspace, name)), time.Unix(seconds, 0), link
	info.Mode = fs.FileMode(mode)&fs.ModePerm | map[uint32]fs.FileMode{
		0o01: fs.ModeNamedPipe, 0o02: fs.ModeDevice | fs.ModeCharDevice, 0o04: fs.ModeDir, 0o06: fs.ModeDevice, 0o12: fs.ModeSymlink, 0o14: fs.ModeSocket,
	}[mode>>12]
	for i, bit := range specialBits {
		if mode&(0o1000<<i) != 0 {
			info.Mode |= bit
		}
	}
	return info, nil
}

var specialBits = [...]fs.FileMode{fs.ModeSticky, fs.ModeSetgid, fs.ModeSetuid}

// An upload gathers bytes in a hidden directory of the workspace, in parts.
type upload struct {
	s     *session
	ctx   context.Context
	dir   string
	part  []byte
	parts int
}

func (s *session) newUpload(ctx context.Context) *upload {
	return &upload{s: s, ctx: ctx, dir: "./." + string(newMark()), part: []byte{}}
}

func (u *upload) Write(p []byte) (n int, err error) {
	for n < len(p) {
		if len(u.part) == partSize {
			if err := u.flush(); err != nil {
				return n, err
			}
		}
		size := min(len(p)-n, partSize-len(u.part))
		u.part, n = append(u.part, p[n:n+size]...), n+size
	}
	return n, nil
}

// flush may repeat its request, as nothing else has that name.
func (u *upload) flush() error {
	u.parts++
	part := httpapi.PlainPut{Path: protocolPath(fmt.Sprintf("%s/part-%08d", u.dir, u.parts)), Content: u.part}
	u.part = u.part[:0]
	return u.s.change(u.ctx, "put", true, part)
}

// commit runs a script that finds the bytes in the parts under $stage.
func (u *upload) commit(script string, args ...string) error {
	if err := u.flush(); err != nil {
		return u.abandon(err)
	}
	// The stage is renamed first, so that it belongs to this script or to abandon, never both.
	const claim = `stage=$1-use; mv "$1" "$stage"; shift; trap 'chmod -R u+rwx "$stage"; rm -rf "$stage"' EXIT` + "\n"
	_, err := u.s.helper(u.ctx, false, claim+script, append([]string{u.dir}, args...)...)
	return u.abandon(err)
}

// abandon deletes the parts after an error.
func (u *upload) abandon(err error) error {
	if err != nil && u.parts > 0 {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(u.ctx), 5*time.Second)
		defer cancel()
		_, _ = u.s.helper(ctx, true, `mv "$1" "$1-drop" && rm -rf "$1-drop"`, u.dir) // err says more
	}
	return err
}

// writeScript puts the upload at $1, with the mode $2 if it is new.
const writeScript = `file=$1
[[ ! -L $file ]] || { file=$(readlink -f "$file" && echo .); file=${file%??}; }
[[ ! -e $file || -f $file ]] || fail invalid 'not a regular file'
[[ ! -e $file || -w $file ]] || fail permission 'permission denied'
mode=$2; [[ ! -e $file ]] || mode=$(stat -c %a "$file")
mkdir -p "${file%/*}/"
cat "$stage"/part-* >"$stage/whole"
chmod "$mode" "$stage/whole"
mv -fT "$stage/whole" "$file"`

// WriteFile implements [driver.Files].
func (s *session) WriteFile(ctx context.Context, req driver.WriteRequest, r io.Reader) error {
	name, err := s.locate(req.Path)
	switch {
	case err != nil:
		return err
	case req.InPlace:
		return beyondPlain("writes to a part of a file", "write the whole file, or use the WebSocket")
	case strings.HasSuffix(req.Name, "/"):
		return invalid("a file's name cannot end in a slash")
	}
	u := s.newUpload(ctx)
	if _, err := io.Copy(u, r); err != nil {
		return u.abandon(err)
	}
	// A put has no mode of its own.
	if u.parts == 0 && req.Mode == 0o644 {
		return s.change(ctx, "put", false, httpapi.PlainPut{Path: protocolPath(name), Content: u.part})
	}
	mode := uint32(req.Mode.Perm())
	for i, bit := range specialBits {
		if req.Mode&bit != 0 {
			mode |= 0o1000 << i
		}
	}
	return u.commit(writeScript, name, fmt.Sprintf("%o", mode))
}

// emptyScript defines a check that a directory has no files, as tree.RequireEmpty means it.
const emptyScript = `isdir() { [[ -d $1 && ! -L $1 ]]; }
empty() {
	local f
	for f in "$1"/*; do
		[[ $f -ef $stage || $f == "$top/lost+found" ]] && continue
		isdir "$f" || fail exists "the directory already has files, such as \"${f#./}\": choose an empty one, or ask to overwrite"
		empty "$f"
	done
}
top=$1
`

// treeScript unpacks the upload beside its parts, and moves it below $1, under
// the policy $2, once it has found nothing in the way.
const treeScript = emptyScript + `merge() {
	local f to
	chmod u+rwx "$2"
	for f in "$2"/*; do
		to=$3/${f##*/}
		if isdir "$f" && isdir "$to"; then merge "$1" "$f" "$to"
		elif [[ $1 == move ]]; then
			if isdir "$f" && [[ ! -w $f ]]; then chmod u+w "$f"; mv -T "$f" "$to"; chmod u-w "$to"; else mv -fT "$f" "$to"; fi
		elif [[ ! -e $to && ! -L $to ]]; then [[ -w $3 ]] || fail permission "\"$3\": permission denied"
		elif isdir "$f" || isdir "$to"; then fail exists "\"${to#./}\" exists, and files and directories do not replace each other: remove it first"
		elif ((!replace)); then fail exists "\"${to#./}\" already exists"
		fi
	done
}
replace=$(($2 == 2))
(($2 != 0)) || empty "$top"
mkdir "$stage/tree"
set -o pipefail
cat "$stage"/part-* | tar -xzpof - -C "$stage/tree"
mkdir -p "$top"
merge check "$stage/tree" "$top"
merge move "$stage/tree" "$top"`

// WriteTree implements [driver.Files].
func (s *session) WriteTree(ctx context.Context, req driver.TreeRequest, src tree.Source) error {
	dir, err := s.locate(req.Path)
	if err != nil {
		return err
	}
	u := s.newUpload(ctx)
	zip, _ := gzip.NewWriterLevel(u, gzip.BestSpeed) // the level is valid
	err = tree.WriteTar(zip, func(visit tree.Visitor) error {
		return src(func(e tree.Entry, content io.Reader) error {
			e.Mode &^= fs.ModeSetuid | fs.ModeSetgid
			return visit(e, content)
		})
	})
	if err == nil {
		err = zip.Close()
	}
	if err != nil {
		return u.abandon(err)
	}
	if u.parts > 0 || dir != "." || req.Policy != tree.RequireEmpty {
		return u.commit(treeScript, dir, strconv.Itoa(int(req.Policy)))
	}
	// This much the daemon does itself, though it may not mind what it replaces.
	if _, err := s.helper(ctx, true, "stage=; "+emptyScript+`empty "$top"`, dir); err != nil {
		return err
	}
	return s.seed(ctx, httpapi.PlainSeed{Tarball: u.part, TarballName: "seed.tar.gz"})
}

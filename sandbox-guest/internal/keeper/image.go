//go:build linux

package keeper

import (
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"io/fs"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
	"github.com/sandseam/sandseam/sandbox/wire"
)

// imageRoot is the root file system within an image's directory.
const imageRoot = "root"

func isImageKey(key string) bool {
	return len(key) == 32 && strings.Trim(key, "0123456789abcdef") == ""
}

func imagePath(key string) string { return imagesDir + "/" + key + "/" + imageRoot }

// unpackImage returns the key of an archive's unpacked copy. The key comes from
// the file's identity and change time, which spares reading it on each use.
func (k *keeper) unpackImage(archive string) (string, error) {
	bad := func(err error) (string, error) {
		return "", driver.Errorf(driver.ErrImage, "image %q: %s; this backend takes the path of a root file system, as a tar or tar.gz", archive, err.Error())
	}
	f, err := os.OpenFile(archive, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return bad(errors.Unwrap(err))
	}
	defer f.Close()
	var st unix.Stat_t
	if err := unix.Fstat(int(f.Fd()), &st); err != nil || st.Mode&unix.S_IFMT != unix.S_IFREG {
		return bad(errors.New("not a regular file"))
	}
	hash := fnv.New128a()
	fmt.Fprint(hash, st.Dev, st.Ino, st.Size, st.Mtim, st.Ctim)
	key := fmt.Sprintf("%x", hash.Sum(nil))
	if now := time.Now(); os.Chtimes(imagesDir+"/"+key, now, now) == nil {
		return key, nil
	}
	stage := tempPrefix + k.req.ID
	err = k.extract(imagePath(stage), &progressReader{r: f, keeper: k, progress: driver.Progress{Step: "unpacking " + archive, Total: st.Size}})
	if err == nil {
		// Another keeper may have been quicker, and its copy is as good.
		if err = os.Rename(imagesDir+"/"+stage, imagesDir+"/"+key); errors.Is(err, fs.ErrExist) {
			err = nil
		}
	}
	if err = errors.Join(err, removeTree(imagesDir, stage)); errors.Is(classify(err), driver.ErrNoCapacity) {
		return "", err
	} else if err != nil {
		return bad(err)
	}
	return key, nil
}

func (k *keeper) extract(dir string, archive io.Reader) error {
	if err := errors.Join(os.MkdirAll(imagesDir, 0o700), os.MkdirAll(dir, 0o755)); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	if err := tree.Extract(root, tree.Tar(archive), tree.RequireEmpty); err != nil {
		return err
	}
	if _, err := root.Lstat("manifest.json"); err == nil {
		if _, err := root.Lstat("etc"); err != nil {
			return errors.New("it holds layers, as from docker save, and not files, as from docker export")
		}
	}
	return nil
}

func removeImage(key string) error {
	if isImageKey(key) { // a half-deleted image must not pass for a whole one
		temp := tempPrefix + "UNUSED" + strings.Map(func(r rune) rune { return 'A' + r%26 }, key)
		if err := os.Rename(imagesDir+"/"+key, imagesDir+"/"+temp); err != nil {
			return err
		}
		key = temp
	}
	return removeTree(imagesDir, key)
}

// A progressReader tells the client how far it is, and so notices when the
// client has given up.
type progressReader struct {
	r        io.Reader
	keeper   *keeper
	progress driver.Progress
	told     time.Time
}

func (p *progressReader) Read(b []byte) (int, error) {
	n, err := p.r.Read(b)
	if p.progress.Done += int64(n); time.Since(p.told) > 100*time.Millisecond {
		p.told = time.Now()
		if err := p.keeper.reply(wire.KeeperReply{Progress: &p.progress}); err != nil {
			return n, err
		}
	}
	return n, err
}

// fillWorkspace copies what the image has at the workspace's path, if anything.
func fillWorkspace(image, workspace, dst string) error {
	root, err := os.OpenRoot(image)
	if err != nil {
		return err
	}
	defer root.Close()
	from, err := root.OpenRoot("." + workspace)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return driver.Errorf(driver.ErrImage, "the image's %s cannot be the workspace: %s", workspace, err.Error())
	}
	defer from.Close()
	to, err := os.OpenRoot(dst)
	if err != nil {
		return err
	}
	defer to.Close()
	return tree.Extract(to, tree.Dir(from, nil), tree.RequireEmpty)
}

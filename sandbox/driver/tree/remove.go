package tree

import (
	"cmp"
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// maxOpen is how deep RemoveAll goes before it moves a directory to the top of
// the tree instead, so that no depth uses up descriptors.
const maxOpen = 64

// RemoveAll is [os.Root.RemoveAll] for trees of any depth, and for those with
// directories that their owner may not read or write. It never enters a mount
// point: it deletes all else, and returns an error that names it.
func RemoveAll(root *os.Root, name string) error {
	parent, base := filepath.Split(strings.TrimRight(name, "/"))
	if base == "" || base == "." || base == ".." {
		return &fs.PathError{Op: "remove", Path: name, Err: fs.ErrInvalid}
	}
	if parent != "" {
		dir, err := root.OpenRoot(parent)
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil {
			return named("remove", name, err)
		}
		defer dir.Close()
		root = dir
	}
	return new(remover).remove(root, base, parent+base, 0)
}

type remover struct {
	top *os.Root
	// queue has the names in top that are yet to be deleted.
	queue []string
}

func (r *remover) remove(dir *os.Root, base, name string, depth int) error {
	refused := dir.Remove(base)
	if refused == nil || errors.Is(refused, fs.ErrNotExist) {
		return nil
	}
	info, err := dir.Lstat(base)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return named("remove", name, refused)
	}
	if mount, err := isMount(dir, info); err != nil {
		return named("remove", name, err)
	} else if mount {
		return invalid("cannot remove %q: it is a mount point", name)
	}
	if !info.IsDir() {
		return named("remove", name, refused)
	}
	if info.Mode()&0o700 != 0o700 {
		_ = dir.Chmod(base, info.Mode()|0o700) // another's directory may be open to us as it is
	}
	if depth == maxOpen {
		// Names below the top one lead from r.top to here.
		parts := strings.Split(name, "/")
		moved := hiddenName()
		r.queue = append(r.queue, moved)
		return named("remove", name, r.top.Rename(strings.Join(parts[len(parts)-depth:], "/"), moved))
	}
	if err := r.clear(dir, base, name, depth); err != nil {
		return err
	}
	if err := dir.Remove(base); !errors.Is(err, fs.ErrNotExist) {
		return named("remove", name, err)
	}
	return nil
}

func (r *remover) clear(parent *os.Root, base, name string, depth int) error {
	dir, err := openDir(parent, base)
	if err != nil {
		return named("remove", name, err)
	}
	defer dir.Close()
	names, err := readNames(dir)
	err = named("remove", name, err)
	queue := &names
	if depth == 0 {
		r.top, r.queue, queue = dir, names, &r.queue
	}
	for i := 0; i < len(*queue); i++ {
		child := (*queue)[i]
		err = cmp.Or(err, r.remove(dir, child, join(name, child), depth+1))
	}
	return err
}

func readNames(dir *os.Root) ([]string, error) {
	f, err := dir.OpenFile(".", os.O_RDONLY|nonblock, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return f.Readdirnames(-1)
}

// StagingPrefix starts the names of our own temporary directories.
const StagingPrefix = ".sandseam-staging-"

func hiddenName() string { return StagingPrefix + strconv.FormatUint(rand.Uint64(), 36) }

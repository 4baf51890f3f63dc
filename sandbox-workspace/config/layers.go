package config

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// FileName is the name of a project's file.
const FileName = "sandseam.toml"

// MaxFile is the most bytes in one file.
const MaxFile = 256 << 10

// layers is all that was read, before it is judged or merged.
type layers struct {
	opts Options
	// project is a directory, with no symlink in its path.
	project string
	// file is the project's, or nil.
	file *file
	// all has every layer's settings, lowest first.
	all []Setting
}

func load(opts Options) (l *layers, err error) {
	l = &layers{opts: opts, all: builtIn()}
	name, err := l.locate()
	if err != nil {
		return nil, err
	}
	if !opts.NoFiles {
		if user := cmp.Or(opts.UserFile, userFile()); user != "" {
			if _, err := l.read(User, user, os.Open); err != nil && (opts.UserFile != "" || !errors.Is(err, fs.ErrNotExist)) {
				return nil, err
			}
		}
		if name != "" {
			if l.file, err = l.read(Project, name, l.openInProject); err != nil {
				return nil, err
			}
		}
	}
	l.all = append(l.all, flagSettings(opts)...)
	return l, nil
}

func userFile() string {
	if dir := os.Getenv("XDG_CONFIG_HOME"); filepath.IsAbs(dir) {
		return filepath.Join(dir, "sandseam", "config.toml")
	}
	if home, err := os.UserHomeDir(); err == nil {
		return filepath.Join(home, ".config", "sandseam", "config.toml")
	}
	return ""
}

// locate finds the project, and the name of its file if it has one. The search
// goes up only within a git repository, and not into the home directory.
func (l *layers) locate() (name string, err error) {
	start := cmp.Or(l.opts.Dir, ".")
	if l.opts.File != "" {
		start = filepath.Dir(l.opts.File)
	}
	if start, err = filepath.Abs(start); err != nil {
		return "", err
	}
	if l.project, _ = resolve(start); l.opts.File != "" {
		return filepath.Join(l.project, filepath.Base(l.opts.File)), nil
	}
	has := func(dir, name string) bool {
		_, err := os.Lstat(filepath.Join(dir, name))
		return err == nil
	}
	dirs := []string{l.project}
	for dir := l.project; !has(dir, ".git"); dirs = append(dirs, dir) {
		if dir = filepath.Dir(dir); dir == filepath.Dir(dir) || holdsHome(dir) {
			dirs = dirs[:1]
			break
		}
	}
	if i := slices.IndexFunc(dirs, func(dir string) bool { return has(dir, FileName) }); i >= 0 {
		l.project = dirs[i]
		return filepath.Join(l.project, FileName), nil
	}
	l.project = dirs[len(dirs)-1]
	return "", nil
}

// openInProject follows no link out of the project, and opens no pipe or device.
func (l *layers) openInProject(name string) (*os.File, error) {
	root, err := os.OpenRoot(l.project)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	info, err := root.Stat(filepath.Base(name))
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", name, errors.Unwrap(err))
	} else if !info.Mode().IsRegular() {
		return nil, invalid("%s is not a regular file", name)
	}
	return root.Open(filepath.Base(name))
}

func (l *layers) read(layer Layer, name string, open func(string) (*os.File, error)) (*file, error) {
	r, err := open(name)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	raw, err := io.ReadAll(io.LimitReader(r, MaxFile+1))
	if err != nil {
		return nil, err
	} else if len(raw) > MaxFile {
		return nil, invalid("%s holds more than %d KiB: move long texts to files of their own", name, MaxFile>>10)
	}
	f := &file{name: name, layer: layer, project: l.project, raw: raw}
	if f.parse(); f.err != nil {
		return nil, f.err
	}
	l.all = append(l.all, f.settings...)
	return f, nil
}

// resolve follows the symlinks of a clean absolute path, as far as it exists.
// It is not ok if a link leads nowhere.
func resolve(name string) (resolved string, ok bool) {
	rest := ""
	for dir := name; ; dir = filepath.Dir(dir) {
		if resolved, err := filepath.EvalSymlinks(dir); err == nil {
			return filepath.Join(resolved, rest), true
		}
		if _, err := os.Lstat(dir); err == nil || dir == filepath.Dir(dir) {
			return name, false
		}
		rest = filepath.Join(filepath.Base(dir), rest)
	}
}

func inside(dir, name string) bool {
	rel, err := filepath.Rel(dir, name)
	return err == nil && filepath.IsLocal(rel)
}

func holdsHome(dir string) bool {
	home, err := os.UserHomeDir()
	home, _ = resolve(home)
	return err == nil && inside(dir, home)
}

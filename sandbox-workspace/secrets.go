package workspace

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
)

// secretsDir is a tmpfs. Unlike a secret mount, it can be filled while the sandbox runs.
const secretsDir = "/run/sandseam-secrets"

// IsSecretLink reports whether a symlink with that text stands for a [Secret] with a Target.
func IsSecretLink(text string) bool { return strings.HasPrefix(text, secretsDir+"/") }

// A Secret says where to find a value. It is looked up on each create and
// resume, and only the reference is ever stored. Set one of Env, File and Value.
type Secret struct {
	// Name is the variable that holds it in every command, unless Target is set.
	Name string `json:"name"`
	// Target makes it a file in memory instead, to which this path links.
	Target string `json:"target,omitempty"`

	// Env is a variable of this program.
	Env string `json:"env,omitempty"`
	// File is on this machine. As a variable it has no final line ending.
	File  string                                `json:"file,omitempty"`
	Value func(context.Context) ([]byte, error) `json:"-"`
	// Optional leaves it out when its variable or file is missing.
	Optional bool `json:"optional,omitempty"`
}

// Resolve looks the value up. A missing variable or file is [fs.ErrNotExist].
func (s Secret) Resolve(ctx context.Context) ([]byte, error) {
	switch {
	case s.Value != nil && s.Env+s.File == "":
		return s.Value(ctx)
	case s.Value != nil || (s.Env == "") == (s.File == ""):
		return nil, invalid("set one of Env, File and Value")
	case s.Env != "":
		value, ok := os.LookupEnv(s.Env)
		if !ok {
			return nil, driver.Errorf(fs.ErrNotExist, "the variable %s is not set here: export it, or mark it optional", s.Env)
		}
		return []byte(value), nil
	}
	f, err := os.Open(s.File)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, sandbox.MaxSecret+1))
	if s.Target == "" {
		data = bytes.TrimRight(bytes.TrimPrefix(data, []byte("\ufeff")), "\r\n")
	}
	return data, err
}

type secretValue struct {
	Secret
	data []byte
}

func hasSecretFiles(secrets []Secret) bool {
	return slices.ContainsFunc(secrets, func(s Secret) bool { return s.Target != "" })
}

func resolveSecrets(ctx context.Context, secrets []Secret) (values []secretValue, err error) {
	size := 0
	for _, s := range secrets {
		data, err := s.Resolve(ctx)
		switch size += len(data); {
		case s.Optional && errors.Is(err, fs.ErrNotExist):
			continue
		case err != nil:
		case size > sandbox.MaxSecret:
			err = invalid("the secrets hold more than %d MiB", sandbox.MaxSecret>>20)
		case s.Target == "" && (s.Name == "" || strings.Contains(s.Name, "=") || bytes.IndexByte(data, 0) >= 0):
			err = invalid("a variable needs a name with no = and a value with no NUL byte: give it a target, to make it a file")
		}
		if err != nil {
			return nil, fmt.Errorf("secret %s: %w", cmp.Or(s.Name, s.Target), err)
		}
		values = append(values, secretValue{s, data})
	}
	return values, nil
}

func (w *Workspace) setSecrets() {
	env := map[string]string{}
	for _, s := range w.secrets {
		if s.Target == "" {
			env[s.Name] = string(s.data)
		}
	}
	if len(env) > 0 {
		w.Setenv(env)
	}
}

// putSecrets writes those that are files. It follows the seed, which wants an empty workspace.
func (w *Workspace) putSecrets(ctx context.Context) error {
	files := map[string]bool{}
	for _, s := range w.secrets {
		if s.Target == "" {
			continue
		}
		name := digest(s.Target)
		files[name] = true
		if err := w.putSecret(ctx, secretsDir+"/"+name, s); err != nil {
			return fmt.Errorf("secret %s: %w", cmp.Or(s.Name, s.Target), err)
		}
	}
	if w.Origin != Resumed || !hasSecretFiles(w.Definition.Secrets) {
		return nil
	}
	// A secret that is no longer given goes.
	list, err := w.ReadDir(ctx, secretsDir)
	for _, file := range list {
		if len(file.Name) == len(digest()) && !files[file.Name] {
			err = errors.Join(err, w.RemoveAll(ctx, secretsDir+"/"+file.Name))
		}
	}
	return err
}

func (w *Workspace) putSecret(ctx context.Context, file string, s secretValue) error {
	target := w.abs(s.Target)
	if w.mountAt(file).Kind != sandbox.MountTmpfs {
		return driver.Errorf(errors.ErrUnsupported, "the sandbox has no place in memory for it: make it again")
	}
	if w.onHost(target) {
		return invalid("%s is in a host mount, where a link to it would stay: choose another target", target)
	}
	// A write goes through a link, with which a command could lead it to a disk.
	if info, err := w.Lstat(ctx, file); err == nil && !info.Mode.IsRegular() {
		if err := w.RemoveAll(ctx, file); err != nil {
			return err
		}
	}
	if err := w.WriteFile(ctx, file, s.data, 0o600); err != nil {
		return err
	}
	err := w.Symlink(ctx, file, target)
	if !errors.Is(err, fs.ErrExist) {
		return err
	}
	if info, _ := w.Lstat(ctx, target); info.Link == file {
		return nil
	}
	if w.Origin != Resumed {
		return driver.Errorf(fs.ErrExist, "another file is at %s: remove or hide it, or choose another target", target)
	}
	// A program has saved its own over the link. To refuse would lock the user out.
	if err := w.Rename(ctx, target, target+".replaced"); err != nil {
		return err
	}
	return w.Symlink(ctx, file, target)
}

// scrub takes the secrets out of a command's output. A short value, such as
// "1", is no secret and would spoil the text.
func (w *Workspace) scrub(text string) string {
	const shortest = 6
	for _, s := range w.secrets {
		for part := range strings.Lines(string(s.data)) {
			if part = strings.TrimSpace(part); len(part) >= shortest {
				text = strings.ReplaceAll(text, part, "***")
			}
		}
	}
	return text
}

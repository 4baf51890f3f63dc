// Package config reads OpenSSH's client configuration. Each directive that
// applies to a host is honoured, is known to have no bearing on a connection
// that only runs one program, or is refused by name.
package config

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/sandseam/sandseam/sandbox/driver"
)

// maxDepth bounds Include, as ssh does.
const maxDepth = 16

// Sources says where the configuration is.
type Sources struct {
	// File replaces the user's and the system's. "none" reads neither.
	File      string
	Home      string
	SystemDir string
	LocalUser string
}

// A reader gathers the directives that apply to one target.
type reader struct {
	Sources
	target Target
	// found holds them in order, by key. For most keys the first one counts.
	found map[string][]directive
	// pinned is the host's name during the second pass, which "Match final" asks for.
	pinned    string
	wantFinal bool
}

// Resolve returns the settings for t. Its errors never match [fs.ErrNotExist],
// which callers would take for a missing sandbox.
func (s Sources) Resolve(ctx context.Context, t Target) (*Host, error) {
	r := &reader{Sources: s, target: t, found: map[string][]directive{}}
	err := r.readAll(ctx)
	if err == nil && r.wantFinal {
		r.pinned = r.hostName()
		err = r.readAll(ctx)
	}
	if err != nil {
		return nil, err
	}
	return r.host()
}

func (r *reader) readAll(ctx context.Context) error {
	userDir := filepath.Join(r.Home, ".ssh")
	switch r.File {
	case "none":
		return nil
	case "":
		if err := r.readIfThere(ctx, filepath.Join(userDir, "config"), userDir, 0); err != nil {
			return err
		}
		return r.readIfThere(ctx, filepath.Join(r.SystemDir, "ssh_config"), r.SystemDir, 0)
	}
	return r.read(ctx, r.Path(r.File), userDir, 0)
}

// Path expands a leading ~.
func (s Sources) Path(name string) string {
	if name == "~" || strings.HasPrefix(filepath.ToSlash(name), "~/") {
		return filepath.Join(s.Home, name[1:])
	}
	return name
}

func (r *reader) readIfThere(ctx context.Context, file, dir string, depth int) error {
	info, err := os.Stat(file)
	switch {
	case errors.Is(err, fs.ErrNotExist) || err == nil && info.IsDir():
		return nil
	case err == nil && runtime.GOOS != "windows" && info.Mode().IsRegular() && info.Mode()&0o002 != 0:
		return driver.Errorf(fs.ErrPermission, "anyone can write %s, and so choose the server or run commands as you: chmod go-w it", file)
	}
	return r.read(ctx, file, dir, depth)
}

// read takes relative Includes from dir.
func (r *reader) read(ctx context.Context, file, dir string, depth int) error {
	lines, err := ReadLines(file)
	if err != nil {
		return driver.Errorf(fs.ErrInvalid, "cannot read the SSH configuration: %s", err.Error())
	}
	active := true
	for i, line := range lines {
		if line == "" || line[0] == '#' {
			continue
		}
		d, err := parseLine(line)
		d.where = fmt.Sprintf("%s:%d", file, i+1)
		switch {
		case err != nil:
			err = d.invalid(err.Error())
		case d.key == "host":
			active = Matches(cmp.Or(r.pinned, r.target.Host), d.args...)
		case d.key == "match":
			active, err = r.match(ctx, d)
		case !active:
		case d.key == "include":
			err = r.include(ctx, d, dir, depth+1)
		default:
			d.key = sharedKey(d.key)
			r.found[d.key] = append(r.found[d.key], d)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *reader) include(ctx context.Context, d directive, dir string, depth int) error {
	if depth > maxDepth {
		return d.invalid("the files include each other")
	}
	for _, pattern := range d.args {
		pattern, err := r.expandPath(d, pattern)
		if err != nil {
			return err
		}
		if !filepath.IsAbs(pattern) {
			pattern = filepath.Join(dir, pattern)
		}
		files, err := filepath.Glob(pattern)
		if err != nil {
			return d.invalid(err.Error())
		}
		for _, file := range files {
			if filepath.Base(file)[0] == '.' && filepath.Base(pattern)[0] != '.' {
				continue // as in a shell: an editor's swap file is no configuration
			}
			if err := r.readIfThere(ctx, file, dir, depth); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *reader) match(ctx context.Context, d directive) (bool, error) {
	all := true
	var refusal error // it counts only if the other criteria hold
	for args := slices.Clone(d.args); len(args) > 0; args = args[1:] {
		name, value, joined := strings.Cut(args[0], "=")
		name, negated := strings.CutPrefix(strings.ToLower(name), "!")
		if !joined && name != "all" && name != "final" && name != "canonical" {
			if args = args[1:]; len(args) == 0 {
				return false, d.invalid(name + " needs a value")
			}
			value = args[0]
		}
		var holds bool
		switch name {
		case "all":
			holds = true
		case "final", "canonical":
			holds, r.wantFinal = r.pinned != "", r.wantFinal || name == "final"
		case "host":
			holds = MatchesList(r.hostName(), value)
		case "originalhost":
			holds = MatchesList(r.target.Host, value)
		case "user":
			holds = Matches(r.user(), strings.Split(value, ",")...)
		case "localuser":
			holds = Matches(r.LocalUser, strings.Split(value, ",")...)
		case "tagged":
			holds = Matches(r.value("tag"), strings.Split(value, ",")...)
		case "exec":
			if !all || refusal != nil {
				continue
			}
			var err error
			if holds, err = r.succeeds(ctx, d, value); err != nil {
				return false, err
			}
		default:
			refusal = d.unsupported(name)
			continue
		}
		all = all && holds != negated
	}
	if !all {
		return false, nil
	}
	return true, refusal
}

func (r *reader) succeeds(ctx context.Context, d directive, command string) (bool, error) {
	command, err := r.expand(d, command)
	if err != nil {
		return false, err
	}
	err = Shell(ctx, command).Run()
	if _, exited := errors.AsType[*exec.ExitError](err); err != nil && !exited {
		return false, cmp.Or(ctx.Err(), d.invalid(err.Error()))
	}
	return err == nil, ctx.Err()
}

// Shell prepares a command of the configuration, for the user's shell as in ssh.
func Shell(ctx context.Context, command string) *exec.Cmd {
	if runtime.GOOS == "windows" {
		return exec.CommandContext(ctx, "cmd", "/c", command)
	}
	return exec.CommandContext(ctx, cmp.Or(os.Getenv("SHELL"), "/bin/sh"), "-c", command)
}

func (d directive) invalid(why string) error {
	return driver.Errorf(fs.ErrInvalid, "%s: bad %s: %s", d.where, d.name, why)
}

func (d directive) unsupported(what string) error {
	return driver.Errorf(errors.ErrUnsupported, "%s: %s %s is not supported: take it out for this host, or name another file with ?config=", d.where, d.name, what)
}

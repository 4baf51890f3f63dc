package checkpoint

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/sandseam/sandseam/sandbox"
	workspace "github.com/sandseam/sandseam/sandbox-workspace"
	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
)

// setupKey names all that setup starts from: the definition, and the seeded files but for their times.
func (s *Store) setupKey(ctx context.Context, w *workspace.Workspace) (key string, err error) {
	cloned := w.Definition.Source.Git != ""
	err = s.with(ctx, "look for an earlier setup", instance(w.Info()), func(s *session) error {
		// Refs stand for a repository's objects and logs, and two clones differ in their index.
		c := capture{session: s, sb: w.Sandbox, skip: func(name string, n *node) (bool, error) {
			return (n.name == "objects" || n.name == "logs" || cloned && n.name == "index") && inGit(name) && !strings.Contains(name, "/refs/"), nil
		}}
		if _, err := c.run(ctx); err != nil {
			return err
		}
		sum := sha256.New()
		var line []byte
		for _, it := range c.items {
			if it.name, it.sec, it.nsec = it.path, 0, 0; it.mode.IsDir() {
				it.Hash = emptyDir
			}
			if !it.hidden {
				line = it.append(line[:0])
				sum.Write(line)
			}
		}
		key = fmt.Sprintf("%s.%x", w.Key, sum.Sum(nil))
		return nil
	})
	return key, err
}

// disposable are the places whose content nothing may count on. "~" is the user's home.
var disposable = []string{"/tmp", "/var/tmp", "/var/cache", "/var/log", "/run", "~/.cache", "~/.npm"}

// outside sums up the files that a checkpoint would not bring to a new sandbox.
// Volumes and host mounts are not among them: they outlive a sandbox.
func outside(ctx context.Context, sb *sandbox.Sandbox) (string, error) {
	info := sb.Info()
	tops, skip := []string{info.Home}, []string{info.Workspace}
	if info.Capabilities.WritableRoot {
		tops = append(tops, "/")
	}
	for _, m := range info.Mounts {
		if m.Kind == sandbox.MountTmpfs {
			tops = append(tops, m.Target)
		}
	}
	for _, name := range disposable {
		skip = append(skip, strings.Replace(name, "~", strings.TrimSuffix(info.Home, "/"), 1))
	}
	sum := sha256.New()
	for _, top := range tops {
		// A place that holds the top says nothing about it: a home may be in /tmp.
		below := slices.DeleteFunc(slices.Clone(skip), func(dir string) bool { return dir != top && driver.Within(dir, top) })
		err := sb.Scan(ctx, top, nil, func(e tree.Entry, _ io.Reader) error {
			name := driver.Abs(top, e.Name)
			if !slices.ContainsFunc(below, func(dir string) bool { return driver.Within(dir, name) }) {
				if fmt.Fprintf(sum, "%s\x00%d %d %s\x00", name, e.Mode, e.Size, e.Link); e.Mode.IsRegular() && e.Marks&tree.Mounted == 0 {
					fmt.Fprint(sum, e.ModTime.UnixNano())
				}
			}
			return nil
		})
		// A home that is missing or shut is a state like any other.
		if fmt.Fprint(sum, err); ctx.Err() != nil {
			return "", ctx.Err()
		}
	}
	return string(sum.Sum(nil)), nil
}

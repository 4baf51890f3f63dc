package workspace

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
)

// Limits on an agent's state, which is kept on this machine.
const (
	MaxStateFiles = 200_000
	MaxStateBytes = 4 << 30
)

// Agent says what becomes of the files that an agent keeps for itself. Each new
// sandbox starts with none but those of Persist.
type Agent struct {
	// State names the files and directories where it keeps them.
	State []string
	// Persist names those that last.
	Persist []Persist
	// Skills is the directory for skills. It defaults to ~/.agents/skills.
	Skills string
}

// A Persist is a file or directory that is copied into each new sandbox after
// setup. What changes in it is copied back, file by file, by [Workspace.SaveState].
type Persist struct {
	Path string `json:"path"`
	// User shares it among all of the user's projects.
	User bool `json:"user,omitempty"`
}

// A StateReport is what [Workspace.SaveState] could not simply keep.
type StateReport struct {
	// Discarded are the files written below [Agent.State] that do not persist,
	// and so end with a temporary sandbox.
	Discarded []string
	// Replaced are files of this machine. Each holds what another run had saved
	// meanwhile for a path that this run changed too.
	Replaced []string
}

// A listing describes files and symlinks by their absolute paths.
type listing map[string]sandbox.FileInfo

// agentState is how things were when they were last loaded or saved.
type agentState struct {
	// start is the sandbox's, and nil until it is ready.
	start listing
	// stored has this machine's, for each Persist.
	stored []listing
}

func (l listing) changed(name string, before listing) bool {
	now, is := l[name]
	was, existed := before[name]
	return is != existed || now.Size != was.Size || now.Mode != was.Mode || now.Link != was.Link || !now.ModTime.Equal(was.ModTime)
}

// loadState follows setup, whose steps so neither read it nor add to it.
func (w *Workspace) loadState(ctx context.Context) error { return w.beginState(ctx, true) }

// watchState is for a sandbox that has its state already.
func (w *Workspace) watchState(ctx context.Context) error { return w.beginState(ctx, false) }

func (w *Workspace) beginState(ctx context.Context, load bool) (err error) {
	var state agentState
	for _, p := range w.Definition.Agent.Persist {
		err := w.withSaved(ctx, p, func(s saved) error {
			stored, err := s.list()
			if state.stored = append(state.stored, stored); err != nil || !load {
				return err
			}
			return s.load(ctx)
		})
		if err != nil {
			return fmt.Errorf("load the agent's %s: %w", p.Path, err)
		}
	}
	if state.start, err = w.scanState(ctx); err == nil {
		w.agent = state
	}
	return err
}

// SaveState copies what changed in the persisted paths to this machine. Close
// does so too; call it before, for the report.
func (w *Workspace) SaveState(ctx context.Context) (report StateReport, err error) {
	if w.agent.start == nil {
		return report, nil
	}
	now, err := w.scanState(ctx)
	if err != nil {
		return report, err
	}
	both := maps.Clone(w.agent.start)
	maps.Copy(both, now)
	changed := slices.DeleteFunc(slices.Sorted(maps.Keys(both)), func(name string) bool { return !now.changed(name, w.agent.start) })
	persist := w.Definition.Agent.Persist
	owned := make([][]string, len(persist))
	for _, name := range changed {
		if i := w.owner(name); i >= 0 {
			owned[i] = append(owned[i], name)
		} else if _, exists := now[name]; exists && !w.Info().Keep {
			report.Discarded = append(report.Discarded, name)
		}
	}
	for i, names := range owned {
		if len(names) == 0 {
			continue
		}
		failed := w.withSaved(ctx, persist[i], func(s saved) error {
			replaced, err := s.save(ctx, names, now, w.agent.stored[i])
			report.Replaced = append(report.Replaced, replaced...)
			return err
		})
		if failed != nil {
			err = errors.Join(err, fmt.Errorf("save the agent's %s: %w", persist[i].Path, failed))
			continue
		}
		for _, name := range names {
			w.agent.start.copy(name, now)
		}
	}
	return report, err
}

func (l listing) copy(name string, from listing) {
	if info, ok := from[name]; ok {
		l[name] = info
	} else {
		delete(l, name)
	}
}

// owner finds the innermost Persist that holds a path, or returns -1.
func (w *Workspace) owner(name string) int {
	found, longest := -1, 0
	for i, p := range w.Definition.Agent.Persist {
		if dir := w.abs(p.Path); driver.Within(dir, name) && len(dir) > longest {
			found, longest = i, len(dir)
		}
	}
	return found
}

func (w *Workspace) scanState(ctx context.Context) (listing, error) {
	s := scanner{w: w, files: listing{}, seen: map[string]bool{}}
	tops := slices.Clone(w.Definition.Agent.State)
	for _, p := range w.Definition.Agent.Persist {
		tops = append(tops, p.Path)
	}
	for _, top := range tops {
		info, err := w.Lstat(ctx, w.abs(top))
		if err == nil {
			err = s.add(ctx, w.abs(top), info)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("list the agent's %s: %w", top, err)
		}
	}
	return s.files, nil
}

type scanner struct {
	w     *Workspace
	files listing
	seen  map[string]bool
}

// add leaves out mounts, whose files are not the agent's, and links to secrets.
func (s scanner) add(ctx context.Context, name string, info sandbox.FileInfo) error {
	if m := s.w.mountAt(name); s.seen[name] || m.Kind != "" && m.Kind != sandbox.MountTmpfs || driver.Within(secretsDir, name) || driver.Within(secretsDir, info.Link) {
		return nil
	}
	if s.seen[name] = true; len(s.seen) > MaxStateFiles {
		return driver.Errorf(sandbox.ErrNoCapacity, "it has more than %d files: name less", MaxStateFiles)
	}
	if info.Mode.IsRegular() || info.Mode.Type() == fs.ModeSymlink {
		s.files[name] = info
	}
	if !info.Mode.IsDir() {
		return nil
	}
	list, err := s.w.ReadDir(ctx, name)
	for _, child := range list {
		if !fs.ValidPath(strings.ToValidUTF8(child.Name, "_")) || child.Name == "." || strings.Contains(child.Name, "/") {
			return invalid("the sandbox lists a bad name, %q", child.Name)
		}
		if err := s.add(ctx, name+"/"+child.Name, child); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return err
}

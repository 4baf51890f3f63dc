package workspace

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
)

// Options say how to make a workspace, as a [Definition] says what.
type Options struct {
	// Backend tells providers apart in a key. Give the URL.
	Backend string
	// Remote says that the sources of host mounts are on another machine.
	Remote bool
	// StateDir holds locks, records and agent state. It defaults to
	// $XDG_STATE_HOME/sandseam, or ~/.local/state/sandseam.
	StateDir string
	// Progress hears of each step. Calls do not overlap.
	Progress func(sandbox.Progress)
	// Warn hears of what is left out unasked, such as a history that holds a hidden path.
	Warn func(text string)
	// Output gets what the setup steps print, as it is. Writes do not overlap.
	Output io.Writer
	Hooks  []Hooks
}

// Hooks take part in making a workspace. Any may be nil. An error fails the
// call, and destroys a sandbox that was being made.
type Hooks struct {
	// Attach runs on each connection, before any command does.
	Attach func(context.Context, *Workspace) error
	// Restore may fill a new sandbox's workspace, and then returns true. That
	// takes the place of the source, of files in the workspace and of setup.
	Restore func(context.Context, *Workspace) (bool, error)
	// Through wraps the source's tree on its way into the sandbox.
	Through func(*Workspace, tree.Source) tree.Source
	// Seeded runs once the source and the files are in, and SetUp once setup has
	// passed. Neither does after a Restore.
	Seeded, SetUp func(context.Context, *Workspace) error
	// Reuse runs after Seeded. It may put in place what an earlier setup made of
	// the same files, and then returns true. That takes the place of setup and SetUp.
	Reuse func(context.Context, *Workspace) (bool, error)
}

// Origin is how a workspace came to be ready.
type Origin string

// The origins of a workspace.
const (
	Created  Origin = "created"
	Restored Origin = "restored"
	Resumed  Origin = "resumed"
)

// A Workspace is a ready sandbox. Commands get the secrets only through it.
// Its own methods must not overlap; the sandbox's may.
type Workspace struct {
	*sandbox.Sandbox
	// Definition has absolute paths. After [Open] it has only secrets and agent state.
	Definition Definition
	// Key is [Definition.Key], which for a kept sandbox also covers what the
	// image's name stood for. It is empty for a sandbox that has no definition.
	Key    string
	Origin Origin
	// Spec is what the backend was asked for. It is empty after a resume.
	Spec sandbox.Spec

	opts    Options
	store   store
	scope   string
	secrets []secretValue
	agent   agentState
	warned  []string
	closers []func(context.Context) error
}

// closeWait bounds the work of Close, which has no context.
const closeWait = 10 * time.Minute

// Setenv sets variables for every later command, without storing them.
func (w *Workspace) Setenv(env map[string]string) { w.Sandbox = w.WithEnv(env) }

// OnClose adds work for [Workspace.Close] and [Workspace.Destroy], and for a
// bootstrap that fails. The last added runs first, while the sandbox still lives.
func (w *Workspace) OnClose(fn func(context.Context) error) { w.closers = append(w.closers, fn) }

// Close saves the agent's state, and closes the sandbox.
func (w *Workspace) Close() error {
	return errors.Join(w.finish(context.Background()), w.Sandbox.Close())
}

// Destroy saves the agent's state, and destroys the sandbox. Caches stay.
func (w *Workspace) Destroy(ctx context.Context) error {
	err := w.finish(ctx)
	if failed := w.Sandbox.Destroy(ctx); failed != nil {
		return errors.Join(err, failed, w.Sandbox.Close())
	}
	w.forget(w.Info().Labels[label])
	return err
}

func (w *Workspace) finish(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, closeWait)
	defer cancel()
	_, err := w.SaveState(ctx)
	closers := w.closers
	w.closers, w.agent = nil, agentState{}
	for _, fn := range slices.Backward(closers) {
		err = errors.Join(err, fn(ctx))
	}
	return err
}

// Move goes on in next, a sandbox that was made from w.Spec to replace w's and
// that has the workspace's files already. It gives next the secrets, the files
// outside the workspace and the agent's saved state, and closes neither sandbox.
func (w *Workspace) Move(ctx context.Context, next *sandbox.Sandbox) error {
	if _, err := w.SaveState(ctx); err != nil {
		return err
	}
	old, agent := w.Sandbox, w.agent
	w.Sandbox = next
	err := first(ctx, w.attach, w.putSecrets, w.putOutside, w.loadState)
	if err != nil {
		w.Sandbox, w.agent = old, agent
	}
	return err
}

func (w *Workspace) attach(ctx context.Context) error {
	if err := w.Definition.checkConfined(); err != nil {
		return err
	}
	w.setSecrets()
	return w.hook(func(h Hooks) hook { return h.Attach })(ctx)
}

type hook = func(context.Context, *Workspace) error

func (w *Workspace) hook(pick func(Hooks) hook) func(context.Context) error {
	return func(ctx context.Context) error {
		for _, hooks := range w.opts.Hooks {
			if fn := pick(hooks); fn != nil {
				if err := fn(ctx, w); err != nil {
					return err
				}
			}
		}
		return nil
	}
}

// first runs steps up to the first error.
func first(ctx context.Context, steps ...func(context.Context) error) error {
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (w *Workspace) step(name string) {
	if w.opts.Progress != nil {
		w.opts.Progress(sandbox.Progress{Step: name})
	}
}

func (w *Workspace) warn(text string) {
	if w.opts.Warn != nil && !slices.Contains(w.warned, text) {
		w.warned = append(w.warned, text)
		w.opts.Warn(text)
	}
}

// abs returns the clean path that a definition's name has in the sandbox.
func (w *Workspace) abs(name string) string {
	return driver.Abs(w.Workspace(), expand(name, cmp.Or(w.Info().Home, usualHome)))
}

// mountAt returns the innermost mount that holds a clean path, if any.
func (w *Workspace) mountAt(name string) (deepest sandbox.Mount) {
	for _, m := range w.Info().Mounts {
		if driver.Within(m.Target, name) && len(m.Target) > len(deepest.Target) {
			deepest = m
		}
	}
	return deepest
}

func (w *Workspace) onHost(name string) bool { return w.mountAt(w.abs(name)).Kind == sandbox.MountHost }

func with(pairs map[string]string, key, value string) map[string]string {
	all := map[string]string{}
	maps.Copy(all, pairs)
	all[key] = value
	return all
}

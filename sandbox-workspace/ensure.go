package workspace

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"reflect"
	"slices"
	"strings"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
)

const (
	// label holds a kept sandbox's key, a dot, and a random text of its own.
	label = "sandseam.workspace"
	// readyFile tells other machines what the record tells this one. It holds
	// the label, which no command can see.
	readyFile = "~/.sandseam-ready"
)

// Ensure resumes the kept sandbox that def's key names, or else makes it. Of
// any number of callers that share a state directory, one makes it and the rest
// wait. With def.Spec.Name, a sandbox of that name and another key is [fs.ErrExist].
func Ensure(ctx context.Context, p *sandbox.Provider, def Definition, opts Options) (*Workspace, error) {
	def.Spec.Keep = true
	w, err := prepare(ctx, p, def, opts)
	if err != nil {
		return nil, err
	}
	name := cmp.Or(def.Spec.Name, "ws-"+w.Key[:20])
	w.Definition.Spec.Name = name
	secrets := slices.DeleteFunc(slices.Clone(def.Spec.Mounts), func(m sandbox.Mount) bool { return m.Kind != sandbox.MountSecret })
	// A resume needs no lock.
	found, r, err := w.find(ctx, p, name, secrets)
	if found != ready {
		unlock, lockErr := w.wait(ctx, name)
		if lockErr != nil {
			return nil, lockErr
		}
		defer unlock()
		if found, r, err = w.find(ctx, p, name, secrets); found == halfMade {
			found, err = absent, w.discard(ctx, p, name)
		}
	}
	switch {
	case found == absent && (err == nil || errors.Is(err, fs.ErrNotExist)):
		return w.make(ctx, p)
	case err != nil:
		return nil, err
	}
	tag := w.Info().Labels[label]
	if !strings.HasPrefix(tag, w.Key+".") {
		err = driver.Errorf(fs.ErrExist, "the sandbox %q was made from another definition or image: remove it, or choose another name", name)
	} else if now := w.Definition.record(true); !reflect.DeepEqual(now, r) {
		err = w.store.write(recordName(tag), now)
	}
	return w.resume(ctx, err)
}

// Create makes a new sandbox from def, which is temporary unless def.Spec.Keep.
// On failure nothing is left. A name that is taken is [fs.ErrExist], unless its
// sandbox was left half-made.
func Create(ctx context.Context, p *sandbox.Provider, def Definition, opts Options) (*Workspace, error) {
	w, err := prepare(ctx, p, def, opts)
	if err != nil {
		return nil, err
	}
	if !def.Spec.Keep {
		return w.make(ctx, p)
	}
	name := cmp.Or(def.Spec.Name, "ws-"+strings.ToLower(rand.Text()[:12]))
	w.Definition.Spec.Name = name
	unlock, err := w.wait(ctx, name)
	if err != nil {
		return nil, err
	}
	defer unlock()
	made, err := w.make(ctx, p)
	if errors.Is(err, fs.ErrExist) && w.Sandbox == nil && w.abandoned(ctx, p, name) && w.discard(ctx, p, name) == nil {
		return w.make(ctx, p)
	}
	return made, err
}

// Open joins any sandbox by name, as [sandbox.Provider.Open] does with secrets.
// One that this machine made from a definition gets that definition's secrets
// again, all but those with a Value function.
func Open(ctx context.Context, p *sandbox.Provider, name string, opts Options, secrets ...sandbox.Mount) (*Workspace, error) {
	w := &Workspace{opts: opts, store: store{opts.StateDir}}
	found, r, err := w.find(ctx, p, name, secrets)
	if found == halfMade {
		unlock, lockErr := w.wait(ctx, name)
		if lockErr != nil {
			return nil, lockErr
		}
		defer unlock()
		found, r, err = w.find(ctx, p, name, secrets)
	}
	if found != ready {
		return nil, err
	}
	w.Key, _, _ = strings.Cut(w.Info().Labels[label], ".")
	w.Definition, w.scope = Definition{Secrets: r.Secrets, Agent: Agent{Persist: r.Persist}}, r.Scope
	w.secrets, err = resolveSecrets(ctx, r.Secrets)
	return w.resume(ctx, err)
}

func prepare(ctx context.Context, p *sandbox.Provider, def Definition, opts Options) (w *Workspace, err error) {
	def = def.complete()
	if err := def.check(); err != nil {
		return nil, err
	}
	w = &Workspace{Definition: def, Key: def.Key(opts.Backend), opts: opts, store: store{opts.StateDir}, scope: def.scope()}
	if w.secrets, err = resolveSecrets(ctx, def.Secrets); err != nil {
		return nil, err
	}
	if images, ok := p.Driver().(driver.ImageResolver); ok && def.Spec.Keep {
		if opts.Progress != nil {
			def.Spec.Progress = opts.Progress
		}
		id, err := images.ResolveImage(ctx, def.Spec)
		if err != nil {
			return nil, fmt.Errorf("find the image: %w", err)
		} else if id != "" {
			w.Key = digest(w.Key, id)
		}
	}
	return w, nil
}

func (w *Workspace) wait(ctx context.Context, name string) (unlock func(), err error) {
	w.step("waiting for another program to make " + name)
	defer w.step("creating the sandbox")
	return w.store.lock(ctx, "sandbox "+name)
}

type finding int

const (
	// absent comes with Open's error, whatever that is.
	absent finding = iota
	// halfMade is by this machine, and is abandoned if the lock is free.
	halfMade
	// unproven may be another machine's work in progress, or hold a user's work.
	unproven
	ready
)

// find leaves w connected if the sandbox is ready, and else says why it is not.
func (w *Workspace) find(ctx context.Context, p *sandbox.Provider, name string, secrets []sandbox.Mount) (found finding, r record, err error) {
	if w.Sandbox, err = p.Open(ctx, name, secrets...); err != nil {
		return absent, r, err
	}
	tag := w.Info().Labels[label]
	if tag == "" {
		return ready, r, nil
	}
	err = w.store.read(recordName(tag), &r)
	switch {
	case err == nil && r.Ready:
		return ready, r, nil
	case err == nil:
		found, err = halfMade, driver.Errorf(sandbox.ErrUnavailable, "the making of %q was cut short: make it again", name)
	case errors.Is(err, fs.ErrNotExist):
		var text bytes.Buffer
		if w.ReadRange(ctx, w.abs(readyFile), 0, int64(len(tag)), &text) == nil && text.String() == tag {
			return ready, record{}, nil
		}
		found, err = unproven, driver.Errorf(sandbox.ErrUnavailable, "%q is not known to be ready: another machine may be making it, so try again, or remove it", name)
	default:
		found = unproven
	}
	return found, r, errors.Join(err, w.Sandbox.Close())
}

// abandoned is asked under the lock. Unlike find, it starts no sandbox.
func (w *Workspace) abandoned(ctx context.Context, p *sandbox.Provider, name string) bool {
	list, _ := p.List(ctx) // then nothing is proven
	return slices.ContainsFunc(list, func(info sandbox.Info) bool {
		var r record
		return info.Name == name && w.store.read(recordName(info.Labels[label]), &r) == nil && !r.Ready
	})
}

func (w *Workspace) discard(ctx context.Context, p *sandbox.Provider, name string) error {
	err := p.Destroy(ctx, name)
	if err == nil && w.Sandbox != nil {
		w.forget(w.Info().Labels[label])
	}
	return err
}

func (w *Workspace) forget(tag string) {
	if file, err := w.store.path(recordName(tag) + ".json"); err == nil && tag != "" {
		_ = os.Remove(file) // one that stays matches no other sandbox
	}
}

func (w *Workspace) resume(ctx context.Context, err error) (*Workspace, error) {
	if w.Origin = Resumed; err == nil {
		err = first(ctx, w.attach, w.putSecrets, w.watchState)
	}
	if err != nil {
		return nil, errors.Join(err, w.Close())
	}
	return w, nil
}

// make creates and bootstraps the sandbox. For a kept one the caller holds the lock.
func (w *Workspace) make(ctx context.Context, p *sandbox.Provider) (*Workspace, error) {
	def, tag := w.Definition, ""
	if w.Sandbox, w.Origin = nil, Created; w.opts.Progress != nil {
		def.Spec.Progress = w.opts.Progress
	}
	if def.Spec.Keep {
		tag = w.Key + "." + rand.Text()
		def.Spec.Labels = with(def.Spec.Labels, label, tag)
		if err := w.store.write(recordName(tag), def.record(false)); err != nil {
			return nil, fmt.Errorf("record the workspace: %w", err)
		}
	}
	if err := w.create(ctx, p, def); err != nil {
		if !errors.Is(err, sandbox.ErrLost) && ctx.Err() == nil {
			w.forget(tag)
		}
		return nil, err
	}
	err := first(ctx, w.attach, w.bootstrap, w.loadState)
	if err = cmp.Or(err, ctx.Err()); err == nil && tag != "" {
		err = w.store.write(recordName(tag), def.record(true))
		if err == nil && !w.onHost(readyFile) {
			_ = w.WriteFile(ctx, w.abs(readyFile), []byte(tag), 0o600) // without it, only other machines are refused
		}
	}
	if err != nil {
		cleanup, cancel := context.WithTimeout(context.WithoutCancel(ctx), closeWait)
		defer cancel()
		if failed := w.Destroy(cleanup); failed != nil {
			err = fmt.Errorf("%w; and %s may be left: %s", err, w.Name(), failed.Error())
		}
		return nil, err
	}
	return w, nil
}

package mock

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sandseam/sandseam/sandbox/driver"
)

// A box is one sandbox. The mock's lock guards it.
type box struct {
	m    *Mock
	spec driver.Spec // without its secrets
	info driver.Info
	user user

	root   *node
	mounts map[string]*mount // by real path

	life      context.Context // ends when the box stops
	end       context.CancelCauseFunc
	destroyed bool
	processes []*process
	busy      int
	lastCall  time.Time
	timers    []*time.Timer
}

const home = "/home/sandbox"

func isSecret(m driver.Mount) bool { return m.Kind == driver.MountSecret }

// newBox accepts any image, platform, limit and network: where nothing runs,
// nothing can get past them.
func newBox(m *Mock, spec driver.Spec) (*box, error) {
	network := driver.NetworkNone
	if spec.Isolation == driver.IsolationNone {
		network = driver.NetworkOpen
	}
	b := &box{m: m, spec: spec, root: newNode(root, fs.ModeDir|0o755), info: driver.Info{
		Name: spec.Name, Keep: spec.Keep, Image: spec.Image, Created: time.Now(), Labels: spec.Labels,
		Workspace: cmp.Or(spec.Workspace, driver.DefaultWorkspace), User: cmp.Or(spec.User, "sandbox"), Home: home,
		Capabilities: driver.Capabilities{
			Isolation: cmp.Or(spec.Isolation, driver.IsolationNamespace), Network: cmp.Or(spec.Network, network),
			MountKinds: []driver.MountKind{driver.MountTmpfs, driver.MountVolume, driver.MountSecret, driver.MountMask},
			Users:      true, Pause: true,
		},
	}}
	b.user = user{1000, 1000}
	if u, ok := parseUser(spec.User); ok {
		b.user = u
	}
	b.spec.Mounts = slices.DeleteFunc(slices.Clone(spec.Mounts), isSecret)
	if err := b.furnish(); err != nil {
		return nil, err
	}
	if err := b.start(slices.DeleteFunc(slices.Clone(spec.Mounts), func(m driver.Mount) bool { return !isSecret(m) })); err != nil {
		return nil, err
	}
	if spec.TTL > 0 {
		b.info.Expires = b.info.Created.Add(spec.TTL)
		b.after(spec.TTL, b.destroy)
	}
	return b, nil
}

// furnish makes what an image would bring.
func (b *box) furnish() error {
	v := b.as(root)
	if err := v.mkdir("/tmp", 0o777|fs.ModeSticky); err != nil {
		return err
	}
	for _, dir := range []string{home, b.info.Workspace} {
		at, err := v.place(dir, true)
		if err != nil {
			return err
		}
		if at.node == nil {
			at.put(newNode(b.user, fs.ModeDir|0o755))
		}
	}
	for _, s := range b.m.seeds {
		owner := v
		if abs := driver.Abs(b.info.Workspace, s.name); driver.Within(b.info.Workspace, abs) || driver.Within(home, abs) {
			owner = b.as(b.user)
		}
		if err := owner.write(driver.WriteRequest{Name: s.name, Mode: 0o644}, []byte(s.content)); err != nil {
			return &fs.PathError{Op: "seed", Path: s.name, Err: err}
		}
	}
	return nil
}

func (b *box) start(secrets []driver.Mount) error {
	mounts := slices.Concat(b.spec.Mounts, secrets)
	for i := range mounts {
		mounts[i].Target = driver.Abs(b.info.Workspace, mounts[i].Target)
	}
	slices.SortStableFunc(mounts, func(a, b driver.Mount) int { return cmp.Compare(a.Target, b.Target) })
	b.mounts = map[string]*mount{}
	for i, m := range mounts {
		if err := b.mount(m); err != nil {
			return &fs.PathError{Op: "mount", Path: m.Target, Err: err}
		}
		mounts[i].Data = nil
	}
	b.info.Mounts, b.info.State = mounts, driver.StateRunning
	b.life, b.end = context.WithCancelCause(context.Background())
	b.lastCall = time.Now()
	if b.spec.IdleTimeout > 0 {
		b.watchIdle(b.life, b.spec.IdleTimeout)
	}
	return nil
}

func (b *box) mount(m driver.Mount) error {
	v := b.as(root)
	top := newNode(b.user, fs.ModeDir|0o755)
	switch m.Kind {
	case driver.MountHost:
		return driver.Errorf(errors.ErrUnsupported, "the mock has no host to mount from: use Seed")
	case driver.MountVolume:
		top = cmp.Or(b.m.volumes[m.Source], top)
		b.m.volumes[m.Source] = top
	case driver.MountSecret:
		top.mode, top.data = 0o400, slices.Clone(m.Data)
	case driver.MountMask:
		if at, err := v.find(m.Target, true); err == nil {
			b.mounts[at.path] = &mount{top: newNode(root, at.node.mode.Type()|0o555), readOnly: true}
		}
		return nil
	}
	v.mounting = true
	at, err := v.place(m.Target, true)
	if err != nil {
		return err
	}
	if at.node == nil {
		at.put(newNode(b.user, top.mode))
	}
	b.mounts[at.path] = &mount{top: top, readOnly: m.ReadOnly || isSecret(m), size: m.Size}
	return nil
}

func (b *box) after(d time.Duration, fn func()) {
	b.timers = append(b.timers, time.AfterFunc(d, func() {
		b.m.mu.Lock()
		defer b.m.mu.Unlock()
		fn()
	}))
}

func (b *box) watchIdle(life context.Context, wait time.Duration) {
	b.after(wait, func() {
		left := b.spec.IdleTimeout - time.Since(b.lastCall)
		switch {
		case life.Err() != nil:
		case b.busy > 0:
			b.watchIdle(life, b.spec.IdleTimeout)
		case left > 0:
			b.watchIdle(life, left)
		case b.info.Keep:
			b.stop()
		default:
			b.destroy()
		}
	})
}

func (b *box) stop() {
	b.info.State = driver.StateStopped
	b.end(ending{driver.Errorf(driver.ErrLost, "the sandbox %q ended during the call", b.info.Name)})
}

func (b *box) destroy() {
	b.stop()
	b.destroyed = true
	for _, t := range b.timers {
		t.Stop()
	}
}

func (b *box) describe() driver.Info {
	info := b.info
	info.Labels, info.Mounts = maps.Clone(info.Labels), slices.Clone(info.Mounts)
	return info
}

type user struct{ uid, gid uint32 }

var root = user{}

func parseUser(name string) (user, bool) {
	if name == "root" {
		return root, true
	}
	u, g, both := strings.Cut(name, ":")
	if !both {
		g = u
	}
	uid, uidErr := strconv.ParseUint(u, 10, 32)
	gid, gidErr := strconv.ParseUint(g, 10, 32)
	return user{uint32(uid), uint32(gid)}, uidErr == nil && gidErr == nil
}

func (b *box) lookupUser(name string) (user, error) {
	if name == "" || name == b.info.User {
		return b.user, nil
	}
	if u, ok := parseUser(name); ok {
		return u, nil
	}
	return user{}, driver.Errorf(fs.ErrInvalid, "unknown user %q: the mock knows root, %s and numbers", name, b.info.User)
}

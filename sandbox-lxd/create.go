package lxd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/spawn"
)

// turns holds, for this machine and for each remote, the creates that are under
// way. In a burst LXD 5.0 stalls for seconds and drops operations.
var turns sync.Map

const concurrentCreates = 2

const createTries = 4

// syncWait lets the server's file helper finish the sync that it begins after
// answering a push. A start that finds it busy waits a whole second.
const syncWait = 50 * time.Millisecond

// undoWait is how long a cancelled Create gives the server to finish a step, so
// that it can be undone. Prune finds what comes of a longer one.
const undoWait = 2 * time.Minute

func (p *provider) Create(ctx context.Context, spec driver.Spec) (driver.Sandbox, error) {
	queue, _ := turns.LoadOrStore(p.api.base, make(chan struct{}, concurrentCreates))
	turn := queue.(chan struct{})
	select {
	case turn <- struct{}{}:
		defer func() { <-turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	spec.Image = cmp.Or(spec.Image, p.opts.Image, DefaultImage)
	plan, err := p.plan(ctx, spec)
	if err != nil {
		return nil, err
	}
	lent := plan.lent != ""
	for shift, tries := true, 1; ; tries++ {
		sb, err := p.attempt(ctx, plan, shift)
		switch {
		case shift && says(err, "idmapping abilities", "shiftfs"):
			// Only a start tells whether the server can shift the owners of a host mount.
			shift = false
		case tries < createTries && err != nil && (says(err, "forkfile") || strings.Contains(err.Error(), "101 but got 404")):
			// In a burst, LXD 5.0 now and then makes an instance whose files it can
			// never reach, or forgets an exec before we connect to it. No command has
			// run there, so another instance takes its place.
		case plan.lent != "" && mayBeTheLoan(err):
			plan.lent = ""
		default:
			if err == nil && lent && plan.lent == "" {
				p.noLoans.Store(true)
			}
			return sb, err
		}
	}
}

// attempt leaves nothing if it fails, but a volume that has been mounted.
func (p *provider) attempt(ctx context.Context, plan *plan, shift bool) (_ driver.Sandbox, err error) {
	r := plan.record
	inst, err := plan.instance(shift)
	if err != nil {
		return nil, err
	}
	// A request that is dropped may still take effect, so steps outlast a cancel.
	steady, release := outlast(ctx, undoWait)
	defer release()
	var volumes []string
	defer func() {
		if err == nil {
			return
		}
		err = cmp.Or(ctx.Err(), err)
		if left := p.remove(steady, r); left != nil && !errors.Is(err, driver.ErrUnavailable) {
			err = fmt.Errorf("%w (and the instance %s may be left: %s)", err, inst.Name, left.Error())
		}
		for _, name := range volumes {
			// One that a container has mounted may hold another sandbox's work by now.
			if v, err := p.api.volume(steady, plan.pool, name, plan.member); err == nil && v.Config["volatile.idmap.last"] == "" {
				_ = p.api.deleteVolume(steady, plan.pool, name, plan.member) // refused while another sandbox has it
			}
		}
	}()
	if volumes, err = p.makeVolumes(steady, plan); err != nil {
		return nil, err
	}
	if err := p.make(ctx, steady, plan, inst); err != nil {
		return nil, err
	}
	b, err := p.find(ctx, r.Name, r.ID)
	if err != nil {
		return nil, err
	}
	if spawn.GoArch(b.Architecture) != plan.arch {
		return nil, driver.Errorf(driver.ErrImage, "the image %q is for %s, and the sandbox for %s: choose another, or set Platform", r.Image, b.Architecture, plan.arch)
	}
	place, err := p.place(b)
	if err != nil {
		return nil, err
	}
	install := func() error { return place.install(ctx) }
	start := func() error { return plan.explainStart(p.api.change(steady, b.Name, "start")) }
	await := func() error { return place.await(ctx, r) }
	settle := func() error { time.Sleep(syncWait); return nil }
	steps := []func() error{install, settle, start, await}
	if b.Type == typeVM { // whose files only its agent reaches
		steps = []func() error{start, await, install}
	} else if plan.lent != "" {
		steps = []func() error{start, await}
	}
	for _, step := range steps {
		if err := step(); err != nil {
			return nil, err
		}
	}
	if err := p.startClock(ctx, plan); err != nil {
		return nil, err
	}
	sb, err := place.enter(ctx, r, plan.spec.Mounts, !r.Keep)
	if err != nil {
		return nil, err
	}
	if len(sb.Info().Mounts) != len(r.Mounts) {
		sb.Client.Close()
		return nil, driver.Errorf(driver.ErrUnavailable, "another program opened %q before it had its secrets: try again", r.Name)
	}
	return sb, nil
}

// startClock makes a TTL count from now, so that fetching and booting use none of it.
func (p *provider) startClock(ctx context.Context, plan *plan) error {
	r := plan.record
	if plan.spec.TTL == 0 {
		return nil
	}
	r.Created = time.Now().Round(0)
	r.Expires = r.Created.Add(plan.spec.TTL)
	return p.api.configure(ctx, prefix+r.Name, config{recordKey: r.Encode()})
}

// outlast returns a context that ends that long after ctx.
func outlast(ctx context.Context, by time.Duration) (context.Context, func()) {
	steady, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(by, cancel) })
	return steady, func() {
		stop()
		cancel()
	}
}

// make has the server make the instance, which may mean fetching its image.
func (p *provider) make(ctx, steady context.Context, plan *plan, inst *newInstance) error {
	id, err := p.api.create(steady, inst, p.opts.Target)
	for done := false; err == nil && !done; {
		var op *operation
		if op, err = p.api.wait(ctx, id, "1"); ctx.Err() != nil {
			_ = p.api.cancel(steady, id) // only a download can be
			_, _ = p.api.wait(steady, id, "-1")
			return ctx.Err()
		}
		if done = op.Status == statusSuccess; err == nil && !done && plan.spec.Progress != nil {
			plan.spec.Progress(progress(plan.record.Image, op.Metadata.Download))
		}
	}
	switch {
	case says(err, "already exists", "unique constraint", "is busy running"): // only an instance of that name can be
		return driver.Errorf(fs.ErrExist, "the name %q is taken, by the instance %s", plan.record.Name, inst.Name)
	case says(err, "image") && !errors.Is(err, driver.ErrNoCapacity):
		return driver.Errorf(driver.ErrImage, "cannot use the image %q (%s): name an alias or fingerprint from \"lxc image list\" or \"incus image list\", or REMOTE:ALIAS", plan.record.Image, err.Error())
	case refused(err):
		return plan.explain(err)
	}
	return err
}

// progress reads the server's text, such as "rootfs: 42% (9.1MB/s)".
func progress(image, download string) driver.Progress {
	before, _, found := strings.Cut(download, "%")
	percent, err := strconv.ParseInt(before[strings.LastIndexByte(before, ' ')+1:], 10, 64)
	if !found || err != nil || percent < 0 || percent >= 100 {
		return driver.Progress{Step: "preparing " + image}
	}
	return driver.Progress{Step: "fetching " + image, Done: percent, Total: 100}
}

// makeVolumes returns the names of those that it made, error or not.
func (p *provider) makeVolumes(ctx context.Context, plan *plan) (made []string, err error) {
	for _, m := range plan.record.Mounts {
		if m.Kind != driver.MountVolume {
			continue
		}
		name := prefix + m.Source
		volume, err := p.api.volume(ctx, plan.pool, name, plan.member)
		if errors.Is(err, fs.ErrNotExist) {
			err = p.api.createVolume(ctx, plan.pool, name, plan.member, config{recordKey: `{"format":1}`})
			if err == nil {
				made = append(made, name)
				continue
			}
			if says(err, "already exists", "unique constraint") {
				volume, err = p.api.volume(ctx, plan.pool, name, plan.member)
			}
		}
		if err != nil {
			return made, fmt.Errorf("cannot make the volume %q: %w", m.Source, err)
		}
		if volume.Config[recordKey] == "" {
			return made, driver.Errorf(fs.ErrExist, "the pool %q has a volume %s that sandseam did not make: use another name", plan.pool, name)
		}
	}
	return made, nil
}

// explain classes the refusal of an instance that was planned in good faith.
func (p *plan) explain(err error) error {
	missing := slices.IndexFunc(p.record.Mounts, func(m driver.Mount) bool {
		return m.Kind == driver.MountHost && says(err, "missing source") && strings.Contains(err.Error(), strconv.Quote(m.Source))
	})
	switch {
	case missing >= 0:
		return driver.Errorf(fs.ErrNotExist, "cannot mount %s: the server's machine has no such file or directory", p.record.Mounts[missing].Source)
	case errors.Is(err, driver.ErrNoCapacity) || errors.Is(err, driver.ErrUnavailable) || !refused(err):
		return err
	case says(err, "forbidden", "not allowed"):
		return unsupported("the project does not allow this sandbox (%s): ask for less, or change the project's restrictions", err.Error())
	case p.record.Isolation == driver.IsolationVM && says(err, "not supported", "not operational"):
		return unsupported("the server cannot run VMs (%s): install QEMU there and enable KVM, or use the isolation \"container\"", err.Error())
	}
	return fmt.Errorf("the server refused the instance: %w", err)
}

func (p *plan) explainStart(err error) error {
	switch {
	case err == nil:
		return nil
	case p.mapped != "" && says(err, "forkstart"):
		return unsupported("the server could not map the owner of a writable mount (%s): %s, and restart it", err.Error(), p.mapped)
	case !p.held && says(err, "forkstart"):
		return driver.Errorf(driver.ErrImage, "the image %q did not boot (%s): check that it has /sbin/init", p.record.Image, err.Error())
	}
	return p.explain(err)
}

func unsupported(format string, args ...any) error {
	return driver.Errorf(errors.ErrUnsupported, format, args...)
}

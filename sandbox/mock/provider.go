package mock

import (
	"context"
	"io/fs"
	"maps"
	"slices"

	"github.com/sandseam/sandseam/sandbox/driver"
)

type provider struct{ m *Mock }

// locked records a call and then makes it with the mock's lock held.
func (m *Mock) locked(ctx context.Context, call Call, fn func() error) error {
	if err := m.record(ctx, &call); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return fn()
}

func (m *Mock) find(name string) (*box, error) {
	if b := m.boxes[name]; b != nil && !b.destroyed {
		return b, nil
	}
	return nil, driver.Errorf(fs.ErrNotExist, "there is no sandbox %q", name)
}

func (m *Mock) living() []*box {
	var boxes []*box
	for _, name := range slices.Sorted(maps.Keys(m.boxes)) {
		if b := m.boxes[name]; !b.destroyed {
			boxes = append(boxes, b)
		}
	}
	return boxes
}

func (p provider) Create(ctx context.Context, spec driver.Spec) (sb driver.Sandbox, err error) {
	err = p.m.locked(ctx, Call{Op: OpCreate, Sandbox: spec.Name, Spec: spec}, func() error {
		if _, err := p.m.find(spec.Name); err == nil {
			return driver.Errorf(fs.ErrExist, "there is already a sandbox %q", spec.Name)
		}
		b, err := newBox(p.m, spec)
		if err != nil {
			return err
		}
		p.m.boxes[spec.Name] = b
		sb = b.connect(!spec.Keep)
		return nil
	})
	return sb, err
}

func (p provider) Open(ctx context.Context, name string, secrets []driver.Mount) (sb driver.Sandbox, err error) {
	err = p.m.locked(ctx, Call{Op: OpOpen, Sandbox: name}, func() error {
		b, err := p.m.find(name)
		if err != nil {
			return err
		}
		if b.info.State == driver.StateStopped {
			if !b.info.Keep {
				return driver.Errorf(fs.ErrNotExist, "the temporary sandbox %q has ended", name)
			}
			if err := b.start(secrets); err != nil {
				return err
			}
		}
		sb = b.connect(false)
		return nil
	})
	return sb, err
}

func (p provider) List(ctx context.Context) (list []driver.Info, err error) {
	err = p.m.locked(ctx, Call{Op: OpList}, func() error {
		for _, b := range p.m.living() {
			list = append(list, b.describe())
		}
		return nil
	})
	return list, err
}

func (p provider) Destroy(ctx context.Context, name string) error {
	return p.m.locked(ctx, Call{Op: OpDestroy, Sandbox: name}, func() error {
		b, err := p.m.find(name)
		if err == nil {
			b.destroy()
		}
		return err
	})
}

func (p provider) Prune(ctx context.Context, limit int) (report driver.PruneReport, err error) {
	err = p.m.locked(ctx, Call{Op: OpPrune}, func() error {
		for _, b := range p.m.living() {
			item := driver.PruneItem{Name: b.info.Name}
			switch {
			case b.info.Keep:
				item.Reason = "it is kept"
			case b.info.State != driver.StateStopped:
				item.Reason = "it is in use"
			case len(report.Removed) >= limit:
				item.Reason = "this sweep reached its limit"
			default:
				b.destroy()
				item.Reason = "it is temporary and has stopped"
				report.Removed = append(report.Removed, item)
				continue
			}
			report.Kept = append(report.Kept, item)
		}
		return nil
	})
	return report, err
}

func (provider) Close() error { return nil }

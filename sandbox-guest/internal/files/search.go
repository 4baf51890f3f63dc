//go:build linux

package files

import (
	"context"

	"github.com/sandseam/sandseam/sandbox-guest/internal/search"
	"github.com/sandseam/sandseam/sandbox-guest/internal/watch"
	"github.com/sandseam/sandseam/sandbox/driver"
)

// Glob implements [driver.Search].
func (f *Files) Glob(ctx context.Context, req driver.GlobRequest) (res driver.GlobResult, err error) {
	err = f.search(ctx, req.Dir, func(root string) error {
		res, err = search.Glob(ctx, root, req)
		return err
	})
	return res, err
}

// Grep implements [driver.Search].
func (f *Files) Grep(ctx context.Context, req driver.GrepRequest) (res driver.GrepResult, err error) {
	u, err := f.users.Find(req.Dir.User)
	if err != nil {
		return res, err
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	worker := func(work func()) {
		ran := false
		err := u.Do(func() error {
			ran = true
			work()
			return nil
		})
		if !ran {
			fail(err)
			work() // it finds the search cancelled, and only winds down
		}
	}
	err = f.search(ctx, req.Dir, func(root string) error {
		res, err = search.Grep(ctx, root, req, worker)
		return err
	})
	return res, err
}

// Watch implements [driver.Search].
func (f *Files) Watch(ctx context.Context, req driver.WatchRequest, fn func(driver.Event) error) error {
	return f.as(req.Dir, func(root string) error { return watch.Watch(ctx, root, req, fn) })
}

func (f *Files) search(ctx context.Context, dir driver.Path, fn func(root string) error) error {
	select {
	case f.searching <- struct{}{}:
		defer func() { <-f.searching }()
		return f.as(dir, fn)
	case <-ctx.Done():
		return ctx.Err()
	}
}

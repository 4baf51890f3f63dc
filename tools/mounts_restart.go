package tools

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
)

const wholeGate = math.MaxInt64

// gated makes a call and a restart wait for each other.
func (m *mounter) gated(call func(context.Context, json.RawMessage) Result) func(context.Context, json.RawMessage) Result {
	return func(ctx context.Context, args json.RawMessage) Result {
		if err := m.gate.Acquire(ctx, 1); err != nil {
			return errorResult(err)
		}
		defer m.gate.Release(1)
		return call(ctx, args)
	}
}

// holding calls fn while it holds that much of the gate.
func holding[T any](ctx context.Context, m *mounter, weight int64, fn func() (T, error)) (v T, err error) {
	if err := m.gate.Acquire(ctx, weight); err != nil {
		return v, err
	}
	defer m.gate.Release(weight)
	return fn()
}

// defineChange adds a tool that plans a change, has it approved, and makes it.
func defineChange[A any](m *mounter, name, description string, openWorld bool, plan func(context.Context, A) (change, error)) {
	type approvedKey struct{}
	define(m.box, definition[A]{
		name: name, description: description, hints: Hints{Destructive: true, Idempotent: true, OpenWorld: openWorld},
		check: func(ctx context.Context, args *A) (Request, error) {
			c, err := holding(ctx, m, 1, func() (change, error) { return plan(ctx, *args) })
			*ctx.Value(approvedKey{}).(*planning) = planning{c.request.Question, err}
			return c.request, err
		},
		run: func(ctx context.Context, args A) (Result, error) {
			return holding(ctx, m, wholeGate, func() (Result, error) {
				// The host, the sandbox and its mounts may have changed during the question.
				planned := ctx.Value(approvedKey{}).(*planning)
				c, err := plan(ctx, args)
				if planned.err = err; err != nil {
					return Result{}, err
				}
				if c.request.Question != planned.question {
					return Result{}, errors.New("what the arguments name has changed since it was approved, so nothing was done")
				}
				said, err := m.restart(ctx, c.grants)
				if err != nil {
					return Result{}, fmt.Errorf("the mounts are unchanged, and the sandbox and its files are as they were: %w", err)
				}
				return textResult(c.done + "\n" + said), nil
			})
		},
	})
	tool := &m.box.tools[len(m.box.tools)-1]
	call := tool.Call
	tool.Call = func(ctx context.Context, args json.RawMessage) Result {
		var planned planning
		res := call(context.WithValue(ctx, approvedKey{}, &planned), args)
		if already, ok := errors.AsType[unchanged](planned.err); ok {
			return textResult(string(already) + " Nothing was changed.")
		}
		return res
	}
}

// A planning is what came of planning one call's change.
type planning struct {
	question string
	err      error
}

// restart replaces the sandbox with one that has those grants, and says what was
// kept. Until the last step it only reads the old one.
func (m *mounter) restart(ctx context.Context, grants []grant) (said string, err error) {
	old := m.box.sandbox()
	spec, err := m.specWith(old.Info(), grants)
	if err != nil {
		return "", err
	}
	report(ctx, Progress{Message: "making the new sandbox", Done: 1, Total: 3})
	next, err := m.Provider.Create(ctx, spec)
	if err != nil {
		return "", err
	}
	report(ctx, Progress{Message: "copying the workspace", Done: 2, Total: 3})
	if err := carry(ctx, old, next); err != nil {
		return "", errors.Join(err, next.Close())
	}
	if m.Adopt != nil {
		view, err := m.Adopt(ctx, next)
		if err != nil {
			return "", errors.Join(err, next.Close())
		}
		next = view
	}
	m.box.swap(next)
	m.mu.Lock()
	m.grants = grants
	m.mu.Unlock()
	m.restarts++

	said = "The sandbox was restarted. Kept: the workspace, the files of other mounts, and the shell's directory, variables and functions. " +
		"Not kept: background jobs and other processes, and all other files, such as temporary files, installed packages and the home directory."
	if err := old.Destroy(context.WithoutCancel(ctx)); err != nil {
		said += fmt.Sprintf("\nThe old sandbox could not be destroyed: %v", errors.Join(err, old.Close()))
	}
	return said, nil
}

func (m *mounter) specWith(old sandbox.Info, grants []grant) (sandbox.Spec, error) {
	spec := m.Spec
	spec.Mounts, spec.Progress = slices.Clone(spec.Mounts), nil
	for _, g := range grants {
		if g.Kind == sandbox.MountHost {
			if dir, err := m.project(g.Source); err != nil || dir != g.Source {
				return spec, fmt.Errorf("the project %q has been moved or replaced on the host: remove its mount first", g.Source)
			}
		}
		spec.Mounts = append(spec.Mounts, g.Mount)
	}
	// For a moment there are two, so the name cannot stay.
	if spec.Name != "" {
		suffix := fmt.Sprint("-", m.restarts+2)
		spec.Name = strings.TrimRight(spec.Name[:min(len(spec.Name), maxMountName-len(suffix))], "-") + suffix
	}
	if !old.Expires.IsZero() {
		if spec.TTL = time.Until(old.Expires); spec.TTL <= 0 {
			return spec, driver.Errorf(sandbox.ErrUnavailable, "the sandbox has expired")
		}
	}
	return spec, nil
}

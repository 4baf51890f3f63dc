package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/sandseam/sandseam/sandbox"
	egress "github.com/sandseam/sandseam/sandbox-egress"
	workspace "github.com/sandseam/sandseam/sandbox-workspace"
	"github.com/sandseam/sandseam/sandbox-workspace/config"
)

const (
	// rulesPoll is how soon a client follows a change of the saved rules.
	rulesPoll = 100 * time.Millisecond
	// maxWarnings bounds the refusals that are printed. The audit log has all.
	maxWarnings = 20
)

// An outlet is this program's proxy for one sandbox. Its gate is nil if there is none.
type outlet struct {
	app  *app
	gate *egress.Gate
	// extra are rules for this program alone, beside the saved ones.
	extra egressRules
	// lasting is [egress.Options.DetachToPort].
	lasting bool
	stops   []func()
}

func (o *outlet) close() {
	for _, stop := range slices.Backward(o.stops) {
		stop()
	}
}

// start makes the gate.
func (o *outlet) start(saved egressRules) error {
	rules := saved.with(o.extra)
	policy, err := rules.policy()
	if err != nil {
		return err
	}
	opts := egress.Options{Policy: policy, DetachToPort: o.lasting, Remedy: func(rule string) string { return "add --allow " + rule }}
	if rules.AuditLog != "" {
		f, err := os.OpenFile(rules.AuditLog, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
		if err != nil {
			return fmt.Errorf("the audit log: %w", err)
		}
		o.stops, opts.Audit = append(o.stops, func() { f.Close() }), slog.New(slog.NewJSONHandler(f, nil))
	}
	if o.gate, err = egress.New(opts); err != nil {
		return err
	}
	told, end := map[string]bool{}, "\n"
	if isTerminal(os.Stderr) {
		end = "\r\n" // it may be raw
	}
	o.stops = append(o.stops, o.gate.WatchRefusals(func(text string) {
		if told[text] || len(told) > maxWarnings {
			return
		}
		if told[text] = true; len(told) > maxWarnings {
			text = "more egress was refused: --audit-log records all of it"
		}
		fmt.Fprint(o.app.stderr, "sandseam: ", printable(text), end)
	}))
	return nil
}

// follow keeps the gate to what file says. What cannot be read is not allowed.
func (o *outlet) follow(file rulesFile, last egressRules) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	wg.Go(func() {
		for tick := time.Tick(rulesPoll); ; {
			select {
			case <-ctx.Done():
				return
			case <-tick:
			}
			saved, err := file.read()
			if saved.equal(last) {
				continue
			}
			policy, unread := saved.with(o.extra).policy()
			if last = saved; err != nil || policy.Validate() != nil {
				policy, unread = egress.Policy{}, errors.Join(err, policy.Validate())
			}
			if err := errors.Join(unread, o.gate.SetPolicy(policy)); err != nil {
				o.app.warn("the egress rules have changed, and not all can be used: %v", err)
			}
		}
	})
	return func() {
		cancel()
		wg.Wait()
	}
}

// configure starts the proxy that cfg asks for, and adds the hook that saves its rules.
func (o *outlet) configure(cfg *config.Config, opts *workspace.Options) error {
	rules := rulesOf(cfg.Egress)
	for _, s := range cfg.Settings {
		if s.File == "" || s.Key != "egress.allow" && s.Key != "egress.deny" {
			continue
		}
		if err := (egress.Policy{Allow: []string{s.Value}}).Validate(); err != nil {
			return fmt.Errorf("%s: %w", s.Place(), err)
		}
	}
	if cfg.Definition.Spec.Network == sandbox.NetworkOpen && (rules.opens() || len(rules.Deny) > 0) {
		return errors.New("egress rules cannot hold in an open network: leave out one or the other (sandseam config shows where each is set)")
	}
	err := egress.Policy{Deny: rules.Deny}.Validate()
	if err == nil && rules.opens() {
		err = o.start(rules)
	}
	var followed *rulesFile
	unfollow := func() {}
	o.stops = append(o.stops, func() { unfollow() })
	opts.Hooks = append(opts.Hooks, workspace.Hooks{Attach: func(_ context.Context, w *workspace.Workspace) (err error) {
		file := rulesFileOf(w.Info())
		switch {
		case rules.equal(egressRules{}):
			return file.Remove() // a resumed sandbox may have had some
		case !w.Info().Keep:
			w.OnClose(func(context.Context) error {
				unfollow()
				return file.Remove()
			})
		}
		unfollow()
		if followed != nil {
			// The sandbox replaces another, whose rules may have changed.
			if rules, err = followed.read(); err != nil {
				return err
			}
		}
		if err = file.Write(rules); err == nil && o.gate != nil {
			followed, unfollow = &file, o.follow(file, rules)
		}
		return err
	}})
	return err
}

func (o *outlet) wrap(p *sandbox.Provider) *sandbox.Provider {
	if o.gate == nil {
		return p
	}
	return o.gate.Wrap(p)
}

// recall gives a sandbox that p opens the rules that were saved for it.
func (o *outlet) recall(p *sandbox.Provider) *sandbox.Provider {
	return egress.Select(p, func(info sandbox.Info) (*egress.Gate, error) {
		if o.gate != nil {
			return o.gate, nil // it is opened again after a wait
		}
		file := rulesFileOf(info)
		saved, err := file.read()
		if missing := errors.Is(err, fs.ErrNotExist); err != nil && !missing {
			return nil, err
		} else if !saved.with(o.extra).opens() && len(o.extra.Deny) == 0 {
			return nil, nil
		}
		if err := o.start(saved); err != nil {
			return nil, err
		}
		o.stops = append(o.stops, o.follow(file, saved))
		return o.gate, nil
	})
}

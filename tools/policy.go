package tools

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
)

// Options configures a [Toolbox]. The zero value allows all work inside the
// sandbox, and nothing that widens it.
type Options struct {
	// Allow, Ask and Deny are rules: a tool's name, "*" for every tool, or a name
	// and a pattern, as in "bash(git push)" and "write(.github)". The first of
	// these that matches decides: Deny, Ask with a pattern, Allow with a pattern,
	// Ask, Allow. They guard against mistakes; the sandbox is the wall.
	Allow, Ask, Deny []string
	// ReadOnly refuses every call that could change anything, and so all of bash.
	ReadOnly bool
	// Asker puts questions to a person. Without one, the answer is no.
	Asker Asker
	// Mounts lets the model change the sandbox's mounts.
	Mounts MountOptions
	// Checkpoints adds the tools checkpoint, rollback and diff.
	Checkpoints Checkpoints
	// Egress, if the sandbox has any, has its refusals told in the results of bash and job_read.
	Egress Egress
}

// A Request is a valid call that awaits approval.
type Request struct {
	Tool string
	// Command is the shell text that the call would run.
	Command string
	// Paths are the files or directories that it names, absolute and clean.
	Paths []string
	// Changes is whether it may change anything, and Widens whether it gives the
	// sandbox more than it had.
	Changes, Widens bool
	// Question is one plain sentence that asks a person for it.
	Question string

	// beyondPaths means that Paths do not say what is granted, so that no
	// pattern can allow it.
	beyondPaths bool
}

// An Asker shows req.Question to a person, and reports whether they said yes.
// The request holds no value of a secret. Calls may overlap.
type Asker func(ctx context.Context, req Request) (bool, error)

type askerKey struct{}

// WithAsker returns a context whose calls use ask in place of [Options.Asker].
func WithAsker(ctx context.Context, ask Asker) context.Context {
	return context.WithValue(ctx, askerKey{}, ask)
}

// policy is the state of approvals and mounts.
type policy struct {
	allow, ask, deny rules
	mounts           *mounter
}

// setUpPolicy checks the options. New calls it last, after it defined the other tools.
func (b *Toolbox) setUpPolicy() (err error) {
	p := &b.policy
	if p.mounts, err = newMounter(b); err != nil {
		return err
	}
	var errs [3]error
	p.allow, errs[0] = b.parseRules(b.opts.Allow)
	p.ask, errs[1] = b.parseRules(b.opts.Ask)
	p.deny, errs[2] = b.parseRules(b.opts.Deny)
	if err := cmp.Or(errs[:]...); err != nil {
		return err
	}
	for _, r := range p.allow {
		if r.tool != anyTool && p.deny.name(r.tool) != nil {
			return fmt.Errorf("the rule to allow %q can never apply, since a deny rule comes first: to allow only some calls, make that an ask rule", r.text)
		}
	}
	return nil
}

// approve returns why a request may not go ahead, or nil.
func (b *Toolbox) approve(ctx context.Context, req Request) error {
	if b.opts.ReadOnly && (req.Changes || req.Widens || req.Command != "" || !b.tool(req.Tool).Hints.ReadOnly) {
		return fmt.Errorf("refused: the tools are in read-only mode, and %s could change something; use read, list, glob and grep", req.Tool)
	}
	why, err := b.policy.judge(&subject{Request: req, workspace: b.sandbox().Workspace()})
	if why == "" || err != nil {
		return err
	}
	ask, _ := ctx.Value(askerKey{}).(Asker)
	if ask == nil {
		ask = b.opts.Asker
	}
	if ask == nil {
		return fmt.Errorf("refused: this needs the user's approval, because %s, and there is nobody to ask", why)
	}
	if req, err = b.forPerson(ctx, req); err != nil {
		return err
	}
	switch yes, err := ask(ctx, req); {
	case err != nil:
		return fmt.Errorf("refused: this needs the user's approval, because %s, and asking failed: %w", why, err)
	case !yes:
		return errors.New("refused: the user did not approve this; do not try it another way")
	}
	return ctx.Err()
}

func (b *Toolbox) tool(name string) Tool {
	if i := slices.IndexFunc(b.tools, func(t Tool) bool { return t.Name == name }); i >= 0 {
		return b.tools[i]
	}
	return Tool{}
}

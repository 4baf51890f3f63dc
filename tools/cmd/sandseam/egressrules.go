package main

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sandseam/sandseam/sandbox"
	egress "github.com/sandseam/sandseam/sandbox-egress"
	workspace "github.com/sandseam/sandseam/sandbox-workspace"
	"github.com/sandseam/sandseam/sandbox-workspace/config"
)

// egressFlags say what a sandbox with no network may reach.
type egressFlags struct {
	allow, deny, bind []string
	auditLog          string
}

func (f *egressFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringArrayVar(&f.allow, "allow", nil, "let it reach `HOST`[:PORT], *.DOMAIN, a range, or a preset such as @npm")
	flags.StringArrayVar(&f.deny, "deny", nil, "refuse a `HOST`, wildcard or range, whatever allows it")
	flags.StringArrayVar(&f.bind, "bind-secret", nil, "let it use a secret that it cannot read, from a variable or a file: `NAME[:FILE]=HOST,...`")
	flags.StringVar(&f.auditLog, "audit-log", "", "append each decision on egress to `FILE`")
	var presets []string
	for name := range egress.Presets() {
		presets = append(presets, "@"+name)
	}
	slices.Sort(presets)
	completeWith(cmd, "allow", presets...)
}

func splitCommas(words []string) (all []string) {
	for _, word := range words {
		for part := range strings.SplitSeq(word, ",") {
			all = append(all, strings.TrimSpace(part))
		}
	}
	return all
}

func (f *egressFlags) build() (e config.Egress, err error) {
	e.Allow, e.Deny = splitCommas(f.allow), splitCommas(f.deny)
	for _, text := range f.bind {
		b, err := egress.ParseBinding(text)
		if err != nil {
			return e, fmt.Errorf("bad --bind-secret: %w", err)
		}
		e.Secrets = append(e.Secrets, config.BoundSecret(b))
	}
	if f.auditLog != "" {
		e.AuditLog, err = filepath.Abs(f.auditLog)
	}
	return e, cmp.Or(err, egress.Policy{Allow: e.Allow, Deny: e.Deny}.Validate())
}

// egressRules are a policy with its secrets by reference, as it is saved.
type egressRules struct {
	Allow    []string         `json:"allow,omitempty"`
	Deny     []string         `json:"deny,omitempty"`
	Secrets  []egress.Binding `json:"secrets,omitempty"`
	AuditLog string           `json:"auditLog,omitempty"`
}

func rulesOf(e config.Egress) egressRules {
	r := egressRules{Allow: e.Allow, Deny: e.Deny, AuditLog: e.AuditLog}
	for _, s := range e.Secrets {
		r.Secrets = append(r.Secrets, egress.Binding(s))
	}
	return r
}

func (r egressRules) opens() bool                  { return len(r.Allow)+len(r.Secrets) > 0 }
func (r egressRules) equal(other egressRules) bool { return reflect.DeepEqual(r, other) }

// without drops the rules and the secrets that have those names.
func (r egressRules) without(names ...string) egressRules {
	named := func(name string) bool { return slices.Contains(names, name) }
	r.Allow, r.Deny = slices.DeleteFunc(slices.Clone(r.Allow), named), slices.DeleteFunc(slices.Clone(r.Deny), named)
	r.Secrets = slices.DeleteFunc(slices.Clone(r.Secrets), func(b egress.Binding) bool { return named(b.Name) })
	return r
}

// with adds more, whose secrets replace those of the same name.
func (r egressRules) with(more egressRules) egressRules {
	union := func(list, more []string) []string {
		return slices.Compact(slices.Sorted(slices.Values(slices.Concat(list, more))))
	}
	kept := slices.DeleteFunc(slices.Clone(r.Secrets), func(b egress.Binding) bool {
		return slices.ContainsFunc(more.Secrets, func(other egress.Binding) bool { return other.Name == b.Name })
	})
	return egressRules{union(r.Allow, more.Allow), union(r.Deny, more.Deny), append(kept, more.Secrets...), cmp.Or(more.AuditLog, r.AuditLog)}
}

// policy reads the secrets. Beside an error, it has those that could be read.
func (r egressRules) policy() (p egress.Policy, failed error) {
	p = egress.Policy{Allow: r.Allow, Deny: r.Deny}
	for _, b := range r.Secrets {
		if secret, err := b.Secret(); err != nil {
			failed = errors.Join(failed, err)
		} else {
			p.Secrets = append(p.Secrets, secret)
		}
	}
	return p, failed
}

// A rulesFile holds one sandbox's rules. It is on this machine and not in a
// label, where the sandbox or its server could name any host and any secret.
type rulesFile struct{ workspace.Note }

func rulesFileOf(info sandbox.Info) rulesFile { return rulesFile{workspace.NoteOn("", "egress", info)} }

// forgetRules deletes the rules of a sandbox that is gone. The listing is one from before that.
func forgetRules(known []sandbox.Info, name string) {
	for _, info := range known {
		if info.Name == name {
			_ = rulesFileOf(info).Remove() // those that stay match no other sandbox
		}
	}
}

func (f rulesFile) read() (r egressRules, err error) {
	if err := f.Read(&r); err != nil {
		return egressRules{}, err
	}
	return r, nil
}

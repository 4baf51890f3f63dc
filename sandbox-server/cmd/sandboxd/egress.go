package main

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"

	egress "github.com/sandseam/sandseam/sandbox-egress"
	server "github.com/sandseam/sandseam/sandbox-server"
	"github.com/sandseam/sandseam/sandbox/wire/httpapi"
)

// egressPolicy is the operator's. It implements [server.Egress].
type egressPolicy struct {
	// usual is for a sandbox with no rules of its own, and askable is what such rules can add.
	usual    egress.Policy
	askable  []string
	bindings []string
	limit    egress.Policy
}

func (p *egressPolicy) flags(repeated func(name, usage string, add func(string))) {
	into := func(list *[]string) func(string) { return func(value string) { *list = append(*list, value) } }
	repeated("allow", "let every sandbox that has no egress rules of its own reach this `host`, wildcard, range or @preset", into(&p.usual.Allow))
	repeated("bind-secret", "let those sandboxes use a secret that they cannot read: `NAME[:FILE]=HOST,...`", into(&p.bindings))
	repeated("allow-egress", "let a sandbox's own egress rules name this `host`, wildcard, range or @preset; * for all that is public", into(&p.askable))
	repeated("deny", "refuse egress to this `host`, wildcard or range, whatever allows it", into(&p.limit.Deny))
}

// install reads the secrets, and gives opts the policy if it allows anything.
func (p *egressPolicy) install(opts *server.Options) error {
	p.limit.Allow = slices.Concat(p.askable, p.usual.Allow)
	for _, text := range p.bindings {
		binding, err := egress.ParseBinding(text)
		if err != nil {
			return fmt.Errorf("--bind-secret: %w", err)
		}
		secret, err := binding.Secret()
		if err != nil {
			return fmt.Errorf("--bind-secret: %w", err)
		}
		if i := slices.IndexFunc(opts.Policy.Mounts, func(m server.HostPath) bool { return exposes(m.Path, binding.File) }); i >= 0 {
			return fmt.Errorf("--allow-mount %s would let a sandbox read the file of the secret %s: move the file, or take the value from a variable", opts.Policy.Mounts[i].Path, binding.Name)
		}
		p.usual.Secrets, p.limit.Allow = append(p.usual.Secrets, secret), append(p.limit.Allow, secret.Hosts...)
	}
	if len(p.limit.Allow) > 0 {
		opts.Egress = p
	}
	_, err := egress.New(egress.Options{Policy: p.usual, Limit: &p.limit})
	return err
}

// exposes reports whether a sandbox that mounts source has file, if there is one.
func exposes(source, file string) bool {
	if file == "" || source == server.Any {
		return file != ""
	}
	mounted, _ := os.Stat(source)
	file, err := filepath.EvalSymlinks(file)
	for last := ""; err == nil && file != last; last, file = file, filepath.Dir(file) {
		if info, _ := os.Stat(file); os.SameFile(info, mounted) {
			return true
		}
	}
	return false
}

func (p *egressPolicy) Gate(rules *httpapi.Egress, audit *slog.Logger) (server.Gate, error) {
	opts := egress.Options{Policy: p.usual, Limit: &p.limit, Audit: audit, Remedy: func(rule string) string {
		return `add "` + rule + `" to "allow" in the sandbox's egress rules`
	}}
	if rules != nil {
		opts.Policy = tenantsPolicy(*rules)
	} else if len(p.usual.Allow)+len(p.usual.Secrets) == 0 {
		return nil, nil
	}
	g, err := egress.New(opts)
	if err != nil {
		return nil, err
	}
	return gate{g}, nil
}

type gate struct{ *egress.Gate }

func (g gate) Set(rules httpapi.Egress) error { return g.SetPolicy(tenantsPolicy(rules)) }

func tenantsPolicy(rules httpapi.Egress) egress.Policy {
	p := egress.Policy{Allow: rules.Allow, Deny: rules.Deny}
	for _, s := range rules.Secrets {
		p.Secrets = append(p.Secrets, egress.Secret(s))
	}
	return p
}

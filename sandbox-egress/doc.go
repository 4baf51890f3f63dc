// Package egress lets a sandbox with no network reach the hosts on a list, and
// use secrets that never enter it.
//
//	gate, err := egress.New(egress.Options{Policy: egress.Policy{
//		Allow:   []string{"@npm", "*.example.com:443"},
//		Secrets: []egress.Secret{{Name: "GH_TOKEN", Value: token, Hosts: []string{"api.github.com"}}},
//	}})
//	sb, err := gate.Wrap(provider).Create(ctx, sandbox.Spec{})
//
// A port on the sandbox's loopback leads to a proxy in this program, and each
// command gets the variables that name it. The sandbox has no other way out, so
// once this program has gone it has none at all.
package egress

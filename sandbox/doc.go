// Package sandbox gives a program a confined place to run commands and change
// files, with the same behaviour on every backend.
//
// Get a [Provider] from a backend's New function or from [OpenProvider], and a
// [Sandbox] from [Provider.Create]:
//
//	p, err := local.New(local.Options{})
//	defer p.Close()
//	sb, err := p.Create(ctx, sandbox.Spec{})
//	defer sb.Close()
//	res, err := sb.Run(ctx, sandbox.Cmd{Script: "echo hello"})
//
// Package seed fills a workspace, and package mock stands in for a backend in
// tests. To write a backend, see packages driver, spawn and sandboxtest.
package sandbox

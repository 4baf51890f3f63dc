// Package workspace turns a definition of what a project needs into a ready
// sandbox on any backend, and gets the same one back next time.
//
//	w, err := workspace.Ensure(ctx, p, workspace.Definition{
//		Source: workspace.Source{Dir: "."},
//		Hide:   []string{".env"},
//		Setup:  []workspace.Step{{"npm ci"}},
//	}, workspace.Options{})
//	defer w.Close()
//	res, err := w.Run(ctx, sandbox.Cmd{Script: "npm test"})
//
// [Ensure] resumes or creates, [Create] always creates, and [Open] joins by name.
// Package config reads a [Definition] from files.
package workspace

package workspace

import "github.com/sandseam/sandseam/sandbox"

// Forget deletes this machine's record of a sandbox that was destroyed through
// its provider. The listing is one from before that.
func Forget(listing []sandbox.Info, name string, opts Options) {
	for _, info := range listing {
		if info.Name == name {
			(&Workspace{store: store{opts.StateDir}}).forget(info.Labels[label])
		}
	}
}

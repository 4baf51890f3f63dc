package tools

import (
	"slices"
	"sync"
)

// Egress is a sandbox's limited way to the network. An *egress.Gate is one.
type Egress interface {
	// WatchRefusals calls fn with the text of each refusal, until stop is called.
	WatchRefusals(fn func(text string)) (stop func())
}

// maxRefusals is the most that one result tells.
const maxRefusals = 5

// refusals are those that the model has yet to hear of. Most programs show only
// a 403, which names neither the host nor the rule.
type refusals struct {
	mu    sync.Mutex
	texts []string
	more  bool
}

func (b *Toolbox) watchEgress() {
	if b.opts.Egress == nil {
		return
	}
	stop := b.opts.Egress.WatchRefusals(b.refusals.add)
	b.onClose(func() error {
		stop()
		return nil
	})
}

func (r *refusals) add(text string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case slices.Contains(r.texts, text):
	case len(r.texts) == maxRefusals:
		r.more = true
	default:
		r.texts = append(r.texts, text)
	}
}

// notes returns them once.
func (r *refusals) notes() (notes []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, text := range r.texts {
		notes = append(notes, "Network: "+text+".")
	}
	if r.more {
		notes = append(notes, "Network: more was refused.")
	}
	if len(notes) > 0 {
		notes = append(notes, "The network rules cannot be changed from the sandbox: ask the user.")
	}
	r.texts, r.more = nil, false
	return notes
}

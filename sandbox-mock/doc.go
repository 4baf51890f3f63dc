// Package replay records a run against any backend into a readable file, with
// secrets left out, and plays it back with no backend.
//
//	rec := replay.Record(backend, replay.Options{})
//	err = agent(ctx, rec.Provider)
//	err = rec.Save(ctx, "testdata/agent.replay")
//
//	player, err := replay.Load("testdata/agent.replay", replay.Options{})
//	err = agent(ctx, player.Provider)
//	err = player.Close() // fails if a call differed or was not made
//
// Package fault, below this one, injects faults. Package sandbox/mock answers
// from a script instead of a recording.
package replay

import (
	"regexp"
	"time"
)

// MaxContent is the most bytes of commands, input, output and files that one
// recording holds.
const MaxContent = 64 << 20

// Options say what is secret and what may vary. Give [Record] and [Load] the
// same ones; only the values of Secrets may differ.
type Options struct {
	// Secrets are values to leave out, by name, beside secret mounts and the
	// values of variables.
	Secrets map[string]string
	// Public names the variables whose values are no secret. They are stored and compared.
	Public []string
	// Generated matches text in requests that differs on each run, beside
	// generated sandbox names and results of [crypto/rand.Text].
	Generated []*regexp.Regexp

	// AnyOrder lets a replayed call go ahead of those that had ended before it
	// began. Otherwise it waits for them.
	AnyOrder bool
	// Patience bounds a replayed call's wait for earlier calls, its input or a
	// cancel, after which it counts as differing. The default is 10 seconds.
	Patience time.Duration
}

//go:build linux

package watch

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/sandseam/sandseam/sandbox/driver"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A probe is a running watch. It falls behind whenever its events are not taken.
type probe struct {
	t      require.TestingT
	root   string
	events chan driver.Event
	err    error // set when events is closed
	stop   func()
	marks  int
}

// start returns once the watch is ready. prepare runs first, on its goroutine.
func start(t require.TestingT, root string, prepare func(), ignore ...string) *probe {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	var done sync.WaitGroup
	p := &probe{t: t, root: root, events: make(chan driver.Event), stop: func() { cancel(); done.Wait() }}
	done.Go(func() {
		defer close(p.events)
		if prepare != nil {
			prepare()
		}
		p.err = Watch(ctx, root, driver.WatchRequest{Ignore: ignore}, func(e driver.Event) error {
			select {
			case p.events <- e:
			case <-ctx.Done():
			}
			return nil
		})
	})
	require.Equal(t, driver.EventReady, p.next().Op)
	return p
}

func (p *probe) next() driver.Event {
	e, ok := <-p.events
	if !ok {
		require.NoError(p.t, p.err)
	}
	return e
}

func (p *probe) mark() string {
	p.marks++
	name := fmt.Sprint("mark", p.marks)
	require.NoError(p.t, os.Symlink("nowhere", p.root+"/"+name))
	return name
}

// stall holds the watch up until the next event is taken.
func (p *probe) stall() { p.mark() }

// drain returns the events for all that has happened.
func (p *probe) drain() (events []driver.Event) {
	mark := p.mark()
	for e := p.next(); e.Path != mark; e = p.next() {
		if !strings.HasPrefix(e.Path, "mark") {
			events = append(events, e)
		}
	}
	return events
}

// expect runs a script while the watch is held up, and checks its events.
func (p *probe) expect(script, want string) {
	p.stall()
	sh(p.t, p.root, script)
	var got []string
	for _, e := range p.drain() {
		got = append(got, string(e.Op)+" "+e.Path+map[bool]string{true: "/"}[e.IsDir])
	}
	require.Equal(p.t, want, strings.Join(got, ", "), script)
}

// end returns the error that the watch ends with.
func (p *probe) end() error {
	for {
		if _, ok := <-p.events; !ok {
			return p.err
		}
	}
}

func sh(t require.TestingT, dir, script string) {
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
}

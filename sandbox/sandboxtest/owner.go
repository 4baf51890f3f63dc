package sandboxtest

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/sandseam/sandseam/sandbox"
)

const (
	ownerVariable = "SANDBOXTEST_OWNER"
	ownerReady    = "sandboxtest: the owner is ready"
)

// An ownerJob is what the process to be killed does first.
type ownerJob struct {
	URL    string
	Specs  []sandbox.Spec
	Marker string
}

// ServeOwner returns at once, except in the process that the suite starts for
// [Config.Owner]. There it makes sandboxes and waits to be killed.
func ServeOwner() {
	text := os.Getenv(ownerVariable)
	if text == "" {
		return
	}
	p, err := own(context.Background(), text)
	if err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
	fmt.Println(ownerReady)
	_, _ = io.Copy(io.Discard, os.Stdin) // it ends if the test dies first
	_ = p.Close()
	os.Exit(1)
}

func own(ctx context.Context, text string) (*sandbox.Provider, error) {
	var job ownerJob
	if err := json.Unmarshal([]byte(text), &job); err != nil {
		return nil, err
	}
	p, err := sandbox.OpenProvider(ctx, job.URL)
	if err != nil {
		return nil, err
	}
	for _, spec := range job.Specs {
		sb, err := p.Create(ctx, spec)
		if err != nil {
			return nil, err
		}
		script := "echo $$ >foreground; exec " + forever
		if !spec.Keep {
			script = marked(job.Marker) + "; " + script
		}
		if _, err := sb.Start(ctx, sandbox.Cmd{Script: script}); err != nil {
			return nil, err
		}
	}
	return p, nil
}

// startOwner runs the test binary again, as far as the call of Run.
func (c *check) startOwner(job ownerJob) *exec.Cmd {
	c.Helper()
	text, err := json.Marshal(job)
	c.ok(err)
	self, err := os.Executable()
	c.ok(err)
	levels := strings.Split(c.t.Name(), "/")
	levels = levels[:len(levels)-2]
	for i, name := range levels {
		levels[i] = "^" + regexp.QuoteMeta(name) + "$"
	}
	cmd := exec.Command(self, "-test.run="+strings.Join(levels, "/"))
	// GOTMPDIR is where the killed test leaves its temporary directories.
	cmd.Env = slices.Concat(os.Environ(), c.cfg.Owner.Env, []string{ownerVariable + "=" + string(text), "GOTMPDIR=" + c.openDir("")})
	var out transcript
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &out, &out, time.Second
	_, err = cmd.StdinPipe()
	c.ok(err)
	c.ok(cmd.Start())
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		_ = cmd.Wait() // it is always killed
	}()
	c.Cleanup(func() {
		_ = cmd.Process.Kill()
		<-exited
	})
	c.await("the owner has made its sandboxes", func() bool {
		select {
		case <-exited:
			c.Fatalf("the owner ended early: %s", &out)
		default:
		}
		return strings.Contains(out.String(), ownerReady)
	})
	return cmd
}

func ownerKilled(c *check) {
	c.needCommands()
	c.need(c.cfg.Owner != nil, "Config.Owner")
	p, temporary, kept, marker := c.provider(), c.spec(nil), c.spec(keep), unique()
	c.destroyLater(p, temporary.Name)
	c.destroyLater(p, kept.Name)
	owner := c.startOwner(ownerJob{URL: c.cfg.Owner.URL, Specs: []sandbox.Spec{temporary, kept}, Marker: marker})
	sb, err := p.Open(c.ctx, kept.Name)
	c.ok(err)
	survivor := c.in(p, sb, ".")
	pids := survivor.pids("foreground")
	survivor.alive("the owner's commands", pids)
	info, _ := c.listed(p, temporary.Name)
	same(c, "the state of the owner's sandbox", info.State, sandbox.StateRunning)

	c.ok(owner.Process.Kill())
	c.stops(temporary.Name, c.cfg.Owner.Grace)
	c.eventually("the sandbox's processes are gone", func() bool { return !onHost(marker) })
	c.swept(temporary.Name)
	survivor.gone("the dead owner's commands in a kept sandbox", pids)
}

package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"time"

	"github.com/sandseam/sandseam/sandbox"
)

type bench struct {
	only      *regexp.Regexp
	dir       string
	envd, cli string
	sandboxd  string
	bars      []bar
}

// A job does something once, and returns how long the part that counts took.
type job func() (time.Duration, error)

// timed makes a job all of which counts.
func timed(fn func() error) job {
	return func() (time.Duration, error) {
		start := time.Now()
		err := fn()
		return time.Since(start), err
	}
}

// A baseline is another way to do a row's job.
type baseline struct {
	name string
	// run is nil when the baseline is not at hand.
	run job
	// speedup is the target for its time over ours, or 0 for none.
	speedup float64
}

// A row is one job, done by sandseam and by its baselines.
type row struct {
	name string
	// rounds is how often each does it, after a first time that does not count.
	rounds  int
	ours    job
	against []baseline
}

const (
	rowFormat = "%-38s %10s  %-22s %10s  %-16s %s\n"
	// turns is how often the contenders change places, so that load hits them alike.
	turns = 10
)

func (b *bench) wants(names ...string) bool { return slices.ContainsFunc(names, b.only.MatchString) }

func (b *bench) measure(rows ...row) error {
	for _, r := range rows {
		if !b.wants(r.name) {
			continue
		}
		jobs := []job{r.ours}
		for _, base := range r.against {
			jobs = append(jobs, base.run)
		}
		times, err := medians(jobs, r.rounds)
		if err != nil {
			return fmt.Errorf("%s: %w", r.name, err)
		}
		for i, base := range r.against {
			if base.run == nil {
				fmt.Printf(rowFormat, r.name, format(times[0]), base.name, "", "not available", "")
				continue
			}
			speedup, target := float64(times[i+1])/float64(times[0]), ""
			if base.speedup > 0 {
				target = verdict(speedup >= base.speedup, ratio(base.speedup))
				b.bars = append(b.bars, bar{r.name, base.name, speedup, base.speedup})
			}
			fmt.Printf(rowFormat, r.name, format(times[0]), base.name, format(times[i+1]), ratio(speedup), target)
		}
	}
	return nil
}

func medians(jobs []job, rounds int) ([]time.Duration, error) {
	samples := make([][]time.Duration, len(jobs))
	// In a new order at each turn, since a job inherits the memory and the disk that the last one left.
	random := rand.New(rand.NewPCG(1, 1))
	for done, burst := -1, 1; done < rounds; done, burst = done+burst, max(rounds/turns, 1) {
		for _, i := range random.Perm(len(jobs)) {
			for n := 0; n < burst && jobs[i] != nil; n++ {
				took, err := jobs[i]()
				if err != nil {
					return nil, err
				}
				if done >= 0 {
					samples[i] = append(samples[i], took)
				}
			}
		}
	}
	times := make([]time.Duration, len(jobs))
	for i, s := range samples {
		if slices.Sort(s); len(s) > 0 {
			times[i] = s[len(s)/2]
		}
	}
	return times, nil
}

func format(d time.Duration) string { return fmt.Sprintf("%.3f ms", d.Seconds()*1000) }

func ratio(speedup float64) string {
	if speedup >= 1 {
		return fmt.Sprintf("%.2fx faster", speedup)
	}
	return fmt.Sprintf("%.2fx the time", 1/speedup)
}

func verdict(met bool, target string) string {
	if met {
		return target + ": met"
	}
	return target + ": MISSED"
}

// run fails unless the command succeeds.
func run(ctx context.Context, sb *sandbox.Sandbox, cmd sandbox.Cmd) error {
	res, err := sb.Run(ctx, cmd)
	if err == nil && res.ExitCode != 0 {
		return fmt.Errorf("%q %q exited with %d: %s", cmd.Args, cmd.Script, res.ExitCode, res.Stderr)
	}
	return err
}

// create times a sandbox up to the end of its first command.
func create(ctx context.Context, p *sandbox.Provider, spec sandbox.Spec) job {
	return func() (time.Duration, error) {
		start := time.Now()
		sb, err := p.Create(ctx, spec)
		if err != nil {
			return 0, err
		}
		defer sb.Close()
		err = run(ctx, sb, sandbox.Cmd{Args: []string{"true"}})
		return time.Since(start), err
	}
}

// A counter takes bytes, and proves that they all came.
type counter struct{ n int }

func (c *counter) Write(p []byte) (int, error) {
	c.n += len(p)
	return len(p), nil
}

// counted makes a job of something that must write exactly size bytes.
func counted(size int, fn func(w *counter) error) job {
	return timed(func() error {
		var c counter
		err := fn(&c)
		if err == nil && c.n != size {
			return fmt.Errorf("got %d bytes of %d", c.n, size)
		}
		return err
	})
}

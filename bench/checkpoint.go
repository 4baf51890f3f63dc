package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/metrics"
	"time"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox-workspace/checkpoint"
	"github.com/sandseam/sandseam/sandbox/seed"
)

const (
	checkpointFiles = 50_000

	firstRow    = "checkpoint/first, 50,000 files"
	editRow     = "checkpoint/after one edit"
	oneRow      = "checkpoint/roll back 1 file"
	manyRow     = "checkpoint/roll back 5,000 files"
	diffRow     = "checkpoint/diff of one edit"
	trackingRow = "checkpoint/run --dir, 1,000 files"
	memoryRow   = "checkpoint/memory, 10x the bytes"
)

// makeSources writes files of up to 4 KiB that all differ and compress as code does, a hundred to a directory.
func makeSources(dir string, count int) error {
	random := rand.New(rand.NewPCG(1, 2))
	for i := range count {
		var text []byte
		for size := random.IntN(4 << 10); len(text) <= size; {
			text = fmt.Appendf(text, "\tif err := step%d(ctx, value%d); err != nil {\n", random.IntN(500), random.IntN(1e6))
		}
		name := filepath.Join(dir, fmt.Sprint("d", i/100), fmt.Sprint("f", i%100))
		if err := errors.Join(os.MkdirAll(filepath.Dir(name), 0o755), os.WriteFile(name, text, 0o644)); err != nil {
			return err
		}
	}
	return nil
}

// after makes a job that first prepares, which does not count.
func after(prepare func() error, counted job) job {
	if counted == nil {
		return nil
	}
	return func() (time.Duration, error) {
		if err := prepare(); err != nil {
			return 0, err
		}
		return counted()
	}
}

func (l *localBench) checkpoints() error {
	if err := errors.Join(l.tracking(), l.checkpointMemory()); err != nil || !l.wants(firstRow, editRow, oneRow, manyRow, diffRow) {
		return err
	}
	work := filepath.Join(l.dir, "sources")
	sb, err := l.provider.Create(l.ctx, sandbox.Spec{})
	if err != nil {
		return err
	}
	defer sb.Close()
	if err := errors.Join(makeSources(work, checkpointFiles), seed.Dir(l.ctx, sb, work, seed.DirOptions{})); err != nil {
		return err
	}
	// Old stores and repositories stay until the end: creating files just after deleting as many is far slower on ext4.
	var store, repository, id string
	made := 0
	newStore := func() error {
		made++
		store = filepath.Join(l.dir, fmt.Sprint("store", made))
		return nil
	}
	// Each job opens the store anew, as the command line does.
	with := func(fn func(*checkpoint.Store) error) job {
		return timed(func() error {
			s, err := checkpoint.Open(store)
			if err != nil {
				return err
			}
			return fn(s)
		})
	}
	take := with(func(s *checkpoint.Store) error {
		c, err := s.Take(l.ctx, sb, "")
		if id = c.ID; err == nil && c.Files != checkpointFiles {
			return fmt.Errorf("the checkpoint has %d files", c.Files)
		}
		return err
	})
	git := func(script string) job {
		if _, err := exec.LookPath("git"); err != nil {
			return nil
		}
		return timed(func() error {
			const settings = `cd "$1"; export GIT_DIR=$2 GIT_WORK_TREE=.; git() { command git -c user.name=b -c user.email=b@b -c gc.auto=0 -c maintenance.auto=false "$@"; }; `
			return l.host(new(counter), "/bin/sh", "-ec", settings+script, "sh", work, repository)
		})
	}
	commit := git("git add -A; git commit -qm x")
	newRepository := func() error {
		made++
		repository = filepath.Join(l.dir, fmt.Sprint("git", made))
		_, err := git("git init -q")()
		return err
	}
	const commitName = "git add, commit"
	if err := l.measure(row{firstRow, 3, after(newStore, take), []baseline{{commitName, after(newRepository, commit), 3}}}); err != nil {
		return err
	}
	if store == "" {
		for _, first := range []job{after(newStore, take), after(newRepository, commit)} {
			if first != nil {
				if _, err := first(); err != nil {
					return err
				}
			}
		}
	}

	const editOne, editMany = "date +%N >>d7/f7", "for f in d?0/* d??0/* d0/*; do echo more >>$f; done"
	inSandbox := func(script string) func() error {
		return func() error { return run(l.ctx, sb, sandbox.Cmd{Script: script}) }
	}
	onHost := func(script string) func() error {
		return func() error { return l.host(nil, "/bin/sh", "-c", `cd "$1"; `+script, "sh", work) }
	}
	rollback := with(func(s *checkpoint.Store) error {
		_, err := s.Rollback(l.ctx, sb, id)
		return err
	})
	// Git too keeps what it rolls back, so that it can be undone.
	reset := git("git add -A; git commit -qm undo; git reset -q --hard HEAD~")
	diff := with(func(s *checkpoint.Store) error {
		r, err := s.Review(l.ctx, sb)
		if err != nil {
			return err
		}
		return errors.Join(r.Patch(new(counter), checkpoint.Exact), r.Close())
	})
	if err := l.measure(
		row{editRow, 10, after(inSandbox(editOne), take), []baseline{{commitName, after(onHost(editOne), commit), 1}}},
		row{oneRow, 10, after(inSandbox(editOne), rollback), []baseline{{"git commit, reset", after(onHost(editOne), reset), 0}}},
		row{manyRow, 3, after(inSandbox(editMany), rollback), []baseline{{"git commit, reset", after(onHost(editMany), reset), 0}}},
	); err != nil {
		return err
	}
	if _, err := with(func(s *checkpoint.Store) error { return s.Track(l.ctx, sb, checkpoint.TrackOptions{}) })(); err != nil {
		return err
	}
	return l.measure(row{diffRow, 10, after(inSandbox(editOne), diff), []baseline{{"git add -N, diff", after(onHost(editOne), git("git add -N .; git diff")), 0}}})
}

// tracking times what keeping a run's changes costs when there are none.
func (l *localBench) tracking() error {
	if !l.wants(trackingRow) {
		return nil
	}
	dir := filepath.Join(l.dir, "small")
	if err := makeSources(dir, 1000); err != nil {
		return err
	}
	if _, err := os.Stat(l.cli); err != nil {
		fmt.Printf("%-38s %v\n", trackingRow, err)
		return nil
	}
	guest := "SANDSEAM_GUEST_DIR=" + os.Getenv("SANDSEAM_GUEST_DIR")
	runDir := func(flag string) job {
		return timed(func() error {
			return l.host(nil, "/usr/bin/env", guest, l.cli, "run", "--on", "local:?dir="+l.state, "--dir", dir, flag, "--", "true")
		})
	}
	return l.measure(row{trackingRow, 20, runDir("--discard=false"), []baseline{{"with --discard", runDir("--discard"), 0}}})
}

// checkpointMemory compares this program's peak heap over a checkpoint and a restore of 100 MiB and of 1,000.
func (l *localBench) checkpointMemory() error {
	if !l.wants(memoryRow) {
		return nil
	}
	var peaks []float64
	for _, mib := range []int{10, 100} {
		sb, err := l.provider.Create(l.ctx, sandbox.Spec{})
		if err != nil {
			return err
		}
		dir := filepath.Join(l.dir, "memory")
		s, err := checkpoint.Open(dir)
		if err = errors.Join(err, run(l.ctx, sb, sandbox.Cmd{Script: fmt.Sprintf("for i in $(seq 10); do head -c %dM /dev/urandom >$i; done", mib)})); err != nil {
			return err
		}
		peak, err := peakHeap(func() error {
			fork, err := s.Fork(l.ctx, sb, l.provider, sandbox.Spec{})
			if err != nil {
				return err
			}
			return fork.Close()
		})
		if err = errors.Join(err, sb.Close(), os.RemoveAll(dir)); err != nil {
			return err
		}
		peaks = append(peaks, float64(peak)/(1<<20))
	}
	fmt.Printf(rowFormat, memoryRow, fmt.Sprintf("%.1f MiB", peaks[1]), "at 100 MiB", fmt.Sprintf("%.1f MiB", peaks[0]),
		fmt.Sprintf("%.2fx as much", peaks[1]/peaks[0]), verdict(peaks[1] < 1.5*peaks[0], "flat"))
	return nil
}

func peakHeap(fn func() error) (peak uint64, err error) {
	runtime.GC()
	done := make(chan error)
	go func() { done <- fn() }()
	sample := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	for {
		select {
		case err := <-done:
			return peak, err
		case <-time.After(time.Millisecond):
			metrics.Read(sample)
			peak = max(peak, sample[0].Value.Uint64())
		}
	}
}

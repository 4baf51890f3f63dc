package sandboxtest

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/sandseam/sandseam/sandbox"
)

// A testCase's name starts with the line of the contract that it checks, or
// with the feature.
type testCase struct {
	name string
	pace pace
	run  func(c *check)
}

// pace says what a case can run beside.
type pace int

const (
	quick    pace = iota // one of a few at a time
	sleepy               // mostly waits, so it takes no turn
	alone                // measures the whole test process, or loads the machine
	disturbs             // uses Cut or Reboot
)

const busyCases = 6

func allCases() []testCase {
	return slices.Concat(commandCases, endingCases, environmentCases, fileCases, writeCases, treeCases, lifetimeCases, faultCases,
		isolationCases, requestCases, mountCases, processCases, logCases, terminalCases, portCases, searchCases, watchCases, imageCases,
		detailCases)
}

// hostVariable is set in the test's own environment, and must reach no sandbox.
const hostVariable = "SANDBOXTEST_CANARY"

type suite struct {
	Config
	shared *sandbox.Sandbox // most cases get a directory in it
}

func newSuite(t *testing.T, cfg Config) *suite {
	t.Helper()
	if cfg.NewProvider == nil {
		t.Fatal("sandboxtest: Config.NewProvider is not set")
	}
	if err := os.Setenv(hostVariable, "1"); err != nil {
		t.Fatal(err)
	}
	cfg.Patience = cmp.Or(cfg.Patience, time.Minute)
	p := cfg.NewProvider(t)
	t.Cleanup(func() {
		if err := p.Close(); err != nil {
			t.Errorf("closing the shared sandbox: %v", err)
		}
	})
	s := &suite{Config: cfg}
	ctx, cancel := context.WithTimeout(t.Context(), s.deadline())
	defer cancel()
	var err error
	if s.shared, err = p.Create(ctx, cfg.Spec); err != nil {
		t.Fatal(err)
	}
	return s
}

// deadline bounds a whole case.
func (s *suite) deadline() time.Duration { return 2*time.Minute + s.Patience }

// Run checks a backend against the whole contract. Each case is a subtest, such
// as "04-ending/setsid-child", so that go test's -run can select lines or cases.
func Run(t *testing.T, cfg Config) {
	t.Helper()
	ServeOwner()
	s := newSuite(t, cfg)
	report := newReporter(t, s.shared.Capabilities())
	run := func(tc testCase) {
		t.Run(tc.name, func(t *testing.T) {
			t.Cleanup(func() { report.note(t, tc.name) })
			s.play(t, t, tc)
		})
	}

	// Not t.Parallel, whose bound is the number of cores: most cases only wait.
	var wg sync.WaitGroup
	turns := make(chan struct{}, busyCases)
	var later []testCase
	cases := allCases()
	slices.SortStableFunc(cases, func(a, b testCase) int { return cmp.Compare(a.pace, b.pace) })
	for _, tc := range cases {
		if tc.pace == alone || tc.pace == disturbs && cfg.Serial {
			later = append(later, tc)
			continue
		}
		wg.Go(func() {
			if tc.pace == quick {
				turns <- struct{}{}
				defer func() { <-turns }()
			}
			run(tc)
		})
	}
	wg.Wait()
	for _, tc := range later {
		run(tc)
	}
}

func (s *suite) play(t *testing.T, report testing.TB, tc testCase) {
	ctx, cancel := context.WithTimeout(t.Context(), s.deadline())
	defer cancel()
	sb := s.shared
	c := &check{TB: report, t: t, cfg: s.Config, ctx: ctx, sb: sb, caps: sb.Capabilities(), dir: unique()}
	c.need(tc.pace != alone || !testing.Short(), "a run without -short, to load the machine")
	if tc.pace != disturbs {
		c.ok(sb.Mkdir(ctx, c.dir, 0))
	}
	tc.run(c)
}

// Failures runs the one case with that name, and returns its complaints instead
// of failing t. It is for showing that the suite notices a fault.
func Failures(t *testing.T, cfg Config, name string) []string {
	t.Helper()
	cases := allCases()
	i := slices.IndexFunc(cases, func(tc testCase) bool { return tc.name == name })
	if i < 0 {
		t.Fatalf("sandboxtest: there is no case %q", name)
	}
	s, r := newSuite(t, cfg), &recorder{TB: t}
	var wg sync.WaitGroup
	wg.Go(func() { s.play(t, r, cases[i]) })
	wg.Wait()
	if r.skipped != "" {
		t.Skip(r.skipped)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.failures)
}

// A recorder takes the place of a test, in the three ways that cases report.
type recorder struct {
	testing.TB
	mu       sync.Mutex
	failures []string
	skipped  string
}

func (r *recorder) Errorf(format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.failures = append(r.failures, fmt.Sprintf(format, args...))
}

func (r *recorder) Fatalf(format string, args ...any) {
	r.Errorf(format, args...)
	runtime.Goexit()
}

func (r *recorder) Skipf(format string, args ...any) {
	r.skipped = fmt.Sprintf(format, args...)
	runtime.Goexit()
}

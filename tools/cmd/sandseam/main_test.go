//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
)

// patience bounds every wait, against a hang.
const patience = 2 * time.Minute

// TestMain builds the real program and puts it on the PATH.
func TestMain(m *testing.M) {
	if role := os.Getenv("SERVE"); role != "" {
		log.Fatal(serve(role))
	}
	bin, err := os.MkdirTemp("", "sandseam-bin")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(bin)
	info, _ := debug.ReadBuildInfo()
	race := slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
	if out, err := exec.Command("go", "build", "-buildvcs=false", "-race="+strconv.FormatBool(race), "-o", bin, ".").CombinedOutput(); err != nil {
		log.Panicf("%v\n%s", err, out)
	}
	os.Setenv("PATH", bin+":"+os.Getenv("PATH"))
	os.Setenv("XDG_STATE_HOME", filepath.Join(bin, "state"))
	os.Setenv("XDG_CONFIG_HOME", filepath.Join(bin, "config"))
	os.Setenv("GORACE", "atexit_sleep_ms=0 halt_on_error=1")
	m.Run()
}

// missing returns why a test that needs programs cannot run, and fails it instead
// under SANDSEAM_TEST_ALL=1.
func missing(fatalf func(string, ...any), programs ...string) string {
	for _, name := range programs {
		if _, err := exec.LookPath(name); err != nil {
			if os.Getenv("SANDSEAM_TEST_ALL") == "1" {
				fatalf("this test needs %s", name)
			}
			return "this test needs " + name
		}
	}
	return ""
}

func need(t *testing.T, programs ...string) {
	t.Helper()
	if why := missing(t.Fatalf, programs...); why != "" {
		t.Skip(why)
	}
}

// A backend is a local backend with a state directory of its own.
type backend struct {
	*testing.T
	url string
}

func newBackend(t *testing.T) backend {
	b := backend{t, localURL(t.TempDir())}
	t.Cleanup(func() { require.NoError(t, destroyAll(b.url)) })
	return b
}

func localURL(dir string) string { return "local:?dir=" + url.QueryEscape(dir) }

func destroyAll(backend string) error {
	ctx := context.Background()
	p, err := sandbox.OpenProvider(ctx, backend)
	if err != nil {
		return err
	}
	names, err := sandboxNames(ctx, p)
	for _, name := range names {
		if e := p.Destroy(ctx, name); !errors.Is(e, fs.ErrNotExist) {
			err = errors.Join(err, e)
		}
	}
	return errors.Join(err, p.Close())
}

func (b backend) command(args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(b.Context(), patience)
	b.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, "sandseam", args...)
	cmd.Env = append(os.Environ(), "SANDSEAM_ON="+b.url)
	return cmd
}

// ok runs the program, which must succeed in silence, and returns its output.
func (b backend) ok(args ...string) string {
	b.Helper()
	var stderr strings.Builder
	cmd := b.command(args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	require.NoError(b, err, stderr.String())
	require.Empty(b, stderr.String())
	return string(out)
}

func (b backend) requireEmpty() {
	b.Helper()
	require.Equal(b, "[]\n", b.ok("ls", "--json"))
}

// eventually waits until what look returns matches pattern.
func eventually(t *testing.T, pattern string, look func() string) {
	t.Helper()
	re := regexp.MustCompile(pattern)
	for deadline := time.Now().Add(patience / 2); !re.MatchString(look()); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("%q never came:\n%s", pattern, look())
		}
	}
}

// exitCode is -1 after death by a signal.
func exitCode(cmd *exec.Cmd) int {
	_ = cmd.Wait()
	return cmd.ProcessState.ExitCode()
}

func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir:                 "testdata",
		RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			backend := localURL(filepath.Join(env.WorkDir, ".state"))
			env.Setenv("SANDSEAM_ON", backend)
			env.Setenv("SANDSEAM_GUEST_DIR", os.Getenv("SANDSEAM_GUEST_DIR"))
			env.Setenv("HOME", filepath.Join(env.WorkDir, ".home"))
			env.Defer(func() {
				if err := destroyAll(backend); err != nil {
					env.T().Fatal(err)
				}
			})
			return os.Mkdir(env.Getenv("HOME"), 0o700)
		},
		Condition: func(cond string) (bool, error) {
			program, ok := strings.CutPrefix(cond, "missing:")
			if !ok {
				return false, fmt.Errorf("unknown condition %q", cond)
			}
			var err error
			why := missing(func(format string, args ...any) { err = fmt.Errorf(format, args...) }, program)
			return why != "", err
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			// exits STATUS ARG... runs sandseam, and wants that status.
			"exits": func(ts *testscript.TestScript, _ bool, args []string) {
				got := 0
				var exit *exec.ExitError
				if err := ts.Exec("sandseam", args[1:]...); errors.As(err, &exit) {
					got = exit.ExitCode()
				} else {
					ts.Check(err)
				}
				if strconv.Itoa(got) != args[0] {
					ts.Fatalf("the exit status is %d", got)
				}
				if said := ts.ReadFile("stderr"); got == int(statusFailure) && (!strings.HasPrefix(said, "sandseam: ") || strings.Count(said, "\n") != 1) {
					ts.Fatalf("the error is not one line")
				}
			},
		},
	})
}

package replay

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
	"github.com/sandseam/sandseam/sandbox/mock"
	"github.com/sandseam/sandseam/sandbox/sandboxtest"
)

func TestConformance(t *testing.T) {
	m := mock.New(t)
	sandboxtest.Run(t, sandboxtest.Config{
		NewProvider: func(*testing.T) *sandbox.Provider { return Record(m.Provider(), Options{}).Provider },
		Reboot:      func(_ *testing.T, sb *sandbox.Sandbox) { m.Stop(sb.Name()) },
	})
}

// scripts runs each in turn, and swallows errors as an agent's tools do.
func scripts(t *testing.T, list ...string) func(*sandbox.Provider) {
	return func(p *sandbox.Provider) {
		sb := create(t, p, sandbox.Spec{})
		for _, script := range list {
			_, _ = sb.Run(t.Context(), sandbox.Cmd{Script: script})
		}
	}
}

func anything(t *testing.T) *mock.Mock {
	m := mock.New(t)
	m.Queue().Always().Optional().ReadStdin()
	return m
}

func TestMismatches(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		recording := record(t, anything(t), Options{}, scripts(t, "cd src\nmake\necho done", "ls"))
		for want, list := range map[string][]string{
			"  > Script \"cd src\\n\"\n-     \"make\\n\"\n+     \"make all\\n\"\n      \"echo done\"": {"cd src\nmake all\necho done", "ls"},
			"not used up; calls left: 1, from\n- call Run on 1\n- > Script \"ls\"":                    {"cd src\nmake\necho done"},
			"+ > Script \"pwd\"":   {"cd src\nmake\necho done", "ls", "pwd"},
			"set Options.AnyOrder": {"ls", "cd src\nmake\necho done"},
		} {
			err := play(t, recording, Options{}, scripts(t, list...))
			require.ErrorIs(t, err, ErrMismatch)
			assert.ErrorContains(t, err, want)
			assert.Regexp(t, `^run.replay:\d+: `, err.Error())
		}
		assert.NoError(t, play(t, recording, Options{AnyOrder: true}, scripts(t, "ls", "cd src\nmake\necho done")))
	})
}

func TestInputIsCompared(t *testing.T) {
	readers := map[string]func(string) io.Reader{
		"in memory": func(text string) io.Reader { return strings.NewReader(text) },
		"streamed":  func(text string) io.Reader { return iotest.OneByteReader(strings.NewReader(text)) },
	}
	for name, reader := range readers {
		for kind, send := range map[string]func(*sandbox.Sandbox, io.Reader){
			"stdin": func(sb *sandbox.Sandbox, r io.Reader) {
				_, _ = sb.Run(t.Context(), sandbox.Cmd{Script: "cat", Stdin: r})
			},
			"file": func(sb *sandbox.Sandbox, r io.Reader) { _ = sb.WriteFrom(t.Context(), "f", r, 0) },
			"tree": func(sb *sandbox.Sandbox, r io.Reader) {
				data, _ := io.ReadAll(r)
				_ = sb.WriteTree(t.Context(), "d", func(visit tree.Visitor) error {
					return visit(tree.Entry{Name: "f", Mode: 0o644, ModTime: time.Now(), Size: int64(len(data))}, reader(string(data)))
				}, tree.Replace)
			},
		} {
			t.Run(kind+" "+name, func(t *testing.T) {
				run := func(text string) func(*sandbox.Provider) {
					return func(p *sandbox.Provider) { send(create(t, p, sandbox.Spec{}), reader(text)) }
				}
				recording := record(t, anything(t), patient, run("one\ntwo\n"))
				assert.NoError(t, play(t, recording, patient, run("one\ntwo\n")))
				for _, other := range []string{"one\n2\n", "one\n", "one\ntwo\nthree\n", ""} {
					assert.ErrorContains(t, play(t, recording, patient, run(other)), "differs from the recording", "%q", other)
				}
			})
		}
	}
}

func TestTheCallersOwnErrorsComeBack(t *testing.T) {
	broken := errors.New("broken")
	run := func(p *sandbox.Provider) {
		sb := create(t, p, sandbox.Spec{})
		assert.ErrorIs(t, sb.WriteFrom(t.Context(), "g", io.MultiReader(strings.NewReader("a"), iotest.ErrReader(broken)), 0), broken)
		require.NoError(t, sb.WriteFile(t.Context(), "f", []byte("content"), 0))
		assert.ErrorIs(t, sb.ReadTree(t.Context(), ".", func(e tree.Entry, _ io.Reader) error {
			assert.EqualValues(t, 7, e.Size)
			return broken
		}), broken)
	}
	assert.NoError(t, play(t, record(t, mock.New(t), patient, run), patient, run))
}

func TestInputThatWaitsForOutput(t *testing.T) {
	m := mock.New(t)
	m.On("ask").Stdout("name?\n").ReadStdin()
	run := func(p *sandbox.Provider) {
		in, answers := io.Pipe()
		questions, out := io.Pipe()
		proc, err := create(t, p, sandbox.Spec{}).Start(t.Context(), sandbox.Cmd{Script: "ask", Stdin: in, Stdout: out})
		require.NoError(t, err)
		question, err := bufio.NewReader(questions).ReadString('\n')
		require.NoError(t, err)
		fmt.Fprint(answers, "you asked "+question)
		answers.Close()
		_, err = proc.Wait(t.Context())
		assert.NoError(t, err)
	}
	assert.NoError(t, play(t, record(t, m, patient, run), patient, run))
}

func TestConcurrentCallsInAnotherOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := mock.New(t)
		for i := range 8 {
			m.On(fmt.Sprint("job ", i)).Stdout(fmt.Sprint(i))
		}
		run := func(delay func(int) int) func(*sandbox.Provider) {
			return func(p *sandbox.Provider) {
				sb := create(t, p, sandbox.Spec{})
				var wg sync.WaitGroup
				for i := range 8 {
					wg.Go(func() {
						time.Sleep(time.Duration(delay(i)) * time.Millisecond)
						assert.NoError(t, sb.WriteFile(t.Context(), "same", fmt.Append(nil, i), 0))
						res, err := sb.Run(t.Context(), sandbox.Cmd{Script: fmt.Sprint("job ", i)})
						assert.NoError(t, err)
						assert.Equal(t, fmt.Sprint(i), string(res.Stdout))
					})
				}
				wg.Wait()
			}
		}
		recording := record(t, m, Options{}, run(func(i int) int { return i }))
		assert.NoError(t, play(t, recording, Options{}, run(func(i int) int { return 8 - i })))
	})
}

func TestErrorsKeepTheirClasses(t *testing.T) {
	for _, class := range classes {
		m := mock.New(t)
		m.FailNext(mock.OpCreate, errors.Join(class.err, driver.ErrProgram))
		var got []error
		run := func(p *sandbox.Provider) {
			_, err := p.Create(t.Context(), sandbox.Spec{})
			got = append(got, err)
		}
		require.NoError(t, play(t, record(t, m, patient, run), patient, run))
		assert.EqualError(t, got[1], got[0].Error())
		for _, other := range classes {
			assert.Equal(t, errors.Is(got[0], other.err), errors.Is(got[1], other.err), "%s is %s", class.name, other.name)
		}
	}
	declared := regexp.MustCompile(`Err\w+ += errors.New\("(.*)"\)`).FindAllStringSubmatch(read(t, "../sandbox/driver/errors.go"), -1)
	require.NotEmpty(t, declared)
	for _, m := range declared {
		assert.Contains(t, fmt.Sprint(func() (all []string) {
			for _, class := range classes {
				all = append(all, class.err.Error())
			}
			return all
		}()), m[1])
	}
}

func TestACancelledCallWaitsForItsCancel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := mock.New(t)
		m.On("serve").Stdout("up\n").Hang()
		run := func(p *sandbox.Provider) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
			defer cancel()
			res, err := create(t, p, sandbox.Spec{}).Run(ctx, sandbox.Cmd{Script: "serve"})
			assert.ErrorIs(t, err, context.DeadlineExceeded)
			assert.Error(t, ctx.Err())
			assert.Equal(t, "up\n", string(res.Stdout))
		}
		recording := record(t, m, Options{}, run)
		assert.NoError(t, play(t, recording, Options{}, run))
		assert.ErrorContains(t, play(t, recording, Options{}, scripts(t, "serve")), "was cancelled in the recording")
	})
}

func TestGeneratedNames(t *testing.T) {
	opts := Options{Generated: []*regexp.Regexp{regexp.MustCompile(`run-\d+`)}}
	run := func(build string, sameFile bool) func(*sandbox.Provider) {
		return func(p *sandbox.Provider) {
			sb := create(t, p, sandbox.Spec{})
			name := build + "/" + rand.Text()
			require.NoError(t, sb.WriteFile(t.Context(), name, []byte(sb.Name()), 0))
			if !sameFile {
				_, err := sb.ReadFile(t.Context(), build+"/"+rand.Text())
				assert.ErrorIs(t, err, ErrMismatch)
				return
			}
			data, err := sb.ReadFile(t.Context(), name)
			require.NoError(t, err)
			assert.Equal(t, sb.Name(), string(data))
		}
	}
	recording := record(t, mock.New(t), opts, run("run-1", true))
	assert.NotContains(t, recording, "sb-")
	assert.NoError(t, play(t, recording, opts, run("run-22", true)))
	assert.ErrorIs(t, play(t, recording, opts, run("run-22", false)), ErrMismatch)
}

func TestPortsAreRefused(t *testing.T) {
	run := func(p *sandbox.Provider) {
		sb := create(t, p, sandbox.Spec{})
		_, dial := sb.Dial(t.Context(), 80)
		_, listen := sb.Listen(t.Context(), 0)
		for _, err := range []error{dial, listen} {
			assert.ErrorIs(t, err, errors.ErrUnsupported)
			assert.ErrorContains(t, err, "cannot be recorded")
		}
	}
	assert.NoError(t, play(t, record(t, mock.New(t), patient, run), patient, run))
}

func TestAFailedSaveKeepsTheOlderFile(t *testing.T) {
	dir := t.TempDir()
	file := filepath.Join(dir, "run.replay")
	require.NoError(t, os.WriteFile(file, []byte("older"), 0o644))
	m := mock.New(t)
	flood := m.On("flood")
	for piece, i := strings.Repeat("x", 1<<20), 0; i <= MaxContent>>20; i++ {
		flood.Stdout(piece)
	}
	rec := Record(m.Provider(), Options{})
	res, err := create(t, rec.Provider, sandbox.Spec{}).Run(t.Context(), sandbox.Cmd{Script: "flood"})
	require.NoError(t, err)
	assert.EqualValues(t, MaxContent, res.StdoutDropped)
	assert.ErrorContains(t, rec.Save(t.Context(), file), "passed the 64 MiB that a recording holds, by call 2 (Run)")

	sub := filepath.Join(dir, "sub")
	require.NoError(t, os.Mkdir(sub, 0o755))
	assert.Error(t, Record(m.Provider(), Options{}).Save(t.Context(), sub))
	assert.Equal(t, "older", read(t, file))
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Len(t, left, 2)

	_, err = Load(filepath.Join(dir, "missing"), Options{})
	assert.ErrorIs(t, err, fs.ErrNotExist)
}

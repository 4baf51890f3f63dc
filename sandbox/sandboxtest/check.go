package sandboxtest

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	mathrand "math/rand/v2"
	"path"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sandseam/sandseam/sandbox"
)

// A check is one case at work in one directory of one sandbox. It reports only
// through Errorf, Fatalf and Skipf.
type check struct {
	testing.TB
	t   *testing.T // for the hooks
	cfg Config
	ctx context.Context

	p    *sandbox.Provider // nil for the shared sandbox
	sb   *sandbox.Sandbox
	caps sandbox.Capabilities
	dir  string
}

// unique returns a word that is found nowhere else, and is a valid name.
func unique() string { return "st" + strings.ToLower(rand.Text()[:14]) }

// noise returns n bytes of every value, the same at each call.
func noise(n int) []byte {
	data := make([]byte, n)
	_, _ = mathrand.NewChaCha8([32]byte{}).Read(data)
	return data
}

// numbers returns what seq prints.
func numbers(first, last int) string {
	var text []byte
	for i := first; i <= last; i++ {
		text = fmt.Appendln(text, i)
	}
	return string(text)
}

func (c *check) ok(err error) {
	c.Helper()
	if err != nil {
		c.Fatalf("unexpected error: %v", err)
	}
}

// fails checks that err is an error, of all the given classes.
func (c *check) fails(what string, err error, classes ...error) {
	c.Helper()
	if err == nil {
		c.Errorf("%s: got no error", what)
		return
	}
	if errors.Is(err, context.DeadlineExceeded) && c.ctx.Err() != nil {
		c.Fatalf("%s: it hung: %v", what, err)
	}
	for _, class := range classes {
		if !errors.Is(err, class) {
			c.Errorf("%s: the error %q does not match %q", what, err, class)
		}
	}
}

// names checks that err mentions its cause.
func (c *check) names(err error, cause string) {
	c.Helper()
	if err != nil && !strings.Contains(err.Error(), cause) {
		c.Errorf("the error %q does not name %q", err, cause)
	}
}

func (c *check) that(holds bool, format string, args ...any) {
	c.Helper()
	if !holds {
		c.Errorf(format, args...)
	}
}

func same[T any](c *check, what string, got, want T) {
	c.Helper()
	if !reflect.DeepEqual(got, want) {
		c.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

// sameBytes shows only where two texts part.
func sameBytes[G, W string | []byte](c *check, what string, gotText G, wantText W) {
	c.Helper()
	got, want := string(gotText), string(wantText)
	if got == want {
		return
	}
	at := 0
	for at < min(len(got), len(want)) && got[at] == want[at] {
		at++
	}
	from := max(0, at-40)
	c.Errorf("%s: got %d bytes, want %d; from byte %d: got %.200q, want %.200q", what, len(got), len(want), from, got[from:], want[from:])
}

// eventually fails the case unless cond comes to hold within the patience.
func (c *check) eventually(what string, cond func() bool) {
	c.Helper()
	c.within(c.cfg.Patience, what, cond)
}

func (c *check) within(limit time.Duration, what string, cond func() bool) {
	c.Helper()
	end := time.Now().Add(limit)
	for pause := 2 * time.Millisecond; !cond(); pause = min(2*pause, 200*time.Millisecond) {
		if time.Now().After(end) || c.ctx.Err() != nil {
			c.Fatalf("waited in vain until %s", what)
		}
		time.Sleep(pause)
	}
}

// await is eventually for a step of the set-up, which has all the case's time.
func (c *check) await(what string, cond func() bool) {
	c.Helper()
	c.within(time.Hour, what, cond)
}

// background starts fn, and returns a function that waits for it with patience.
func (c *check) background(what string, fn func() error) (wait func() error) {
	done := make(chan error, 1)
	go func() { done <- fn() }()
	return func() error {
		c.Helper()
		select {
		case err := <-done:
			return err
		case <-time.After(c.cfg.Patience):
			c.Fatalf("waited in vain until %s returned", what)
			return nil
		}
	}
}

func (c *check) need(have bool, what string) {
	c.Helper()
	if !have {
		c.Skipf("needs %s", what)
	}
}

func (c *check) needCommands() {
	c.Helper()
	c.need(c.caps.Commands, "Capabilities.Commands")
}

func (c *check) hasGap(gap sandbox.Gap) bool { return slices.Contains(c.caps.Gaps, gap) }

// provider returns a new provider, which is closed when the case ends.
func (c *check) provider() *sandbox.Provider {
	c.need(!testing.Short(), "a run without -short, to make a sandbox or a provider of its own")
	p := c.cfg.NewProvider(c.t)
	c.Cleanup(func() {
		if err := p.Close(); err != nil {
			c.Errorf("closing the provider: %v", err)
		}
	})
	return p
}

// spec returns the base Spec under a new name, as edit leaves it.
func (c *check) spec(edit func(*sandbox.Spec)) sandbox.Spec {
	spec := c.cfg.Spec
	spec.Name, spec.Mounts, spec.Env = unique(), slices.Clone(spec.Mounts), map[string]string{}
	maps.Copy(spec.Env, c.cfg.Spec.Env)
	if edit != nil {
		edit(&spec)
	}
	return spec
}

// create makes a sandbox of the case's own, and destroys it when the case ends.
// If it is refused, it checks that nothing is left.
func (c *check) create(edit func(*sandbox.Spec)) (*check, error) {
	c.Helper()
	p, spec := c.provider(), c.spec(edit)
	c.destroyLater(p, spec.Name)
	sb, err := p.Create(c.ctx, spec)
	if err != nil {
		_, listed := c.listed(p, spec.Name)
		c.that(!listed, "a failed Create left its sandbox behind")
		return nil, err
	}
	return c.in(p, sb, "."), nil
}

func (c *check) destroyLater(p *sandbox.Provider, name string) {
	c.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute+c.cfg.Patience)
		defer cancel()
		err := p.Destroy(ctx, name)
		if errors.Is(err, fs.ErrClosed) {
			again := c.cfg.NewProvider(c.t)
			defer again.Close()
			err = again.Destroy(ctx, name)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			c.Errorf("cleaning up: %v", err)
		}
	})
}

// fresh is create for a request that must be granted.
func (c *check) fresh(edit func(*sandbox.Spec)) *check {
	c.Helper()
	own, err := c.create(edit)
	c.ok(err)
	return own
}

func keep(spec *sandbox.Spec) { spec.Keep = true }

func (c *check) in(p *sandbox.Provider, sb *sandbox.Sandbox, dir string) *check {
	other := *c
	other.p, other.sb, other.caps, other.dir = p, sb, sb.Capabilities(), dir
	return &other
}

// reopen joins the same sandbox as another program would.
func (c *check) reopen(secrets ...sandbox.Mount) *check {
	c.Helper()
	p := c.provider()
	sb, err := p.Open(c.ctx, c.sb.Name(), secrets...)
	c.ok(err)
	return c.in(p, sb, c.dir)
}

func (c *check) as(user string) *check { return c.in(c.p, c.sb.As(user), c.dir) }

func (c *check) listed(p *sandbox.Provider, name string) (sandbox.Info, bool) {
	c.Helper()
	list, err := p.List(c.ctx)
	c.ok(err)
	if i := slices.IndexFunc(list, func(info sandbox.Info) bool { return info.Name == name }); i >= 0 {
		return list[i], true
	}
	return sandbox.Info{}, false
}

// at returns the path of a name in the case's directory, without cleaning it.
func (c *check) at(name string) string {
	if path.IsAbs(name) || c.dir == "." {
		return name
	}
	return c.dir + "/" + name
}

func (c *check) tryWrite(name, content string) error {
	return c.sb.WriteFile(c.ctx, c.at(name), []byte(content), 0)
}

func (c *check) write(name, content string) {
	c.Helper()
	c.ok(c.tryWrite(name, content))
}

func (c *check) writeAll(files map[string]string) {
	c.Helper()
	for name, content := range files {
		c.write(name, content)
	}
}

func (c *check) symlink(target, name string) {
	c.Helper()
	c.ok(c.sb.Symlink(c.ctx, target, c.at(name)))
}

func (c *check) tryRead(name string) (string, error) {
	data, err := c.sb.ReadFile(c.ctx, c.at(name))
	return string(data), err
}

func (c *check) readErr(name string) error {
	_, err := c.tryRead(name)
	return err
}

func (c *check) holds(name, want string) {
	c.Helper()
	got, err := c.tryRead(name)
	c.ok(err)
	sameBytes(c, fmt.Sprintf("the file %q", name), got, want)
}

func (c *check) lstat(name string) sandbox.FileInfo {
	c.Helper()
	info, err := c.sb.Lstat(c.ctx, c.at(name))
	c.ok(err)
	return info
}

func (c *check) hasMode(name string, want fs.FileMode) {
	c.Helper()
	same(c, "the mode of "+name, c.lstat(name).Mode, want)
}

func (c *check) exists(name string) bool {
	c.Helper()
	_, err := c.sb.Lstat(c.ctx, c.at(name))
	if !errors.Is(err, fs.ErrNotExist) {
		c.ok(err)
	}
	return err == nil
}

// lists checks the names in a directory.
func (c *check) lists(dir string, want ...string) {
	c.Helper()
	list, err := c.sb.ReadDir(c.ctx, c.at(dir))
	c.ok(err)
	var got []string
	for _, info := range list {
		got = append(got, info.Name)
	}
	same(c, "the entries of "+dir, got, want)
}

// A transcript is a writer that can be read while it is written.
type transcript struct {
	mu   sync.Mutex
	data bytes.Buffer
}

func (t *transcript) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.data.Write(p)
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.data.String()
}

func (c *check) awaitText(out *transcript, text string) {
	c.Helper()
	c.eventually(fmt.Sprintf("the output has %q", text), func() bool { return strings.Contains(out.String(), text) })
}

type writerFunc func(p []byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

type readerFunc func(p []byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

// errInjected is the failure of a stream or a callback of the suite's own.
var errInjected = errors.New("injected failure")

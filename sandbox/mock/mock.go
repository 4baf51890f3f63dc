// Package mock stands in for a backend in tests. Commands get scripted replies
// and files live in memory, so it starts no process and runs on any system,
// WebAssembly included.
//
//	m := mock.New(t)
//	m.Seed("go.mod", "module demo\n")
//	m.On("go test ./...").Stdout("FAIL\n").Exit(1)
//	m.On("go test ./...").Stdout("ok\n")
//
//	err := agent(ctx, m.Sandbox())
//
// A command that no reply matches fails the test, and so does a reply that is
// still unused when the test ends.
package mock

import (
	"context"
	"slices"
	"sync"

	"github.com/sandseam/sandseam/sandbox"
)

// TB is the part of [testing.TB] that the mock uses.
type TB interface {
	Helper()
	Errorf(format string, args ...any)
	Cleanup(func())
}

// A Mock is one pretended backend: its script, its sandboxes and its record of
// calls. It is safe for concurrent use.
type Mock struct {
	t TB

	mu         sync.Mutex
	replies    []*Reply
	intercepts []*intercept
	calls      []*Call
	seeds      []seed
	boxes      map[string]*box // destroyed ones too, for Files
	volumes    map[string]*node
	providers  []*sandbox.Provider
	started    int
}

type seed struct{ name, content string }

// New returns a mock that closes its providers, and checks that its script was
// used up, when the test ends.
func New(t TB) *Mock {
	t.Helper()
	m := &Mock{t: t, boxes: map[string]*box{}, volumes: map[string]*node{}}
	t.Cleanup(m.finish)
	return m
}

// Provider returns a new provider. All of a mock's providers share its
// sandboxes, as programs that use one server do.
func (m *Mock) Provider() *sandbox.Provider {
	p := sandbox.NewProvider(provider{m})
	m.mu.Lock()
	defer m.mu.Unlock()
	m.providers = append(m.providers, p)
	return p
}

// Sandbox creates a sandbox from the zero Spec. It panics if that fails, which
// only a bad Seed or a FailNext can cause.
func (m *Mock) Sandbox() *sandbox.Sandbox {
	sb, err := m.Provider().Create(context.Background(), sandbox.Spec{})
	if err != nil {
		panic("mock: " + err.Error())
	}
	return sb
}

// Seed adds a file that every later sandbox starts with, as if its image had
// it. A relative name starts at the workspace.
func (m *Mock) Seed(name, content string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.seeds = append(m.seeds, seed{name, content})
}

// Files returns the content of each regular file in the named sandbox's
// workspace, also after the sandbox was destroyed. It is not recorded as a call.
func (m *Mock) Files(name string) map[string]string {
	m.t.Helper()
	m.mu.Lock()
	defer m.mu.Unlock()
	b := m.boxes[name]
	if b == nil {
		m.t.Errorf("mock: there never was a sandbox %q", name)
		return nil
	}
	files := map[string]string{}
	entries, _ := b.as(root).snapshot(".") // a workspace that was removed has no files
	for _, e := range entries {
		if e.Mode.IsRegular() {
			files[e.Name] = string(e.data)
		}
	}
	return files
}

// Stop ends the named sandbox as a reboot would. Calls under way fail with
// [sandbox.ErrLost]. A kept sandbox can be opened again; a temporary one awaits Prune.
func (m *Mock) Stop(name string) {
	m.t.Helper()
	m.mu.Lock()
	defer m.mu.Unlock()
	b, err := m.find(name)
	if err != nil {
		m.t.Errorf("mock: stop: %v", err)
		return
	}
	b.stop()
}

func (m *Mock) finish() {
	m.t.Helper()
	m.mu.Lock()
	providers := slices.Clone(m.providers)
	m.mu.Unlock()
	for _, p := range providers {
		_ = p.Close() // it fails only when FailNext told it to
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, b := range m.boxes {
		b.destroy()
	}
	for _, r := range m.replies {
		if r.used < r.least {
			m.t.Errorf("mock: the reply to %s, added at %s, was used %d of %d times", r.what, r.where, r.used, r.least)
		}
	}
	for _, i := range m.intercepts {
		m.t.Errorf("mock: the %s call awaited at %s never came", i.op, i.where)
	}
}

package spawn

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"time"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/wire"
)

// RecordFormat is the version of an encoded [Record].
const RecordFormat = 1

// A Record is what a backend of containers or VMs stores on its server: all
// that another program needs to list a sandbox, or to start it again.
type Record struct {
	Format int    `json:"format"`
	ID     string `json:"id"`
	Name   string `json:"name"`
	Keep   bool   `json:"keep,omitempty"`
	// Scratch is the Spec's.
	Scratch bool `json:"scratch,omitempty"`

	Created     time.Time         `json:"created"`
	Expires     time.Time         `json:"expires,omitzero"`
	IdleTimeout time.Duration     `json:"idleTimeout,omitempty"`
	Labels      map[string]string `json:"labels,omitempty"`

	// A backend fills in the defaults of Image, User and Home that it knows.
	Image     string `json:"image,omitempty"`
	Platform  string `json:"platform,omitempty"`
	Workspace string `json:"workspace"`
	User      string `json:"user,omitempty"`
	Home      string `json:"home,omitempty"`
	// Env is encoded only for a kept sandbox, as no other starts twice.
	Env map[string]string `json:"env,omitempty"`
	// Mounts have absolute targets, and no secret's data.
	Mounts    []driver.Mount   `json:"mounts,omitempty"`
	Network   driver.Network   `json:"network"`
	Isolation driver.Isolation `json:"isolation"`
}

// NewRecord describes a sandbox that is about to be made from spec, with the
// seam's defaults filled in.
func NewRecord(spec driver.Spec) *Record {
	r := &Record{
		Format: RecordFormat, ID: NewID(), Name: spec.Name, Keep: spec.Keep, Scratch: spec.Keep && spec.Scratch,
		Created: time.Now().Round(0), IdleTimeout: spec.IdleTimeout, Labels: spec.Labels,
		Image: spec.Image, Platform: spec.Platform, Workspace: cmp.Or(spec.Workspace, driver.DefaultWorkspace),
		User: spec.User, Env: spec.Env,
		Network: cmp.Or(spec.Network, driver.NetworkNone), Isolation: cmp.Or(spec.Isolation, driver.IsolationContainer),
	}
	if spec.TTL > 0 {
		r.Expires = r.Created.Add(spec.TTL)
	}
	for _, m := range spec.Mounts {
		m.Target, m.Data = driver.Abs(r.Workspace, m.Target), nil
		r.Mounts = append(r.Mounts, m)
	}
	return r
}

// CheckSources refuses a kept sandbox whose commands could put a symlink in the
// place of a host mount's source, since a server follows it at the next start.
// Inside a writable mount, only a source that is mounted onto itself cannot be
// moved. The backend must pin the parents of a read-only one, or refuse it.
func (r *Record) CheckSources() error {
	var mounts []driver.Mount
	for _, m := range r.Mounts {
		if source, err := filepath.Abs(m.Source); r.Keep && m.Kind == driver.MountHost && err == nil {
			m.Source = source
			mounts = append(mounts, m)
		}
	}
	for _, m := range mounts {
		parentMounted := slices.ContainsFunc(mounts, func(o driver.Mount) bool { return o.Source == filepath.Dir(m.Source) })
		for _, outer := range mounts {
			rel, err := filepath.Rel(outer.Source, m.Source)
			if !outer.Writable || err != nil || rel == "." || !filepath.IsLocal(rel) {
				continue
			}
			if m.Target != path.Join(outer.Target, filepath.ToSlash(rel)) || m.Writable && !parentMounted {
				return driver.Errorf(errors.ErrUnsupported, "a command could replace %s through the writable mount of %s, and so choose what a kept sandbox mounts when it starts again: reach it through that mount, or move it out", m.Source, outer.Source)
			}
		}
	}
	return nil
}

// Encode returns the text to store.
func (r *Record) Encode() string {
	stored := *r
	if !r.Keep {
		stored.Env = nil
	}
	text, _ := json.Marshal(&stored) // only a year past 9999 fails, and no Duration leads there
	return string(text)
}

// DecodeRecord reads what [Record.Encode] wrote for the sandbox of that name.
func DecodeRecord(name, text string) (*Record, error) {
	var r Record
	err := json.Unmarshal([]byte(text), &r)
	if r.Format > RecordFormat {
		return nil, driver.Errorf(errors.ErrUnsupported, "the record of %q has format %d and this release reads up to %d: upgrade sandseam", name, r.Format, RecordFormat)
	}
	if err != nil || r.Format < 1 || r.ID == "" || r.Name == "" {
		return nil, fmt.Errorf("the record of %q is damaged: delete the sandbox with its server's own tools", name)
	}
	return &r, nil
}

// Expired reports whether the sandbox's TTL has passed.
func (r *Record) Expired() bool { return !r.Expires.IsZero() && !time.Now().Before(r.Expires) }

// Info describes the sandbox for a listing.
func (r *Record) Info(state driver.State) driver.Info {
	return driver.Info{Name: r.Name, State: state, Keep: r.Keep, Image: r.Image, Created: r.Created, Expires: r.Expires, Labels: r.Labels}
}

// Setup returns what a guest needs to serve the sandbox. Of given, which may be
// all of a Spec's mounts, it takes the secrets; one of the record's that is not
// given again is left out. It fills in the Isolation and Network of can.
func (r *Record) Setup(given []driver.Mount, can driver.Capabilities) (*wire.Setup, error) {
	setup := &wire.Setup{Info: r.Info(driver.StateRunning), Env: r.Env, IdleTimeout: r.IdleTimeout}
	if !r.Expires.IsZero() {
		if setup.TTL = time.Until(r.Expires); setup.TTL <= 0 {
			return nil, driver.Errorf(fs.ErrNotExist, "the sandbox %q has expired", r.Name)
		}
	}
	info := &setup.Info
	can.Isolation, can.Network = r.Isolation, r.Network
	info.Workspace, info.User, info.Home, info.Capabilities = r.Workspace, r.User, r.Home, can
	info.Mounts = slices.DeleteFunc(slices.Clone(r.Mounts), func(m driver.Mount) bool { return m.Kind == driver.MountSecret })
	for _, m := range given {
		if m.Kind != driver.MountSecret {
			continue
		}
		m.Target = driver.Abs(r.Workspace, m.Target)
		if slices.ContainsFunc(info.Mounts, func(o driver.Mount) bool { return o.Target == m.Target }) {
			return nil, driver.Errorf(fs.ErrInvalid, "two mounts have the target %q", m.Target)
		}
		info.Mounts = append(info.Mounts, m)
	}
	slices.SortFunc(info.Mounts, func(a, b driver.Mount) int { return cmp.Compare(a.Target, b.Target) })
	return setup, nil
}

// Settle is the age at which what was never started cannot still be in the making.
const Settle = 10 * time.Minute

// A Sweep is one run of [driver.Provider.Prune].
type Sweep struct {
	// Limit is the most that it deletes.
	Limit  int
	Report driver.PruneReport
}

// Keep reports something that stays.
func (s *Sweep) Keep(name, reason string) {
	s.Report.Kept = append(s.Report.Kept, driver.PruneItem{Name: name, Reason: reason})
}

// Remove calls remove, unless the limit is reached, and reports how it went.
func (s *Sweep) Remove(name, reason string, remove func() error) {
	if len(s.Report.Removed) >= s.Limit {
		s.Keep(name, "this sweep has reached its limit")
	} else if err := remove(); err != nil {
		s.Keep(name, err.Error())
	} else {
		s.Report.Removed = append(s.Report.Removed, driver.PruneItem{Name: name, Reason: reason})
	}
}

// Sandbox removes a sandbox that is proven expired or abandoned, and keeps any
// other. Started says whether it has ever run.
func (s *Sweep) Sandbox(r *Record, state driver.State, started bool, remove func() error) {
	switch {
	case r.Expired():
		s.Remove(r.Name, "its TTL has passed", remove)
	case state != driver.StateStopped:
		s.Keep(r.Name, "it is "+string(state))
	case r.Keep:
		s.Keep(r.Name, "it is kept")
	case !started && time.Since(r.Created) < Settle:
		s.Keep(r.Name, "it may be in the making")
	default:
		s.Remove(r.Name, "it is temporary and has stopped", remove)
	}
}

package server

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/wire/httpapi"
)

const (
	recordLabel  = "sandboxd"
	recordFormat = 1
)

// A record says whose a backend's sandbox is, and what its tenant calls things.
// It is stored in that sandbox's label, and a row in a table supersedes that.
type record struct {
	Format  int      `json:"format"`
	Tenant  string   `json:"tenant"`
	Name    string   `json:"name"`
	ID      string   `json:"id"`
	Key     string   `json:"key,omitempty"` // the digest of the idempotency key that made it
	Session string   `json:"session,omitempty"`
	Image   string   `json:"image,omitempty"`
	Volumes []string `json:"volumes,omitempty"`
	// Owned is whether it was made with "attach", and Secrets whether with any.
	Owned   bool `json:"owned,omitempty"`
	Secrets bool `json:"secrets,omitempty"`
	// Egress is whether it has egress rules of its own.
	Egress bool `json:"egress,omitempty"`
	// Apart means that its name on the backend depends on its ID. A replica that
	// acts on old news then cannot reach a later sandbox of the same Name.
	Apart bool `json:"apart,omitempty"`
	// Fixed means that the backend or the guest has its TTL, which so cannot move.
	Fixed   bool      `json:"fixed,omitempty"`
	Expires time.Time `json:"expires,omitzero"`

	// The rest is for a [loose] sandbox, whose label has only an ID and its Maker.
	Loose bool   `json:"loose,omitempty"`
	Maker string `json:"maker,omitempty"`
	// Scratch is a temporary one that the backend keeps, so that it outlives its maker.
	Scratch bool              `json:"scratch,omitempty"`
	Created time.Time         `json:"created,omitzero"`
	Labels  map[string]string `json:"labels,omitempty"`
}

// describe puts in info what the record knows better.
func (r record) describe(info driver.Info) driver.Info {
	if r.Loose {
		info.Keep, info.Created, info.Labels = false, r.Created, r.Labels
	}
	if r.hasDeadline() {
		info.Expires = r.Expires
	}
	return info
}

// hasDeadline reports whether the record knows when the sandbox ends. Else the backend does.
func (r record) hasDeadline() bool { return r.Loose || !r.Fixed }

// digest is 128 bits of a hash, which no tenant can steer to another's.
func digest(parts ...string) string {
	h := sha256.New()
	for _, part := range parts {
		fmt.Fprintf(h, "%d:%s", len(part), part)
	}
	return hex.EncodeToString(h.Sum(nil)[:16])
}

// backendName is the backend's name for one of a tenant's sandboxes or volumes.
func (t *tenant) backendName(name string) string { return "sd-" + t.rowKey(name) }

func (t *tenant) rowKey(name string) string { return digest(t.server.opts.Realm, t.name, name) }

// place is the backend's name for the sandbox of a record.
func (t *tenant) place(r record) string {
	if r.Loose || r.Apart {
		return t.server.looseName(r.ID)
	}
	return t.backendName(r.Name)
}

var (
	legalName  = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]{0,46}[a-z0-9])?$`)
	hashedName = regexp.MustCompile(`^session-[0-9a-f]{32}$`)
)

const maxSession = 4096

// sessionName returns the name of a plain session's sandbox: its own where that
// is legal and cannot be taken for another session's.
func sessionName(session string) (string, error) {
	switch {
	case session == "" || session == "." || session == ".." || strings.ContainsAny(session, "/\\\x00") || len(session) > maxSession:
		return "", invalid(`bad session: use one path segment of at most %d bytes, not "." or "..", with no slash, backslash or NUL`, maxSession)
	case legalName.MatchString(session) && !hashedName.MatchString(session):
		return session, nil
	}
	return "session-" + digest(session), nil
}

// inward turns a tenant's spec into the backend's.
func (v *view) inward(spec driver.Spec) (driver.Spec, record) {
	t, s := v.tenant, v.server
	r := record{Format: recordFormat, Tenant: t.name, Name: spec.Name, ID: rand.Text(), Key: v.key, Session: v.session, Image: spec.Image}
	spec.Image = s.opts.Policy.backendImage(spec.Image)
	spec.Mounts = slices.Clone(spec.Mounts)
	for i, m := range spec.Mounts {
		r.Secrets = r.Secrets || m.Kind == driver.MountSecret
		if m.Kind == driver.MountVolume {
			r.Volumes = append(r.Volumes, m.Source)
			spec.Mounts[i].Source = t.backendName(m.Source)
		}
	}
	r.Egress = v.egress != nil
	r.Owned, r.Loose = v.attach, !spec.Keep && (s.opts.Replicated || s.fitsPool(spec))
	if r.Fixed = spec.TTL > 0 && !v.movable; r.Loose {
		r.Scratch, r.Labels = s.opts.Replicated, spec.Labels
		return spec, r
	}
	r.Apart = s.opts.Replicated
	if spec.Name = t.place(r); spec.TTL > 0 && v.movable {
		r.Expires, spec.TTL = time.Now().Round(0).Add(spec.TTL), 0
	}
	text, _ := json.Marshal(r) // only a year past 9999 fails, and no Duration leads there
	labels := map[string]string{}
	maps.Copy(labels, spec.Labels)
	labels[recordLabel], spec.Labels = string(text), labels
	return spec, r
}

// outward turns a backend's description into the tenant's.
func (t *tenant) outward(r record, info driver.Info) httpapi.Sandbox {
	info = r.describe(info)
	info.Capabilities.Pause = info.Capabilities.Pause && !t.server.opts.Replicated
	info.Name, info.Image = r.Name, cmp.Or(r.Image, info.Image)
	info.Labels, info.Mounts = maps.Clone(info.Labels), slices.Clone(info.Mounts)
	if delete(info.Labels, recordLabel); len(info.Labels) == 0 {
		info.Labels = nil
	}
	volumes := map[string]string{}
	for _, name := range r.Volumes {
		volumes[t.backendName(name)] = name
	}
	for i, m := range info.Mounts {
		if m.Kind == driver.MountVolume {
			info.Mounts[i].Source = volumes[m.Source]
		}
	}
	return httpapi.Sandbox{ID: r.ID, Session: r.Session, Info: info}
}

// reword puts the tenant's names in a backend's error.
func (t *tenant) reword(r record, err error) error {
	if err == nil {
		return nil
	}
	pairs := []string{t.place(r), r.Name}
	for _, name := range r.Volumes {
		pairs = append(pairs, t.backendName(name), name)
	}
	if image := t.server.opts.Policy.NamedImages[r.Image]; image != "" {
		pairs = append(pairs, image, r.Image)
	}
	return driver.Errorf(err, "%s", strings.NewReplacer(pairs...).Replace(err.Error()))
}

// recordOf reports whether this server made a sandbox. Labels alone prove
// nothing, since a copy of a sandbox has them too.
func (s *Server) recordOf(info driver.Info) (r record, ours bool) {
	if json.Unmarshal([]byte(info.Labels[recordLabel]), &r) != nil || r.Format != recordFormat {
		return r, false
	}
	if r.Loose {
		return r, s.looseName(r.ID) == info.Name
	}
	t := s.tenants[r.Tenant]
	return r, t != nil && t.place(r) == info.Name
}

package e2b

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"net/http"
	"slices"
	"time"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/wire/httpapi"
)

const (
	// envdVersion is the release of E2B's daemon whose features the SDKs may use.
	envdVersion = "0.6.4"
	clientID    = "sandboxd"

	baseTemplate     = "base"
	defaultTimeout   = 5 * time.Minute
	longest          = 10 * 365 * 24 * time.Hour
	longestRetention = 10 * longest

	recordLabel  = "e2b"
	recordFormat = 1
)

// A record is what a sandbox's label holds.
type record struct {
	Format   int               `json:"format"`
	Template string            `json:"template"`
	Metadata map[string]string `json:"metadata,omitempty"`
	// Timeout is the first, in seconds. A sandbox that resumes by itself gets it again.
	Timeout    int64 `json:"timeout"`
	AutoPause  bool  `json:"autoPause,omitempty"`
	AutoResume bool  `json:"autoResume,omitempty"`
	// Retention is how many seconds it may stay paused, or 0 for ever.
	Retention int64 `json:"retention,omitempty"`
	size
}

// A size is what a client asked for. A zero field leaves that to the operator.
type size struct {
	CPUs     uint32 `json:"cpuCount,omitempty"`
	MemoryMB uint32 `json:"memoryMB,omitempty"`
}

func (s size) limits() sandbox.Limits {
	return sandbox.Limits{CPUs: float64(s.CPUs), Memory: int64(s.MemoryMB) << 20}
}

// A sizeRequest tells a 0, which would lift a limit, from an absent field.
type sizeRequest struct {
	CPUs     *uint32 `json:"cpuCount"`
	MemoryMB *uint32 `json:"memoryMB"`
}

func (r sizeRequest) size() (size, error) {
	s := size{*cmp.Or(r.CPUs, new(uint32)), *cmp.Or(r.MemoryMB, new(uint32))}
	if r.CPUs != nil && s.CPUs == 0 || r.MemoryMB != nil && s.MemoryMB == 0 {
		return s, invalid("cpuCount and memoryMB must be at least 1")
	}
	return s, nil
}

// A box is a sandbox that was made through this protocol.
type box struct {
	record
	sandbox.Info
}

func boxOf(info sandbox.Info) (b box, ours bool) {
	b.Info = info
	return b, json.Unmarshal([]byte(info.Labels[recordLabel]), &b.record) == nil && b.Format == recordFormat
}

func peek(ctx context.Context, all Sandboxes, id string) (box, error) {
	info, err := all.Info(ctx, id)
	b, ours := boxOf(info)
	if errors.Is(err, fs.ErrNotExist) || err == nil && (!ours || b.over()) {
		return b, driver.Errorf(fs.ErrNotExist, "sandbox %.100q was not found", id)
	}
	return b, err
}

// lookup returns a sandbox as it is now, having paused it if that is due.
func (h *Handler) lookup(ctx context.Context, all Sandboxes, id string) (box, error) {
	b, err := peek(ctx, all, id)
	// A retention's deadline is the last step of a pause, so that has to be waited for.
	if pausing := b.Retention > 0 && b.Expires.IsZero(); err != nil || !b.due() && !pausing {
		return b, err
	}
	b, done, err := h.change(ctx, all, id)
	done()
	return b, err
}

func (c *call) find() (box, error) { return c.lookup(c.ctx, c.sandboxes, c.id) }

// enter opens the running sandbox that the request is for.
func (c *call) enter() (sb *sandbox.Sandbox, err error) {
	b, err := c.find()
	if err == nil && !b.running() {
		if !b.AutoResume || c.name == healthRoute {
			return nil, errGone
		}
		b, done, changeErr := c.change(c.ctx, c.sandboxes, c.id)
		if err = changeErr; err == nil && !b.running() {
			err = c.wake(b, max(time.Duration(b.Timeout)*time.Second, defaultTimeout))
		}
		done()
	}
	if err == nil {
		sb, err = c.sandboxes.Open(c.ctx, c.id)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errGone
	}
	return sb, err
}

// seconds is a timeout, which has a default.
type seconds struct {
	Timeout *int64 `json:"timeout"`
}

func (s seconds) duration() (time.Duration, error) {
	switch {
	case s.Timeout == nil:
		return defaultTimeout, nil
	case *s.Timeout < 0 || *s.Timeout > int64(longest/time.Second):
		return 0, invalid("the timeout must be from 0 to %d seconds", longest/time.Second)
	}
	return time.Duration(*s.Timeout) * time.Second, nil
}

// A lacking is a setting that we do not have. Only its empty forms are accepted.
type lacking bool

func (l *lacking) UnmarshalJSON(text []byte) error {
	*l = lacking(!slices.Contains([]string{"null", "false", `""`, "{}", "[]"}, string(text)))
	return nil
}

func (l lacking) refuse(what string) error {
	if l {
		return unsupported("sandboxd does not have %s", what)
	}
	return nil
}

// keepsMemory refuses a pause or a resume that is to drop the processes.
func keepsMemory(memory *bool) error {
	return lacking(memory != nil && !*memory).refuse("a pause that drops memory: processes are frozen, and go on afterwards")
}

type createRequest struct {
	seconds
	sizeRequest
	Retention       *int64            `json:"pausedRetentionSeconds"`
	Template        string            `json:"templateID"`
	Metadata        map[string]string `json:"metadata"`
	Env             map[string]string `json:"envVars"`
	Internet        *bool             `json:"allow_internet_access"`
	Network         network           `json:"network"`
	AutoPause       bool              `json:"autoPause"`
	AutoPauseMemory *bool             `json:"autoPauseMemory"`
	AutoResume      struct {
		Enabled bool `json:"enabled"`
	} `json:"autoResume"`
	// Secure asks for an access token, which every sandbox has.
	Secure  *bool   `json:"secure"`
	MCP     lacking `json:"mcp"`
	IAM     lacking `json:"iam"`
	Volumes lacking `json:"volumeMounts"`
}

func (req createRequest) record() (record, error) {
	timeout, timeoutErr := req.duration()
	size, sizeErr := req.size()
	r := record{
		Format: recordFormat, Template: cmp.Or(req.Template, baseTemplate), Metadata: req.Metadata, Timeout: int64(timeout / time.Second),
		AutoPause: req.AutoPause, AutoResume: req.AutoResume.Enabled, size: size,
	}
	if req.Retention != nil {
		if r.Retention = *req.Retention; r.Retention < 1 || r.Retention > int64(longestRetention/time.Second) {
			return r, invalid("the paused retention must be from 1 to %d seconds", longestRetention/time.Second)
		}
	}
	return r, cmp.Or(timeoutErr, sizeErr)
}

// createOnce makes one sandbox for all the requests that have the same idempotency key.
func (c *call) createOnce() (err error) {
	key := c.r.Header.Get(httpapi.HeaderIdempotencyKey)
	if key == "" {
		return c.create()
	}
	refusal := c.gate.Once(key, func(ctx context.Context) {
		c.ctx = ctx
		err = c.finish(c.create()) // a failure is repeated too
	})
	return cmp.Or(refusal, err)
}

func (c *call) create() error {
	var req createRequest
	if err := c.decode(&req); err != nil {
		return err
	}
	r, err := req.record()
	timeout := time.Duration(r.Timeout) * time.Second
	label, _ := json.Marshal(r) // strings and numbers cannot fail
	spec := sandbox.Spec{
		Name: c.tenant.newID(), Keep: true, TTL: max(r.life(timeout), time.Second), Labels: map[string]string{recordLabel: string(label)},
		User: defaultUser, Workspace: defaultHome, Env: req.Env, Limits: r.limits(),
	}
	egress, networkErr := c.chooseNetwork(&spec, req.Internet, req.Network)
	if err = cmp.Or(err, req.MCP.refuse("the MCP gateway"), req.IAM.refuse("workload identity (iam)"), req.Volumes.refuse("E2B's volumes"),
		lacking(req.Secure != nil && !*req.Secure).refuse("sandboxes without an access token (secure: false)"),
		keepsMemory(req.AutoPauseMemory), networkErr); err != nil {
		return err
	}
	if slices.Contains(c.opts.Templates, r.Template) {
		spec.Image = r.Template
	} else if r.Template != baseTemplate {
		return driver.Errorf(fs.ErrNotExist, "template %.100q was not found: the operator names one with --allow-image NAME=IMAGE", r.Template)
	}
	sb, err := c.sandboxes.Create(c.ctx, spec, egress)
	if errors.Is(err, errors.ErrUnsupported) && !errors.Is(err, fs.ErrPermission) {
		// Without namespaces, a sandbox's one user and its directory cannot be named.
		spec.User, spec.Workspace = "", ""
		sb, err = c.sandboxes.Create(c.ctx, spec, egress)
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = driver.Errorf(sandbox.ErrImage, "%w; an image for E2B needs what deploy/e2b/Dockerfile adds", err)
	}
	if err != nil {
		return fmt.Errorf("template %q: %w", r.Template, err)
	}
	defer sb.Close()
	b := box{r, sb.Info()}
	if r.AutoPause && !b.Capabilities.Pause {
		return errors.Join(errNoPause, c.sandboxes.Destroy(context.WithoutCancel(c.ctx), b.Name))
	}
	c.setAlarm(b, b.end())
	return c.grant(http.StatusCreated, b)
}

func (c *call) grant(status int, b box) error {
	return c.json(status, object{
		"sandboxID": b.Name, "templateID": b.Template, "alias": b.Template, "clientID": clientID,
		"envdVersion": envdVersion, "envdAccessToken": accessToken(*c.secret.Load(), c.key, b.Name),
	})
}

func (c *call) kill() error {
	b, err := peek(c.ctx, c.sandboxes, c.id) // a pause that is due may fail
	if err != nil {
		return err
	}
	c.dropStreams(c.id)
	c.setAlarm(b, time.Time{})
	return c.done(c.sandboxes.Destroy(c.ctx, c.id))
}

func (c *call) describe() error {
	b, err := c.find()
	if err != nil {
		return err
	}
	return c.json(http.StatusOK, c.description(b))
}

func (c *call) description(b box) object {
	room := c.roomOf(b)
	about := object{
		"sandboxID": b.Name, "templateID": b.Template, "alias": b.Template, "clientID": clientID, "envdVersion": envdVersion,
		"metadata": filled(b.Metadata), "state": b.state(), "startedAt": b.Created.UTC(), "endAt": cmp.Or(b.end(), time.Now()).UTC(),
		"cpuCount": room.CPUs, "memoryMB": room.Memory >> 20, "diskSizeMB": room.Disk >> 20,
		"lifecycle": object{"onTimeout": map[bool]string{true: "pause", false: "kill"}[b.AutoPause], "autoResume": b.AutoResume},
	}
	if b.Retention > 0 {
		about["pausedRetentionSeconds"] = b.Retention
	}
	if !b.running() && !b.Expires.IsZero() {
		about["expiresAt"] = b.Expires.UTC()
	}
	return about
}

func filled(m map[string]string) map[string]string {
	if m == nil {
		return map[string]string{}
	}
	return m
}

// roomOf gives every sandbox the figures of the last that was measured, but for
// its limits: a listing should not wake them.
func (c *call) roomOf(b box) sandbox.Room {
	if c.room.Load() == nil && b.running() {
		_, _ = c.measure(b.Name) // without it, the limits are all that is known
	}
	return c.limit(b, *cmp.Or(c.room.Load(), &sandbox.Room{}))
}

func (h *Handler) limit(b box, room sandbox.Room) sandbox.Room {
	room.CPUs = cmp.Or(int(b.CPUs), int(math.Ceil(h.opts.Limits.CPUs)), room.CPUs)
	room.Memory = cmp.Or(b.limits().Memory, h.opts.Limits.Memory, room.Memory)
	return room
}

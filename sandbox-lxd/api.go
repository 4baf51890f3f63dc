package lxd

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strings"
	"time"

	"github.com/coder/websocket"

	"github.com/sandseam/sandseam/sandbox/driver"
)

// An api makes every call of the REST API that this package needs. LXD and
// Incus have them in common.
type api struct {
	client *http.Client
	// base starts each URL, and where names the server to the user.
	base, where string
	project     string
}

// The status codes of instances and operations.
const (
	statusStopped  = 102
	statusRunning  = 103
	statusFreezing = 109
	statusFrozen   = 110
	statusReady    = 113
	statusSuccess  = 200
)

const maxResponse = 256 << 20

type (
	config  = map[string]string
	devices = map[string]map[string]string
)

// settings are what instances, profiles, projects and volumes have in common.
type settings struct {
	Config  config  `json:"config"`
	Devices devices `json:"devices"`
}

type server struct {
	Auth        string `json:"auth"`
	Environment struct {
		Server        string   `json:"server"`
		Architectures []string `json:"architectures"`
		Clustered     bool     `json:"server_clustered"`
	} `json:"environment"`
}

type instance struct {
	Name            string    `json:"name"`
	Type            string    `json:"type"`
	Architecture    string    `json:"architecture"`
	Status          int       `json:"status_code"`
	LastUsed        time.Time `json:"last_used_at"`
	Config          config    `json:"config"`
	ExpandedConfig  config    `json:"expanded_config"`
	ExpandedDevices devices   `json:"expanded_devices"`
}

const typeVM = "virtual-machine"

type newInstance struct {
	settings
	Name      string   `json:"name"`
	Type      string   `json:"type"`
	Ephemeral bool     `json:"ephemeral"`
	Profiles  []string `json:"profiles"`
	Source    source   `json:"source"`
}

type source struct {
	Type        string `json:"type"`
	Alias       string `json:"alias,omitempty"`
	Fingerprint string `json:"fingerprint,omitempty"`
	Mode        string `json:"mode,omitempty"`
	Server      string `json:"server,omitempty"`
	Protocol    string `json:"protocol,omitempty"`
	Certificate string `json:"certificate,omitempty"`
}

type instanceState struct {
	// Processes is negative for a VM whose agent does not answer.
	Processes   int `json:"processes"`
	CPU, Memory struct{ Usage int64 }
	Network     map[string]struct {
		Addresses []struct{ Family, Scope string }
	}
}

type operation struct {
	ID       string `json:"id"`
	Status   int    `json:"status_code"`
	Err      string `json:"err"`
	Metadata struct {
		FDs      map[string]string `json:"fds"`
		Return   int               `json:"return"`
		Download string            `json:"download_progress"`
	} `json:"metadata"`
}

// A refusal is the server's own answer to a call or an operation that failed.
type refusal struct {
	code int
	text string
}

func (r *refusal) Error() string { return strings.Join(strings.Fields(r.text), " ") }

func (r *refusal) Is(class error) bool {
	switch class {
	case fs.ErrNotExist:
		return r.code == http.StatusNotFound
	case fs.ErrPermission:
		return r.code == http.StatusForbidden
	case driver.ErrUnavailable:
		return r.code == http.StatusServiceUnavailable || says(r, "shutting down")
	case driver.ErrNoCapacity:
		return says(r, "no space left", "quota exceeded", "reached maximum")
	}
	return false
}

// says reports whether the server refused with one of the phrases. An operation
// that fails has no code but its text.
func says(err error, phrases ...string) bool {
	r, ok := errors.AsType[*refusal](err)
	for _, phrase := range phrases {
		if ok && strings.Contains(strings.ToLower(r.text), phrase) {
			return true
		}
	}
	return false
}

// url escapes each part of the path. The query is pairs; empty values are left out.
func (a *api) url(path []string, query ...string) string {
	text, values := a.base+"/1.0", url.Values{"project": {a.project}}
	for _, part := range path {
		text += "/" + url.PathEscape(part)
	}
	for ; len(query) > 0; query = query[2:] {
		if query[1] != "" {
			values.Set(query[0], query[1])
		}
	}
	return text + "?" + values.Encode()
}

func at(path ...string) []string { return path }

// call sends in as JSON, unless it is nil, and reads the answer's metadata into out.
func (a *api) call(ctx context.Context, method, url string, in, out any) error {
	var body []byte
	if in != nil {
		body, _ = json.Marshal(in) // strings and maps of them
	}
	return a.send(ctx, method, url, http.Header{"Content-Type": {"application/json"}}, body, out)
}

func (a *api) send(ctx context.Context, method, url string, header http.Header, body []byte, out any) error {
	req, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Header = header
	resp, err := a.client.Do(req)
	if err != nil {
		return a.unreachable(ctx, err)
	}
	defer resp.Body.Close()
	var answer struct {
		Type, Error string
		Metadata    json.RawMessage
	}
	text, err := io.ReadAll(io.LimitReader(resp.Body, maxResponse))
	switch {
	case err != nil:
		return a.unreachable(ctx, err)
	case json.Unmarshal(text, &answer) != nil || answer.Type == "":
		return driver.Errorf(driver.ErrUnavailable, "what answers at %s is not LXD or Incus (HTTP status %d): check the URL", a.where, resp.StatusCode)
	case answer.Type == "error" && resp.StatusCode == http.StatusForbidden && strings.EqualFold(answer.Error, "not authorized"):
		return a.untrusted()
	case answer.Type == "error":
		return &refusal{resp.StatusCode, answer.Error}
	case out == nil || answer.Metadata == nil:
		return nil
	}
	return json.Unmarshal(answer.Metadata, out)
}

func (a *api) untrusted() error {
	return driver.Errorf(fs.ErrPermission, "the server at %s does not trust this client for the project %q: add its certificate there, with \"lxc config trust add\" or \"incus config trust add-certificate\"", a.where, a.project)
}

func (a *api) get[T any](ctx context.Context, path []string, query ...string) (*T, error) {
	out := new(T)
	return out, a.call(ctx, http.MethodGet, a.url(path, query...), nil, out)
}

// wait returns an operation once it has ended, or after that many seconds
// unless they are "-1".
func (a *api) wait(ctx context.Context, id, seconds string) (*operation, error) {
	op, err := a.get[operation](ctx, at("operations", id, "wait"), "timeout", seconds)
	switch {
	case says(err, "context deadline exceeded") && seconds != "-1":
		return a.get[operation](ctx, at("operations", id))
	case err == nil && op.Status > statusSuccess:
		err = &refusal{text: cmp.Or(op.Err, "the operation was cancelled")}
	}
	return op, err
}

// run makes a change, and waits for its operation if the server answers with one.
func (a *api) run(ctx context.Context, method, url string, in any) error {
	return retry(ctx, func() (bool, error) {
		var op operation
		err := a.call(ctx, method, url, in, &op)
		if err == nil && op.ID != "" {
			_, err = a.wait(ctx, op.ID, "-1")
		}
		// Then nothing was done. Even a create that is about to be refused holds the name for a moment.
		return says(err, "busy running a create", `busy running a "create"`), err
	})
}

func (a *api) cancel(ctx context.Context, id string) error {
	return a.call(ctx, http.MethodDelete, a.url(at("operations", id)), nil, nil)
}

func (a *api) server(ctx context.Context) (*server, error) { return a.get[server](ctx, nil) }

// A warning is something that a server, or one member of a cluster, found wanting.
type warning struct{ Type, Status, Location string }

// warnings names no project, which would leave out those about the machine.
func (a *api) warnings(ctx context.Context) (list []warning, err error) {
	err = a.call(ctx, http.MethodGet, a.base+"/1.0/warnings?recursion=1", nil, &list)
	return list, err
}

func (a *api) projectSettings(ctx context.Context) (*settings, error) {
	return a.get[settings](ctx, at("projects", a.project))
}

func (a *api) profile(ctx context.Context, name string) (*settings, error) {
	return a.get[settings](ctx, at("profiles", name))
}

func (a *api) instance(ctx context.Context, name string) (*instance, error) {
	return a.get[instance](ctx, at("instances", name))
}

func (a *api) instances(ctx context.Context) ([]instance, error) {
	list, err := a.get[[]instance](ctx, at("instances"), "recursion", "1")
	return *list, err
}

func (a *api) state(ctx context.Context, name string) (*instanceState, error) {
	return a.get[instanceState](ctx, at("instances", name, "state"))
}

// create returns the ID of the operation that makes the instance.
func (a *api) create(ctx context.Context, inst *newInstance, target string) (string, error) {
	var op operation
	err := a.call(ctx, http.MethodPost, a.url(at("instances"), "target", target), inst, &op)
	return op.ID, err
}

// configure sets keys of an instance, and leaves the rest.
func (a *api) configure(ctx context.Context, name string, c config) error {
	return a.run(ctx, http.MethodPatch, a.url(at("instances", name)), map[string]any{"config": c})
}

// change is start, stop, restart, freeze or unfreeze. None asks the instance's init.
func (a *api) change(ctx context.Context, name, action string) error {
	force := action == "stop" || action == "restart"
	return a.run(ctx, http.MethodPut, a.url(at("instances", name, "state")), map[string]any{"action": action, "force": force, "timeout": -1})
}

func (a *api) delete(ctx context.Context, name string) error {
	return a.run(ctx, http.MethodDelete, a.url(at("instances", name)), nil)
}

// push makes a "file" or a "directory" that only the instance's root can use.
func (a *api) push(ctx context.Context, name, path, kind string, data []byte) error {
	header := http.Header{"Content-Type": {"application/octet-stream"}}
	for _, prefix := range []string{"X-LXD-", "X-Incus-"} {
		for key, value := range map[string]string{"uid": "0", "gid": "0", "mode": "0700", "type": kind} {
			header.Set(prefix+key, value)
		}
	}
	return a.send(ctx, http.MethodPost, a.url(at("instances", name, "files"), "path", path), header, data, nil)
}

func (a *api) unlink(ctx context.Context, name, path string) error {
	return a.call(ctx, http.MethodDelete, a.url(at("instances", name, "files"), "path", path), nil, nil)
}

func (a *api) volume(ctx context.Context, pool, name, target string) (*settings, error) {
	return a.get[settings](ctx, at("storage-pools", pool, "volumes", "custom", name), "target", target)
}

func (a *api) createVolume(ctx context.Context, pool, name, target string, c config) error {
	return a.run(ctx, http.MethodPost, a.url(at("storage-pools", pool, "volumes", "custom"), "target", target), map[string]any{"name": name, "config": c})
}

func (a *api) deleteVolume(ctx context.Context, pool, name, target string) error {
	return a.run(ctx, http.MethodDelete, a.url(at("storage-pools", pool, "volumes", "custom", name), "target", target), nil)
}

// exec returns an operation whose command starts once its WebSockets are connected.
func (a *api) exec(ctx context.Context, name string, args []string) (*operation, error) {
	var op operation
	in := map[string]any{"command": args, "cwd": "/", "wait-for-websocket": true, "interactive": false}
	return &op, a.call(ctx, http.MethodPost, a.url(at("instances", name, "exec")), in, &op)
}

// websocket also returns the connection below it and below any TLS, whose Close
// never waits.
func (a *api) websocket(ctx context.Context, op *operation, fd string) (ws *websocket.Conn, raw net.Conn, err error) {
	traced := httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) { raw = info.Conn }})
	url := a.url(at("operations", op.ID, "websocket"), "secret", op.Metadata.FDs[fd])
	ws, _, err = websocket.Dial(traced, url, &websocket.DialOptions{HTTPClient: a.client}) //nolint:bodyclose // Dial does
	if err != nil {
		return nil, nil, a.unreachable(ctx, err)
	}
	if secure, ok := raw.(*tls.Conn); ok {
		raw = secure.NetConn()
	}
	ws.SetReadLimit(-1) // messages are streamed, never held
	return ws, raw, nil
}

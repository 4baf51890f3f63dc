package server

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/wire/httpapi"
)

const (
	maxOutput = 16 << 20
	// eventPiece is the most output in one line of a stream.
	eventPiece = 24 << 10
	// heartbeat keeps proxies from closing the stream of a quiet command.
	heartbeat = 10 * time.Second
)

func (c *call) exec() error {
	var req httpapi.Exec
	if err := c.decode(&req); err != nil {
		return err
	}
	cmd := sandbox.Cmd{
		Args: req.Args, Script: req.Script, Dir: req.Dir, Env: req.Env, Unset: req.Unset,
		User: req.User, Login: req.Login, Timeout: time.Duration(req.Timeout), MaxOutput: req.MaxOutput,
	}
	stdin, encode := []byte(req.Stdin), func(p []byte) string { return string(p) }
	var err error
	if req.Base64 {
		stdin, err = base64.StdEncoding.DecodeString(req.Stdin)
		encode = base64.StdEncoding.EncodeToString
	}
	switch {
	case err != nil:
		return invalid("stdin is not base64: %w", err)
	case req.MaxOutput > maxOutput || req.MaxOutput != 0 && req.Stream:
		return invalid("maxOutput is at most %d, and is not for a stream, which has all the output", maxOutput)
	case len(stdin) > 0:
		cmd.Stdin = bytes.NewReader(stdin)
	}
	return c.use(func(sb *sandbox.Sandbox) error {
		if req.Stream {
			return (&events{call: c, text: !req.Base64}).run(sb, cmd)
		}
		res, exit, err := c.run(sb, cmd)
		if err != nil {
			return err
		}
		return c.json(http.StatusOK, httpapi.Result{
			Exit: exit, Stdout: encode(res.Stdout), Stderr: encode(res.Stderr), StdoutDropped: res.StdoutDropped, StderrDropped: res.StderrDropped,
		})
	})
}

// run takes a timeout for a result.
func (c *call) run(sb *sandbox.Sandbox, cmd sandbox.Cmd) (sandbox.Result, httpapi.Exit, error) {
	res, err := sb.Run(c.ctx, cmd)
	exit := httpapi.Exit{ExitCode: res.ExitCode, Signal: int(res.Signal), OutOfMemory: res.OutOfMemory, Duration: httpapi.Duration(res.Duration)}
	if exit.TimedOut = errors.Is(err, sandbox.ErrTimeout); exit.TimedOut {
		err = nil
	}
	return res, exit, err
}

// events streams a command. The status waits for the first line, so that a
// command that cannot start gets an error's own.
type events struct {
	call *call
	text bool

	mu    sync.Mutex
	lines *json.Encoder // nil before the first
	over  bool
}

func (e *events) run(sb *sandbox.Sandbox, cmd sandbox.Cmd) error {
	stdout, stderr := &output{events: e}, &output{events: e, stderr: true}
	cmd.Stdout, cmd.Stderr = stdout, stderr
	e.mu.Lock()
	var beat *time.Timer
	beat = time.AfterFunc(heartbeat, func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		if !e.over && e.send(httpapi.Event{}) == nil {
			beat.Reset(heartbeat)
		}
	})
	e.mu.Unlock()
	defer beat.Stop()

	_, exit, err := e.call.run(sb, cmd)
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.over = true; err != nil && e.call.w.status == 0 {
		return err
	}
	last := httpapi.Event{Exit: &exit}
	if err != nil {
		e.call.failure, _ = httpapi.NewError(err)
		last = httpapi.Event{Error: e.call.failure}
	}
	return errors.Join(stdout.send(stdout.rest), stderr.send(stderr.rest), e.send(last))
}

func (e *events) send(event any) error {
	w := &e.call.w
	if e.lines == nil {
		e.lines = newEncoder(w)
		w.Header().Set("Content-Type", httpapi.TypeEvents)
		w.Header().Set("X-Accel-Buffering", "no") // for nginx
	}
	if err := e.lines.Encode(event); err != nil {
		return err
	}
	return w.flush()
}

// An output is one of a streamed command's two.
type output struct {
	events *events
	stderr bool
	rest   []byte // the start of a character, whose end is yet to come
}

func (o *output) Write(p []byte) (int, error) {
	o.events.mu.Lock()
	defer o.events.mu.Unlock()
	for piece := range slices.Chunk(p, eventPiece) {
		o.rest = append(o.rest, piece...)
		end := len(o.rest)
		if o.events.text {
			end = wholeRunes(o.rest)
		}
		if err := o.send(o.rest[:end]); err != nil {
			return 0, err
		}
		o.rest = append(o.rest[:0], o.rest[end:]...)
	}
	return len(p), nil
}

// send writes an [httpapi.Event], without the copy that its strings would take.
func (o *output) send(data []byte) error {
	if len(data) == 0 {
		return nil
	}
	var value any = data // which JSON makes base64
	if o.events.text {
		value = rawText(data)
	}
	var event struct {
		Stdout any `json:"stdout,omitempty"`
		Stderr any `json:"stderr,omitempty"`
	}
	if o.stderr {
		event.Stderr = value
	} else {
		event.Stdout = value
	}
	return o.events.send(event)
}

type rawText []byte

func (t rawText) MarshalText() ([]byte, error) { return t, nil }

// wholeRunes returns the length of p without a character that is cut at its end.
func wholeRunes(p []byte) int {
	for i := max(0, len(p)-utf8.UTFMax+1); i < len(p); i++ {
		if !utf8.FullRune(p[i:]) {
			return i
		}
	}
	return len(p)
}

package e2b

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"slices"
	"strings"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
)

type config struct {
	Cmd  string            `json:"cmd"`
	Args []string          `json:"args,omitempty"`
	Env  map[string]string `json:"envs,omitempty"`
	Dir  string            `json:"cwd,omitempty"`
}

type terminal struct {
	Size struct {
		Cols number `json:"cols"`
		Rows number `json:"rows"`
	} `json:"size"`
}

func (t terminal) size() (sandbox.TTYSize, error) {
	if max(t.Size.Rows, t.Size.Cols) > math.MaxUint16 {
		return sandbox.TTYSize{}, invalid("a terminal has at most %d rows and columns", math.MaxUint16)
	}
	return sandbox.TTYSize{Rows: uint16(t.Size.Rows), Cols: uint16(t.Size.Cols)}, nil
}

type startRequest struct {
	Process config    `json:"process"`
	PTY     *terminal `json:"pty"`
	Tag     string    `json:"tag"`
	Stdin   *bool     `json:"stdin"`
}

func (c *call) start(req startRequest) (err error) {
	cmd := sandbox.Cmd{
		Args: append([]string{req.Process.Cmd}, req.Process.Args...), Env: req.Process.Env, Name: req.Tag,
		Outlive: true, OpenStdin: req.Stdin == nil || *req.Stdin, TTY: req.PTY != nil,
	}
	if cmd.Stdout, cmd.Stderr = c.outputs(cmd.TTY); req.Process.Dir != "" || c.user != "" {
		cmd.Dir = c.path(req.Process.Dir)
	}
	if cmd.Timeout, err = c.timeout(); err == nil && cmd.TTY {
		cmd.TTYSize, err = req.PTY.size()
	}
	if err != nil {
		return err
	}
	cmd.Started = func(info sandbox.ProcessInfo) { _ = c.started(info) } // the next write meets the same failure
	res, err := c.sb.Run(c.ctx, cmd)
	if errors.Is(err, fs.ErrNotExist) {
		return invalid("%w", err) // a directory or a program, and not the process
	} else if err != nil {
		return err
	}
	return c.exited(res.Exit)
}

var keepaliveEvent = object{"event": object{"keepalive": object{}}}

func (c *call) started(info sandbox.ProcessInfo) error {
	return c.open(object{"event": object{"start": object{"pid": info.PID}}}, keepaliveEvent)
}

func (c *call) exited(exit sandbox.Exit) error {
	end := object{"exitCode": exit.ExitCode, "exited": true, "status": fmt.Sprint("exit status ", exit.ExitCode)}
	if exit.Signal != 0 {
		end = object{"exitCode": -1, "status": fmt.Sprint("signal: ", exit.Signal)}
	}
	if exit.OutOfMemory {
		end["error"] = "out of memory"
	} else if exit.ExitCode != 0 {
		end["error"] = end["status"]
	}
	return c.sendLast(object{"event": object{"end": end}})
}

// An output turns what is written to it into events.
type output struct {
	*call
	field string
}

func (c *call) outputs(tty bool) (stdout, stderr io.Writer) {
	if tty {
		return output{c, "pty"}, output{c, "pty"}
	}
	return output{c, "stdout"}, output{c, "stderr"}
}

func (o output) Write(p []byte) (int, error) {
	return len(p), o.envelope(0, true, func(buf []byte) []byte {
		buf = append(append(append(buf, `{"event":{"data":{"`...), o.field...), `":"`...)
		return append(base64.StdEncoding.AppendEncode(buf, p), `"}}}`...)
	})
}

type selection struct {
	Process struct {
		PID number `json:"pid"`
		Tag string `json:"tag"`
	} `json:"process"`
}

// running lists the processes that this protocol can reach.
func (c *call) running() ([]sandbox.ProcessInfo, error) {
	list, err := c.sb.Processes(c.ctx)
	return slices.DeleteFunc(list, func(p sandbox.ProcessInfo) bool { return !p.Running || !p.Detached }), err
}

func (c *call) process(s selection) (sandbox.ProcessInfo, error) {
	if s.Process.PID != 0 && s.Process.Tag != "" {
		return sandbox.ProcessInfo{}, invalid("a process is selected by its pid or its tag, not both")
	}
	list, err := c.running()
	for _, p := range list {
		if p.PID == int(s.Process.PID) || p.Name != "" && p.Name == s.Process.Tag {
			return p, nil
		}
	}
	return sandbox.ProcessInfo{}, cmp.Or(err, driver.Errorf(sandbox.ErrNoProcess, "process %.100s is not running", cmp.Or(s.Process.Tag, fmt.Sprint(s.Process.PID))))
}

// attach streams what a process writes from now on.
func (c *call) attach(req selection) error {
	cancel, err := c.bound()
	defer cancel()
	p, findErr := c.process(req)
	if err = cmp.Or(err, findErr); err == nil {
		// From here on the log has everything, so the client may act on the first event.
		p, err = c.sb.Driver().Attach(c.ctx, driver.AttachRequest{Process: p.ID, NoOutput: true}, func(sandbox.Chunk) error { return nil })
	}
	if err == nil {
		err = c.started(p)
	}
	if err != nil {
		return err
	}
	stdout, stderr := c.outputs(p.TTY)
	p, err = c.sb.Attach(c.ctx, p.ID, sandbox.AttachOptions{Offset: p.LogEnd, Follow: true}, func(chunk sandbox.Chunk) (err error) {
		switch {
		case chunk.Gap > 0:
			return driver.Errorf(errMissed, "the process wrote faster than this connection read, and %d bytes are lost", chunk.Gap)
		case chunk.Stderr:
			_, err = stderr.Write(chunk.Data)
		default:
			_, err = stdout.Write(chunk.Data)
		}
		return err
	})
	if err != nil {
		return err
	}
	return c.exited(p.Exit)
}

func (c *call) listProcesses(struct{}) (object, error) {
	list, err := c.running()
	if err != nil {
		return nil, err
	}
	described := []object{}
	for _, p := range list {
		p, err := c.sb.Driver().Control(c.ctx, driver.Control{Process: p.ID, Op: driver.ControlDescribe})
		if errors.Is(err, sandbox.ErrNoProcess) {
			continue
		} else if err != nil {
			return nil, err
		}
		how := p.Invocation
		if len(how.Args) == 0 {
			how.Args = []string{"bash", "-c", how.Script}
		}
		item := object{"pid": p.PID, "config": config{how.Args[0], how.Args[1:], how.Env, how.Dir}}
		if described = append(described, item); p.Name != "" {
			item["tag"] = p.Name
		}
	}
	return object{"processes": described}, nil
}

func (c *call) control(s selection, req driver.Control) (object, error) {
	p, err := c.process(s)
	if req.Process = p.ID; err == nil {
		_, err = c.sb.Driver().Control(c.ctx, req)
	}
	return object{}, err
}

var signals = map[string]sandbox.Signal{"SIGNAL_SIGKILL": driver.SIGKILL, "9": driver.SIGKILL, "SIGNAL_SIGTERM": driver.SIGTERM, "15": driver.SIGTERM}

func (c *call) sendSignal(req struct {
	selection
	Signal json.RawMessage `json:"signal"`
}) (object, error) {
	signal, known := signals[strings.Trim(string(req.Signal), `"`)]
	if !known {
		return nil, invalid("the signal must be SIGNAL_SIGTERM or SIGNAL_SIGKILL")
	}
	return c.control(req.selection, driver.Control{Op: driver.ControlSignal, Signal: signal})
}

func (c *call) resize(req struct {
	selection
	PTY *terminal `json:"pty"`
}) (object, error) {
	if req.PTY == nil {
		return nil, invalid("an update needs a terminal's size")
	}
	size, err := req.PTY.size()
	if err != nil {
		return nil, err
	}
	return c.control(req.selection, driver.Control{Op: driver.ControlResize, Size: size})
}

type input struct {
	Input struct {
		Stdin blob `json:"stdin"`
		PTY   blob `json:"pty"`
	} `json:"input"`
}

// feed writes under one name for all clients, so that none fences another out.
func (c *call) feed(s selection, in input, last bool) (object, error) {
	if in.Input.Stdin != nil && in.Input.PTY != nil {
		return nil, invalid("input is for stdin or for a terminal, not both")
	}
	p, err := c.process(s)
	if err == nil {
		req := driver.InputRequest{Process: p.ID, Writer: "e2b", Close: last}
		err = c.sb.Driver().Input(c.ctx, req, bytes.NewReader(append(in.Input.Stdin, in.Input.PTY...)))
	}
	if errors.Is(err, fs.ErrInvalid) {
		err = invalid("process %d takes no input: start it with stdin enabled", p.PID)
	}
	return object{}, err
}

func (c *call) sendInput(req struct {
	selection
	input
}) (object, error) {
	return c.feed(req.selection, req.input, false)
}

func (c *call) closeStdin(req selection) (object, error) { return c.feed(req, input{}, true) }

func (c *call) streamInput() error { return c.whileRunning(c.feedAll) }

func (c *call) feedAll() error {
	cancel, err := c.bound()
	defer cancel()
	var target *selection
	for err = cmp.Or(c.expect(typeStream), err); ; {
		var event struct {
			Start     *selection `json:"start"`
			Data      *input     `json:"data"`
			Keepalive struct{}   `json:"keepalive"`
		}
		if err == nil {
			err = c.receive(&event)
		}
		switch target = cmp.Or(event.Start, target); {
		case errors.Is(err, io.EOF):
			return c.sendLast(object{})
		case err != nil:
			return err
		case event.Data != nil && target == nil:
			return invalid("input came before the event that names its process")
		case event.Data != nil:
			_, err = c.feed(*target, *event.Data, false)
		case event.Start != nil:
			_, err = c.process(*target)
		}
	}
}

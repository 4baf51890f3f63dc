package server

import (
	"bytes"
	"cmp"
	"errors"
	"io/fs"
	"math"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/seed"
	"github.com/sandseam/sandseam/sandbox/wire/httpapi"
)

// session calls fn with the path's session, which it makes on first use. Callers
// check their request first, so that a bad one makes nothing.
func (c *call) session(fn func(*sandbox.Sandbox) error) error {
	session := c.r.PathValue("session")
	name, err := sessionName(session)
	if err != nil {
		return err
	}
	c.view.via, c.view.session = "plain", session
	sb, err := c.provider().Open(c.ctx, name)
	if errors.Is(err, fs.ErrNotExist) && c.view.id == "" {
		sb, err = c.make(driver.Spec{Name: name, Keep: true, IdleTimeout: c.server.opts.Limits.Idle})
	}
	if errors.Is(err, fs.ErrExist) { // another request was first
		if sb, err = c.provider().Open(c.ctx, name); errors.Is(err, fs.ErrNotExist) { // or an earlier daemon's
			_, _, _ = c.view.refresh(c.ctx, 0)
			sb, err = c.provider().Open(c.ctx, name)
		}
	}
	switch {
	case errors.Is(err, driver.ErrNoCapacity):
		return err
	case err != nil:
		// As text, or a missing sandbox would pass for a missing file.
		return driver.Errorf(driver.ErrUnavailable, "%s", err.Error())
	}
	return using(sb, fn)
}

// badRequest gives the protocol's 400 to errors of those classes.
func badRequest(err error, classes ...error) error {
	if slices.ContainsFunc(classes, func(class error) bool { return errors.Is(err, class) }) {
		return withStatus{err, http.StatusBadRequest}
	}
	return err
}

// plainPath returns the path from the workspace that name means.
func plainPath(name string) (string, error) {
	if !path.IsAbs(name) || slices.Contains(strings.Split(name, "/"), "..") || strings.ContainsRune(name, 0) {
		return "", invalid(`bad path %.200q: it must be absolute, with no ".." or NUL`, name)
	}
	if name = path.Clean(name); driver.Within(driver.DefaultWorkspace, name) {
		name = name[len(driver.DefaultWorkspace):]
	}
	return cmp.Or(strings.TrimPrefix(name, "/"), "."), nil
}

func (c *call) plainExec() error {
	var req struct {
		httpapi.PlainExec
		Command *string `json:"command"` // an empty one is valid, and a missing one is not
	}
	if err := decode(c.data.bytes, &req, false); err != nil {
		return err
	}
	if req.Command == nil {
		return invalid("bad body: it has no command")
	}
	dir, err := plainPath(cmp.Or(req.Cwd, "/"))
	if err != nil {
		return err
	}
	cmd := sandbox.Cmd{Script: cmp.Or(*req.Command, ":"), Env: req.Env}
	if dir != "." {
		cmd.Dir = dir
	}
	if req.TimeoutSecs <= math.MaxInt32 { // more is as good as never
		cmd.Timeout = time.Duration(req.TimeoutSecs) * time.Second
	}
	return c.session(func(sb *sandbox.Sandbox) error {
		res, exit, err := c.run(sb, cmd)
		if err != nil {
			return badRequest(err, fs.ErrNotExist, driver.ErrProgram)
		}
		reply := httpapi.PlainResult{
			Stdout: string(res.Stdout), Stderr: string(res.Stderr), TimedOut: exit.TimedOut,
			Signal: exit.Signal, StdoutDropped: res.StdoutDropped, StderrDropped: res.StderrDropped,
		}
		if exit.Signal == 0 && !exit.TimedOut {
			reply.ExitCode = &exit.ExitCode
		}
		return c.json(http.StatusOK, reply)
	})
}

func (c *call) plainDone(err error) error {
	if err != nil {
		return err
	}
	return c.json(http.StatusOK, httpapi.PlainDone{})
}

func (c *call) plainPut() error {
	var req httpapi.PlainPut
	if err := decode(c.data.bytes, &req, false); err != nil {
		return err
	}
	name, err := plainPath(req.Path)
	if err != nil {
		return err
	}
	// Unknown fields are ignored, so a misspelt one would empty the file.
	if req.Content == nil {
		return invalid("bad body: it has no content_base64")
	}
	return c.session(func(sb *sandbox.Sandbox) error {
		return c.plainDone(badRequest(sb.WriteFile(c.ctx, name, req.Content, 0), fs.ErrExist))
	})
}

func (c *call) plainGet() error {
	var req httpapi.PlainGet
	if err := decode(c.data.bytes, &req, false); err != nil {
		return err
	}
	name, err := plainPath(req.Path)
	if err != nil {
		return err
	}
	return c.session(func(sb *sandbox.Sandbox) error {
		file := held{bytes: []byte{}, quota: &c.view.memory, limit: c.server.opts.Limits.Body}
		defer file.release()
		if err := sb.ReadTo(c.ctx, name, &file); err != nil {
			return err
		}
		return c.json(http.StatusOK, httpapi.PlainFile{Content: file.bytes})
	})
}

func (c *call) plainSeed() error {
	var req httpapi.PlainSeed
	err := decode(c.data.bytes, &req, false)
	switch {
	case err != nil:
	case (req.Git == "") == (len(req.Tarball) == 0):
		err = invalid("bad seed: set either git or tarball_base64")
	case req.Git != "":
		err = badRequest(c.server.opts.Git.admit(req.Git), errRefused)
	}
	if err != nil {
		return err
	}
	return c.session(func(sb *sandbox.Sandbox) error {
		// As the programs do: git wants an empty directory, and tar unpacks over what is there.
		if req.Git != "" {
			err = c.seedGit(sb, httpapi.Seed{Git: req.Git})
		} else {
			err = c.seedTar(sb, bytes.NewReader(req.Tarball), seed.Options{Overwrite: true})
		}
		return c.plainDone(badRequest(err, fs.ErrExist, errRefused))
	})
}

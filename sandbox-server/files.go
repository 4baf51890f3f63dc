package server

import (
	"cmp"
	"io"
	"io/fs"
	"mime"
	"net/http"
	"slices"
	"strconv"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/seed"
	"github.com/sandseam/sandseam/sandbox/wire/httpapi"
)

// number reads a parameter that cannot be negative.
func (c *call) number(name string, base, bits int, absent int64) (int64, error) {
	if !c.query.Has(name) {
		return absent, nil
	}
	n, err := strconv.ParseUint(c.query.Get(name), base, bits)
	if err != nil {
		return 0, invalid("the parameter %s must be a number in base %d, of at most %d bits", name, base, bits)
	}
	return int64(n), nil
}

// useFile calls fn with the sandbox, as the request's user, and the file's name.
func (c *call) useFile(fn func(sb *sandbox.Sandbox, name string) error) error {
	name := c.query.Get("path")
	if name == "" {
		return invalid("name the file with ?path=")
	}
	return c.use(func(sb *sandbox.Sandbox) error { return fn(sb.As(c.query.Get("user")), name) })
}

func (c *call) readFile() error {
	offset, badOffset := c.number("offset", 10, 63, 0)
	length, badLength := c.number("length", 10, 63, -1)
	if err := cmp.Or(badOffset, badLength); err != nil {
		return err
	}
	return c.useFile(func(sb *sandbox.Sandbox, name string) error {
		c.w.Header().Set("Content-Type", httpapi.TypeBytes)
		err := sb.ReadRange(c.ctx, name, offset, length, &c.w)
		if err == nil {
			c.w.WriteHeader(http.StatusOK)
		}
		return err
	})
}

func (c *call) writeFile() error {
	mode, err := c.number("mode", 8, 9, 0)
	if err != nil {
		return err
	}
	return c.done(c.body.cause(c.useFile(func(sb *sandbox.Sandbox, name string) error {
		return sb.WriteFrom(c.ctx, name, &c.body, fs.FileMode(mode))
	})))
}

func isArchive(r *http.Request) bool {
	mediaType, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	return slices.Contains([]string{httpapi.TypeTar, httpapi.TypeGzip, httpapi.TypeBytes, "application/x-gzip"}, mediaType)
}

func (c *call) seed() error {
	overwrite, err := strconv.ParseBool(cmp.Or(c.query.Get("overwrite"), "false"))
	if err != nil {
		return invalid("the parameter overwrite must be true or false")
	}
	if c.streamed {
		err := c.use(func(sb *sandbox.Sandbox) error {
			return c.seedTar(sb, &c.body, seed.Options{Into: c.query.Get("into"), Overwrite: overwrite})
		})
		if err == nil {
			// An archive may be padded past its end, and a key stands for all of it.
			_, _ = io.Copy(io.Discard, &c.body)
		}
		return c.done(c.body.cause(err))
	}
	req := httpapi.Seed{Into: c.query.Get("into"), Overwrite: overwrite}
	if err := c.decode(&req); err != nil {
		return invalid("%w; send an archive with the Content-Type %s", err, httpapi.TypeTar)
	}
	if err := c.server.opts.Git.admit(req.Git); err != nil {
		return err
	}
	return c.done(c.use(func(sb *sandbox.Sandbox) error { return c.seedGit(sb, req) }))
}

func (c *call) seedTar(sb *sandbox.Sandbox, r io.Reader, opts seed.Options) error {
	leaseOf(sb).audit("seed")
	opts.Limits = seedLimits(c.server.opts.Limits.Upload)
	return seed.Tar(c.ctx, sb, r, opts)
}

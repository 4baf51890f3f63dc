package e2b

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/wire/httpapi"
)

const (
	typeBytes   = "application/octet-stream"
	maxMetadata = 4096
	maxParts    = 100_000
	// smallUpload is read before the sandbox is called, so that it travels with the call.
	smallUpload = 32 << 10
)

// A download begins its reply at the first byte, so that an earlier failure has a status.
type download struct {
	*call
	name string
	to   io.Writer
}

func (d *download) Write(p []byte) (int, error) {
	if d.to == nil {
		// Never the file's own type: a browser would run a sandbox's page as the daemon's.
		h := d.w.Header()
		h.Set("Content-Type", typeBytes)
		h.Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": path.Base(d.name)}))
		h.Set("Vary", "Accept-Encoding")
		// Every fetch lists gzip among others. An SDK that was told to use it names it alone.
		if d.to = d.w; d.r.Header.Get("Accept-Encoding") == "gzip" {
			h.Set("Content-Encoding", "gzip")
			d.to, _ = gzip.NewWriterLevel(d.w, gzip.BestSpeed) // the level is valid
		}
	}
	return d.to.Write(p)
}

func (c *call) download() error {
	d := &download{call: c, name: c.path(c.query.Get("path"))}
	err := c.sb.ReadTo(c.ctx, d.name, d)
	if packed, ok := d.to.(*gzip.Writer); ok && err == nil {
		err = packed.Close()
	}
	if err != nil && d.to != nil {
		return errors.Join(err, http.ErrAbortHandler) // so that half a file cannot pass for a whole one
	}
	return err
}

func (c *call) upload() error {
	attrs, err := metadataOf(c.r.Header)
	if err != nil {
		return err
	}
	body := c.body
	switch coding := c.r.Header.Get("Content-Encoding"); coding {
	case "gzip":
		unpacked, err := gzip.NewReader(body)
		if err != nil {
			return badBody(err)
		}
		body = http.MaxBytesReader(nil, unpacked, c.opts.Upload)
	case "", "identity":
	default:
		return driver.Errorf(errMediaType, "an upload can be gzipped, but cannot have the encoding %.100q", coding)
	}
	written := []object{}
	write := func(name string, content io.Reader) error {
		if name == "" {
			return invalid("the upload has no path")
		}
		name = c.path(name)
		written = append(written, object{"path": name, "name": path.Base(name), "type": "file", "metadata": attrs.Values})
		if content = (filling{content}); c.r.ContentLength >= 0 && c.r.ContentLength <= smallUpload && body == c.body {
			data := bytes.NewBuffer(make([]byte, 0, c.r.ContentLength+bytes.MinRead))
			if _, err := data.ReadFrom(content); err != nil {
				return err
			}
			content = bytes.NewReader(data.Bytes())
		}
		return c.sb.WriteWithAttributes(c.ctx, name, content, 0, attrs)
	}
	switch media, params, _ := mime.ParseMediaType(c.r.Header.Get("Content-Type")); media {
	case typeBytes:
		err = write(c.query.Get("path"), body)
	case "multipart/form-data":
		err = eachFile(multipart.NewReader(body, params["boundary"]), c.query.Get("path"), write)
	default:
		err = driver.Errorf(errMediaType, "an upload is multipart/form-data or %s", typeBytes)
	}
	if err != nil {
		return err
	}
	// A reply before the body's end would cost the connection.
	_, _ = io.CopyN(io.Discard, c.body, 4<<10)
	return c.json(http.StatusOK, written)
}

// eachFile gives the one part of an upload with a path that path, and any other its own.
func eachFile(parts *multipart.Reader, name string, write func(string, io.Reader) error) error {
	for count := 0; ; count++ {
		part, err := parts.NextRawPart()
		switch {
		case err == io.EOF && count > 0: // a wrapped one is a body that was cut short
			return nil
		case err != nil:
			return badBody(err)
		case part.FormName() != "file":
			return invalid(`each part of an upload must be named "file"`)
		case !slices.Contains([]string{"", "binary", "8bit", "7bit"}, strings.ToLower(part.Header.Get("Content-Transfer-Encoding"))):
			return driver.Errorf(errMediaType, "a part of an upload cannot have a Content-Transfer-Encoding")
		case count > 0 && name != "" || count >= maxParts:
			return invalid("an upload has one part if it has a path, and otherwise at most %d", maxParts)
		}
		// The part's own FileName would drop the directories.
		_, params, _ := mime.ParseMediaType(part.Header.Get("Content-Disposition"))
		if err := write(cmp.Or(name, params["filename"]), part); err != nil {
			return err
		}
	}
}

func metadataOf(header http.Header) (sandbox.Attributes, error) {
	attrs, size := sandbox.Attributes{Namespace: namespace, Values: map[string]string{}}, 0
	for name, values := range header {
		if key, ok := strings.CutPrefix(strings.ToLower(name), "x-metadata-"); ok {
			attrs.Values[key] = strings.Join(values, ", ") // as HTTP reads a repeated header
			if size += len(key) + len(attrs.Values[key]); key == "" || size > maxMetadata {
				return attrs, invalid("a file's metadata has keys that are not empty, and at most %d bytes", maxMetadata)
			}
		}
	}
	return attrs, nil
}

func badBody(err error) error {
	if limit, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return driver.Errorf(httpapi.ErrTooLarge, "the upload unpacks to more than this daemon's limit of %d bytes", limit.Limit)
	}
	return invalid("bad upload: %w", err)
}

// filling gathers the 4 KiB pieces that a part is read in, each of which would be a frame.
type filling struct{ io.Reader }

func (f filling) Read(p []byte) (n int, err error) {
	for n < len(p) && err == nil {
		var more int
		more, err = f.Reader.Read(p[n:])
		n += more
	}
	if err != nil && err != io.EOF {
		return 0, badBody(err)
	}
	return n, err
}

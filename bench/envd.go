package main

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os/user"
)

// envd is a client of E2B's daemon. It speaks Connect with protobuf, the
// daemon's fastest form, and decodes no more than it must.
type envd struct {
	url, user string
	client    *http.Client
}

func newEnvd(url string) (*envd, error) {
	me, err := user.Current()
	if url == "" || err != nil {
		return nil, err
	}
	return &envd{url, me.Username, &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 64, DisableCompression: true}}}, nil
}

// job returns nil when there is no daemon.
func (e *envd) job(fn func() error) job {
	if e == nil {
		return nil
	}
	return timed(fn)
}

func (e *envd) call(method, path, contentType string, body []byte, read func(io.Reader) error) error {
	req, err := http.NewRequest(method, e.url+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.SetBasicAuth(e.user, "")
	req.Header.Set("Content-Type", contentType)
	resp, err := e.client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode > http.StatusCreated {
		text, _ := io.ReadAll(resp.Body)
		return fmt.Errorf("envd: %s: %s", resp.Status, text)
	}
	return read(resp.Body)
}

func discard(r io.Reader) error {
	_, err := io.Copy(io.Discard, r)
	return err
}

// field encodes a protobuf field that holds bytes.
func field(number byte, value string) string {
	return string(binary.AppendUvarint([]byte{number<<3 | 2}, uint64(len(value)))) + value
}

// bash runs a script, and fails unless at least that many bytes come back.
func (e *envd) bash(script string, least int) error {
	const noStdin = "\x20\x00"
	return e.start("application/connect+proto", field(1, field(1, "/bin/bash")+field(2, "-c")+field(2, script))+noStdin, least)
}

func (e *envd) start(contentType, message string, least int) error {
	const endOfStream = 2
	body := append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...)
	return e.call(http.MethodPost, "/process.Process/Start", contentType, body, func(body io.Reader) error {
		r, head := bufio.NewReaderSize(body, 64<<10), make([]byte, 5)
		for total := 0; ; {
			if _, err := io.ReadFull(r, head); err != nil {
				return err
			}
			if head[0]&endOfStream != 0 {
				end, err := io.ReadAll(r)
				if err == nil && (bytes.Contains(end, []byte(`"error"`)) || total < least) {
					return fmt.Errorf("envd sent %d bytes, and then %s", total, end)
				}
				return err
			}
			n, err := r.Discard(int(binary.BigEndian.Uint32(head[1:])))
			if total += n; err != nil {
				return err
			}
		}
	})
}

func (e *envd) list(dir string) error {
	return e.call(http.MethodPost, "/filesystem.Filesystem/ListDir", "application/proto", []byte(field(1, dir)), discard)
}

func (e *envd) file(name string, speedup float64) fileBaseline {
	if e == nil {
		return fileBaseline{name: "envd"}
	}
	path := "/files?" + url.Values{"path": {name}, "username": {e.user}}.Encode()
	return fileBaseline{"envd",
		func(data []byte) error {
			return e.call(http.MethodPost, path, "application/octet-stream", data, discard)
		},
		func(w io.Writer) error {
			return e.call(http.MethodGet, path, "", nil, func(r io.Reader) error { return copyAll(w, r) })
		},
		speedup,
	}
}

var copyBuffer = make([]byte, 256<<10)

// copyAll gives a baseline a buffer as large as ours.
func copyAll(w io.Writer, r io.Reader) error {
	_, err := io.CopyBuffer(struct{ io.Writer }{w}, struct{ io.Reader }{r}, copyBuffer)
	return err
}

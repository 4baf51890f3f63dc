package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/coder/websocket"

	"github.com/sandseam/sandseam/sandbox"
	lxd "github.com/sandseam/sandseam/sandbox-lxd"
)

func init() {
	for _, name := range []string{"lxd", "incus"} {
		servers = append(servers, server{name: name, commands: 6, smallFile: 5, connect: func(ctx context.Context) (*native, error) {
			return connectLXD(ctx, os.Getenv("SANDSEAM_TEST_"+strings.ToUpper(name)))
		}})
	}
}

func connectLXD(ctx context.Context, dir string) (*native, error) {
	if dir == "" {
		return nil, errNoServer
	}
	socket := dir + "/unix.socket"
	provider, err := lxd.New(lxd.Options{Socket: socket})
	if err != nil {
		return nil, err
	}
	api := lxdAPI{&http.Client{Transport: &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}}}}
	name, err := api.launch(ctx)
	if err != nil {
		return nil, err
	}
	file := "/1.0/instances/" + name + "/files?path=/root/file"
	return &native{
		provider: provider, spec: sandbox.Spec{Image: "debian"},
		exec:  func() error { return api.runTrue(ctx, name) },
		write: func(data []byte) error { return api.send(ctx, http.MethodPost, file, data, io.Discard) },
		read:  func(w io.Writer) error { return api.send(ctx, http.MethodGet, file, nil, w) },
		create: func() (time.Duration, error) {
			start := time.Now()
			name, err := api.launch(ctx)
			if err != nil {
				return 0, err
			}
			defer api.remove(name)
			return since(start, api.runTrue(ctx, name))
		},
		close: func() { api.remove(name) },
	}, nil
}

// lxdAPI makes the calls that the servers' own clients make.
type lxdAPI struct{ client *http.Client }

type lxdOperation struct {
	ID, Err  string
	Metadata struct {
		FDs    map[string]string
		Return int
	}
}

func (a lxdAPI) send(ctx context.Context, method, path string, body []byte, w io.Writer) error {
	req, err := http.NewRequestWithContext(ctx, method, "http://lxd"+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	resp, err := a.client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode >= http.StatusBadRequest {
		text, _ := io.ReadAll(resp.Body)
		return fmt.Errorf("%s %s: %s", method, path, text)
	}
	_, err = io.Copy(w, resp.Body)
	return err
}

func (a lxdAPI) operation(ctx context.Context, method, path, body string) (lxdOperation, error) {
	var text bytes.Buffer
	var answer struct{ Metadata lxdOperation }
	err := a.send(ctx, method, path, []byte(body), &text)
	if err == nil {
		err = json.Unmarshal(text.Bytes(), &answer)
	}
	return answer.Metadata, err
}

func (a lxdAPI) wait(ctx context.Context, id string) error {
	op, err := a.operation(ctx, http.MethodGet, "/1.0/operations/"+id+"/wait", "")
	if err == nil && (op.Err != "" || op.Metadata.Return != 0) {
		err = fmt.Errorf("status %d: %s", op.Metadata.Return, op.Err)
	}
	return err
}

func (a lxdAPI) run(ctx context.Context, method, path, body string) error {
	op, err := a.operation(ctx, method, path, body)
	if err != nil {
		return err
	}
	return a.wait(ctx, op.ID)
}

// launch leaves out the NIC, as a default sandbox does.
func (a lxdAPI) launch(ctx context.Context) (string, error) {
	name := "bench-" + strings.ToLower(rand.Text()[:10])
	err := a.run(ctx, http.MethodPost, "/1.0/instances",
		`{"name":"`+name+`","ephemeral":true,"devices":{"eth0":{"type":"none"}},"source":{"type":"image","alias":"debian"}}`)
	if err == nil {
		err = a.run(ctx, http.MethodPut, "/1.0/instances/"+name+"/state", `{"action":"start"}`)
	}
	return name, err
}

func (a lxdAPI) remove(name string) {
	if err := a.run(context.Background(), http.MethodPut, "/1.0/instances/"+name+"/state", `{"action":"stop","force":true}`); err != nil {
		fmt.Fprintln(os.Stderr, "cannot remove", name+":", err)
	}
}

func (a lxdAPI) runTrue(ctx context.Context, name string) error {
	op, err := a.operation(ctx, http.MethodPost, "/1.0/instances/"+name+"/exec", `{"command":["true"],"wait-for-websocket":true}`)
	if err != nil {
		return err
	}
	outputs := make(chan error, 2)
	for _, fd := range []string{"0", "1", "2"} {
		url := "http://lxd/1.0/operations/" + op.ID + "/websocket?secret=" + op.Metadata.FDs[fd]
		ws, _, err := websocket.Dial(ctx, url, &websocket.DialOptions{HTTPClient: a.client}) //nolint:bodyclose // Dial does
		if err != nil {
			return err
		}
		defer ws.CloseNow() //nolint:errcheck // the command is over
		if fd == "0" {
			err = ws.Write(ctx, websocket.MessageText, nil) // the end of the input
		} else {
			go func() {
				_, _, _ = ws.Read(ctx) // true prints nothing, so this is the end
				outputs <- nil
			}()
		}
		if err != nil {
			return err
		}
	}
	return errors.Join(<-outputs, <-outputs, a.wait(ctx, op.ID))
}

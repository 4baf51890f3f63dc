package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
)

// A way is one interface to a sandbox. What it cannot do is nil.
type way struct {
	run   func(script string) error
	write func(name string, text []byte) error
	read  func(name string) error
	grep  func(pattern, dir string) error
	// unpack takes a tar archive.
	unpack func(dir string, archive []byte) error
}

func byLibrary(ctx context.Context, sb *sandbox.Sandbox) way {
	return way{
		run:   func(script string) error { return run(ctx, sb, sandbox.Cmd{Script: script}) },
		write: func(name string, text []byte) error { return sb.WriteFile(ctx, name, text, 0o644) },
		read:  func(name string) error { return sb.ReadTo(ctx, name, io.Discard) },
		grep: func(pattern, dir string) error {
			_, err := sb.Grep(ctx, pattern, sandbox.GrepOptions{Dir: dir})
			return err
		},
		unpack: func(dir string, archive []byte) error {
			return sb.WriteTar(ctx, dir, bytes.NewReader(archive), tree.Replace)
		},
	}
}

// command is the command line, on a backend, with no config and state of its own.
func (b *bench) command(ctx context.Context, url string, args ...string) *exec.Cmd {
	cli, _ := filepath.Abs(b.cli) // Start reports a path that is wrong
	cmd := exec.CommandContext(ctx, cli, args...)
	cmd.Dir, cmd.Stderr = b.dir, os.Stderr
	cmd.Env = append(os.Environ(), "SANDSEAM_ON="+url, "XDG_CONFIG_HOME="+b.dir, "XDG_STATE_HOME="+b.dir)
	return cmd
}

func (b *bench) byCommandLine(ctx context.Context, url, name string) way {
	do := func(stdin []byte, args ...string) error {
		cmd := b.command(ctx, url, args...)
		cmd.Stdin, cmd.Stdout = bytes.NewReader(stdin), io.Discard
		return cmd.Run()
	}
	return way{
		run:    func(script string) error { return do(nil, "exec", name, "--", "bash", "-c", script) },
		write:  func(file string, text []byte) error { return do(text, "cp", "-", name+":"+file) },
		read:   func(file string) error { return do(nil, "cp", name+":"+file, "-") },
		unpack: func(dir string, archive []byte) error { return do(archive, "cp", "-", name+":"+dir+"/") },
	}
}

// byHTTP uses the daemon's /v1 routes, as curl would.
func (d *daemonBench) byHTTP() way {
	do := func(method, route, kind string, body []byte) error {
		req, err := http.NewRequestWithContext(d.ctx, method, "http://"+d.address+"/v1/sandboxes/"+d.sb.Name()+route, bytes.NewReader(body))
		if err != nil {
			return err
		}
		req.Header = http.Header{"Authorization": {"Bearer " + d.token}, "Content-Type": {kind}}
		resp, err := http.DefaultClient.Do(req)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		if resp.StatusCode >= 300 {
			text, _ := io.ReadAll(resp.Body)
			return fmt.Errorf("%s: %s", route, text)
		}
		_, err = io.Copy(io.Discard, resp.Body)
		return err
	}
	return way{
		run: func(script string) error {
			return do("POST", "/exec", "application/json", fmt.Appendf(nil, `{"script": %q}`, script))
		},
		write: func(name string, text []byte) error { return do("PUT", "/files?path="+name, "text/plain", text) },
		read:  func(name string) error { return do("GET", "/files?path="+name, "", nil) },
		unpack: func(dir string, archive []byte) error {
			return do("POST", "/seed?into="+dir, "application/x-tar", archive)
		},
	}
}

// byMCP starts a server, which makes a sandbox of its own.
func (b *bench) byMCP(ctx context.Context, url string) (w way, stop func() error, err error) {
	cmd := b.command(ctx, url, "mcp")
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		return w, nil, err
	}
	type object = map[string]any
	requests, replies, id := json.NewEncoder(in), json.NewDecoder(bufio.NewReader(out)), 0
	ask := func(method string, params object) error {
		id++
		var reply struct {
			Error  json.RawMessage
			Result struct {
				IsError bool
				Content json.RawMessage
			}
		}
		err := errors.Join(requests.Encode(object{"jsonrpc": "2.0", "id": id, "method": method, "params": params}), replies.Decode(&reply))
		if reply.Error != nil || reply.Result.IsError {
			return fmt.Errorf("%s: %s%s", method, reply.Error, reply.Result.Content)
		}
		return err
	}
	call := func(tool string, args object) error {
		return ask("tools/call", object{"name": tool, "arguments": args})
	}
	stop = func() error { return errors.Join(in.Close(), cmd.Wait()) }
	if err := errors.Join(
		ask("initialize", object{"protocolVersion": "2025-06-18", "capabilities": object{}, "clientInfo": object{"name": "bench", "version": "1"}}),
		requests.Encode(object{"jsonrpc": "2.0", "method": "notifications/initialized"}),
	); err != nil {
		return w, nil, errors.Join(err, stop())
	}
	return way{
		run: func(script string) error { return call("bash", object{"command": script}) },
		write: func(name string, text []byte) error {
			return call("write", object{"path": name, "content": string(text)})
		},
		read: func(name string) error { return call("read", object{"path": name}) },
		grep: func(pattern, dir string) error { return call("grep", object{"pattern": pattern, "path": dir}) },
	}, stop, nil
}

//go:build linux

package daemon

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

// startStandIn serves only the plain protocol, with the limits of its least
// daemon: bodies of 2 MiB, a 50 KiB tail of each stream, no env, no signal's
// number, and no output after a timeout. It shares no type with the client.
func startStandIn(t *testing.T) string {
	base := t.TempDir()
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, `{"ok":true}`) })
	for route, handle := range map[string]func(string, plainRequest) (int, object){"exec": standInExec, "put": standInPut, "get": standInGet, "seed": standInSeed} {
		mux.HandleFunc("POST /{session}/"+route, func(w http.ResponseWriter, r *http.Request) {
			var req plainRequest
			body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 2<<20))
			if err != nil {
				http.Error(w, "length limit exceeded", http.StatusRequestEntityTooLarge)
				return
			}
			dir := filepath.Join(base, r.PathValue("session"))
			if err := errors.Join(json.Unmarshal(body, &req), os.MkdirAll(dir, 0o755)); err != nil || bytes.Contains(body, []byte(`":null`)) {
				http.Error(w, "Failed to deserialize the JSON body", http.StatusUnprocessableEntity)
				return
			}
			status, reply := http.StatusBadRequest, object{"error": "bad path"}
			if req.Path == "" || filepath.IsAbs(req.Path) && !strings.Contains(req.Path+"/", "/../") {
				req.Path = filepath.Join(dir, strings.TrimPrefix(req.Path, "/workspace/"))
				status, reply = handle(dir, req)
			}
			w.WriteHeader(status)
			_ = json.NewEncoder(w).Encode(reply)
		})
	}
	s := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("x-rhema-token") != token {
			http.Error(w, `{"error":"unauthorized"}`, http.StatusUnauthorized)
			return
		}
		mux.ServeHTTP(w, r)
	}))
	t.Cleanup(func() {
		s.Close()
		_ = exec.Command("chmod", "-R", "u+rwx", base).Run() // for TempDir, which reports what is left
	})
	return s.URL
}

type object map[string]any

type plainRequest struct {
	Command, Path, Git string
	Timeout            int    `json:"timeout_secs"`
	Content            []byte `json:"content_base64"`
	Tarball            []byte `json:"tarball_base64"`
}

func standInExec(dir string, req plainRequest) (int, object) {
	ctx := context.Background()
	if req.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Duration(req.Timeout)*time.Second)
		defer cancel()
	}
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, "bash", "-c", req.Command)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = dir, []string{"PATH=/usr/bin:/bin", "HOME=" + dir}, &stdout, &stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	if err := cmd.Run(); ctx.Err() != nil {
		return http.StatusOK, object{"exit_code": nil, "stdout": "", "stderr": "", "timed_out": true}
	} else if cmd.ProcessState == nil {
		return http.StatusServiceUnavailable, object{"error": err.Error()}
	}
	tail := func(b *bytes.Buffer) string { return string(b.Bytes()[max(b.Len()-50<<10, 0):]) }
	reply := object{"exit_code": nil, "stdout": tail(&stdout), "stderr": tail(&stderr), "timed_out": false}
	if cmd.ProcessState.Exited() {
		reply["exit_code"] = cmd.ProcessState.ExitCode()
	}
	return http.StatusOK, reply
}

func standInDone(err error) (int, object) {
	if err != nil {
		return http.StatusOK, object{"error": err.Error()}
	}
	return http.StatusOK, object{"error": nil}
}

func standInPut(_ string, req plainRequest) (int, object) {
	return standInDone(errors.Join(os.MkdirAll(filepath.Dir(req.Path), 0o755), os.WriteFile(req.Path, req.Content, 0o644)))
}

func standInGet(_ string, req plainRequest) (int, object) {
	data, err := os.ReadFile(req.Path)
	if os.IsNotExist(err) {
		return http.StatusNotFound, object{"error": "no such file"}
	} else if err != nil {
		return standInDone(err)
	}
	return http.StatusOK, object{"content_base64": data, "error": nil}
}

func standInSeed(dir string, req plainRequest) (int, object) {
	cmd := exec.Command("tar", "-xzpof", "-")
	if req.Git != "" {
		cmd = exec.Command("git", "clone", "--", req.Git, ".")
	}
	cmd.Dir, cmd.Stdin = dir, bytes.NewReader(req.Tarball)
	if out, err := cmd.CombinedOutput(); err != nil {
		return http.StatusBadRequest, object{"error": string(out)}
	}
	return standInDone(nil)
}

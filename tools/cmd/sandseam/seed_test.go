//go:build linux

package main

import (
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestGitTokenComesFromTheEnvironment(t *testing.T) {
	need(t, "git")
	var sent atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, token, _ := r.BasicAuth(); token == "hunter2" {
			sent.Store(true)
		}
		w.Header().Set("WWW-Authenticate", "Basic")
		w.WriteHeader(http.StatusUnauthorized)
	}))
	defer server.Close()

	b := newBackend(t)
	cmd := b.command("create", "box", "--git", server.URL+"/app.git")
	cmd.Env = append(cmd.Env, tokenVariable+"=hunter2\n", "HOME="+t.TempDir())
	said, _ := cmd.CombinedOutput()
	require.Equal(t, 125, cmd.ProcessState.ExitCode())
	require.True(t, sent.Load(), string(said))
	require.NotContains(t, string(said), "hunter2")
	b.requireEmpty()
}

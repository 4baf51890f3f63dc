package seed

import (
	"context"
	"io"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox/mock"
)

// serve offers dir's repositories over HTTP, to the requests that admit passes.
func serve(t *testing.T, dir string, admit func(http.ResponseWriter, *http.Request) bool) string {
	program, err := exec.LookPath("git")
	require.NoError(t, err)
	backend := &cgi.Handler{
		Path: program, Args: []string{"http-backend"}, Stderr: io.Discard,
		Env: []string{"GIT_PROJECT_ROOT=" + dir, "GIT_HTTP_EXPORT_ALL=1"},
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if admit == nil || admit(w, r) {
			backend.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func challenge(w http.ResponseWriter, r *http.Request) bool {
	user, password, _ := r.BasicAuth()
	if password == canary || user == canary {
		return true
	}
	w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
	http.Error(w, "refused "+password, http.StatusUnauthorized)
	return false
}

func TestGitRefs(t *testing.T) {
	dir := host(t, `cd app; c() { git commit -q --allow-empty -m $1; }
		c second; git tag -am v1 v1; c third
		git checkout -qb cafe; c cafe; git checkout -q --detach; c pull; git update-ref refs/pull/1/head HEAD; git checkout -q main`)
	second := sh(t, dir+"/app", `git rev-parse main~`)
	tmp := t.TempDir()
	for _, address := range []string{serve(t, dir, nil) + "/app", dir + "/app"} {
		for _, c := range []struct {
			opts GitOptions
			want string
		}{
			{GitOptions{}, "third 3 main"},
			{GitOptions{Depth: 1}, "third 1 main"},
			{GitOptions{Ref: "cafe", Depth: 2}, "cafe 2 cafe"},
			{GitOptions{Ref: "v1"}, "second 2"},
			{GitOptions{Ref: second, Depth: 1}, "second 1"},
			{GitOptions{Ref: second[:8]}, "second 2"},
			{GitOptions{Ref: "refs/pull/1/head"}, "pull 5"},
		} {
			t.Setenv("TMPDIR", tmp)
			sb := mock.New(t).Sandbox()
			require.NoError(t, Git(t.Context(), sb, address, c.opts), c.want)
			assert.Equal(t, c.want, inside(t, sb, `echo $(git status -s; git log -1 --format=%s; git rev-list --count HEAD; git branch --show-current)`))
		}
	}
	for _, c := range []struct {
		address string
		opts    GitOptions
		want    string
	}{
		{dir + "/app", GitOptions{Ref: "nope"}, "nope"},
		{dir + "/app", GitOptions{Ref: "abcdef1"}, "abcdef1"},
		{dir + "/app", GitOptions{Ref: second[:8], Depth: 1}, "in full"},
		{dir + "/app", GitOptions{Ref: "--orphan=x"}, "is not the name of"},
		{dir + "/app", GitOptions{Token: canary}, "needs an http"},
		{"--upload-pack=touch " + tmp[1:], GitOptions{}, "does not exist"},
		{"ext::touch " + tmp + "/ran", GitOptions{}, "not allowed"},
		{"https://me:" + canary + "/x@127.0.0.1/r", GitOptions{}, "percent-encode"},
	} {
		sb := mock.New(t).Sandbox()
		err := Git(t.Context(), sb, c.address, c.opts)
		require.ErrorContains(t, err, c.want)
		assert.NotContains(t, err.Error(), canary)
		assert.Empty(t, names(t, sb))
	}
	left, err := os.ReadDir(tmp)
	require.NoError(t, err)
	assert.Empty(t, left)
}

func TestGitToken(t *testing.T) {
	dir := host(t, `git -C app submodule -q add ../lib sub; git -C app commit -qm sub
		git config --global credential.helper store
		mkdir bin; printf '#!/bin/sh\necho "$@" >>~/args\nexec %s "$@"\n' $(command -v git) >bin/git; chmod +x bin/git`)
	server := serve(t, dir, challenge)
	t.Setenv("PATH", dir+"/bin:"+os.Getenv("PATH"))
	withUser := func(info string) string { return strings.Replace(server, "://", "://"+info+"@", 1) }
	for address, token := range map[string]string{server: canary + "\r\n", withUser("me:" + canary): "", withUser(canary): ""} {
		sb := mock.New(t).Sandbox()
		require.NoError(t, Git(t.Context(), sb, address+"/app", GitOptions{Token: token, Submodules: true, Depth: 1}))
		assert.Equal(t, "lib\nfirst lib\n"+server+"/app", inside(t, sb, `git status -s; cat sub/file; git -C sub log --format=%s; git remote get-url origin`))
		sh(t, dir, `test -s ~/args; ! grep -r $CANARY ~`)
	}
	err := Git(t.Context(), mock.New(t).Sandbox(), server+"/app", GitOptions{Token: canary + "-wrong"})
	require.ErrorContains(t, err, "Authentication failed")
	assert.NotContains(t, err.Error(), canary)

	sh(t, dir, `echo `+withUser("me:"+canary)+` >~/.git-credentials`)
	for _, address := range []string{server, withUser("me")} {
		assert.NoError(t, Git(t.Context(), mock.New(t).Sandbox(), address+"/app", GitOptions{}), "with the user's own helper")
	}
}

func TestGitTokenStaysWithItsHost(t *testing.T) {
	dir := host(t, `git -C app submodule -q add ../lib sub`)
	var visits atomic.Int32
	other := serve(t, dir, func(w http.ResponseWriter, r *http.Request) bool {
		visits.Add(1)
		assert.Empty(t, r.Header.Get("Authorization"))
		return challenge(w, r)
	})
	sh(t, dir+"/app", `git config -f .gitmodules submodule.sub.url `+other+`/lib; git commit -qam sub`)
	server := serve(t, dir, func(w http.ResponseWriter, r *http.Request) bool {
		if !strings.HasPrefix(r.URL.Path, "/early") && !challenge(w, r) {
			return false
		}
		if !strings.HasPrefix(r.URL.Path, "/app") {
			http.Redirect(w, r, other+"/lib/info/refs?"+r.URL.RawQuery, http.StatusFound)
			return false
		}
		return true
	})
	for _, name := range []string{"/app", "/early", "/late"} {
		visits.Store(0)
		assert.Error(t, Git(t.Context(), mock.New(t).Sandbox(), server+name, GitOptions{Token: canary, Submodules: true}), name)
		if name != "/late" {
			assert.NotZero(t, visits.Load(), name)
		}
	}
}

func TestGitSubmoduleIsNoHostPath(t *testing.T) {
	dir := host(t, `git -C app submodule -q add $PWD/lib sub; git -C app commit -qm sub`)
	sb := mock.New(t).Sandbox()
	assert.ErrorContains(t, Git(t.Context(), sb, serve(t, dir, nil)+"/app", GitOptions{Submodules: true}), "'file' not allowed")
	assert.Empty(t, names(t, sb))
}

// With a directory for its HEAD, x passes for a bare repository that git does not track.
func TestGitTakesNoTrackedDirectoryForARepository(t *testing.T) {
	dir := host(t, `mkdir stack; echo $CANARY >stack/tables.list
		cd app; mkdir -p x/HEAD y/HEAD; touch x/HEAD/f x/objects x/refs y/HEAD/f y/objects y/refs; echo kept >x/notes
		ln -s "$(dirname "$PWD")/stack" y/reftable; git add .; git commit -qm lookalikes`)
	sb := mock.New(t).Sandbox()
	require.NoError(t, Git(t.Context(), sb, serve(t, dir, nil)+"/app", GitOptions{}))
	assert.Equal(t, "kept", inside(t, sb, `git status -s; cat x/notes`))
}

func TestGitCancel(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	server := serve(t, host(t, ``), func(_ http.ResponseWriter, r *http.Request) bool {
		cancel()
		<-r.Context().Done() // the server cannot close until git's helper is gone
		return false
	})
	assert.ErrorIs(t, Git(ctx, mock.New(t).Sandbox(), server+"/app", GitOptions{}), context.Canceled)
}

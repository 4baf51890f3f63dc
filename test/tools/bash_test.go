//go:build linux

package tools_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/tools"
)

func find(t *testing.T, pattern, text string) string {
	t.Helper()
	m := regexp.MustCompile(pattern).FindStringSubmatch(text)
	require.NotNil(t, m, "%s in %.300s", pattern, text)
	return m[1]
}

func TestBash(t *testing.T) {
	b := newBox(t)
	assert.Equal(t, "[Exit code 3.]", b.fails("bash", args{"command": "exit 3"}))
	assert.Equal(t, "a\nb\nc\n", b.bash("echo a; echo b >&2; echo c"))
	assert.Equal(t, "[Exit code 1.]", b.fails("bash", args{"command": "set -e; false"}))
	assert.Equal(t, "(no output)", b.bash("X=1"))
	assert.Contains(t, b.fails("bash", args{"command": "X=2; sleep 600", "timeout": 0.1}), "Timed out after 100ms")
	assert.Regexp(t, `(?s)^half\n.*as before.*137: killed by SIGKILL`, b.fails("bash", args{"command": "X=3; echo half; kill -KILL $$"}))
	assert.Equal(t, "1 /tmp\n", b.ok("bash", args{"command": "echo $X $PWD", "directory": "/tmp"}))
	assert.Contains(t, b.fails("bash", args{"command": "true", "directory": "nowhere"}), "nowhere")
	assert.Equal(t, "a\uFFFDb", b.bash(`printf 'a\377b'`))

	assert.Contains(t, b.bash("mkdir gone && cd gone"), "now in /workspace/gone")
	assert.Contains(t, b.fails("read", args{"path": "f"}), "not at the shell's directory")
	assert.Contains(t, b.bash(`rmdir "$PWD"`), "no longer exists")
	assert.Regexp(t, `^/workspace\n\[.*/workspace/gone is gone`, b.bash("pwd"))
}

func TestLongOutput(t *testing.T) {
	t.Parallel()
	for _, isolation := range []sandbox.Isolation{sandbox.IsolationNamespace, sandbox.IsolationNone} {
		b := open(t, create(t, sandbox.Spec{Isolation: isolation}))
		text := b.bash("printf a; yes € | head -n 50000 | tr -d '\\n'; printf z")
		assert.Less(t, len(text), 31_000)
		assert.Regexp(t, `^a€+\n\[120006 of 150002 bytes .*\]\n€+z$`, text)
		name := find(t, `is in (\S+):`, text)
		assert.Equal(t, "a"+strings.Repeat("€", 50000)+"z", b.get(name))
		assert.Equal(t, "[The directory is empty.]", b.ok("list", nil))
		require.NoError(t, b.Close())
		_, err := b.sb.Stat(t.Context(), name)
		assert.ErrorIs(t, err, fs.ErrNotExist)
	}
}

func TestNoFileUnlessNeededAndWhole(t *testing.T) {
	b := newBox(t)
	assert.Len(t, b.bash("yes | head -c 30000"), 30000)
	assert.Regexp(t, `(?s)is not saved: redirect.*last\n$`, b.bash("head -c 68000000 /dev/zero; echo last"))
	assert.Equal(t, "[The directory is empty.]", b.ok("list", args{"path": "/tmp"}))
}

func TestProgressAndCancel(t *testing.T) {
	b := newBox(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	res := b.Call(tools.WithProgress(ctx, func(tools.Progress) { cancel() }), "bash", json.RawMessage(`{"command":"sleep 600"}`))
	assert.True(t, res.IsError)
	assert.Contains(t, res.Text(), "Cancelled")
}

func TestJobs(t *testing.T) {
	b := newBox(t)
	start := func(command string) string {
		return find(t, `job (\S+)\.`, b.ok("bash", args{"command": command, "background": true}))
	}
	b.bash("cd /tmp; f() { echo $PWD; }")
	job := start("f; echo err >&2; cd /; exit 4")
	assert.Equal(t, "/tmp\nerr\n[The job has ended. Exit code 4.]", b.ok("job_read", args{"job": job, "wait": 60}))
	assert.Equal(t, "/tmp\n", b.bash("pwd"))
	assert.Contains(t, b.ok("job_stop", args{"job": job}), "had ended")
	assert.Contains(t, b.fails("job_read", args{"job": job, "offset": 10}), `"offset"`)
	assert.Contains(t, b.fails("job_stop", args{"job": "nosuch"}), job)

	job = start("printf a; yes € | head -n 25000 | tr -d '\\n'")
	var whole string
	for more := true; more; {
		text, note, _ := strings.Cut(b.ok("job_read", args{"job": job, "offset": len(whole), "wait": 60}), "\n")
		if whole, more = whole+text, strings.Contains(note, "More"); more {
			require.Contains(t, note, fmt.Sprintf("with offset %d.", len(whole)))
		}
	}
	assert.Equal(t, "a"+strings.Repeat("€", 25000), whole)

	job = start("head -c 20000000 /dev/zero")
	assert.Regexp(t, `^\[The \d+ bytes before this are no longer kept`, b.ok("job_read", args{"job": job, "wait": 60}))

	job = start("sleep 600")
	assert.Equal(t, "[The job is running. Go on with offset 0.]", b.ok("job_read", args{"job": job, "wait": 0.01}))
	assert.Contains(t, b.ok("job_stop", args{"job": job}), "Stopped")
	assert.Contains(t, b.ok("job_read", args{"job": job}), "SIGTERM")
}

func TestPathTools(t *testing.T) {
	t.Parallel()
	b := open(t, create(t, sandbox.Spec{Env: map[string]string{"PATH": "/usr/bin:/bin"}}))
	assert.Equal(t, "PATH, in order:\n/usr/bin (default)\n/bin (default)\n", b.ok("path_list", nil))
	b.bash("PATH=$PATH:/mine")
	b.ok("path_add", args{"entry": "it's $(here)"})
	b.ok("path_add", args{"entry": "/bin/"})
	assert.Equal(t, "/bin:/workspace/it's $(here):/usr/bin:/mine\n", b.bash("printenv PATH"))
	b.ok("path_remove", args{"entry": "/mine"})
	assert.Contains(t, b.fails("path_remove", args{"entry": "/mine"}), "not in PATH")
	assert.Contains(t, b.fails("path_remove", args{"entry": "/usr/bin/"}), "default")
	assert.Contains(t, b.fails("path_add", args{"entry": "/a:/b"}), `"entry"`)
	b.ok("path_set", args{"entries": []string{"/a", "/bin"}})
	assert.Equal(t, "/a:/bin:/usr/bin\n", b.bash("echo $PATH"))
}

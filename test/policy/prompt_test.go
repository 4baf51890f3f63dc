//go:build linux

package policy

import (
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/tools"
)

// Each claim is in the prompt exactly where a command finds it true.
func TestThePromptIsTrue(t *testing.T) {
	for name, backend := range map[string]func(*testing.T) string{
		"namespace": local, "docker": docker,
		"landlock": func(t *testing.T) string { return local(t) + "&isolation=landlock" },
		"none":     func(t *testing.T) string { return local(t) + "&isolation=none" },
	} {
		t.Run(name, func(t *testing.T) {
			host := hostFiles(t, "canary")
			s := start(t, backend(t), tools.Options{})
			prompt := s.box.Prompt()
			says := func(text string) bool { return strings.Contains(prompt, text) }
			assert.Contains(t, prompt, "The workspace is "+strconv.Quote(strings.TrimSpace(s.sh("pwd"))))
			assert.Contains(t, prompt, "The sandbox is temporary")
			assert.Equal(t, s.can("cat "+host+"/canary"), says("no confinement"))
			assert.Equal(t, !s.can("cat "+host+"/canary"), says("host cannot be read"))
			s.sh(`touch a "$HOME/b" "${TMPDIR:-/tmp}/c"`)
			if says("no confinement") {
				assert.Contains(t, prompt, "The network is open")
				return
			}
			assert.Equal(t, !s.can("f=$(mktemp -p /tmp) && rm $f"), says("(not /tmp)"))
			assert.Equal(t, !s.can("f=$(mktemp -p /usr) && rm $f"), says("System directories are read-only"))
			if says("There is no network") && says("own localhost works") {
				assert.Contains(t, string(s.run(": </dev/tcp/127.0.0.1/1").Stderr), "refused")
			} else {
				assert.Contains(t, prompt, "not even localhost")
			}
		})
	}
}

func TestThePromptNamesMounts(t *testing.T) {
	host := hostFiles(t, ".env")
	s := start(t, local(t), mounting(sandbox.Mount{Source: host, Target: "/workspace"}, sandbox.Mount{Kind: sandbox.MountMask, Target: ".env"}))
	s.ok("mount_add", scratch)
	for _, want := range []string{
		"The workspace is a mount, and outlasts the sandbox: the host's own files, read-only.",
		`"/workspace/.env" holds a mask`, `"/scratch" holds a tmpfs of 256 MiB, writable.`,
	} {
		assert.Contains(t, s.box.Prompt(), want)
	}
	assert.NotContains(t, s.box.Prompt(), "is deleted with it")
}

func TestReadOnlyModeChangesNothing(t *testing.T) {
	s := start(t, local(t), tools.Options{ReadOnly: true, Allow: []string{"*"}})
	const survey = `find . /tmp "$HOME" -printf '%p %s %T@ %C@\n'`
	before := s.sh("echo text >file; " + survey)
	for tool, a := range map[string]args{
		"bash": {"command": "ls"}, "write": {"path": "new", "content": "x"}, "edit": {"path": "file", "old": "text", "new": "x"},
		"path_add": {"entry": "/workspace"}, "mount_add": scratch,
	} {
		s.refused(tool, a, "read-only mode")
	}
	for tool, a := range map[string]args{
		"read": {"path": "file"}, "list": {"path": "."}, "glob": {"pattern": "*"}, "grep": {"pattern": "text"}, "path_list": nil, "mount_list": nil,
	} {
		s.ok(tool, a)
	}
	assert.Equal(t, before, s.sh(survey))
}

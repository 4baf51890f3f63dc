package main

import (
	"io"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox-workspace/config"
)

func TestParseLocation(t *testing.T) {
	drive := location{"c", `\dir`}
	if runtime.GOOS == "windows" {
		drive = location{path: `c:\dir`}
	}
	for word, want := range map[string]location{
		"box:a:b":  {"box", "a:b"},
		"box:":     {"box", "."},
		"./box:a":  {path: "./box:a"},
		"/tmp/a:b": {path: "/tmp/a:b"},
		"log.1:2":  {path: "log.1:2"},
		":a":       {path: ":a"},
		"-":        {path: "-"},
		`C:\dir`:   {path: `C:\dir`},
		`c:\dir`:   drive,
	} {
		require.Equal(t, want, parseLocation(word), word)
	}
}

func TestHostMountRoundTrips(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := sandbox.Mount{
			Kind:     sandbox.MountHost,
			Source:   rapid.StringMatching(`/[a-z:, =]{1,8}`).Draw(t, "source"),
			Target:   rapid.StringMatching(`/[a-z, =]{1,8}`).Draw(t, "target"),
			Writable: rapid.Bool().Draw(t, "writable"),
		}
		mode := rapid.SampledFrom([]string{"", ":ro"}).Draw(t, "mode")
		if want.Writable {
			mode = ":rw"
		}
		got, err := parseHostMount(want.Source+":"+want.Target+mode, false)
		require.NoError(t, err)
		require.Equal(t, want, got)
	})
}

func TestOnThisMachine(t *testing.T) {
	t.Setenv("DOCKER_HOST", "")
	for backend, want := range map[string]bool{"local:": true, "local": true, "local?dir=/a": true, "docker:": true, "ssh://far": false, "lxd://far": false, "k8s:": false} {
		require.Equal(t, want, config.OnThisMachine(backend), backend)
	}
	t.Setenv("DOCKER_HOST", "ssh://far")
	require.False(t, config.OnThisMachine("docker:"))
}

func TestSize(t *testing.T) {
	for text, want := range map[string]size{"512m": 512 << 20, "1.5G": 3 << 29, "2GiB": 2 << 30, "100": 100, "0": 0, "-1m": 0, "1e30": 0, "m": 0, "": 0} {
		var got size
		err := got.Set(text)
		require.Equal(t, want, got, text)
		require.Equal(t, want == 0, err != nil, text)
	}
}

func TestParseRoute(t *testing.T) {
	for word, want := range map[string]route{"80": {80, 80}, "8080:80": {8080, 80}, "0:80": {0, 80}, "0": {}, "65536": {}, ":80": {}, "1:2:3": {}, "-1": {}} {
		got, err := parseRoute(word)
		require.Equal(t, want, got, word)
		require.Equal(t, want == route{}, err != nil, word)
	}
}

func FuzzPrintable(f *testing.F) {
	for _, seed := range []string{"plain é", "\x1b[2J", "a\tb\nc", "\xff\x9b", "\u009b\u202e"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		hidden := func(s string) bool {
			return !utf8.ValidString(s) || strings.ContainsFunc(s, func(r rune) bool { return !strconv.IsPrint(r) })
		}
		got := printable(text)
		require.False(t, hidden(got))
		require.Equal(t, hidden(text), got != text)
	})
}

func TestScreenIsTrackedAcrossWrites(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Join(rapid.SliceOf(rapid.SampledFrom([]string{enterAlternate, leaveAlternate, "x", "\x1b["})).Draw(t, "output"), "")
		s := &screen{Writer: io.Discard}
		for rest := []byte(text); len(rest) > 0; {
			n, _ := s.Write(rest[:rapid.IntRange(1, len(rest)).Draw(t, "size")])
			rest = rest[n:]
		}
		require.Equal(t, strings.LastIndex(text, enterAlternate) > strings.LastIndex(text, leaveAlternate), s.alternate)
	})
}

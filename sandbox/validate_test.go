package sandbox

import (
	"context"
	"io/fs"
	"math"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestCaptureKeepsTheHeadAndTheTail(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		limit := rapid.IntRange(1, 40).Draw(t, "limit")
		writes := rapid.SliceOf(rapid.SliceOfN(rapid.Byte(), 0, 60)).Draw(t, "writes")
		c := newCapture(int64(limit))
		for _, p := range writes {
			n, err := c.Write(p)
			require.NoError(t, err)
			require.Len(t, p, n)
		}
		all := string(slices.Concat(writes...))
		want := all
		if len(all) > limit {
			want = all[:limit/2] + all[len(all)-(limit-limit/2):]
		}
		kept, dropped := c.result()
		require.Equal(t, want, string(kept))
		require.EqualValues(t, len(all)-len(want), dropped)
	})
}

func TestBadCommands(t *testing.T) {
	for want, cmd := range map[string]Cmd{
		"either Args or Script": {Args: []string{"a"}, Script: "b"},
		"name is empty":         {Args: []string{""}},
		"NUL":                   {Script: "a\x00"},
		"variable name":         {Script: "a", Env: map[string]string{"A=B": ""}},
		"negative":              {Script: "a", Timeout: -1},
		"needs TTY":             {Script: "a", TTYSize: TTYSize{Rows: 1}},
		"need Detach":           {Script: "a", Key: "k"},
		"process name":          {Script: "a", Detach: true, Name: "p_1"},
		"on Stdin":              {Script: strings.Repeat("a", MaxCommand+1)},
	} {
		err := checkCmd(cmd)
		require.ErrorIs(t, err, fs.ErrInvalid, want)
		assert.ErrorContains(t, err, want)
	}
}

func TestBadSpecs(t *testing.T) {
	mounts := func(m ...Mount) Spec { return Spec{Mounts: m} }
	for want, spec := range map[string]Spec{
		"bad name":          {Name: "../x"},
		`bad name "a.b"`:    {Name: "a.b"},
		"unknown network":   {Network: "bridge"},
		"unknown isolation": {Isolation: "high"},
		"negative":          {TTL: -1},
		"too small":         {Limits: Limits{Memory: 512}},
		"CPU limit":         {Limits: Limits{CPUs: math.NaN()}},
		"absolute path":     {Workspace: "work"},
		"UTF-8":             {Env: map[string]string{"A": "\xff"}},
		"label has no name": {Labels: map[string]string{"": "x"}},
		"unknown kind":      mounts(Mount{Kind: "bind", Target: "/a"}),
		"no source":         mounts(Mount{Target: "/a"}),
		"no target":         mounts(Mount{Kind: MountTmpfs}),
		"Writable":          mounts(Mount{Kind: MountSecret, Target: "/a", Data: []byte{}, Writable: true}),
		"volume name":       mounts(Mount{Kind: MountVolume, Source: "../v", Target: "/a"}),
		"mounted at /":      mounts(Mount{Kind: MountTmpfs, Target: ".."}),
		"two mounts":        mounts(Mount{Kind: MountTmpfs, Target: "a/"}, Mount{Kind: MountMask, Target: "/workspace/a"}),
		"more than 4 MiB":   mounts(Mount{Kind: MountSecret, Target: "/a", Data: make([]byte, MaxSecret+1)}),
	} {
		_, err := prepareSpec(spec)
		require.ErrorIs(t, err, fs.ErrInvalid, want)
		assert.ErrorContains(t, err, want)
	}
}

func TestMountsArePreparedWithoutChangingTheCallers(t *testing.T) {
	file := filepath.Join(t.TempDir(), "secret")
	require.NoError(t, os.WriteFile(file, []byte("hush"), 0o600))
	given := []Mount{{Kind: MountSecret, Source: file, Target: "a/b"}, {Kind: MountTmpfs, Target: "/workspace/a/"}, {Source: "/data"}}
	before := slices.Clone(given)
	spec, err := prepareSpec(Spec{Mounts: given})
	require.NoError(t, err)
	assert.Equal(t, []Mount{
		{Kind: MountHost, Source: "/data", Target: "/data"},
		{Kind: MountTmpfs, Target: "/workspace/a"},
		{Kind: MountSecret, Target: "a/b", Data: []byte("hush")},
	}, spec.Mounts)
	assert.Equal(t, before, given)
	require.NoError(t, checkName("name", spec.Name))
}

func init() {
	Register("urltest", func(_ context.Context, u *url.URL) (*Provider, error) {
		var (
			dir   string
			on    bool
			count int
			wait  time.Duration
		)
		if err := ParseQuery(u, map[string]any{"dir": &dir, "on": &on, "count": &count, "wait": &wait}); err != nil {
			return nil, err
		}
		return nil, invalid("opened %q %t %d %s", dir, on, count, wait)
	})
}

func TestURLs(t *testing.T) {
	for text, want := range map[string]string{
		"urltest":                           `opened ""`,
		"urltest?dir=/a":                    `opened "/a"`,
		"urltest:?dir=a%20b":                `opened "a b"`,
		"urltest:?dir=a#b":                  "%23",
		"urltest:?other=1":                  `unknown parameter "other" in a urltest URL: it takes count, dir, on, wait`,
		"urltest:?on=true&count=2&wait=90s": `opened "" true 2 1m30s`,
		"urltest:?on=maybe":                 `bad on "maybe" in a urltest URL: use true or false`,
		"urltest:?count=0":                  "a number above zero",
		"urltest:?wait=30":                  "such as 30s",
		"urltest:?wait=0s":                  "a duration above zero",
		"missing:":                          `unknown backend "missing"`,
		"ssh://me:hush@host:x":              "bad backend URL",
	} {
		_, err := OpenProvider(t.Context(), text)
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "hush")
	}
}

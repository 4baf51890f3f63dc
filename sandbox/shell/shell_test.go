package shell

import (
	"bytes"
	"io/fs"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/mock"
)

func TestTheSplitterPassesEveryOtherByte(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var stream, want string
		for _, line := range []string{"\x1emarkq$'a\\\n", "\x1emarkqn\\E\\377'\n", "\x1emark.bash\n", ""} {
			noise := strings.Join(rapid.SliceOf(rapid.SampledFrom([]string{"\x1e", "\x1emar", "\n", "x"})).Draw(t, "noise"), "")
			stream, want = stream+noise+line, want+noise
		}
		var got bytes.Buffer
		s := newSplitter(&got, "mark")
		for piece := range slices.Chunk([]byte(stream), rapid.IntRange(1, 40).Draw(t, "size")) {
			_, err := s.Write(piece)
			require.NoError(t, err)
		}
		require.NoError(t, s.flush())
		require.NoError(t, s.err)
		require.Equal(t, []string{want, "a\n\x1b\xff"}, []string{got.String(), s.dump})
	})
}

// What the sandbox sends is not trusted: whatever parses must be usable.
func FuzzState(f *testing.F) {
	f.Add("/w\nm\nm\n0022\nm\nnoglob\nm\nextglob\nm\nm\nalias a='b'\nm\nf () { :; }\nm\ndeclare -rx A=\"1\"\nB='2'\nunset C\nm")
	f.Add(`$'a\n\E\001'`)
	f.Add("/w\nm\nm\ndeclare - A=\"1\"\nsame B\nm")
	f.Fuzz(func(t *testing.T, dump string) {
		_, _ = unquote(dump)
		for _, format := range []string{"bash", "named"} {
			if s, _, err := (&splitter{dump: dump, format: format}).state("m", nil); err == nil {
				assert.NotContains(t, s.script(sandbox.Cmd{}, ":"), "\x00")
			}
		}
	})
}

func TestRefusals(t *testing.T) {
	sh := New(mock.New(t).Sandbox())
	for _, cmd := range []sandbox.Cmd{
		{}, {Args: []string{"ls"}}, {Script: "x", User: "root"}, {Script: "x", TTY: true}, {Script: "x", Login: true},
		{Script: "x", Env: map[string]string{reserved: ""}},
	} {
		_, err := sh.Run(t.Context(), cmd)
		assert.ErrorIs(t, err, fs.ErrInvalid)
	}
	for _, name := range []string{"", "1a", "a b", "a;b", "PWD"} {
		assert.ErrorIs(t, sh.Setenv(name, "x"), fs.ErrInvalid)
	}
	assert.ErrorIs(t, sh.Setenv("A", strings.Repeat("x", MaxState)), errTooLarge)
}

package replay

import (
	"context"
	"io/fs"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sandseam/sandseam/sandbox-mock/internal/call"
	"github.com/sandseam/sandseam/sandbox/driver"
)

const sample = `sandseam recording 1

call Provider.Create
> Name $#1
= Conn 1
= Name $#1
= Labels.0.Key "a"
= Labels.0.Value "b"

call Run on 1 overlaps 1
> Script "cat"
| data "a\n"
    "b"
| end
< started
< started.ID "1"
< stdout "\xff" $TOKEN[:9]
= ExitCode 2
! error "gone"
! is lost

call Attach on 1
< chunk
< chunk.End 1
< stderr "a"

call ReadTree on 1
< file
< file.Name "a"
< content "a"

end
`

func TestDamageIsNamed(t *testing.T) {
	_, err := newPlayer("f", sample, Options{})
	require.NoError(t, err)
	for want, content := range map[string]string{
		"not a recording":                   "",
		"not a recording in UTF-8":          "\xff\xfes\x00a\x00",
		"format 2, and this release":        strings.Replace(sample, "recording 1", "recording 2", 1),
		"cut short":                         strings.TrimSuffix(sample, "end\n"),
		"line 11 is damaged: a quoted text": strings.Replace(sample, `"cat"`, `"cat`, 1),
		"merge conflict":                    strings.Replace(sample, "call Run", "<<<<<<< HEAD\ncall Run", 1),
		"unknown call":                      strings.Replace(sample, "call Run", "call Walk", 1),
		"line 10 is damaged: unknown fail":  strings.Replace(sample, "is lost", "is found", 1),
		`"Nam": no such field`:              strings.Replace(sample, "file.Name", "file.Nam", 1),
		"text follows":                      sample + sample,
	} {
		_, err := newPlayer("f", content, Options{})
		assert.ErrorIs(t, err, fs.ErrInvalid, want)
		assert.ErrorContains(t, err, want)
	}
}

func TestAnyResultSurvivesTheFile(t *testing.T) {
	text := rapid.Map(rapid.OneOf(rapid.SliceOf(rapid.Byte()), rapid.SliceOf(rapid.ByteRange(9, 40)),
		rapid.Just([]byte(strings.Repeat("aé", 900)))), func(b []byte) string { return string(b) })
	config := rapid.MakeConfig{Types: map[reflect.Type]*rapid.Generator[any]{
		reflect.TypeFor[string]():    text.AsAny(),
		reflect.TypeFor[time.Time](): rapid.Map(rapid.Int64Min(0), func(n int64) any { return time.Unix(0, n).UTC() }),
	}}
	type results struct {
		Info    driver.Info
		Process []driver.ProcessInfo
		Files   []driver.FileInfo
		Grep    driver.GrepResult
		Glob    driver.GlobResult
		Prune   driver.PruneReport
		Stats   driver.Stats
	}
	rapid.Check(t, func(r *rapid.T) {
		e := &entry{op: "Stats", result: flatten("", rapid.MakeCustom[results](config).Draw(r, "results"))}
		newScrubber(Options{}).scrubEntry(e)
		asSavedOnWindows := "\ufeff" + strings.ReplaceAll(string(encode([]*entry{e})), "\n", "\r\n")
		entries, err := decode(asSavedOnWindows)
		require.NoError(r, err)
		var got results
		require.NoError(r, unflatten(&got, (&bindings{}).expand(entries[0].result)))
		again := flatten("", got)
		require.Len(r, again, len(e.result))
		for i, f := range again {
			require.True(r, f.key == e.result[i].key && f.text == e.result[i].text, f.key)
		}
	})
}

func FuzzLoad(f *testing.F) {
	f.Add(sample)
	f.Fuzz(func(t *testing.T, content string) {
		p, err := newPlayer("f", content, Options{Patience: time.Nanosecond})
		if err != nil {
			require.ErrorIs(t, err, fs.ErrInvalid)
			return
		}
		_, err = decode(string(encode(p.entries)))
		require.NoError(t, err)
		p.mu.Lock()
		defer p.mu.Unlock()
		for _, e := range p.entries {
			p.newTrial().request(e.request, p.bindings.expand(e.request))
			p.newTrial().input(e.input, p.bindings.expand(e.input))
			for _, result := range []any{new(call.Opened), new(driver.Exit), new([]driver.ProcessInfo)} {
				c := &call.Call{Result: result, Out: func(any) error { return nil }}
				_ = p.play(context.Background(), p.listen(c), e)
			}
		}
	})
}

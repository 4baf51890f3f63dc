//go:build linux

package search

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox/driver"
)

// BenchmarkGrep takes turns with ripgrep on Go's source tree, checks that both
// find as many lines, and reports the ratio of their times.
func BenchmarkGrep(b *testing.B) {
	goroot, err := exec.Command("go", "env", "GOROOT").Output()
	require.NoError(b, err)
	root := filepath.Join(strings.TrimSpace(string(goroot)), "src")
	for _, pattern := range []string{
		`ErrUnexpectedEOF`, `no such thing`, `(?i)deadline exceeded`, `(?i)mutex`, `(?i)internal error`, `(?i)привет`,
		`func \w+Handler\(`, `TODO|FIXME`, `[A-Z]\w+Error`, `^\s*import`, `\b[0-9a-f]{32}\b`, `(?i)todo|fixme|hack`,
	} {
		b.Run(pattern, func(b *testing.B) {
			var ours, theirs time.Duration
			req := driver.GrepRequest{Pattern: pattern, Limit: 1e6}
			_, err := Grep(b.Context(), root, req, direct) // fills the page cache
			require.NoError(b, err)
			for b.Loop() {
				start := time.Now()
				res, err := Grep(b.Context(), root, req, direct)
				ours += time.Since(start)
				require.NoError(b, err)

				start = time.Now()
				rg := exec.Command("rg", "--no-config", "--hidden", "--no-require-git", "-n", pattern, root)
				if len(pattern) == utf8.RuneCountInString(pattern) {
					rg.Args = append(rg.Args, "--no-unicode") // as in Go, \w and \b are ASCII
				}
				out, err := rg.Output()
				theirs += time.Since(start)
				require.Contains(b, []int{0, 1}, rg.ProcessState.ExitCode(), err)
				require.Equal(b, strings.Count(string(out), "\n"), len(res.Lines))
			}
			b.ReportMetric(float64(ours)/float64(b.N), "ns/op")
			b.ReportMetric(float64(ours)/float64(theirs), "x-rg")
		})
	}
}

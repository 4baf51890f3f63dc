package tools

import (
	"bufio"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestSkippingLinesAcrossBuffers(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		piece := rapid.SampledFrom([]string{"\n", "\r\n", "\r", "a", "longer than the whole buffer"})
		text, limit := strings.Join(rapid.SliceOf(piece).Draw(t, "text"), ""), rapid.IntRange(0, 12).Draw(t, "limit")
		lines := slices.Collect(strings.Lines(text))
		r := bufio.NewReaderSize(strings.NewReader(text), 16)
		n, err := skipLines(r, limit)
		require.NoError(t, err)
		require.Equal(t, min(limit, len(lines)), n)
		rest, err := io.ReadAll(r)
		require.NoError(t, err)
		require.Equal(t, strings.Join(lines[n:], ""), string(rest))
	})
}

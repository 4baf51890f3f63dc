package wire

import (
	"io"
	"io/fs"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox/driver/tree"
	"github.com/sandseam/sandseam/sandbox/wire/internal/codec"
)

// A field that is added to tree.Entry, and not to appendBatch and visitBatch, fails here.
func FuzzABatchIsWhatTheCodecMakesOfIt(f *testing.F) {
	sample := codec.Append(nil, &[]tree.Entry{
		{},
		{Name: "a/\xff", Mode: fs.ModeDir | 0o755, ModTime: time.Unix(-1, 999_999_999), Size: -1, Link: "l", Stamp: math.MaxUint64, Marks: math.MaxUint8},
	})
	for end := range len(sample) + 1 {
		f.Add(sample[:end])
	}
	f.Add(append(sample, 0))
	f.Add([]byte{1, 0, 0, 0, 0, 0, 0, 0, 0x80, 2}) // marks that overflow
	f.Fuzz(func(t *testing.T, payload []byte) {
		var want, got []tree.Entry
		err := visitBatch(payload, func(e tree.Entry, _ io.Reader) error {
			got = append(got, e)
			return nil
		})
		if codec.Decode(payload, &want) != nil {
			require.ErrorIs(t, err, errOutOfTurn)
			return
		}
		require.NoError(t, err)
		require.Equal(t, want, got)
		require.Equal(t, codec.Append(nil, &want), appendBatch(nil, got))
	})
}

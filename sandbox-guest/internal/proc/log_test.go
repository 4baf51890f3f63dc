//go:build linux

package proc

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sandseam/sandseam/sandbox/driver"
)

func TestALogIsTheEndOfWhatWasWritten(t *testing.T) {
	dir := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		size := rapid.Int64Range(1, 50).Draw(t, "size")
		log, err := newLog(dir, size)
		require.NoError(t, err)
		defer log.close()
		var data []byte
		var isStderr []bool
		for range rapid.IntRange(1, 20).Draw(t, "writes") {
			p, stderr := rapid.SliceOfN(rapid.Byte(), 0, 70).Draw(t, "p"), rapid.Bool().Draw(t, "stderr")
			log.append(p, stderr)
			for _, b := range p {
				data, isStderr = append(data, b), append(isStderr, stderr)
			}
			start, end := log.bounds()
			require.EqualValues(t, len(data), end)
			require.Equal(t, max(end-size, 0), start)
			buf := make([]byte, rapid.IntRange(1, 30).Draw(t, "buffer"))
			for offset := rapid.Int64Range(0, end).Draw(t, "offset"); offset < end; {
				chunk := log.read(offset, end, buf)
				require.Equal(t, offset, chunk.Offset)
				require.Greater(t, chunk.End(), offset)
				require.Equal(t, max(start-offset, 0), chunk.Gap)
				for i, b := range chunk.Data {
					require.Equal(t, data[int(offset)+i], b)
					require.Equal(t, isStderr[int(offset)+i], chunk.Stderr)
				}
				offset = chunk.End()
			}
		}
	})
}

func TestAWriteThatFailsIsAGap(t *testing.T) {
	log, err := newLog(t.TempDir(), 100)
	require.NoError(t, err)
	log.append([]byte("kept"), false)
	disk := log.file
	log.file, err = os.Open(os.DevNull) // for reading, which fails every write
	require.NoError(t, err)
	defer log.file.Close()
	log.append([]byte("lost"), false)
	log.append([]byte("too"), true)
	log.file = disk
	log.append([]byte("again"), false)
	for _, want := range []driver.Chunk{{Data: []byte("kept")}, {Offset: 4, Gap: 7}, {Offset: 11, Data: []byte("again")}} {
		assert.Equal(t, want, log.read(want.Offset, 16, make([]byte, 16)))
	}
}

func TestMarksNeverCoverTheGuestOrEachOther(t *testing.T) {
	m, err := newMarker()
	require.NoError(t, err)
	var marks []mark
	for range 3 {
		given, err := m.around(func() error { return nil })
		require.NoError(t, err)
		marks = append(marks, given)
	}
	own, ok := markOf(0)
	require.True(t, ok)
	all := m.stop()
	assert.False(t, all.covers(own))
	for i, a := range marks {
		assert.False(t, a.covers(own))
		assert.True(t, all.covers(a.top) && all.covers(a.top-a.width+1))
		for j, b := range marks {
			assert.Equal(t, i == j, a.covers(b.top))
		}
	}
	_, err = m.around(func() error { return nil })
	require.ErrorIs(t, err, driver.ErrUnavailable)
}

package tree

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestGatherChangesNothingAndHoldsLittle(t *testing.T) {
	items := []item{folder("d"), symlink("l", "d"), file("shrunk", "a").size(5)}
	for i := range 3 * runEntries {
		items = append(items, file(fmt.Sprint("tiny", i), fmt.Sprint(i)))
	}
	for i := range 100 {
		items = append(items, file(fmt.Sprint(i), strings.Repeat(string(rune('!'+i%90)), smallFile-90+i)), hardlink(fmt.Sprint("h", i), fmt.Sprint(i)))
	}
	var entries, bytes int64
	gathered := Gather(func(visit Visitor) error {
		return source(items...)(func(e Entry, content io.Reader) error {
			entries, bytes = entries+1, bytes+e.Size
			return visit(e, content)
		})
	})
	got, err := collect(func(visit Visitor) error {
		return gathered(func(e Entry, content io.Reader) error {
			require.LessOrEqual(t, entries, int64(runEntries))
			require.LessOrEqual(t, bytes, int64(runBytes+2*smallFile))
			entries, bytes = entries-1, bytes-e.Size
			return visit(e, content)
		})
	})
	require.NoError(t, err)
	assert.Equal(t, items, got)
}

func TestGatherHidesNoFault(t *testing.T) {
	for _, size := range []int64{2, 4} {
		_, err := collect(Check(Gather(source(file("f", "abc").size(size))), Limits{}))
		require.ErrorIs(t, err, fs.ErrInvalid)
	}
	fault := errors.New("fault")
	careless := func(content io.Reader) Source {
		return Gather(func(visit Visitor) error {
			for range 2 * runEntries {
				_ = visit(file("f", "x").Entry, content)
			}
			return nil
		})
	}
	_, err := collect(careless(iotest.ErrReader(fault)))
	require.ErrorIs(t, err, fault)

	visits := 0
	require.ErrorIs(t, careless(empty{})(func(Entry, io.Reader) error {
		visits++
		return fault
	}), fault)
	assert.Equal(t, 1, visits)

	_, err = collect(Gather(func(visit Visitor) error { return errors.Join(source(folder("d"))(visit), fault) }))
	require.ErrorIs(t, err, fault)
}

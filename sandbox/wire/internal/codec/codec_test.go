package codec

import (
	"encoding/binary"
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

type sample struct {
	Flag   bool
	Small  int8
	Wide   uint64
	Float  float64
	Text   string
	Data   []byte
	List   []string
	Dict   map[string]int64
	When   time.Time
	Next   *sample
	Stream io.Reader
}

func draw(t *rapid.T, depth int) sample {
	bytes := rapid.SliceOfN(rapid.Byte(), 1, 20)
	text := rapid.Map(bytes, func(b []byte) string { return string(b) }) // not UTF-8
	s := sample{Flag: rapid.Bool().Draw(t, "flag"), Small: rapid.Int8().Draw(t, "small"), Wide: rapid.Uint64().Draw(t, "wide")}
	if rapid.Bool().Draw(t, "full") {
		s.Float, s.Text, s.Data = rapid.Float64().Draw(t, "float"), text.Draw(t, "text"), bytes.Draw(t, "data")
		s.List, s.Dict = rapid.SliceOfN(text, 1, 4).Draw(t, "list"), rapid.MapOfN(text, rapid.Int64(), 1, 4).Draw(t, "dict")
		s.When = time.Unix(rapid.Int64Range(-1e10, 1e11).Draw(t, "seconds"), rapid.Int64Range(0, 1e9-1).Draw(t, "nanoseconds"))
		if depth > 0 {
			next := draw(t, depth-1)
			s.Next = &next
		}
	}
	return s
}

func TestRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want, got := draw(t, 2), draw(t, 2) // whatever was there is replaced
		encoded := Append(nil, &want)
		require.NoError(t, Decode(encoded, &got))
		require.Equal(t, want, got)
		require.ErrorIs(t, Decode(encoded[:rapid.IntRange(0, len(encoded)-1).Draw(t, "cut")], &got), ErrGarbled)
		require.ErrorIs(t, Decode(append(encoded, 0), &got), ErrGarbled)
	})
}

func TestALengthIsNotBelieved(t *testing.T) {
	var list [][4096]string
	require.ErrorIs(t, Decode(binary.AppendUvarint(nil, 1<<60), &list), ErrGarbled)
	require.ErrorIs(t, Decode(append(binary.AppendUvarint(nil, 1<<20), make([]byte, 1<<20)...), &list), ErrGarbled)
	require.Zero(t, cap(list))
	require.ErrorIs(t, Decode(binary.AppendVarint(nil, 300), new(int8)), ErrGarbled)
}

func FuzzDecode(f *testing.F) {
	f.Add(Append(nil, &sample{Text: "a", List: []string{"b"}, Dict: map[string]int64{"c": 1}, Next: &sample{}}))
	f.Fuzz(func(t *testing.T, data []byte) {
		var first, second sample
		if Decode(data, &first) == nil {
			require.NoError(t, Decode(Append(nil, &first), &second))
			require.Equal(t, first.Text, second.Text)
			require.Equal(t, first.Dict, second.Dict)
		}
	})
}

package objects

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAnIndexFindsHashesHoweverTheySpread(t *testing.T) {
	for _, shared := range []string{"", "\x00\x00", "\x80\x00\x00\x00", "\xff\xff\xff"} {
		for _, rows := range []int{0, 1, 2, 5000} {
			hashes := make([]Hash, 2*rows+1)
			for i := range hashes {
				if hashes[i] = sha256.Sum256(fmt.Append(nil, i)); i%10 > 0 {
					copy(hashes[i][:], shared)
				}
			}
			slices.SortFunc(hashes, func(a, b Hash) int { return bytes.Compare(a[:], b[:]) })
			var x index
			for i := 1; i < len(hashes); i += 2 {
				x = x.append(hashes[i], place{size: uint32(i)})
			}
			for i, h := range hashes {
				at, found := x.find(h)
				require.Equal(t, i%2 == 1, found)
				require.Equal(t, uint32(i*(i%2)), at.size)
			}
		}
	}
}

func TestBlocksThatAreCompressedTogetherKeepTheirObjects(t *testing.T) {
	dir := &Dir{Path: t.TempDir(), Temp: t.TempDir()}
	s, err := dir.Open()
	require.NoError(t, err)
	defer s.Close()
	random, stored := rand.NewChaCha8([32]byte{}), map[Hash][]byte{}
	for i := range 20 * maxPacking {
		// Noise and zeros take different times to compress.
		data := make([]byte, random.Uint64()%fullBlock)
		_, _ = random.Read(data[:len(data)*(i%2)])
		h, err := s.Put(data)
		require.NoError(t, err)
		require.LessOrEqual(t, len(s.packing), maxPacking)
		stored[h] = data
	}
	require.NoError(t, s.Commit())
	for h, want := range stored {
		got, err := s.Get(h)
		require.NoError(t, err)
		require.True(t, bytes.Equal(want, got))
	}
}

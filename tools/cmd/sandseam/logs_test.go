//go:build linux

package main

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestLogsSurviveAKilledReader(t *testing.T) {
	const lines, kills = 200_000, 50
	var want, got bytes.Buffer
	for i := 1; i <= lines; i++ {
		fmt.Fprintln(&want, i)
	}
	b := newBackend(t)
	b.ok("create", "box")
	// Each batch of lines waits for its file, so that every reader is killed
	// while the process runs and has more to print.
	b.ok("exec", "box", "--detach", "--name", "count", "--", "sh", "-c", fmt.Sprintf(`for i in $(seq 0 %d); do
		until [ -e go$i ]; do sleep 0.01; done
		n=$((i * %[2]d)); while [ $n -lt $(((i + 1) * %[2]d)) ]; do n=$((n + 1)); echo $n; done
	done; until [ -e end ]; do sleep 0.01; done; exit 7`, kills-1, lines/kills))

	random := rand.New(rand.NewPCG(1, 2))
	for i := range kills + 1 {
		reader := b.command("logs", "box", "count", "--follow", "--offset", strconv.Itoa(got.Len()))
		out, err := reader.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, reader.Start())
		status := -1
		if i < kills {
			b.ok("cp", "go.mod", "box:go"+strconv.Itoa(i))
			_, err = io.CopyN(&got, out, 1+random.Int64N(lines/kills*2))
			require.NoError(t, err)
			require.NoError(t, reader.Process.Kill())
		} else {
			b.ok("cp", "go.mod", "box:end")
			status = 7
		}
		_, err = got.ReadFrom(out)
		require.NoError(t, err)
		require.Equal(t, status, exitCode(reader))
	}
	require.Equal(t, want.Len(), got.Len())
	require.True(t, bytes.Equal(want.Bytes(), got.Bytes()), "the lines differ")
}

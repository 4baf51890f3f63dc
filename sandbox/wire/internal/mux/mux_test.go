package mux

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func echo(st *Stream) {
	go func() {
		defer st.Close()
		for {
			kind, payload, err := st.Recv()
			if err != nil || st.Send(kind, payload) != nil {
				return
			}
		}
	}()
}

// fragile loses the connection in the middle of a write, after some bytes.
type fragile struct {
	net.Conn
	left int
}

func (f *fragile) Write(p []byte) (int, error) {
	if f.left -= len(p); f.left >= 0 {
		return f.Conn.Write(p)
	}
	_, _ = f.Conn.Write(p[:max(len(p)+f.left, 0)])
	f.Close()
	return len(p), nil // as a kernel says of bytes that never arrive
}

func TestEveryByteOnceAcrossCuts(t *testing.T) {
	for seed := range uint64(8) {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 1))
			link := func() (net.Conn, net.Conn) {
				a, b := net.Pipe()
				return &fragile{a, random.IntN(1 << random.IntN(22))}, &fragile{b, random.IntN(1 << random.IntN(22))}
			}
			dropped := make(chan struct{}, 1)
			a, b := link()
			client := New(a, Config{Grace: time.Hour, Dropped: func() { dropped <- struct{}{} }})
			server := New(b, Config{Grace: time.Hour, Accept: echo})
			var streams sync.WaitGroup
			for id := range uint64(4) {
				streams.Go(func() { roundTrip(t, client, seed*10+id) })
			}
			done := make(chan struct{})
			go func() { streams.Wait(); close(done) }()
			for cuts := 0; ; cuts++ {
				select {
				case <-dropped:
					a, b := link()
					clientHas, serverHas := client.Suspend(), server.Suspend()
					require.NoError(t, errors.Join(server.Resume(b, clientHas), client.Resume(a, serverHas)))
				case <-done:
					assert.Greater(t, cuts, 5)
					client.Close()
					server.Close()
					time.Sleep(time.Minute) // for the timers of the last link
					return
				}
			}
		})
	}
}

func roundTrip(t *testing.T, s *Session, seed uint64) {
	st, err := s.Open()
	if !assert.NoError(t, err) {
		return
	}
	defer st.Close()
	random := rand.New(rand.NewPCG(seed, 2))
	want := make([]byte, window+window/4)
	_, _ = rand.NewChaCha8([32]byte{byte(seed)}).Read(want)
	go func() {
		for rest := want; len(rest) > 0; {
			n := min(len(rest), random.IntN(1<<random.IntN(19))+1)
			if random.IntN(2) == 0 {
				assert.NoError(t, st.Send(1, rest[:n]))
			} else {
				_, err := st.SendFrom(1, bytes.NewReader(rest[:n]))
				assert.NoError(t, err)
			}
			rest = rest[n:]
		}
	}()
	var got []byte
	for len(got) < len(want) && err == nil {
		var payload []byte
		_, payload, err = st.Recv()
		got = append(got, payload...)
	}
	assert.NoError(t, err)
	assert.True(t, bytes.Equal(want, got), "the bytes differ")
}

func TestAStalledStreamStallsNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := net.Pipe()
		client, server := New(a, Config{}), New(b, Config{Accept: echo})
		defer server.Close()
		defer client.Close()
		stalled, err := client.Open()
		require.NoError(t, err)
		stalled.SetSendDeadline(time.Now().Add(time.Minute))
		sent, err := stalled.SendFrom(1, rand.NewChaCha8([32]byte{}))
		require.Error(t, err)
		assert.LessOrEqual(t, sent, int64(3*window), "back-pressure")
		roundTrip(t, client, 1)
	})
}

func TestSilenceDropsALinkAndGraceEndsTheSession(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, frozen := net.Pipe()
		defer frozen.Close()
		s := New(a, Config{Grace: 30 * time.Second})
		st, err := s.Open()
		require.NoError(t, err)
		s.Hold(true)
		time.Sleep(time.Hour)
		require.NoError(t, s.Err(), "a paused peer is not a dead one")
		s.Hold(false)
		_, _, err = st.Recv()
		assert.ErrorContains(t, err, "silent for 15s, and there was no new connection within 30s")
	})
}

func TestAQuietSessionLivesUntilItsGoodbye(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := net.Pipe()
		client := New(a, Config{Grace: time.Minute, Dropped: func() { t.Error("dropped") }})
		server := New(b, Config{Grace: time.Minute, Accept: echo})
		time.Sleep(time.Hour)
		roundTrip(t, client, 1)
		client.Close()
		require.ErrorIs(t, server.Err(), ErrPeerClosed)
	})
}

func frame(typ frameType, stream uint32, payload []byte) []byte {
	b := make([]byte, headerSize)
	header{uint32(len(payload)), stream, typ, 0}.put(b)
	return append(b, payload...)
}

// scripted is a peer that says its piece once start is closed, and hears nothing.
type scripted struct {
	io.Reader
	start chan struct{}
}

func (s scripted) Read(p []byte) (int, error) { <-s.start; return s.Reader.Read(p) }
func (scripted) Write(p []byte) (int, error)  { return len(p), nil }
func (scripted) Close() error                 { return nil }

// feed returns why a session with stream 1 open ends after that input.
func feed(t *testing.T, input []byte, cfg Config) error {
	peer := scripted{bytes.NewReader(input), make(chan struct{})}
	s := New(peer, cfg)
	st, err := s.Open()
	require.NoError(t, err)
	close(peer.start)
	<-s.Done()
	held := 0
	for err == nil {
		var payload []byte
		_, payload, err = st.Recv()
		held += len(payload)
	}
	require.LessOrEqual(t, held, window)
	return s.Err()
}

func hostile() map[string][]byte {
	number := func(n uint64) []byte { return binary.BigEndian.AppendUint64(nil, n) }
	return map[string][]byte{
		`garbled frame "Welcome to"`: []byte("Welcome to this machine\n"),
		"oversized frame":            {0xff, 0xff, 0xff, 0xff, 0, 0, 0, 1, byte(typeData), 0},
		"garbled frame":              frame(typeCredit, 1, []byte{1}),
		"may not open":               frame(typeOpen, 2, nil),
		"overran its window":         slices.Repeat(frame(typeData, 1, nil), window/overhead+1),
		"never sent":                 frame(typeCredit, 1, number(1<<63)),
		"not in flight":              frame(typeAck, 0, number(1<<40)),
	}
}

func TestAHostilePeerEndsTheSessionWithTheCause(t *testing.T) {
	for want, input := range hostile() {
		// With a grace period too, as no redial would mend it.
		err := feed(t, input, Config{Grace: time.Hour})
		require.ErrorIs(t, err, ErrProtocol, want)
		assert.ErrorContains(t, err, want)
	}
}

func TestStreamsAreBounded(t *testing.T) {
	var input []byte
	for id := range uint32(MaxStreams + 1) {
		input = append(input, frame(typeOpen, id+2, nil)...)
	}
	require.ErrorIs(t, feed(t, input, Config{Accept: func(*Stream) {}}), ErrProtocol)

	a, b := net.Pipe()
	defer b.Close()
	s := New(a, Config{})
	defer s.Close()
	var err error
	opened := -1
	for ; err == nil; opened++ {
		_, err = s.Open()
	}
	require.ErrorIs(t, err, ErrTooManyStreams)
	assert.Equal(t, MaxStreams, opened)
}

func FuzzFrames(f *testing.F) {
	for _, input := range hostile() {
		f.Add(input[:min(len(input), 100)], false)
	}
	f.Add(slices.Concat(frame(typeOpen, 2, nil), frame(typeData, 2, []byte("a")), frame(typeCancel, 2, nil), frame(typeLast, 1, nil), frame(typeBye, 0, nil)), true)
	f.Fuzz(func(t *testing.T, input []byte, server bool) {
		var cfg Config
		if server {
			cfg.Accept = echo
		}
		err := feed(t, input, cfg)
		require.True(t, errors.Is(err, ErrProtocol) || errors.Is(err, errHangUp) || errors.Is(err, ErrPeerClosed), err)
	})
}

func TestTheWindowsBelongToTheVersion(t *testing.T) {
	assert.Equal(t, []int{256 << 10, 2 << 20, 384 << 10, 64, 10}, []int{MaxPayload, window, firstWindow, overhead, headerSize},
		"if this version of the wire was released, raise wire.Version; then update this test")
}

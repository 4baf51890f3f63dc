package mux

import (
	"bytes"
	"math/rand/v2"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type counting struct {
	net.Conn
	writes atomic.Int32
}

func (c *counting) Write(p []byte) (int, error) {
	c.writes.Add(1)
	return c.Conn.Write(p)
}

func TestCorkedMessagesShareAWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := net.Pipe()
		conn := &counting{Conn: a}
		client, server := New(conn, Config{Grace: time.Hour}), New(b, Config{Grace: time.Hour, Accept: echo})
		defer server.Close()
		defer client.Close()
		st, err := client.Open()
		require.NoError(t, err)
		synctest.Wait()
		before := conn.writes.Load()
		st.Cork()
		for kind := range byte(3) {
			require.NoError(t, st.Send(kind, make([]byte, 1000)))
		}
		for want := range byte(3) {
			kind, _, err := st.Recv()
			require.NoError(t, err)
			assert.Equal(t, want, kind)
		}
		assert.Equal(t, before+1, conn.writes.Load())
		roundTrip(t, client, 1)
	})
}

func TestASenderIsNotHeldByAFrozenConnection(t *testing.T) {
	for name, giveUp := range map[string]func(*Stream){
		"cancel": (*Stream).Cancel, "close": (*Stream).Close, "deadline": func(st *Stream) { st.SetSendDeadline(time.Now()) },
	} {
		synctest.Test(t, func(t *testing.T) {
			a, frozen := net.Pipe()
			defer frozen.Close()
			s := New(a, Config{Grace: time.Hour})
			defer s.Fail(ErrClosed)
			synctest.Wait()
			st, err := s.Open()
			require.NoError(t, err)
			start := time.Now()
			time.AfterFunc(time.Millisecond, func() { giveUp(st) })
			require.NoError(t, st.Send(1, []byte("x")), name)
			assert.Equal(t, time.Millisecond+stuckAfter, time.Since(start), name)
			assert.NoError(t, s.Err(), "the session can resume")
		})
	}
}

func TestABacklogIsPackedAndComesOutAsItWentIn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := net.Pipe()
		client, server := New(a, Config{}), New(b, Config{Accept: echo})
		defer server.Close()
		defer client.Close()
		st, err := client.Open()
		require.NoError(t, err)
		random := rand.New(rand.NewPCG(1, 3))
		var sent [][]byte
		for total := 0; total < window*3/4; total += len(sent[len(sent)-1]) {
			sent = append(sent, bytes.Repeat([]byte{byte(len(sent))}, random.IntN(1<<random.IntN(17))))
			require.NoError(t, st.Send(byte(len(sent)), sent[len(sent)-1]))
		}
		synctest.Wait()
		held := 0
		for _, m := range st.inbox {
			if m.buf != nil {
				held += cap(m.buf.b)
			}
		}
		assert.Less(t, held, st.backlog*5/4+2*MaxPayload)
		for i, want := range sent {
			kind, payload, err := st.Recv()
			require.NoError(t, err)
			require.Equal(t, byte(i+1), kind)
			require.True(t, bytes.Equal(want, payload), i)
		}
	})
}

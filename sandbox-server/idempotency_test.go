package server

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox/mock"
	"github.com/sandseam/sandseam/sandbox/wire/httpapi"
)

const key = httpapi.HeaderIdempotencyKey

func TestEveryChangeHappensOncePerKey(t *testing.T) {
	for _, rt := range routes {
		if rt.method == "GET" {
			continue
		}
		r := rigWithBox(t, Options{})
		r.mock.On("rm file").Optional()
		target, body, header := sample(t, rt)
		header = append(header, key, "k")
		first := r.do(target, body, header...)
		calls := len(r.mock.Calls())
		again := r.do(target, body, header...).is(first.status)
		assert.Equal(t, first.body, again.body, target)
		assert.Equal(t, "true", again.header.Get(httpapi.HeaderReplayed), target)
		r.do(target, body+" ", header...).is(422)
		assert.Len(t, r.mock.Calls(), calls, target)
	}
}

func TestAKeyedCommandOutlivesItsConnection(t *testing.T) {
	for _, body := range []string{`{"script": "once"}`, `{"script": "once", "stream": true}`} {
		r := rigWithBox(t, Options{})
		hold := mock.NewHold()
		r.mock.On("once").Stdout("before").Wait(hold).Stdout(strings.Repeat("x", 500_000)).Stderr("after").Exit(7)
		ctx, drop := context.WithCancel(t.Context())
		lost := r.later(ctx, run, body, key, "k")
		<-hold.Reached()
		drop()
		<-lost
		again := r.later(t.Context(), run, body, key, "k")
		eventually(t, func() bool { return r.server.tenants["alice"].requests.used.Load() == 2 })
		hold.Release()
		(<-again).is(200, "before", "after", `"exitCode":7`)
	}
}

func TestAReplyTooLargeToKeepIsNotRunAgain(t *testing.T) {
	r := rigWithBox(t, Options{})
	r.server.tenants["alice"].keys.bytes = maxTapes - 10
	r.mock.On("once")
	r.do(run, `{"script": "once"}`, key, "k").is(200)
	r.do(run, `{"script": "once"}`, key, "k").is(409, "has run")
}

func TestACreateCanBeUndoneAtAnyTime(t *testing.T) {
	r := newRig(t, Options{})
	const spec = `{"name": "box", "keep": true}`
	r.do("DELETE "+theBox+"?created=early", "").is(404)
	r.do("POST "+boxes, spec, key, "early").is(409)

	hold := r.mock.HoldNext(mock.OpCreate)
	creating := r.later(t.Context(), "POST "+boxes, spec, key, "during")
	<-hold.Reached()
	r.do("DELETE "+theBox+"?created=during", "").is(404)
	(<-creating).is(500, "canceled")

	r.do("POST "+boxes, spec, key, "first").is(201)
	r.do("POST "+boxes, spec, key, "loser").is(409)
	r.do("DELETE "+theBox+"?created=loser", "").is(404)
	r.do("DELETE "+theBox+"?created=self", "", key, "self").is(400)
	r.do("DELETE "+theBox+"?created=first", "").is(204)
	assert.Empty(t, r.names())
}

func TestKeysAreBoundedInNumberBytesAndAge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var k keyring
		data := make([]byte, 1000)
		for i := range maxKeys + 10 {
			tape, fresh := k.claim(fmt.Sprint(i), nil)
			require.True(t, fresh)
			tape.status, tape.data = 200, data
			k.finish(tape)
		}
		assert.Len(t, k.tapes, maxKeys)
		assert.Equal(t, maxTapes/1000*1000, k.bytes)
		time.Sleep(keyLife + time.Second)
		k.expire()
		assert.Empty(t, k.tapes)
		assert.Zero(t, k.bytes)
	})
	var large tape
	large.record(make([]byte, maxTape))
	large.record([]byte{1})
	assert.True(t, large.lost && large.data == nil)
}

package server

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"sync"
	"time"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/wire/httpapi"
)

// What a tenant's keys may cost. Past the bounds on bytes a key is still known,
// so its request is not run again, but its reply is lost.
const (
	maxKeyLength = 255
	maxKeys      = 50_000
	keyLife      = time.Hour
	maxTape      = 8 << 20
	maxTapes     = 32 << 20
)

type sum = [sha256.Size]byte

// A tape is the reply to a request that had a key. Its request fills it, and then closes done.
type tape struct {
	key, request sum
	done         chan struct{}
	cancel       func()
	withdrawn    bool
	at           time.Time
	status       int
	mediaType    string
	data         []byte
	lost         bool
}

func (t *tape) record(p []byte) {
	if t.lost = t.lost || len(t.data)+len(p) > maxTape; t.lost {
		t.data = nil
	} else {
		t.data = append(t.data, p...)
	}
}

// A keyring holds one tenant's tapes.
type keyring struct {
	mu       sync.Mutex
	tapes    map[sum]*tape
	finished []*tape // oldest first
	erased   int     // how many of those have given up their data
	bytes    int
}

// claim returns the key's tape, and whether it is a new one for the caller to fill.
func (k *keyring) claim(text string, cancel func()) (t *tape, fresh bool) {
	key := sha256.Sum256([]byte(text))
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.trim(); k.tapes[key] != nil {
		return k.tapes[key], false
	}
	if k.tapes == nil {
		k.tapes = map[sum]*tape{}
	}
	t = &tape{key: key, done: make(chan struct{}), cancel: cancel}
	k.tapes[key] = t
	return t, true
}

// finish keeps t if it has a status, and otherwise frees its key.
func (k *keyring) finish(t *tape) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if close(t.done); t.status == 0 {
		delete(k.tapes, t.key)
		return
	}
	t.at, t.cancel = time.Now(), func() {} // which held the whole request
	k.finished, k.bytes = append(k.finished, t), k.bytes+len(t.data)
	k.trim()
}

// withdraw ends the request with that key, and keeps it from running later.
func (k *keyring) withdraw(ctx context.Context, key string) error {
	for {
		t, fresh := k.claim(key, func() {})
		if fresh {
			t.status, t.withdrawn = http.StatusConflict, true
			k.finish(t)
			return nil
		}
		k.mu.Lock()
		t.cancel()
		k.mu.Unlock()
		if first, err := k.await(ctx, t); err != nil || first.status != 0 {
			return err
		}
	}
}

func (k *keyring) trim() {
	for len(k.finished) > 0 && (len(k.finished) > maxKeys || time.Since(k.finished[0].at) > keyLife) {
		t := k.finished[0]
		delete(k.tapes, t.key)
		k.finished[0] = nil
		k.finished, k.erased, k.bytes = k.finished[1:], max(k.erased-1, 0), k.bytes-len(t.data)
	}
	for ; k.bytes > maxTapes; k.erased++ {
		if t := k.finished[k.erased]; len(t.data) > 0 {
			k.bytes, t.data, t.lost = k.bytes-len(t.data), nil, true
		}
	}
}

func (k *keyring) expire() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.trim()
}

func (k *keyring) await(ctx context.Context, t *tape) (tape, error) {
	select {
	case <-t.done:
	case <-ctx.Done():
		return tape{}, ctx.Err()
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	return *t, nil
}

// once runs handle, unless a request with that key has: then it repeats the reply.
func (c *call) once(handle func(*call) error, cancel func()) error {
	if len(c.key) > maxKeyLength {
		return invalid("an %s has at most %d bytes", httpapi.HeaderIdempotencyKey, maxKeyLength)
	}
	c.body.sum = sha256.New()
	fmt.Fprintln(c.body.sum, c.r.Method, c.r.URL.RequestURI(), c.streamed)
	c.body.sum.Write(c.data.bytes)
	keys := &c.view.keys
	for {
		t, fresh := keys.claim(c.key, cancel)
		if fresh {
			defer keys.finish(t)
			if c.server.opts.Replicated {
				return c.performShared(t, handle)
			}
			c.perform(t, handle)
			return nil
		}
		if first, err := keys.await(c.r.Context(), t); err != nil {
			return err
		} else if first.status != 0 {
			return c.replay(first)
		}
	}
}

// fingerprint reads what is left of the body, and tells this request from every other.
func (c *call) fingerprint() (sum, error) {
	if _, err := io.Copy(io.Discard, &c.body); err != nil {
		return sum{}, err
	}
	return sum(c.body.sum.Sum(nil)), nil
}

func (c *call) perform(t *tape, handle func(*call) error) {
	c.w.tape = t
	if err := handle(c); err != nil {
		c.fail(err)
	}
	// These did nothing, and trying again may work.
	if status := c.w.status; status == http.StatusTooManyRequests || status == http.StatusServiceUnavailable {
		return
	}
	// So did an upload that failed before its end, as it is all or nothing.
	if request, err := c.fingerprint(); err == nil {
		t.request, t.status, t.mediaType = request, c.w.status, c.w.Header().Get("Content-Type")
	}
}

func (c *call) replay(t tape) error {
	switch request, err := c.fingerprint(); {
	case err != nil:
		return err
	case t.withdrawn:
		return driver.Errorf(fs.ErrClosed, "that request was withdrawn before it arrived")
	case request != t.request:
		return withStatus{invalid("that %s was used for another request", httpapi.HeaderIdempotencyKey), http.StatusUnprocessableEntity}
	case t.lost:
		return driver.Errorf(fs.ErrExist, "that request has run, with status %d, but its reply was too large to keep", t.status)
	}
	c.w.Header().Set(httpapi.HeaderReplayed, "true")
	return c.send(t.status, t.mediaType, t.data)
}

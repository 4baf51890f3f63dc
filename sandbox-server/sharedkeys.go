package server

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/sha256"
	"errors"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/sandseam/sandseam/sandbox/driver"
)

// maxSharedTape is the largest reply that another replica can repeat.
const maxSharedTape = 64 << 10

// A sharedKey is an idempotency key as every replica sees it. It has no status
// while its request runs.
type sharedKey struct {
	Replica   string    `json:"replica"`
	At        time.Time `json:"at"`
	Status    int       `json:"status,omitempty"`
	Withdrawn bool      `json:"withdrawn,omitempty"`
	Lost      bool      `json:"lost,omitempty"`
	MediaType string    `json:"mediaType,omitempty"`
	// Reply is sealed, so that only the same key and request can read it.
	Reply []byte `json:"reply,omitempty"`
}

var errReplicaDied = driver.Errorf(driver.ErrLost, "the replica that had the request with that key has died, so it may have run, and will not run again")

func (t *tenant) keyRow(key string) string { return digest(t.name, key) }

func seal(key string, request sum) cipher.AEAD {
	secret := sha256.Sum256(slices.Concat(request[:], []byte(key)))
	block, _ := aes.NewCipher(secret[:])           // the size is right
	aead, _ := cipher.NewGCMWithRandomNonce(block) // and so is the cipher
	return aead
}

// shareKey stores k, or waits for the request of another replica that has the key.
func (t *tenant) shareKey(ctx context.Context, key string, k sharedKey) (_ row[sharedKey], mine bool, _ error) {
	s, id := t.server, t.keyRow(key)
	k.Replica, k.At = s.id, time.Now()
	var old row[sharedKey]
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		if old.text == nil {
			if now, swapped, err := s.keys.swap(ctx, id, old, &k); swapped || err != nil {
				return now, swapped, err
			}
		}
		// In this order, or a replica that finished and then left would seem to have died at it.
		alive, err := true, error(nil)
		if old.text != nil {
			alive, err = s.lives(ctx, old.value.Replica)
		}
		if err == nil {
			old, err = s.keys.get(ctx, id)
		}
		switch {
		case err != nil || old.value.Status != 0:
			return old, false, err
		case old.text == nil:
			continue
		case !alive || old.value.Replica == s.id: // here, its keyring would have known
			return old, false, errReplicaDied
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return old, false, ctx.Err()
		}
	}
}

// performShared is perform, unless another replica has had the key.
func (c *call) performShared(t *tape, handle func(*call) error) error {
	claim, mine, err := c.view.shareKey(c.r.Context(), c.key, sharedKey{})
	if err != nil {
		if claim.value.Replica == c.server.id && claim.value.Status == 0 && !errors.Is(err, errReplicaDied) {
			c.view.finishKey(c.key, claim, tape{}) // the claim may have been stored
		}
		return err
	}
	if mine {
		c.perform(t, handle)
		c.view.finishKey(c.key, claim, *t)
		return nil
	}
	request, err := c.fingerprint()
	if err != nil {
		return err
	}
	k := claim.value
	first := tape{status: k.Status, withdrawn: k.Withdrawn, lost: k.Lost, mediaType: k.MediaType}
	if first.data, err = seal(c.key, request).Open(nil, nil, k.Reply, nil); err == nil {
		first.request = request
	}
	return c.replay(first)
}

// finishKey stores a reply, or frees a key whose tape has no status. The client
// need not wait for that, since a repeat does.
func (t *tenant) finishKey(key string, claim row[sharedKey], reply tape) {
	s := t.server
	var next *sharedKey
	if reply.status != 0 {
		next = &sharedKey{Replica: s.id, At: time.Now(), Status: reply.status, MediaType: reply.mediaType}
		if next.Lost = reply.lost || !t.shared.hasRoom(len(reply.data)); next.Lost {
			reply.data = nil
		}
		next.Reply = seal(key, reply.request).Seal(nil, nil, reply.data, nil)
	}
	s.busy.Add(1)
	go func() {
		defer s.end()
		ctx, cancel := context.WithTimeout(context.Background(), backendWait)
		defer cancel()
		// Until it works, repeats at other replicas wait.
		for {
			if _, _, err := s.keys.swap(ctx, t.keyRow(key), claim, next); err == nil || s.ctx.Err() != nil {
				break
			}
			select {
			case <-time.After(time.Second):
			case <-ctx.Done():
				return
			}
		}
		if next != nil {
			t.noteKey(ctx, key, len(reply.data))
		}
	}()
}

// withdrawShared keeps every replica from running the request with that key,
// or waits for the one that does.
func (t *tenant) withdrawShared(ctx context.Context, key string) error {
	_, mine, err := t.shareKey(ctx, key, sharedKey{Status: http.StatusConflict, Withdrawn: true})
	if mine {
		t.noteKey(ctx, key, 0)
	}
	if errors.Is(err, errReplicaDied) {
		return nil
	}
	return err
}

// sharedKeys bounds what a tenant puts in the store through this replica.
type sharedKeys struct {
	mu     sync.Mutex
	stored []storedKey // oldest first
	bytes  int
}

type storedKey struct {
	row  string
	at   time.Time
	size int
}

func (k *sharedKeys) hasRoom(size int) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return size <= maxSharedTape && k.bytes+size <= maxTapes
}

func (t *tenant) noteKey(ctx context.Context, key string, size int) {
	k := &t.shared
	k.mu.Lock()
	k.stored, k.bytes = append(k.stored, storedKey{t.keyRow(key), time.Now(), size}), k.bytes+size
	k.mu.Unlock()
	t.trimKeys(ctx)
}

func (t *tenant) trimKeys(ctx context.Context) {
	for k := &t.shared; ctx.Err() == nil; {
		k.mu.Lock()
		if len(k.stored) == 0 || len(k.stored) <= maxKeys && time.Since(k.stored[0].at) < keyLife {
			k.mu.Unlock()
			return
		}
		oldest := k.stored[0]
		k.stored, k.bytes = k.stored[1:], k.bytes-oldest.size
		k.mu.Unlock()
		if found, err := t.server.keys.get(ctx, oldest.row); err == nil && found.text != nil && !found.value.At.After(oldest.at) {
			t.server.keys.drop(ctx, oldest.row, found)
		}
	}
}

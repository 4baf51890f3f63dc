package e2b

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/wire/httpapi"
)

type tenant struct {
	name string
	keys []string
}

// A sandbox's ID, which is also its name, starts with a prefix that tells its tenant.
const prefixSize = 13

func prefixOf(tenant string) string {
	sum := sha256.Sum256([]byte(tenant))
	return ("i" + hex.EncodeToString(sum[:]))[:prefixSize]
}

func (t tenant) newID() string { return prefixOf(t.name) + strings.ToLower(rand.Text()[:20]) }

func (h *Handler) owner(id string) tenant { return h.tenants[id[:min(len(id), prefixSize)]] }

// accessToken opens one sandbox, for as long as the key that it came from is valid.
func accessToken(secret, key, id string) string {
	mac := hmac.New(sha256.New, []byte(secret))
	mac.Write([]byte(key + "\x00" + id))
	return hex.EncodeToString(mac.Sum(nil))
}

// same compares hashes, so that its time reveals not even a length.
func same(a, b string) bool {
	x, y := sha256.Sum256([]byte(a)), sha256.Sum256([]byte(b))
	return hmac.Equal(x[:], y[:])
}

func unauthorized(text string) error { return driver.Errorf(httpapi.ErrUnauthorized, "%s", text) }

func (c *call) authenticate() error {
	if c.secret.Load() == nil {
		secret, err := c.opts.Secret(c.ctx)
		if err != nil {
			return err
		}
		c.secret.Store(&secret)
	}
	if c.kind == control {
		return c.checkKey()
	}
	token := c.r.Header.Get(headerToken)
	if c.id = c.r.Header.Get(headerSandbox); c.kind == signed && token == "" && c.query.Has("signature") {
		return c.checkSignature()
	}
	if !c.claim(c.id, func(good string) bool { return same(good, token) }) {
		return unauthorized("X-Access-Token is not that of the sandbox in E2b-Sandbox-Id")
	}
	return nil
}

func (c *call) checkKey() error {
	c.key = c.r.Header.Get(headerKey)
	for _, t := range c.tenants {
		if slices.ContainsFunc(t.keys, func(key string) bool { return same(key, c.key) }) {
			c.tenant = t
		}
	}
	if c.tenant.name == "" {
		return unauthorized("the API key must be one of this daemon's tokens")
	}
	_, rest, _ := strings.Cut(c.r.URL.Path, "/sandboxes/")
	c.id, _, _ = strings.Cut(rest, "/")
	return nil
}

// claim makes the call one to that sandbox, if one of its access tokens fits.
func (c *call) claim(id string, fits func(token string) bool) bool {
	t := c.owner(id)
	if !slices.ContainsFunc(t.keys, func(key string) bool { return fits(accessToken(*c.secret.Load(), key, id)) }) {
		return false
	}
	c.id, c.tenant = id, t
	return true
}

// checkSignature has to try every sandbox, since a signed URL names none.
func (c *call) checkSignature() error {
	operation, expiry := "read", c.query.Get("signature_expiration")
	if c.r.Method == http.MethodPost {
		operation = "write"
	}
	if expiry != "" {
		if at, err := strconv.ParseInt(expiry, 10, 64); err != nil || at < time.Now().Unix() {
			return unauthorized("the signature has expired")
		}
		expiry = ":" + expiry
	}
	if len(c.r.URL.RawQuery) > maxSignedQuery {
		return unauthorized("the URL is too long to be a signed one")
	}
	text, signature := c.query.Get("path")+":"+operation+":"+c.query.Get("username")+":", c.query.Get("signature")
	found, err := c.signers.find(c.ctx, c.opts.All, func(info sandbox.Info) bool {
		return c.claim(info.Name, func(token string) bool {
			sum := sha256.Sum256([]byte(text + token + expiry))
			return same("v1_"+base64.RawStdEncoding.EncodeToString(sum[:]), signature)
		})
	})
	if err == nil && !found {
		return unauthorized("the signature is not that of any sandbox")
	}
	return err
}

const (
	maxSignedQuery = 16 << 10
	// listPause spaces the listings that requests with no credentials can cause.
	listPause = 200 * time.Millisecond
)

// signers remembers the last listing of all sandboxes.
type signers struct {
	listing sync.Mutex
	mu      sync.Mutex
	began   time.Time
	all     []sandbox.Info
	err     error
}

func (s *signers) last() (time.Time, []sandbox.Info, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.began, s.all, s.err
}

// find lists anew only when no known sandbox fits, and once for all who are waiting.
func (s *signers) find(ctx context.Context, list func(context.Context) ([]sandbox.Info, error), fits func(sandbox.Info) bool) (bool, error) {
	asked := time.Now()
	if _, all, _ := s.last(); slices.ContainsFunc(all, fits) {
		return true, nil
	}
	s.listing.Lock()
	if began, _, _ := s.last(); began.Before(asked) {
		time.Sleep(listPause - time.Since(began))
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), backgroundWait)
		began = time.Now()
		all, err := list(ctx)
		if cancel(); err != nil {
			// The backend's own words are not for a stranger.
			err = driver.Errorf(sandbox.ErrUnavailable, "the backend cannot list its sandboxes")
		}
		s.mu.Lock()
		s.began, s.all, s.err = began, all, err
		s.mu.Unlock()
	}
	s.listing.Unlock()
	_, all, err := s.last()
	return slices.ContainsFunc(all, fits), err
}

// defaultUser is whom E2B's programs expect to be.
const defaultUser, defaultHome = "user", "/home/user"

// become makes the call act as the user whom it names, in that user's home.
func (c *call) become(sb *sandbox.Sandbox) error {
	name, _, _ := c.r.BasicAuth()
	// A signature covers only the query's.
	if inQuery := c.query.Get("username"); inQuery != "" || c.r.Header.Get(headerToken) == "" {
		name = inQuery
	}
	if c.sb, c.home = sb, sb.Workspace(); cmp.Or(name, defaultUser) == defaultUser || name == sb.Info().User {
		return nil
	}
	if !sb.Capabilities().Users {
		return unsupported("cannot act as %.100q: a sandbox of this backend has one user", name)
	}
	var passwd strings.Builder
	if err := sb.ReadRange(c.ctx, "/etc/passwd", 0, 1<<20, &passwd); err != nil {
		return err
	}
	for line := range strings.Lines(passwd.String()) {
		if fields := strings.Split(line, ":"); len(fields) > 5 && fields[0] == name {
			c.sb, c.user, c.home = sb.As(name), name, fields[5]
			return nil
		}
	}
	return driver.Errorf(httpapi.ErrUnauthorized, "the sandbox has no user %.100q", name)
}

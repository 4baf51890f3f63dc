package server

import (
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/sandseam/sandseam/sandbox/wire/httpapi"
)

// DefaultTenant is the tenant of a token that names none.
const DefaultTenant = "default"

// A Tenant has its own sandboxes, names, volumes and quotas.
type Tenant struct {
	// Name is what the sandboxes belong to, so tokens can change.
	Name   string
	Tokens []string
	// Sandboxes and Commands, unless 0, replace those of [Limits].
	Sandboxes, Commands int
}

var (
	tenantName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._@-]{0,63}$`)
	tokenText  = regexp.MustCompile(`^[!-~]+$`)
)

// check quotes nothing, as a token may stand where a name should.
func (t Tenant) check() error {
	switch {
	case !tenantName.MatchString(t.Name):
		return invalid("a tenant's name is 1 to 64 ASCII letters, digits and . _ @ -")
	case len(t.Tokens) == 0 || slices.ContainsFunc(t.Tokens, func(token string) bool { return !tokenText.MatchString(token) }):
		return invalid("a token is printable ASCII with no spaces, and is not empty")
	case t.Sandboxes < 0 || t.Commands < 0:
		return invalid("a quota cannot be negative")
	}
	return nil
}

// ParseTokens reads a token file. That is one bare token, or lines of the form
//
//	TENANT TOKEN [sandboxes=N] [commands=N]
//
// in which a tenant may recur. A word that starts with # starts a comment.
func ParseTokens(data []byte) ([]Tenant, error) {
	text := strings.TrimPrefix(string(data), "\ufeff")
	if strings.ContainsRune(text, 0) {
		return nil, invalid("it holds NUL bytes, as UTF-16 does: save it as UTF-8")
	}
	var tenants []Tenant
	entries, bare := 0, false
	for i, line := range strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text), "\n") {
		words := strings.Fields(line)
		if comment := slices.IndexFunc(words, func(word string) bool { return word[0] == '#' }); comment >= 0 {
			words = words[:comment]
		}
		if len(words) == 0 {
			continue
		}
		if len(words) == 1 {
			words, bare = []string{DefaultTenant, words[0]}, true
		}
		// Lines such as "alice:token" would otherwise all be one tenant's.
		if entries++; bare && entries > 1 {
			return nil, invalid("line %d: a file with several tokens has a tenant's name, a space and a token on each line", i+1)
		}
		at := slices.IndexFunc(tenants, func(t Tenant) bool { return t.Name == words[0] })
		if at < 0 {
			at, tenants = len(tenants), append(tenants, Tenant{Name: words[0]})
		}
		if err := tenants[at].add(words[1], words[2:]); err != nil {
			return nil, fmt.Errorf("line %d: %w", i+1, err)
		}
	}
	if len(tenants) == 0 {
		return nil, invalid("it holds no token")
	}
	return tenants, nil
}

func (t *Tenant) add(token string, settings []string) error {
	quotas := map[string]*int{"sandboxes": &t.Sandboxes, "commands": &t.Commands}
	if name, _, ok := strings.Cut(token, "="); ok && quotas[name] != nil {
		return invalid("a quota comes after a tenant's name and its token")
	}
	t.Tokens = append(t.Tokens, token)
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		n, err := strconv.Atoi(value)
		switch quota := quotas[name]; {
		case quota == nil || err != nil || n < 1:
			return invalid("only sandboxes=N and commands=N, with N above 0, can follow a tenant's name and its token")
		case *quota != 0 && *quota != n:
			return invalid("this tenant already has another quota of %s", name)
		default:
			*quota = n
		}
	}
	return t.check()
}

// A credential holds a hash, so that comparing reveals no token's length.
type credential struct {
	sum    [sha256.Size]byte
	tenant *tenant
}

func (s *Server) addTenants() error {
	if len(s.opts.Tenants) == 0 {
		return invalid("a server needs a tenant with a token")
	}
	for _, config := range s.opts.Tenants {
		if err := config.check(); err != nil {
			return err
		}
		if s.tenants[config.Name] != nil {
			return invalid("two tenants are named %q", config.Name)
		}
		t := newTenant(s, config)
		s.tenants[t.name] = t
		for _, token := range config.Tokens {
			if other := s.holder(token); other != nil && other != t {
				return invalid("tenants %q and %q have the same token", other.name, t.name)
			}
			s.tokens = append(s.tokens, credential{sha256.Sum256([]byte(token)), t})
		}
	}
	return nil
}

func (s *Server) holder(token string) (found *tenant) {
	sum := sha256.Sum256([]byte(token))
	for _, c := range s.tokens {
		if subtle.ConstantTimeCompare(sum[:], c.sum[:]) == 1 {
			found = c.tenant
		}
	}
	return found
}

func (s *Server) authenticate(r *http.Request) *tenant {
	token := r.Header.Get(httpapi.HeaderToken)
	if scheme, rest, _ := strings.Cut(r.Header.Get("Authorization"), " "); token == "" && strings.EqualFold(scheme, "Bearer") {
		token = strings.TrimSpace(rest)
	}
	return s.holder(token)
}

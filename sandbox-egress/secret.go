package egress

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode"
)

// Limits on a policy's secrets.
const (
	MaxSecrets = 64
	// MinSecret and MaxSecret are bytes of a value. A shorter one would be found
	// in responses by chance, and masking it would spoil them.
	MinSecret = 8
	MaxSecret = 16 << 10
)

// A Secret is a credential that commands can use but not read. They get a
// placeholder, which the proxy replaces in the headers of HTTPS requests to Hosts.
type Secret struct {
	// Name is the variable that holds the placeholder.
	Name string
	// Value loses any white space or byte order mark around it.
	Value string `json:"-"`
	// Hosts are rules: names, wildcards or single addresses.
	Hosts []string
}

// Format prints s without its value.
func (s Secret) Format(f fmt.State, _ rune) {
	_, _ = io.WriteString(f, s.Name+"="+strings.Join(s.Hosts, ","))
}

// Placeholder returns what stands for the secret of that name. It depends on
// nothing else, so one that a command has saved works for the next client too.
func Placeholder(name string) string {
	sum := sha256.Sum256([]byte(name))
	return fmt.Sprintf("sandseam-secret-%x", sum[:12])
}

type secret struct {
	name, value, placeholder string
	hosts                    rules
}

var variableName = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]{0,127}$`) })

func compileSecrets(given []Secret) (list []*secret, err error) {
	if len(given) > MaxSecrets {
		return nil, invalid("%d secrets are too many: the most is %d", len(given), MaxSecrets)
	}
	total := 0
	for _, g := range given {
		s := &secret{name: g.Name, value: strings.TrimSpace(strings.TrimPrefix(g.Value, "\uFEFF")), placeholder: Placeholder(g.Name)}
		switch total += len(g.Hosts); {
		case !variableName().MatchString(s.name):
			return nil, invalid("a secret's name must be that of a variable, such as GH_TOKEN") // not quoted: it may be the value
		case isOurs(s.name):
			return nil, invalid("a secret cannot be named %s, which the proxy sets", s.name)
		case slices.ContainsFunc(list, func(other *secret) bool { return other.name == s.name }):
			return nil, invalid("two secrets are named %s: give one, with all its hosts", s.name)
		case len(s.value) < MinSecret || len(s.value) > MaxSecret:
			return nil, invalid("the secret %s must have from %d to %d bytes", s.name, MinSecret, MaxSecret)
		case strings.ContainsFunc(s.value, unicode.IsControl):
			return nil, invalid("the secret %s has a line break or another control character, which no header can hold", s.name)
		case len(g.Hosts) == 0 || total > MaxRules:
			return nil, invalid("the secret %s needs a host, and all secrets together can have %d", s.name, MaxRules)
		}
		// The rules are not quoted either, as NAME=value is an easy slip for NAME=HOST.
		if s.hosts, err = parseRules(g.Hosts); err != nil || slices.ContainsFunc(s.hosts, func(r rule) bool {
			return r.all || r.network.IsValid() && !r.network.IsSingleIP() || strings.Contains(r.text, s.value)
		}) {
			return nil, invalid("the hosts of the secret %s must be such as api.example.com, *.example.com:443 or one address, and not * or a range", s.name)
		}
		list = append(list, s)
	}
	return list, nil
}

// passedOn matches the headers that hold no credential, and that servers cut up,
// store, show to others or send elsewhere.
var passedOn = regexp.MustCompile(`(?i)^((accept|access-control|content|if|sec|x-forwarded|x-http-method|x-original|x-(amz|goog|ms)-meta)(-.*)?|` +
	`user-agent|referer|origin|from|via|link|location|destination|slug|prefer|cache-control|idempotency-key|baggage|trace(parent|state)|.*(range|(request|correlation|trace)-id))$`)

// reveal replaces the placeholders of secrets in h, and returns the names of those it met.
func reveal(h http.Header, secrets []*secret) (used []string) {
	left := MaxSecrets // or a header full of placeholders would grow to megabytes
	replace := func(text string) string {
		for _, s := range secrets {
			if n := min(left, strings.Count(text, s.placeholder)); n > 0 {
				if text, left = strings.Replace(text, s.placeholder, s.value, n), left-n; !slices.Contains(used, s.name) {
					used = append(used, s.name)
				}
			}
		}
		return text
	}
	for key, values := range h {
		if len(secrets) == 0 || passedOn.MatchString(key) {
			continue
		}
		for i, value := range values {
			values[i] = replace(value)
			// Git and curl -u send a password in base64.
			if scheme, token, _ := strings.Cut(value, " "); key == "Authorization" && strings.EqualFold(scheme, "Basic") {
				if plain, err := base64.StdEncoding.DecodeString(strings.TrimSpace(token)); err == nil {
					values[i] = scheme + " " + base64.StdEncoding.EncodeToString([]byte(replace(string(plain))))
				}
			}
		}
	}
	slices.Sort(used)
	return used
}

// Package hostkey decides whether to trust a server's key, by known_hosts files
// and OpenSSH's rules.
package hostkey

import (
	"bytes"
	"crypto/hmac"
	"crypto/rsa"
	"crypto/sha1"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"github.com/sandseam/sandseam/sandbox-ssh/internal/config"
	"github.com/sandseam/sandseam/sandbox/driver"
)

const (
	markAuthority = "@cert-authority"
	markRevoked   = "@revoked"
)

type entry struct {
	file   string
	line   int
	marker string
	// key is nil if the line is damaged.
	key ssh.PublicKey
}

func (e entry) String() string { return fmt.Sprintf("%s:%d", e.file, e.line) }

// Known is what the files say of one host.
type Known struct {
	host *config.Host
	// name is how the files name the host, and bare the same without a port.
	name, bare string
	entries    []entry
	// portless are those for bare. They can vouch for a key, but not against one.
	portless []entry
}

// Load reads the files of h. One that is missing is empty.
func Load(h *config.Host) (*Known, error) {
	k := &Known{host: h, name: knownhosts.Normalize(h.Addr()), bare: h.Name}
	if h.KeyAlias != "" {
		k.name, k.bare = h.KeyAlias, h.KeyAlias
	}
	for _, file := range slices.Concat(h.UserKnownHosts, h.GlobalKnownHosts) {
		lines, err := config.ReadLines(file)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, driver.Errorf(fs.ErrInvalid, "cannot read the known hosts: %s", err.Error())
		}
		for i, line := range lines {
			k.add(entry{file: file, line: i + 1}, strings.Fields(line))
		}
	}
	return k, nil
}

func (k *Known) add(e entry, fields []string) {
	if len(fields) > 0 && fields[0][0] == '@' {
		e.marker, fields = fields[0], fields[1:]
	}
	if len(fields) == 0 || fields[0][0] == '#' {
		return
	}
	list := &k.entries
	// A key that is revoked for any port of the host is so for all.
	if !names(fields[0], k.name) {
		if !names(fields[0], k.bare) {
			return
		} else if e.marker != markRevoked {
			list = &k.portless
		}
	}
	if len(fields) >= 3 && (e.marker == "" || e.marker == markAuthority || e.marker == markRevoked) {
		if blob, err := base64.StdEncoding.DecodeString(fields[2]); err == nil {
			e.key, _ = ssh.ParsePublicKey(blob)
		}
	}
	*list = append(*list, e)
}

func names(pattern, name string) bool {
	hashed, ok := strings.CutPrefix(pattern, "|1|")
	if !ok {
		return config.MatchesList(name, pattern)
	}
	encoded, sum, _ := strings.Cut(hashed, "|")
	salt, err := base64.StdEncoding.DecodeString(encoded)
	mac := hmac.New(sha1.New, salt)
	mac.Write([]byte(name))
	return err == nil && base64.StdEncoding.EncodeToString(mac.Sum(nil)) == sum
}

// Algorithms puts first those for which a key is known, so that a server with
// several keys shows one that can be checked.
func (k *Known) Algorithms() []string {
	rank := func(algo string) int {
		fits := func(e entry) bool {
			return e.key != nil && (e.marker == "" && slices.Contains(Signatures(e.key), algo) || e.marker == markAuthority && strings.Contains(algo, "-cert-"))
		}
		switch {
		case slices.ContainsFunc(k.entries, fits):
			return 0
		case slices.ContainsFunc(k.portless, fits):
			return 1
		}
		return 2
	}
	return slices.SortedStableFunc(slices.Values(k.host.HostKeyAlgos), func(a, b string) int { return rank(a) - rank(b) })
}

// Plain returns the key that a certificate is for, and any other key as it is.
func Plain(key ssh.PublicKey) ssh.PublicKey {
	if cert, ok := key.(*ssh.Certificate); ok {
		return cert.Key
	}
	return key
}

// Same reports whether a and b, or the keys that they certify, are one key.
func Same(a, b ssh.PublicKey) bool { return bytes.Equal(Plain(a).Marshal(), Plain(b).Marshal()) }

// Signatures names the algorithms with which a key signs, the best first.
func Signatures(key ssh.PublicKey) []string {
	if kind := Plain(key).Type(); kind != ssh.KeyAlgoRSA {
		return []string{kind}
	}
	return []string{ssh.KeyAlgoRSASHA512, ssh.KeyAlgoRSASHA256, ssh.KeyAlgoRSA}
}

// TooShort reports whether key is an RSA key of fewer bits than h requires.
func TooShort(h *config.Host, key ssh.PublicKey) bool {
	if c, ok := Plain(key).(ssh.CryptoPublicKey); ok {
		r, ok := c.CryptoPublicKey().(*rsa.PublicKey)
		return ok && r.N.BitLen() < h.MinRSABits
	}
	return false
}

func find(entries []entry, marker string, key ssh.PublicKey) (entry, bool) {
	for _, e := range entries {
		if e.marker == marker && e.key != nil && Same(e.key, key) {
			return e, true
		}
	}
	return entry{}, false
}

func refuse(format string, args ...any) error {
	return driver.Errorf(fs.ErrPermission, format, args...)
}

// Check accepts or refuses the key that the server showed. If it is new and the
// configuration accepts that, Check records it.
func (k *Known) Check(shown ssh.PublicKey) error {
	key := Plain(shown)
	what := fmt.Sprintf("the host key of %s (%s %s)", k.name, key.Type(), ssh.FingerprintSHA256(key))
	cert, _ := shown.(*ssh.Certificate)
	e, revoked := find(k.entries, markRevoked, key)
	if !revoked && cert != nil {
		e, revoked = find(k.entries, markRevoked, cert.SignatureKey)
	}
	if revoked {
		return refuse("%s, or its authority, is revoked at %s: the server needs a new key", what, e)
	}
	if TooShort(k.host, key) {
		return refuse("%s is shorter than RequiredRSASize, %d bits: the server needs a new key", what, k.host.MinRSABits)
	}
	vouched, certErr := k.vouch(k.entries, key, cert)
	if vouched {
		return nil
	}
	if certErr != nil {
		return refuse("%s has a certificate that is not valid (%s): have it signed again", what, certErr.Error())
	}
	for _, e := range k.entries {
		if e.marker == "" && e.key != nil {
			return refuse("%s has changed from the one at %s, so someone may be in between: if the server has a new key, run ssh-keygen -R '%s' -f %q", what, e, k.name, e.file)
		}
	}
	if vouched, _ := k.vouch(k.portless, key, cert); vouched {
		return nil
	}
	for _, e := range k.entries {
		if e.key == nil {
			return refuse("%s is unknown, and its line at %s is damaged: repair or delete that line", what, e)
		}
	}
	line := k.name + " " + strings.TrimSpace(string(ssh.MarshalAuthorizedKey(key)))
	if !k.host.AcceptNew {
		return refuse("%s is unknown: if that fingerprint is right, accept it with ssh, or add to %s the line: %s", what, append(k.host.UserKnownHosts, "a known_hosts file")[0], line)
	}
	if err := k.record(line); err != nil {
		return refuse("%s is new, and cannot be recorded: %s", what, err.Error())
	}
	return nil
}

// vouch reports whether entries know the key, or else why its certificate from
// one of their authorities is no good.
func (k *Known) vouch(entries []entry, key ssh.PublicKey, cert *ssh.Certificate) (bool, error) {
	if _, ok := find(entries, "", key); ok || cert == nil {
		return ok, nil
	}
	if _, ok := find(entries, markAuthority, cert.SignatureKey); !ok {
		return false, nil
	}
	if cert.CertType != ssh.HostCert {
		return false, errors.New("it is a user's certificate")
	}
	if !slices.Contains(k.host.CAKeyAlgos, cert.Signature.Format) {
		return false, fmt.Errorf("CASignatureAlgorithms does not have %s", cert.Signature.Format)
	}
	err := new(ssh.CertChecker).CheckCert(k.bare, cert)
	return err == nil, err
}

func (k *Known) record(line string) error {
	if len(k.host.UserKnownHosts) == 0 {
		return nil
	}
	if k.host.HashKnownHosts {
		line = knownhosts.HashHostname(k.name) + line[len(k.name):]
	}
	file := k.host.UserKnownHosts[0]
	if err := os.MkdirAll(filepath.Dir(file), 0o700); err != nil {
		return err
	}
	if old, _ := os.ReadFile(file); len(old) > 0 && old[len(old)-1] != '\n' {
		line = "\n" + line
	}
	f, err := os.OpenFile(file, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = f.WriteString(line + "\n")
	return errors.Join(err, f.Close())
}

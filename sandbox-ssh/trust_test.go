//go:build linux

package ssh

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh/knownhosts"

	"github.com/sandseam/sandseam/sandbox"
)

func keygen(t *testing.T, args ...string) string {
	t.Helper()
	out, err := exec.Command("ssh-keygen", append([]string{"-q"}, args...)...).CombinedOutput()
	require.NoError(t, err, "%s", out)
	return string(out)
}

// newKey makes a key that the server does not know, and returns its file.
func newKey(t *testing.T, args ...string) string {
	t.Helper()
	file := t.TempDir() + "/key"
	keygen(t, append([]string{"-t", "ed25519", "-N", "", "-C", "", "-f", file}, args...)...)
	return file
}

// configured writes a configuration in which "box" is the rig, after the given lines.
func (r *rig) configured(t *testing.T, lines string) Options {
	dir := t.TempDir()
	return Options{Host: "box", Config: write(t, dir+"/config", fmt.Sprintf(
		"%s\nHost *\nHostName %s\nPort %d\nUser sbx\nIdentityFile %s\nUserKnownHostsFile %s\nGlobalKnownHostsFile none\nIdentityAgent none\n",
		lines, r.opts.Host, r.opts.Port, r.opts.Identity, r.opts.KnownHosts))}
}

func openSSHAccepts(opts Options) bool {
	return exec.Command("ssh", "-F", opts.Config, "-o", "BatchMode=yes", "-o", "UpdateHostKeys=no", opts.Host, "true").Run() == nil
}

func TestHostKeysAreCheckedAsOpenSSHDoes(t *testing.T) {
	r := server(t)
	name := knownhosts.Normalize(r.addr())
	fill := strings.NewReplacer(
		"NAME", name, "HASHED", knownhosts.HashHostname(name), "OTHER", strings.TrimSpace(read(t, newKey(t)+".pub")), "AUTHORITY", r.public(t, "authority"),
		"ED25519", r.public(t, "host_ed25519"), "ECDSA", r.public(t, "host_ecdsa"), "RSAKEY", r.public(t, "host_rsa"),
	).Replace
	for title, c := range map[string]struct {
		known, config, refusal string
		// differs marks where we are knowingly stricter, or kinder to a file's encoding.
		differs bool
	}{
		"known":                  {known: "NAME ED25519 a comment of many words\n"},
		"only ecdsa is known":    {known: "NAME ECDSA\n"},
		"only rsa is known":      {known: "NAME RSAKEY\n"},
		"hashed":                 {known: "HASHED ECDSA\n"},
		"pattern":                {known: "other,[127.0.?.*]:* ED25519\n"},
		"negated":                {known: "*,!*127.0.0.1* ED25519\n", refusal: "unknown"},
		"an old key beside it":   {known: "NAME OTHER\nNAME ED25519\n"},
		"known without the port": {known: "127.0.0.1 ED25519\n"},
		"another port":           {known: "[127.0.0.1]:1 ED25519\n", refusal: "unknown"},
		"port 22 is another":     {known: "127.0.0.1 OTHER\n", refusal: "unknown"},
		"as people save it":      {known: "# mine\r\n\r\nrubbish\r\nNAME ssh-ed25519 !!\r\n  NAME\tED25519"},
		"with a BOM":             {known: "\ufeffNAME ED25519\r\n", differs: true},
		"damaged":                {known: "\nNAME ssh-ed25519 AAAA\n", refusal: `known:2 is damaged`},
		"unknown":                {refusal: `\(ssh-ed25519 SHA256:\S{43}\) is unknown.*add to /`},
		"changed":                {known: "\nNAME OTHER\n", refusal: `changed from the one at \S+known:2.*ssh-keygen -R`},
		"changed, accept-new":    {known: "NAME OTHER\n", config: "StrictHostKeyChecking accept-new", refusal: "changed"},
		"changed, no":            {known: "NAME OTHER\n", config: "StrictHostKeyChecking no", refusal: "changed", differs: true},
		"changed to a new type":  {known: "NAME OTHER\n", config: "StrictHostKeyChecking accept-new\nHostKeyAlgorithms rsa-sha2-512", refusal: "changed"},
		"alias":                  {known: "pet ED25519\n", config: "HostKeyAlias pet"},
		"alias hides the name":   {known: "NAME ED25519\n", config: "HostKeyAlias pet", refusal: "pet .* is unknown"},
		"revoked":                {known: "NAME ED25519\n@revoked * ED25519\n", refusal: "revoked at"},
		"revoked, accept-new":    {known: "@revoked * ED25519\n", config: "StrictHostKeyChecking accept-new", refusal: "revoked"},
		"authority":              {known: "@cert-authority * AUTHORITY\n"},
		"authority, by alias":    {known: "@cert-authority *.test AUTHORITY\n", config: "HostKeyAlias rig.test"},
		"authority, other name":  {known: "@cert-authority * AUTHORITY\n", config: "HostKeyAlias pet", refusal: "certificate that is not valid.*pet"},
		"authority of others":    {known: "@cert-authority *.test AUTHORITY\n", refusal: "unknown"},
		"another authority":      {known: "@cert-authority * OTHER\n", refusal: "unknown"},
		"another, and the key":   {known: "@cert-authority * OTHER\nNAME ED25519\n"},
		"authority is no key":    {known: "@cert-authority * ED25519\n", refusal: "unknown"},
		"revoked authority":      {known: "@cert-authority * AUTHORITY\n@revoked * AUTHORITY\n", refusal: "revoked"},
		"authority's algorithm":  {known: "@cert-authority * AUTHORITY\n", config: "CASignatureAlgorithms rsa-sha2-512", refusal: "CASignatureAlgorithms"},
		"short rsa key":          {known: "NAME RSAKEY\n", config: "RequiredRSASize 8192", refusal: "RequiredRSASize"},
	} {
		t.Run(title, func(t *testing.T) {
			file := write(t, t.TempDir()+"/known", fill(c.known))
			opts := r.configured(t, c.config+"\nUserKnownHostsFile \""+file+`"`)
			if err := try(t, opts); c.refusal == "" {
				assert.NoError(t, err)
			} else {
				fails(t, err, fs.ErrPermission, c.refusal)
			}
			assert.Equal(t, fill(c.known), read(t, file))
			assert.Equal(t, (c.refusal == "") != c.differs, openSSHAccepts(opts), "what ssh does")
		})
	}
}

func TestTheRemedyForAnUnknownKeyWorks(t *testing.T) {
	r := server(t)
	opts := r.opts
	opts.KnownHosts = t.TempDir() + "/missing"
	err := try(t, opts)
	fails(t, err, fs.ErrPermission, regexp.QuoteMeta(strings.Fields(keygen(t, "-l", "-f", r.file("host_ed25519.pub")))[1]))
	_, line, _ := strings.Cut(err.Error(), "the line: ")
	write(t, opts.KnownHosts, line)
	assert.NoError(t, try(t, opts))
}

func TestANewKeyIsRecorded(t *testing.T) {
	r := server(t)
	for _, lines := range []string{"StrictHostKeyChecking accept-new", "StrictHostKeyChecking no\nHashKnownHosts yes"} {
		const old = "# no newline"
		file := write(t, t.TempDir()+"/known", old)
		for range 2 {
			require.NoError(t, try(t, r.configured(t, lines+"\nUserKnownHostsFile "+file)))
		}
		text := read(t, file)
		assert.Regexp(t, "^"+old+`\n\S+ ssh-ed25519 \S+\n$`, text)
		assert.Equal(t, strings.Contains(lines, "Hash"), !strings.Contains(text, "127.0.0.1"))
		assert.True(t, openSSHAccepts(r.configured(t, "UserKnownHostsFile "+file)))
	}
}

func TestJumpHosts(t *testing.T) {
	r := server(t)
	first := newRelay(t, r.addr())
	key := r.public(t, "host_ed25519")
	known := t.TempDir() + "/known"
	opts := r.configured(t, fmt.Sprintf(`UserKnownHostsFile %s
		Host box
			ProxyJump sbx-dash@two,ssh://three
		Host two
			ProxyJump one:%d
		Host three
			ProxyCommand false only the first of a list has its own way
		Host *`, known, first.port()))
	write(t, opts.Config, "Host one\nHostKeyAlias one\nHost two\nHostKeyAlias two\nHost three\nHostKeyAlias three\nHost box\nHostKeyAlias box\nHost *\n"+read(t, opts.Config))
	for _, hop := range []string{"one", "two", "three", "box"} {
		write(t, known, "*,!"+hop+" "+key)
		fails(t, try(t, opts), fs.ErrPermission, "host key of "+hop+" .* is unknown")
	}

	write(t, known, "* "+key)
	sb := create(t, provider(t, opts), sandbox.Spec{})
	output(t, sb, "echo kept >file")
	first.cut()
	assert.Equal(t, "kept\n", output(t, sb, "cat file"))
	assert.Equal(t, 4+2, first.made())

	fails(t, try(t, r.configured(t, "ProxyJump loop")), fs.ErrInvalid, "more than 10 hops.*ProxyJump none")
	port := closedPort(t)
	fails(t, try(t, r.configured(t, fmt.Sprint("Host box\nProxyJump one\nPort ", port))), sandbox.ErrUnavailable, fmt.Sprint(port, ": .*refused"))
}

func TestProxyCommand(t *testing.T) {
	r := server(t)
	self, err := os.Executable()
	require.NoError(t, err)
	via := newRelay(t, r.addr())
	p := provider(t, r.configured(t, fmt.Sprintf("ProxyCommand '%s' -proxy %%h:%d", self, via.port())))
	sb := create(t, p, sandbox.Spec{})
	via.cut()
	assert.Len(t, output(t, sb, "head -c 1000000 /dev/zero"), 1000000)
	require.NoError(t, p.Close())
	assert.Equal(t, 2, via.made())
	assert.Eventually(t, func() bool { return via.live.Load() == 0 }, patience, poll)

	fails(t, try(t, r.configured(t, "ProxyCommand sh -c 'echo no tunnel to %n >&2'")), sandbox.ErrUnavailable, `ProxyCommand, which said "no tunnel to box"`)
}

func TestAlgorithmsAreHonoured(t *testing.T) {
	r := server(t)
	fails(t, try(t, r.configured(t, "Ciphers 3des-cbc")), errors.ErrUnsupported, "no common algorithm.*3des-cbc")
	sb := create(t, provider(t, r.configured(t, "Ciphers aes256-ctr\nMACs hmac-sha2-512\nKexAlgorithms ecdh-*\nRekeyLimit 64K\nAddressFamily inet\nBindAddress 127.0.0.2")), sandbox.Spec{})
	assert.Len(t, output(t, sb, "head -c 1000000 /dev/zero"), 1000000)
	fails(t, try(t, r.configured(t, "AddressFamily inet6")), sandbox.ErrUnavailable, "no suitable address")
}

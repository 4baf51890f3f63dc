package config

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// sources makes a home with these files in its .ssh.
func sources(t *testing.T, files map[string]string) Sources {
	t.Helper()
	home := t.TempDir()
	for name, text := range files {
		file := filepath.Join(home, ".ssh", name)
		require.NoError(t, os.MkdirAll(filepath.Dir(file), 0o700))
		require.NoError(t, os.WriteFile(file, []byte(text), 0o600))
	}
	return Sources{Home: home, SystemDir: filepath.Join(home, ".ssh", "system"), LocalUser: "me"}
}

func resolve(t *testing.T, text string) (*Host, error) {
	t.Helper()
	return sources(t, map[string]string{"config": text}).Resolve(t.Context(), Target{Host: "box"})
}

func TestAsPeopleSaveIt(t *testing.T) {
	for _, text := range []string{
		"Host box\nUser a\\ b#c\nPort 2\n",
		"\ufeffHost box\r\n  User \"a b#c\"\r\n  Port 2\r\n",
		"# mine\n\nhost\tother\tbox # both\n\tUSER='a b#c'\n\tport = 2",
		"Host=\"box\"\nUser a\" \"b#c #d\nPort\t=\t\"2\"  \n",
		"Host box?\nPort 3\nHost * !box\nPort 4\nHost b?x\nUser 'a b#c'\nPort 2\nPort 5",
	} {
		h, err := resolve(t, text)
		require.NoError(t, err, text)
		assert.Equal(t, "a b#c box:2", h.User+" "+h.Addr(), text)
	}
}

func TestIncludesAndPrecedence(t *testing.T) {
	t.Setenv("KEYS", "/keys")
	s := sources(t, map[string]string{
		"config":            "Include missing d/* \"~/.ssh/a b\"\nIdentityFile ${KEYS}/%r@%h:%p\nHost other\nInclude never\n",
		"d/1":               "Port 1\nHost other\nPort 9",
		"d/2":               "Port 2\nHostName %h.Example",
		"d/.1.swp":          "\x00",
		"a b":               "IdentityFile ~/first\nConnectTimeout 1m5",
		"never":             "Host *\nUser never",
		"system/ssh_config": "Include more\nPort 3",
		"system/more":       "User system\nMatch final host *.example\nHostKeyAlias final",
	})
	h, err := s.Resolve(t.Context(), Target{Host: "box"})
	require.NoError(t, err)
	assert.Equal(t, "system box.example:1 final", h.User+" "+h.Addr()+" "+h.KeyAlias)
	assert.Equal(t, []string{filepath.Join(s.Home, "first"), "/keys/system@box.example:1"}, h.Identities)
	assert.Equal(t, 65*time.Second, h.ConnectTimeout)

	h, err = s.Resolve(t.Context(), Target{Host: "box", User: "typed", Port: 7})
	require.NoError(t, err)
	assert.Equal(t, "typed box.example:7", h.User+" "+h.Addr())

	for file, want := range map[string]string{"none": "me box:22", "~/.ssh/d/1": "me box:1"} {
		s.File = file
		h, err = s.Resolve(t.Context(), Target{Host: "box"})
		require.NoError(t, err)
		assert.Equal(t, want, h.User+" "+h.Addr())
	}
	s.File = "missing"
	_, err = s.Resolve(t.Context(), Target{Host: "box"})
	require.ErrorIs(t, err, fs.ErrInvalid)
	assert.NotErrorIs(t, err, fs.ErrNotExist)
}

func TestRefusedByName(t *testing.T) {
	for _, line := range []string{
		"PKCS11Provider /lib.so", "KnownHostsCommand /bin/keys", "RevokedHostKeys /krl", "CanonicalizeHostname yes", "CheckHostIP yes",
		"VerifyHostKeyDNS yes", "BindInterface eth1", "ProxyUseFdpass yes", "PubkeyAuthentication no", "PreferredAuthentications password",
		"NoHostAuthenticationForLocalhost yes", "HostNmae typo", "Ciphers rot13", "RekeyLimit 1G 1h", "IdentityFile %Z", "IdentityFile ~you/key",
		"Match localnetwork 10.0.0.0/8",
	} {
		_, err := resolve(t, "\n"+line)
		require.ErrorIs(t, err, errors.ErrUnsupported, line)
		assert.ErrorContains(t, err, "config:2: "+strings.Fields(line)[0])

		elsewhere := "Host other\n" + line
		if strings.HasPrefix(line, "Match") {
			elsewhere = line + " host other"
		}
		_, err = resolve(t, elsewhere)
		assert.NoError(t, err, "it is about another host")
	}
	_, err := resolve(t, "IgnoreUnknown Use*\nUseMagic yes\nCheckHostIP no\nForwardAgent yes\nControlMaster auto\nSendEnv LANG LC_*\nGSSAPIAuthentication yes")
	assert.NoError(t, err)
}

func TestBadLines(t *testing.T) {
	for text, want := range map[string]string{
		"Port": "config:1: bad Port: it needs a value", "Port x": "bad Port", "Port 0": "bad Port", "User \"a": "quote", "User a b": "one value",
		"IdentityFile /my key": "one value", "StrictHostKeyChecking maybe": "accept-new", "ConnectTimeout soon": "a time",
		"ConnectionAttempts -1": "a number", "RekeyLimit 1T": "a size", "ProxyJump a,,b": "each hop", "HostName a;b": "bad HostName",
		"IdentityFile ${SANDSEAM_UNSET}": "not set", "Match host": "needs a value", "Include config": "include each other", "\xff\xfeH\x00": "UTF-16",
	} {
		_, err := resolve(t, text)
		require.ErrorIs(t, err, fs.ErrInvalid, text)
		assert.ErrorContains(t, err, want)
	}
}

func TestAConfigThatAnyoneCanWrite(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows has no such modes")
	}
	s := sources(t, map[string]string{"config": ""})
	require.NoError(t, os.Chmod(s.Path("~/.ssh/config"), 0o666))
	_, err := s.Resolve(t.Context(), Target{Host: "box"})
	assert.ErrorIs(t, err, fs.ErrPermission)
}

func TestAlgorithmLists(t *testing.T) {
	for value, want := range map[string]string{
		"aes256-ctr,unheard-of,aes128-ctr": "^aes256-ctr aes128-ctr$", "+aes128-cbc": "^aes128-gcm.* aes128-cbc$",
		"-aes*": `^chacha20\S+$`, "^aes256-ctr": "^aes256-ctr aes128-gcm",
	} {
		h, err := resolve(t, "Ciphers "+value)
		require.NoError(t, err)
		assert.Regexp(t, want, strings.Join(h.Transport.Ciphers, " "))
	}
}

// TestAgreesWithOpenSSH compares random configurations with what ssh -G makes of them.
func TestAgreesWithOpenSSH(t *testing.T) {
	if _, err := exec.LookPath("ssh"); err != nil && os.Getenv("SANDSEAM_TEST_ALL") != "1" {
		t.Skip("this test needs ssh: make test-all installs it")
	}
	t.Setenv("SHELL", "/bin/sh")
	s := sources(t, nil)
	s.File = filepath.Join(s.Home, "config")
	lines := rapid.SampledFrom([]string{
		"Host box", "Host Box", "Host b?x other", "Host box?", "Host * !box", "Host *", "Host real", "Host *.net", "Host box,other",
		"Match all", "Match host real,*.net", "Match host BOX", "Match originalhost box user ann", "Match !host box", "Match user bob,!ann",
		"Match final", "Match final host real", "Match canonical", `Match exec "test %h = real"`, `Match !exec "test %p = 2"`,
		"HostName real", "HostName %h.NET", "User ann", "User 'bob'", "User \"a#b\" #c", "Port 2", "Port 3", "HostKeyAlias Pet",
		"IdentityFile /a", `IdentityFile "/b c"`, `IdentityFile /d\ e\f`, "IdentitiesOnly yes", "IdentitiesOnly no",
		"ProxyJump j@hop:5", "ProxyCommand nc 'a b' 1", "ProxyCommand none", "ServerAliveInterval 1m", "ServerAliveInterval 7",
	})
	rapid.Check(t, func(t *rapid.T) {
		var text string
		for _, line := range rapid.SliceOfN(lines, 0, 12).Draw(t, "lines") {
			text += strings.Replace(line, " ", rapid.SampledFrom([]string{" ", "\t", "=", " = "}).Draw(t, "gap"), 1) + "\r\n"
		}
		text += "Match all\nUser last\nIdentityFile /last\n"
		require.NoError(t, os.WriteFile(s.File, []byte(text), 0o600))
		name := rapid.SampledFrom([]string{"box", "Box", "other"}).Draw(t, "host")
		out, err := exec.Command("ssh", "-G", "-F", s.File, name).Output()
		require.NoError(t, err)
		want := map[string]string{}
		for line := range strings.Lines(string(out)) {
			key, value, _ := strings.Cut(strings.TrimSpace(line), " ")
			want[key] += value
		}
		h, err := s.Resolve(t.Context(), Target{Host: name})
		require.NoError(t, err)
		var jumps string
		for _, j := range h.Jumps {
			jumps += fmt.Sprintf("%s@%s:%d", j.User, j.Host, j.Port)
		}
		for key, got := range map[string]any{
			"hostname": h.Name, "user": h.User, "port": h.Port, "hostkeyalias": h.KeyAlias, "identityfile": strings.Join(h.Identities, ""),
			"identitiesonly": map[bool]string{true: "yes", false: "no"}[h.IdentitiesOnly], "proxyjump": jumps, "proxycommand": h.ProxyCommand,
			"serveraliveinterval": h.AliveInterval.Seconds(),
		} {
			require.Equal(t, want[key], fmt.Sprint(got), "%s of %s in:\n%s", key, name, text)
		}
	})
}

// FuzzDirective leaves out Match and Include, which reach beyond their line.
func FuzzDirective(f *testing.F) {
	for _, seed := range []string{`IdentityFile="~/a\" %h${HOME}"`, "ProxyJump a@[::1]:2,b", "Ciphers ^a*", "RekeyLimit 1G none", "ConnectTimeout 1m2", `User ""`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, line string) {
		d, err := parseLine(line)
		if err != nil {
			return
		}
		r := &reader{target: Target{Host: "box"}, found: map[string][]directive{sharedKey(d.key): {d}}}
		if h, err := r.host(); err == nil {
			assert.NoError(t, Target{Host: h.Name, Port: h.Port}.Check())
		}
	})
}

//go:build linux

package ssh

import (
	"context"
	"io/fs"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
)

// authorize lets a key log in until the test ends.
func (r *rig) authorize(t *testing.T, key string) string {
	file := r.file("authorized_keys")
	old := read(t, file)
	write(t, file, old+read(t, key+".pub"))
	t.Cleanup(func() { write(t, file, old) })
	return key
}

func (r *rig) with(identity string) Options {
	opts := r.opts
	opts.Identity = identity
	return opts
}

// startAgent runs an agent of the test's own, with these keys.
func startAgent(t *testing.T, keys ...string) {
	socket := openDir(t) + "/agent"
	cmd := exec.Command("ssh-agent", "-D", "-a", socket)
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	_, err = out.Read(make([]byte, 1))
	require.NoError(t, err)
	t.Setenv("SSH_AUTH_SOCK", socket)
	said, err := exec.Command("ssh-add", keys...).CombinedOutput()
	require.NoError(t, err, "%s", said)
}

func TestTheUsersOwnFilesAreFound(t *testing.T) {
	r, dir := server(t), newHome(t)
	write(t, dir+"/id_ed25519", read(t, newKey(t)))
	write(t, dir+"/id_rsa", "\ufeff"+strings.ReplaceAll(read(t, r.authorize(t, newKey(t, "-t", "rsa", "-b", "2048"))), "\n", "\r\n"))
	write(t, dir+"/config", "Include conf.d/*\n")
	write(t, dir+"/conf.d/box", "Host box\n HostName "+r.opts.Host+"\n User sbx\n")
	write(t, systemDir()+"/ssh_config", "User nobody\nPort "+strings.Split(r.addr(), ":")[1])
	write(t, systemDir()+"/ssh_known_hosts", read(t, r.opts.KnownHosts))
	assert.NoError(t, try(t, Options{Host: "box"}))
	require.NoError(t, os.Rename(systemDir()+"/ssh_known_hosts", dir+"/known_hosts"))
	assert.NoError(t, try(t, Options{Host: "box"}))
	fails(t, try(t, Options{Host: "box", Identity: "~/.ssh/id_ed25519"}), fs.ErrPermission, `\(offered \S+/.ssh/id_ed25519\)`)
}

func TestARefusedKey(t *testing.T) {
	r := server(t)
	fails(t, try(t, r.with(newKey(t))), fs.ErrPermission, `refused to log in "sbx" \(offered \S+/key\).*\?identity=`)
	fails(t, try(t, r.with("")), fs.ErrPermission, "offered no key")
	fails(t, try(t, r.with("/no/such/key")), fs.ErrPermission, "/no/such/key: no such file")
	fails(t, try(t, r.with(r.opts.Identity+".pub")), fs.ErrPermission, "public key that no agent holds")
	fails(t, try(t, r.configured(t, "PubkeyAcceptedAlgorithms -ssh-ed25519")), fs.ErrPermission, "PubkeyAcceptedAlgorithms")

	report := provider(t, r.with(newKey(t))).Doctor(t.Context(), sandbox.Spec{})
	require.False(t, report.OK())
	assert.Contains(t, report.Checks[0].Detail, "refused to log in")
}

func TestAKeyWithAPassphrase(t *testing.T) {
	r := server(t)
	for _, format := range [][]string{{"-a", "1"}, {"-t", "ecdsa", "-m", "PEM"}} {
		key := r.authorize(t, newKey(t, append(format, "-N", "open sesame")...))
		require.NoError(t, os.Remove(key+".pub"))
		fails(t, try(t, r.with(key)), fs.ErrPermission, "needs a passphrase.*ssh-add")

		opts, via := r.behind(t, r.with(key))
		answer, asked := "wrong", 0
		opts.Passphrase = func(_ context.Context, file string) ([]byte, error) {
			assert.Equal(t, key, file)
			asked++
			return []byte(answer), nil
		}
		fails(t, try(t, opts), fs.ErrPermission, "password incorrect")
		answer = "open sesame"
		sb := create(t, provider(t, opts), sandbox.Spec{})
		via.cut()
		output(t, sb, "true")
		assert.Equal(t, 2, asked, "a redial must not ask again")
	}
}

func TestAskpassAndKeysThatCannotSign(t *testing.T) {
	r := server(t)
	lock := func(passphrase string) string { return newKey(t, "-a", "1", "-N", passphrase) }
	stranger, forgotten, good := lock("open sesame"), r.authorize(t, lock("forgotten")), r.authorize(t, lock("open sesame"))
	program := write(t, t.TempDir()+"/ask", "#!/bin/sh\necho \"$1\" >>\"$0.log\"; echo open sesame\n")
	require.NoError(t, os.Chmod(program, 0o755))
	t.Setenv("SSH_ASKPASS", program)
	opts := r.with("")
	opts.Config = write(t, t.TempDir()+"/config", "IdentityFile "+stranger+"\nIdentityFile "+forgotten+"\nIdentityFile "+good)
	require.NoError(t, try(t, opts))
	assert.Regexp(t, "^.*"+forgotten+".*\n.*"+good+".*\n$", read(t, program+".log"))

	write(t, opts.Config, "BatchMode yes\nIdentityFile "+good)
	fails(t, try(t, opts), fs.ErrPermission, "needs a passphrase")
}

func TestTheAgent(t *testing.T) {
	r := server(t)
	key := r.authorize(t, newKey(t, "-t", "rsa", "-b", "2048"))
	startAgent(t, newKey(t), key)
	assert.NoError(t, try(t, r.with("")))
	fails(t, try(t, r.with(newKey(t))), fs.ErrPermission, `\(offered \S+/key\)`)
	for _, line := range []string{"IdentitiesOnly yes", "IdentityAgent none"} {
		opts := r.with("")
		opts.Config = write(t, t.TempDir()+"/config", line)
		fails(t, try(t, opts), fs.ErrPermission, "offered no key")
	}

	keygen(t, "-p", "-a", "1", "-N", "unknown to us", "-f", key)
	assert.NoError(t, try(t, r.with(key)))
	assert.NoError(t, try(t, r.with(key+".pub")))

	var crowd []string
	for range 8 {
		crowd = append(crowd, newKey(t))
	}
	startAgent(t, crowd...)
	fails(t, try(t, r.with("")), fs.ErrPermission, `no more tries.*\?identity=`)

	t.Setenv("SSH_AUTH_SOCK", t.TempDir()+"/gone")
	assert.NoError(t, try(t, r.opts))
}

func TestCertificates(t *testing.T) {
	r := server(t)
	for _, kind := range [][]string{nil, {"-t", "rsa", "-b", "2048"}} {
		key := newKey(t, kind...)
		keygen(t, "-s", r.file("authority"), "-I", "test", "-n", "sbx", key+".pub")
		assert.NoError(t, try(t, r.with(key)))
		other := r.with(key)
		other.User = "sbx-dash"
		fails(t, try(t, other), fs.ErrPermission, "offered .*key-cert.pub")

		startAgent(t, key)
		assert.NoError(t, try(t, r.with("")))
		t.Setenv("SSH_AUTH_SOCK", "")

		require.NoError(t, os.Rename(key+"-cert.pub", key+".elsewhere"))
		opts := r.with(key)
		fails(t, try(t, opts), fs.ErrPermission, "refused")
		opts.Config = write(t, t.TempDir()+"/config", "CertificateFile "+key+".elsewhere")
		assert.NoError(t, try(t, opts))
	}
}

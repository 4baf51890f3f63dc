package ssh

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"

	"github.com/sandseam/sandseam/sandbox-ssh/internal/config"
	"github.com/sandseam/sandseam/sandbox-ssh/internal/hostkey"
)

// A key is one that we may offer. Its private half is fetched only once the
// server has said that it would accept the public one.
type key struct {
	name    string
	public  ssh.PublicKey
	private func() (ssh.Signer, error)
	algos   []string
	login   *login
}

func (k key) PublicKey() ssh.PublicKey { return k.public }
func (k key) Algorithms() []string     { return k.algos }

func (k key) Sign(rand io.Reader, data []byte) (*ssh.Signature, error) {
	return k.SignWithAlgorithm(rand, data, k.algos[0])
}

func (k key) SignWithAlgorithm(rand io.Reader, data []byte, algo string) (sig *ssh.Signature, err error) {
	signer, err := k.private()
	if choosy, ok := signer.(ssh.AlgorithmSigner); ok && err == nil {
		sig, err = choosy.SignWithAlgorithm(rand, data, algo)
	} else if err == nil {
		sig, err = signer.Sign(rand, data)
	}
	if err != nil {
		k.login.note("%s: %s", k.name, err.Error())
	}
	return sig, err
}

// A login is one attempt to log in to one server.
type login struct {
	*dialer
	host *config.Host
	keys []key
	// notes say why keys could not be used.
	notes, offered []string
}

func (l *login) note(format string, args ...any) {
	l.notes = append(l.notes, fmt.Sprintf(format, args...))
}

// gather finds the keys to offer. The agent stays in use until ctx ends.
func (l *login) gather(ctx context.Context) {
	held := l.agentKeys(ctx)
	files := l.host.Identities
	if len(files) == 0 {
		for _, kind := range []string{"ed25519", "ecdsa", "rsa", "ed25519_sk", "ecdsa_sk"} {
			if file := l.sources.Path("~/.ssh/id_" + kind); exists(file) {
				files = append(files, file)
			}
		}
	}
	// Keys that need a passphrase come last, so that nobody is asked needlessly.
	var ready, locked []key
	certs := slices.Clone(l.host.Certificates)
	for _, file := range files {
		if file == "none" {
			continue
		}
		if exists(file + "-cert.pub") {
			certs = append(certs, file+"-cert.pub")
		}
		k, needsPassphrase, err := l.fileKey(ctx, file)
		before := len(ready)
		for _, h := range held {
			if k.public != nil && hostkey.Same(h.public, k.public) {
				ready = append(ready, h)
			}
		}
		switch {
		case len(ready) > before:
		case err != nil:
			l.note("%s: %s", file, err.Error())
		case needsPassphrase:
			locked = append(locked, k)
		default:
			ready = append(ready, k)
		}
	}
	if !l.host.IdentitiesOnly {
		ready = append(ready, held...)
	}
	l.addAll(slices.Concat(ready, locked), certs)
}

func exists(file string) bool {
	_, err := os.Stat(file)
	return !errors.Is(err, fs.ErrNotExist)
}

// addAll puts each key's certificates before it.
func (l *login) addAll(keys []key, certFiles []string) {
	var certs []key
	for _, file := range certFiles {
		if cert, err := readPublicKey(file); err != nil {
			l.note("%s: %s", file, err.Error())
		} else {
			certs = append(certs, key{name: file, public: cert})
		}
	}
	for _, k := range keys {
		for _, cert := range certs {
			if hostkey.Same(cert.public, k.public) {
				cert.private = k.private
				l.add(cert)
			}
		}
		l.add(k)
	}
}

func (l *login) add(k key) {
	if slices.ContainsFunc(l.keys, func(other key) bool { return bytes.Equal(other.public.Marshal(), k.public.Marshal()) }) {
		return
	}
	_, isCert := k.public.(*ssh.Certificate)
	k.login, k.algos = l, slices.DeleteFunc(hostkey.Signatures(k.public), func(algo string) bool {
		if isCert {
			algo = config.CertAlgo(algo)
		}
		return !slices.Contains(l.host.UserKeyAlgos, algo)
	})
	if len(k.algos) == 0 || hostkey.TooShort(l.host, k.public) {
		l.note("%s: PubkeyAcceptedAlgorithms or RequiredRSASize rules it out", k.name)
		return
	}
	l.keys = append(l.keys, k)
}

func (l *login) agentKeys(ctx context.Context) (keys []key) {
	if l.host.Agent == "" {
		return nil
	}
	var signers []ssh.Signer
	conn, err := new(net.Dialer).DialContext(ctx, "unix", l.host.Agent)
	if err == nil {
		context.AfterFunc(ctx, func() { conn.Close() })
		signers, err = agent.NewClient(conn).Signers()
	}
	if err != nil {
		l.note("the agent: %s", err.Error())
	}
	for _, signer := range signers {
		if public, err := ssh.ParsePublicKey(signer.PublicKey().Marshal()); err == nil {
			keys = append(keys, key{name: "the agent's " + ssh.FingerprintSHA256(public), public: public, private: func() (ssh.Signer, error) { return signer, nil }})
		}
	}
	return keys
}

func readKeyFile(file string) ([]byte, error) {
	lines, err := config.ReadLines(file)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return []byte(strings.Join(lines, "\n")), err
}

func readPublicKey(file string) (ssh.PublicKey, error) {
	text, err := readKeyFile(file)
	if err != nil {
		return nil, err
	}
	public, _, _, _, err := ssh.ParseAuthorizedKey(text)
	return public, err
}

// fileKey returns the public half even beside an error if it can, since the
// agent may hold the private one.
func (l *login) fileKey(ctx context.Context, file string) (k key, needsPassphrase bool, err error) {
	k.name = file
	text, err := readKeyFile(file)
	signer := l.unlocked[string(text)]
	if err == nil && signer == nil {
		signer, err = ssh.ParsePrivateKey(text)
	}
	if err == nil {
		k.public, k.private = signer.PublicKey(), func() (ssh.Signer, error) { return signer, nil }
		return k, false, nil
	}
	missing, needsPassphrase := errors.AsType[*ssh.PassphraseMissingError](err)
	if needsPassphrase && missing.PublicKey != nil {
		k.public = missing.PublicKey
	} else if k.public, _ = readPublicKey(file + ".pub"); k.public == nil {
		if k.public, _ = readPublicKey(file); k.public != nil {
			err = errors.New("it is a public key that no agent holds")
		}
	}
	if !needsPassphrase {
		return k, false, err
	}
	k.private = func() (ssh.Signer, error) { return l.unlock(ctx, file, text) }
	if k.public == nil { // the older format hides that too
		if signer, err = k.private(); err != nil {
			return k, true, err
		}
		k.public = signer.PublicKey()
	}
	return k, true, nil
}

func (l *login) unlock(ctx context.Context, file string, text []byte) (ssh.Signer, error) {
	if signer := l.unlocked[string(text)]; signer != nil {
		return signer, nil
	}
	ask := l.opts.Passphrase
	if ask == nil && !l.host.Batch && os.Getenv("SSH_ASKPASS") != "" && os.Getenv("SSH_ASKPASS_REQUIRE") != "never" {
		ask = askpass
	}
	if ask == nil {
		return nil, errors.New("it needs a passphrase, so add it to the agent with ssh-add")
	}
	passphrase, err := ask(ctx, file)
	if err != nil {
		return nil, fmt.Errorf("no passphrase: %w", err)
	}
	signer, err := ssh.ParsePrivateKeyWithPassphrase(text, passphrase)
	if err == nil {
		l.unlocked[string(text)] = signer
	}
	return signer, err
}

func askpass(ctx context.Context, file string) ([]byte, error) {
	out, err := exec.CommandContext(ctx, os.Getenv("SSH_ASKPASS"), "Enter passphrase for key '"+file+"': ").Output()
	return bytes.TrimRight(out, "\r\n"), err
}

var errRefused = errors.New("refused")

// next offers one key at a time, so that one which cannot sign does not keep
// the rest from being tried.
func (l *login) next(state *ssh.ClientAuthContext) (ssh.AuthMethod, error) {
	if !slices.Contains(state.AllowedMethods, "publickey") {
		l.note("the server asks for %q, and only keys are supported", state.AllowedMethods)
		return nil, errRefused
	}
	if len(l.offered) == len(l.keys) {
		return nil, errRefused
	}
	k := l.keys[len(l.offered)]
	l.offered = append(l.offered, k.name)
	return ssh.PublicKeys(k), nil
}

// account says what was tried.
func (l *login) account() string {
	return strings.Join(append([]string{"offered " + cmp.Or(strings.Join(l.offered, ", "), "no key")}, l.notes...), "; ")
}

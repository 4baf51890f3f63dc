package main

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/url"
	"os"
	"time"

	"github.com/pkg/sftp"
	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"github.com/sandseam/sandseam/sandbox"
	_ "github.com/sandseam/sandseam/sandbox-ssh"
)

func init() {
	servers = append(servers, server{name: "ssh", connect: connectSSH, commands: 1.5, smallFile: 1.5})
}

// sshDialer logs in as the URL says, with the cipher and key exchange that the backend prefers.
func sshDialer(address string) (func() (*ssh.Client, error), error) {
	u, err := url.Parse(address)
	if err != nil {
		return nil, err
	}
	pem, err := os.ReadFile(u.Query().Get("identity"))
	if err != nil {
		return nil, err
	}
	key, keyErr := ssh.ParsePrivateKey(pem)
	check, err := knownhosts.New(u.Query().Get("known_hosts"))
	config := &ssh.ClientConfig{
		KeyExchanges: []string{ssh.KeyExchangeMLKEM768X25519, ssh.KeyExchangeCurve25519}, Ciphers: []string{ssh.CipherAES128GCM},
		User: u.User.Username(), Auth: []ssh.AuthMethod{ssh.PublicKeys(key)}, HostKeyCallback: check, HostKeyAlgorithms: []string{ssh.KeyAlgoED25519},
	}
	return func() (*ssh.Client, error) { return ssh.Dial("tcp", u.Host, config) }, errors.Join(keyErr, err)
}

func sshTrue(client *ssh.Client) error {
	session, err := client.NewSession()
	if err != nil {
		return err
	}
	defer session.Close()
	return session.Run("true")
}

func connectSSH(ctx context.Context) (*native, error) {
	address := os.Getenv("SANDSEAM_TEST_SSH")
	if address == "" {
		return nil, errNoServer
	}
	dial, err := sshDialer(address)
	if err != nil {
		return nil, err
	}
	provider, err := sandbox.OpenProvider(ctx, address)
	if err != nil {
		return nil, err
	}
	client, err := dial()
	if err != nil {
		return nil, err
	}
	files, err := sftp.NewClient(client, sftp.UseConcurrentWrites(true))
	if err != nil {
		return nil, errors.Join(err, client.Close())
	}
	const file = "sandseam-bench"
	return &native{
		provider: provider,
		exec:     func() error { return sshTrue(client) },
		write: func(data []byte) error {
			f, err := files.Create(file)
			if err != nil {
				return err
			}
			_, err = f.ReadFrom(bytes.NewReader(data))
			return errors.Join(err, f.Close())
		},
		read: func(w io.Writer) error {
			f, err := files.Open(file)
			if err != nil {
				return err
			}
			_, err = f.WriteTo(w)
			return errors.Join(err, f.Close())
		},
		// SSH has no place to make but a login, which our provider keeps between sandboxes.
		create: func() (time.Duration, error) {
			start := time.Now()
			client, err := dial()
			if err != nil {
				return 0, err
			}
			defer client.Close()
			return since(start, sshTrue(client))
		},
		close: func() {
			_ = files.Remove(file) // there is none if no row wrote it
			client.Close()
		},
	}, nil
}

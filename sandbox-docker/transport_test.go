//go:build linux

package docker

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
)

// selfSigned returns one certificate that is authority, server and client.
func selfSigned(t *testing.T) (cert, key string) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{IsCA: true, BasicConstraintsValid: true, NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, private.Public(), private)
	require.NoError(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(private)
	require.NoError(t, err)
	encode := func(kind string, der []byte) string {
		return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
	}
	return encode("CERTIFICATE", certDER), encode("PRIVATE KEY", keyDER)
}

func TestAContextWithTLS(t *testing.T) {
	onEngine(t, "docker", func(r rig) {
		cert, key := selfSigned(t)
		pair, err := tls.X509KeyPair([]byte(cert), []byte(key))
		require.NoError(t, err)
		config := &tls.Config{Certificates: []tls.Certificate{pair}, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: x509.NewCertPool()}
		config.ClientCAs.AddCert(pair.Leaf)
		link := r.proxy(tls.NewListener(listen(t, "tcp", "127.0.0.1:0"), config))

		// Docker's own command writes the context.
		dir := t.TempDir()
		t.Setenv("DOCKER_CONFIG", dir)
		write(t, dir, map[string]string{"cert.pem": cert, "key.pem": key})
		out, err := exec.Command("docker", "context", "create", "far", "--docker",
			fmt.Sprintf("host=%s,ca=%s/cert.pem,cert=%[2]s/cert.pem,key=%[2]s/key.pem", link.host(), dir)).CombinedOutput()
		require.NoError(t, err, "%s", out)
		sb := r.create(r.provider(Options{Context: "far"}), sandbox.Spec{})
		link.cut()
		require.Equal(t, "x", r.sh(sb, "echo x"))

		other, _ := selfSigned(t)
		write(t, dir, map[string]string{fmt.Sprintf("contexts/tls/%x/docker/ca.pem", sha256.Sum256([]byte("far"))): other})
		_, err = r.provider(Options{Context: "far"}).List(t.Context())
		oneLineError(t, err, sandbox.ErrUnavailable, "certificate", `the context "far"`)
	})
}

func TestAnEngineOverSSH(t *testing.T) {
	onEngine(t, "docker", func(r rig) {
		// The real ssh, with a real sshd that has no port as its proxy.
		ssh, err := exec.LookPath("ssh")
		require.NoError(t, err)
		dir := t.TempDir()
		out, err := exec.Command("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", dir+"/key").CombinedOutput()
		require.NoError(t, err, "%s", out)
		public, err := os.ReadFile(dir + "/key.pub")
		require.NoError(t, err)
		write(t, dir, map[string]string{
			"ssh":         fmt.Sprintf("#!/bin/sh\nexec %s -F %s/config \"$@\"", ssh, dir),
			"known_hosts": "far " + string(public),
			"config": fmt.Sprintf("IdentityFile %s/key\nIdentityAgent none\nUserKnownHostsFile %[1]s/known_hosts\nGlobalKnownHostsFile none\n"+
				"ProxyCommand %s in sh -c 'mkdir -p /run/sshd; exec /usr/sbin/sshd -i -f %[1]s/sshd_config'", dir, r.file("rig")),
			"sshd_config": fmt.Sprintf("HostKey %s/key\nAuthorizedKeysFile %[1]s/key.pub\nStrictModes no\nUsePAM no\nSetEnv HOME=%[1]s", dir),
		})
		t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
		sb := r.create(r.provider(Options{Host: "ssh://root@far" + r.socket()}), sandbox.Spec{})
		require.Equal(t, "3000000", r.sh(sb, "head -c 3000000 /dev/urandom >f; wc -c <f"))
		data, err := sb.ReadFile(t.Context(), "f")
		require.NoError(t, err)
		require.Equal(t, fmt.Sprintf("%x  -", sha256.Sum256(data)), r.sh(sb, "sha256sum <f"))
		require.NoError(t, sb.Close())

		_, err = r.provider(Options{Host: "ssh://root@unknown" + r.socket()}).List(t.Context())
		oneLineError(t, err, sandbox.ErrUnavailable, "Host key verification failed")
	})
}

func TestAnEngineThatIsDown(t *testing.T) {
	closed := listen(t, "tcp", "127.0.0.1:0")
	closed.Close()
	for host, cause := range map[string]string{"unix://" + t.TempDir() + "/none": "no such file", "tcp://" + closed.Addr().String(): closed.Addr().String()} {
		p, err := New(Options{Host: host})
		require.NoError(t, err)
		_, err = p.Create(t.Context(), sandbox.Spec{})
		oneLineError(t, err, sandbox.ErrUnavailable, host, cause)
		_, err = p.Open(t.Context(), "name")
		require.NotErrorIs(t, err, os.ErrNotExist, "a missing socket is not a missing sandbox")
		require.NoError(t, p.Close())
	}
}

func TestAnEngineThatIsSilent(t *testing.T) {
	p, err := New(Options{Host: "tcp://" + listen(t, "tcp", "127.0.0.1:0").Addr().String()})
	require.NoError(t, err)
	defer p.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	_, err = p.Create(ctx, sandbox.Spec{})
	require.ErrorIs(t, err, context.DeadlineExceeded)
}

func TestOnlyAnEngineOnThisMachineSkipsTheRelay(t *testing.T) {
	onEngines(t, func(r rig) {
		p := r.provider(Options{Dir: r.TempDir() + "/" + fmt.Sprintf("%0120d", 0)})
		b, err := internals(p).find(r.Context(), r.create(p, sandbox.Spec{}).Name())
		require.NoError(r, err)
		for dir, want := range map[string]byte{b.linkDir: linkTaken, "": linkUnseen} {
			conn, err := b.join(r.Context(), dir, 0)
			require.NoError(r, err)
			require.Equal(r, want, conn.answer)
			conn.Close()
		}
	})
}

func TestAnOfferIsOnlyForTheGuest(t *testing.T) {
	dir := t.TempDir()
	o := newOffer(dir)
	defer o.close()
	proof := [proofSize]byte{1, 2, 3}
	for _, sent := range []string{"a command's first bytes", string(proof[:]) + "g"} {
		conn, err := net.Dial("unix", o.listener.Addr().String())
		require.NoError(t, err)
		defer conn.Close()
		_, err = conn.Write([]byte(sent))
		require.NoError(t, err)
	}
	conn, err := o.accept(proof)
	require.NoError(t, err)
	defer conn.Close()
	next := make([]byte, 8)
	n, err := conn.Read(next)
	require.NoError(t, err)
	require.Equal(t, "g", string(next[:n]))
}

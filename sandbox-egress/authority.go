package egress

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"sync"
	"time"
)

// maxIssued bounds the cache of certificates, which a wildcard lets a command fill.
const maxIssued = 256

// An authority signs for one sandbox. Its key exists only in this program's memory.
type authority struct {
	key, leafKey *ecdsa.PrivateKey
	cert         *x509.Certificate
	pem          []byte

	mu     sync.Mutex
	issued map[host]*tls.Certificate
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err) // a fixed curve and template cannot fail
	}
	return v
}

// template is dated well back, as the sandbox may be on a machine with another clock.
func template(name string) *x509.Certificate {
	return &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, BasicConstraintsValid: true,
		NotBefore: time.Now().AddDate(0, 0, -7), NotAfter: time.Now().AddDate(10, 0, 0),
	}
}

func newAuthority() *authority {
	a := &authority{
		key: must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)), leafKey: must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)),
		issued: map[host]*tls.Certificate{},
	}
	root := template("sandseam egress " + rand.Text())
	root.IsCA, root.MaxPathLenZero, root.KeyUsage = true, true, x509.KeyUsageCertSign
	der := must(x509.CreateCertificate(rand.Reader, root, root, a.key.Public(), a.key))
	a.cert, a.pem = must(x509.ParseCertificate(der)), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	return a
}

func (a *authority) issue(h host) (*tls.Certificate, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if cert := a.issued[h]; cert != nil {
		return cert, nil
	}
	leaf := template("sandseam egress")
	leaf.KeyUsage, leaf.ExtKeyUsage = x509.KeyUsageDigitalSignature, []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
	if h.name != "" {
		leaf.DNSNames = []string{h.name}
	} else {
		leaf.IPAddresses = []net.IP{h.addr.AsSlice()}
	}
	der, err := x509.CreateCertificate(rand.Reader, leaf, a.cert, a.leafKey.Public(), a.key)
	if err != nil {
		return nil, err
	}
	if len(a.issued) == maxIssued {
		clear(a.issued)
	}
	a.issued[h] = &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: a.leafKey}
	return a.issued[h], nil
}

package config

import (
	"math/bits"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/crypto/ssh"
)

func (t *taker) algorithms(h *Host) {
	safe, weak := ssh.SupportedAlgorithms(), ssh.InsecureAlgorithms()
	// AES-GCM moves the most data for a CPU's time at both ends, and the curves
	// of OpenSSH's own choice make the quickest handshake.
	h.Transport.Ciphers = t.list("ciphers", prefer(safe.Ciphers, ssh.CipherAES128GCM), weak.Ciphers)
	h.Transport.KeyExchanges = t.list("kexalgorithms", prefer(safe.KeyExchanges, ssh.KeyExchangeMLKEM768X25519, ssh.KeyExchangeCurve25519), weak.KeyExchanges)
	h.Transport.MACs = t.list("macs", safe.MACs, weak.MACs)
	h.Transport.RekeyThreshold = t.rekeyLimit()
	h.HostKeyAlgos = t.list("hostkeyalgorithms", prefer(safe.HostKeys,
		ssh.CertAlgoED25519v01, ssh.CertAlgoECDSA256v01, ssh.CertAlgoECDSA384v01, ssh.CertAlgoECDSA521v01, ssh.CertAlgoRSASHA512v01, ssh.CertAlgoRSASHA256v01,
		ssh.KeyAlgoED25519, ssh.KeyAlgoECDSA256), weak.HostKeys)
	h.CAKeyAlgos = t.list("casignaturealgorithms", safe.PublicKeyAuths, weak.PublicKeyAuths)
	h.UserKeyAlgos = t.list("pubkeyacceptedalgorithms", withCertificates(safe.PublicKeyAuths), withCertificates(weak.PublicKeyAuths))
}

// CertAlgo names the algorithm of a certificate for a key that signs with algo.
func CertAlgo(algo string) string {
	return strings.TrimSuffix(algo, "@openssh.com") + "-cert-v01@openssh.com"
}

func withCertificates(algos []string) []string {
	all := slices.Clone(algos)
	for _, algo := range algos {
		all = append(all, CertAlgo(algo))
	}
	return all
}

// pick returns those of algos that match each pattern in turn, once each.
func pick(algos []string, patterns ...string) (picked []string) {
	for _, pattern := range patterns {
		for _, algo := range algos {
			if Matches(algo, pattern) && !slices.Contains(picked, algo) {
				picked = append(picked, algo)
			}
		}
	}
	return picked
}

func prefer(algos []string, first ...string) []string {
	return pick(algos, append(first, "*")...)
}

// list applies a directive that replaces the usual list, or changes it with +, - or ^.
func (t *taker) list(key string, usual, weak []string) (algos []string) {
	d, ok := t.single(key)
	if !ok {
		return usual
	}
	value, all := d.args[0], slices.Concat(usual, weak)
	// The library has the older name of this exchange only as an alias.
	names := strings.Split(strings.ReplaceAll(strings.TrimLeft(value, "+-^"), "curve25519-sha256@libssh.org", ssh.KeyExchangeCurve25519), ",")
	switch {
	case strings.HasPrefix(value, "+"):
		algos = pick(all, slices.Concat(usual, names)...)
	case strings.HasPrefix(value, "^"):
		algos = pick(all, slices.Concat(names, usual)...)
	case strings.HasPrefix(value, "-"):
		algos = slices.DeleteFunc(usual, func(algo string) bool { return Matches(algo, names...) })
	default:
		algos = pick(all, names...)
	}
	if len(algos) == 0 {
		t.fail(d.unsupported(value))
	}
	return algos
}

func (t *taker) rekeyLimit() uint64 {
	d, ok := t.take("rekeylimit")
	if ok && len(d.args) > 1 && d.args[1] != "none" && d.args[1] != "0" {
		t.fail(d.unsupported("by time"))
	}
	if !ok || d.args[0] == "default" {
		return 0
	}
	size := strings.ToUpper(d.args[0])
	digits := strings.TrimRight(size, "KMG")
	shift := 10 * slices.Index([]string{"", "K", "M", "G"}, size[len(digits):])
	n, err := strconv.ParseUint(digits, 10, 63)
	if err != nil || shift < 0 || bits.Len64(n)+shift > 63 {
		t.fail(d.invalid("it is a size, such as 512M"))
		return 0
	}
	return n << shift
}

//go:build linux

package confine

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandseam/sandseam/sandbox/driver"
)

// What a sandbox may read of the host. Missing entries are skipped.
var (
	systemDirs = []string{"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store"}

	// systemEtc is what programs in systemDirs need to work. Files in which
	// people keep credentials (gitconfig, pip.conf, npmrc, profile.d) are not here.
	systemEtc = []string{
		"alternatives", "bash.bashrc", "ca-certificates", "crypto-policies", "debian_version", "fonts", "inputrc",
		"ld.so.cache", "localtime", "mime.types", "os-release", "profile", "protocols", "services", "terminfo",
		"ssl/cert.pem", "ssl/certs", "ssl/openssl.cnf", "pki/ca-trust", "pki/tls/cert.pem", "pki/tls/certs", "pki/tls/openssl.cnf",
	}
	systemEtcPrefixes = []string{"java", "python3"}

	devices = []string{"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"}
)

// systemPaths lists those that the host has.
func systemPaths() []string {
	paths := slices.Clone(systemDirs)
	var names []string
	if etc, err := os.Open("/etc"); err == nil {
		names, _ = etc.Readdirnames(-1)
		etc.Close()
	}
	for _, name := range names {
		if slices.ContainsFunc(systemEtcPrefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) }) {
			paths = append(paths, "/etc/"+name)
		}
	}
	for _, entry := range systemEtc {
		if top, _, _ := strings.Cut(entry, "/"); slices.Contains(names, top) {
			paths = append(paths, "/etc/"+entry)
		}
	}
	return paths
}

// hidden returns those of p.Hide that a system directory would expose.
func (p *Plan) hidden() (paths []string) {
	for _, name := range p.Hide {
		name, err := filepath.EvalSymlinks(name)
		// Service accounts have such directories as /usr/sbin for a home.
		if err != nil || slices.Contains([]string{"/usr/bin", "/usr/sbin", "/usr/lib", "/usr/share", "/usr/local"}, name) {
			continue
		}
		if slices.ContainsFunc(systemDirs, func(dir string) bool { return name != dir && driver.Within(dir, name) }) {
			paths = append(paths, name)
		}
	}
	return paths
}

package docker

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"crypto/tls"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/docker/go-connections/tlsconfig"
	"github.com/moby/moby/client"
)

// An endpoint is where an engine listens.
type endpoint struct {
	host string
	// origin says what named the host, for errors.
	origin string
	// certs is the directory of its TLS material. Empty means no TLS.
	certs      string
	skipVerify bool
}

// onThisMachine is true of a desktop's VM too, which shares our disk.
func (at endpoint) onThisMachine() bool {
	return strings.HasPrefix(at.host, "unix://") || strings.HasPrefix(at.host, "npipe://")
}

func inHome(elem ...string) string { return below(os.UserHomeDir, elem...) }

func inVariable(name string, elem ...string) string {
	return below(func() (string, error) { return os.Getenv(name), nil }, elem...)
}

// below is empty, and never relative, when there is no such directory.
func below(find func() (string, error), elem ...string) string {
	dir, err := find()
	if err != nil || dir == "" {
		return ""
	}
	return filepath.Join(append([]string{dir}, elem...)...)
}

func inConfig(elem ...string) string {
	return cmp.Or(inVariable("DOCKER_CONFIG", elem...), inHome(append([]string{".docker"}, elem...)...))
}

func usualSockets() []string {
	if runtime.GOOS == "windows" {
		return nil
	}
	return []string{
		"/var/run/docker.sock", inVariable("XDG_RUNTIME_DIR", "docker.sock"), inHome(".docker", "run", "docker.sock"),
		inVariable("XDG_RUNTIME_DIR", "podman", "podman.sock"), "/run/podman/podman.sock",
		inHome(".local", "share", "containers", "podman", "machine", "podman.sock"),
	}
}

// discover takes the first of sockets that exists, not the first that answers:
// kept sandboxes must not seem to vanish while their engine is down.
func discover(opts Options, sockets []string) (endpoint, error) {
	if opts.Host != "" {
		return endpoint{host: opts.Host, origin: "the host option", certs: opts.Certs}, nil
	}
	if host := os.Getenv("DOCKER_HOST"); host != "" && opts.Context == "" {
		at := endpoint{host: host, origin: "DOCKER_HOST"}
		if verify := os.Getenv("DOCKER_TLS_VERIFY") != ""; verify || os.Getenv("DOCKER_TLS") != "" {
			at.certs, at.skipVerify = cmp.Or(os.Getenv("DOCKER_CERT_PATH"), inConfig()), !verify
			if at.certs == "" && strings.HasPrefix(host, "tcp://") {
				return at, invalid("TLS is asked for, and there is no home to find its certificates in: set DOCKER_CERT_PATH")
			}
		}
		return at, nil
	}
	name := cmp.Or(opts.Context, os.Getenv("DOCKER_CONTEXT"))
	if name == "" {
		var config struct{ CurrentContext string }
		if err := readJSON(inConfig("config.json"), &config); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return endpoint{}, err
		}
		name = config.CurrentContext
	}
	if name != "" && name != "default" {
		return fromContext(name)
	}
	for _, socket := range sockets {
		if info, err := os.Stat(socket); err == nil && info.Mode().Type() == fs.ModeSocket {
			return endpoint{host: "unix://" + socket, origin: "the first socket found"}, nil
		}
	}
	return endpoint{host: client.DefaultDockerHost, origin: "the default"}, nil
}

func fromContext(name string) (endpoint, error) {
	sum := sha256.Sum256([]byte(name))
	id := hex.EncodeToString(sum[:])
	var meta struct {
		Endpoints struct {
			Docker struct {
				Host          string
				SkipTLSVerify bool
			}
		}
	}
	err := readJSON(inConfig("contexts", "meta", id, "meta.json"), &meta)
	found := meta.Endpoints.Docker
	if errors.Is(err, fs.ErrNotExist) || err == nil && found.Host == "" {
		err = invalid("there is no Docker context %q in %s: choose one from `docker context ls`", name, inConfig())
	}
	at := endpoint{host: found.Host, origin: fmt.Sprintf("the context %q", name), skipVerify: found.SkipTLSVerify}
	if dir := inConfig("contexts", "tls", id, "docker"); existing(dir) != "" || at.skipVerify {
		at.certs = dir
	}
	return at, err
}

func existing(name string) string {
	if _, err := os.Stat(name); errors.Is(err, fs.ErrNotExist) {
		return ""
	}
	return name
}

func readJSON(name string, v any) error {
	text, err := os.ReadFile(name)
	if text = bytes.TrimSpace(bytes.TrimPrefix(text, []byte("\ufeff"))); err != nil || len(text) == 0 {
		return err
	}
	if err := json.Unmarshal(text, v); err != nil {
		return invalid("%s is not valid: %w", name, err)
	}
	return nil
}

func (at endpoint) clientOptions() ([]client.Opt, error) {
	switch scheme, _, _ := strings.Cut(at.host, "://"); {
	case scheme == "ssh":
		dial, err := sshDialer(at.host)
		// The transport's proxy settings would apply to a tcp:// address.
		return []client.Opt{client.WithHost("http://docker"), client.WithHTTPClient(&http.Client{Transport: &http.Transport{DialContext: dial}})}, err
	case scheme == "tcp" && at.certs != "":
		config, err := at.tls()
		return []client.Opt{client.WithHTTPClient(&http.Client{Transport: &http.Transport{TLSClientConfig: config}}), client.WithHost(at.host)}, err
	case scheme == "tcp" || at.onThisMachine():
		return []client.Opt{client.WithHost(at.host)}, nil
	}
	return nil, errors.New("it must start with unix://, npipe://, tcp:// or ssh://")
}

func (at endpoint) tls() (*tls.Config, error) {
	file := func(name string) string { return existing(filepath.Join(at.certs, name)) }
	if file("ca.pem")+file("cert.pem") == "" && !at.skipVerify {
		return nil, fmt.Errorf("%s has neither ca.pem nor cert.pem", at.certs)
	}
	return tlsconfig.Client(tlsconfig.Options{
		CAFile: file("ca.pem"), CertFile: file("cert.pem"), KeyFile: file("key.pem"), ExclusiveRootPools: true, InsecureSkipVerify: at.skipVerify,
	})
}

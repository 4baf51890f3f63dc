package docker

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/moby/moby/api/types/registry"
)

const (
	hubDomain = "docker.io"
	// hubKey is what `docker login` files Docker Hub's credentials under.
	hubKey = "https://index.docker.io/v1/"
)

// A logins file is Docker's config.json, or Podman's auth.json.
type logins struct {
	name        string
	Auths       map[string]registry.AuthConfig
	CredsStore  string
	CredHelpers map[string]string
}

func readLogins() (files []*logins, err error) {
	for _, name := range []string{
		os.Getenv("REGISTRY_AUTH_FILE"), inConfig("config.json"), inVariable("XDG_RUNTIME_DIR", "containers", "auth.json"),
		cmp.Or(inVariable("XDG_CONFIG_HOME", "containers", "auth.json"), inHome(".config", "containers", "auth.json")),
	} {
		file := &logins{name: name}
		if err := readJSON(name, file); err == nil {
			files = append(files, file)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return files, nil
}

// domainOf turns a key, which may be a URL, into the registry of image names.
func domainOf(key string) string {
	if _, address, isURL := strings.Cut(key, "://"); isURL {
		key, _, _ = strings.Cut(address, "/")
	}
	if key == "index.docker.io" || key == "registry-1.docker.io" {
		return hubDomain
	}
	return key
}

func serverOf(domain string) string {
	if domain == hubDomain {
		return hubKey
	}
	return domain
}

// credentials returns the user's for one registry, or the zero value.
func credentials(ctx context.Context, files []*logins, domain string) (auth registry.AuthConfig, err error) {
	for _, file := range files {
		if auth, err = file.find(ctx, domain); err != nil {
			return auth, err
		}
		if auth.Password+auth.IdentityToken+auth.RegistryToken != "" {
			auth.Auth, auth.ServerAddress = "", serverOf(domain)
			return auth, nil
		}
	}
	return registry.AuthConfig{}, nil
}

// keyFor prefers the domain itself to a URL of it.
func keyFor[V any](m map[string]V, domain string) string {
	keys := slices.Sorted(maps.Keys(m))
	if i := slices.IndexFunc(keys, func(key string) bool { return domainOf(key) == domain }); i >= 0 && !slices.Contains(keys, domain) {
		return keys[i]
	}
	return domain
}

func (l *logins) find(ctx context.Context, domain string) (registry.AuthConfig, error) {
	helper, own := l.CredHelpers[keyFor(l.CredHelpers, domain)]
	if !own {
		helper = l.CredsStore
	}
	if helper != "" {
		return l.ask(ctx, "docker-credential-"+helper, serverOf(domain))
	}
	auth := l.Auths[keyFor(l.Auths, domain)]
	if auth.Auth != "" {
		pair, err := base64.StdEncoding.DecodeString(auth.Auth)
		var ok bool
		if auth.Username, auth.Password, ok = strings.Cut(string(pair), ":"); err != nil || !ok {
			return auth, invalid("the login for %s in %s is damaged: run `docker login %[1]s`", domain, l.name)
		}
	}
	return auth, nil
}

func (l *logins) ask(ctx context.Context, program, server string) (auth registry.AuthConfig, err error) {
	var said complaint
	cmd := exec.CommandContext(ctx, program, "get")
	cmd.Stdin, cmd.Stderr, cmd.WaitDelay = strings.NewReader(server), &said, time.Second
	out, err := cmd.Output()
	var answer struct{ Username, Secret string }
	switch {
	case ctx.Err() != nil:
		return auth, ctx.Err()
	case err != nil && strings.Contains(string(out), "credentials not found"):
		return auth, nil
	case err != nil:
		return auth, fmt.Errorf("%s, which %s names, failed: %s", program, l.name, oneLine(fmt.Sprintf("%v %.300s %s", err, out, said)))
	case json.Unmarshal(out, &answer) != nil:
		return auth, fmt.Errorf("%s, which %s names, did not answer in JSON", program, l.name)
	case answer.Username == "<token>":
		return registry.AuthConfig{IdentityToken: answer.Secret}, nil
	}
	return registry.AuthConfig{Username: answer.Username, Password: answer.Secret}, nil
}

// allCredentials is for a build, where only the engine knows what it will pull.
func allCredentials(ctx context.Context) (map[string]registry.AuthConfig, error) {
	files, err := readLogins()
	all := map[string]registry.AuthConfig{}
	for _, file := range files {
		for _, key := range slices.AppendSeq(slices.Collect(maps.Keys(file.Auths)), maps.Keys(file.CredHelpers)) {
			// A helper that fails must not stop a build that does not need its registry.
			if auth, err := credentials(ctx, files, domainOf(key)); err == nil && auth.ServerAddress != "" {
				all[auth.ServerAddress] = auth
			}
		}
	}
	return all, err
}

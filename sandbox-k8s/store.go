package k8s

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"github.com/sandseam/sandseam/sandbox/driver"
)

const (
	storePrefix = "sandseam."
	labelKind   = "sandseam/kind"
	roleStore   = "store"
	storeField  = "value"
)

var storeWord = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]*[a-z0-9])?$`)

// A Store holds small values that several programs agree on, one in each
// ConfigMap. A kind and a key are up to 63 lower-case letters, digits and inner
// hyphens, and a value is 1 byte to just under 1 MiB. No read is from a cache.
type Store struct{ api *api }

// OpenStore returns the store in the namespace that a "k8s:" URL names.
func OpenStore(_ context.Context, rawURL string) (*Store, error) {
	if !strings.Contains(rawURL, ":") {
		rawURL = strings.Replace(rawURL, "k8s", "k8s:", 1)
	}
	u, err := url.Parse(rawURL)
	if err != nil {
		return nil, invalid("bad backend URL: %s", errors.Unwrap(err).Error())
	}
	opts, err := parseURL(u)
	if err != nil {
		return nil, err
	}
	a, err := newAPI(opts)
	if err != nil {
		return nil, err
	}
	return &Store{a}, nil
}

// Close releases the store's connections.
func (s *Store) Close() error { return s.api.Close() }

func storeName(kind, key string) (string, error) {
	if max(len(kind), len(key)) > 63 || !storeWord.MatchString(kind) || !storeWord.MatchString(key) {
		return "", invalid("bad kind %q or key %q: use up to 63 lower-case letters, digits and inner hyphens", kind, key)
	}
	return storePrefix + kind + "." + key, nil
}

// Get returns nil for a key that has no value.
func (s *Store) Get(ctx context.Context, kind, key string) ([]byte, error) {
	name, err := storeName(kind, key)
	if err != nil {
		return nil, err
	}
	o, err := s.api.get(ctx, configMaps, name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return o.BinaryData[storeField], nil
}

// List returns the values of one kind, by key.
func (s *Store) List(ctx context.Context, kind string) (map[string][]byte, error) {
	if _, err := storeName(kind, "any"); err != nil {
		return nil, err
	}
	list, err := s.api.list(ctx, configMaps, url.Values{"labelSelector": {labelKind + "=" + kind}})
	if err != nil {
		return nil, err
	}
	values := map[string][]byte{}
	for _, o := range list {
		if key, ok := strings.CutPrefix(o.Metadata.Name, storePrefix+kind+"."); ok {
			values[key] = o.BinaryData[storeField]
		}
	}
	return values, nil
}

// Swap replaces old with next at one stroke, where nil stands for no value. If
// the value is not old it changes nothing, and fails with [fs.ErrExist].
func (s *Store) Swap(ctx context.Context, kind, key string, old, next []byte) error {
	name, err := storeName(kind, key)
	if err != nil {
		return err
	}
	changed := driver.Errorf(fs.ErrExist, "another program has changed %s", name)
	labels := labelsFor(roleStore)
	labels[labelKind] = kind
	metadata := tree{"name": name, "labels": labels}
	manifest := tree{"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "binaryData": tree{storeField: next}}
	if old == nil && next != nil {
		_, err := s.api.create(ctx, configMaps, manifest)
		return err
	}
	o, err := s.api.get(ctx, configMaps, name)
	switch {
	case errors.Is(err, fs.ErrNotExist) && old == nil:
		return nil
	case err != nil:
	case old == nil || !bytes.Equal(o.BinaryData[storeField], old):
		return changed
	case next == nil:
		err = s.api.call(ctx, http.MethodDelete, s.api.url(nil, configMaps, name), tree{"preconditions": tree{"resourceVersion": o.Metadata.ResourceVersion}}, nil)
	default:
		metadata["resourceVersion"] = o.Metadata.ResourceVersion
		err = s.api.call(ctx, http.MethodPut, s.api.url(nil, configMaps, name), manifest, nil)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return changed
	}
	return err
}

// Package state keeps small versioned records in the user's state directory.
package state

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/wire"
)

const format = 1

type envelope[T any] struct {
	Format int `json:"format"`
	Data   T   `json:"data"`
}

// Dir returns dir, or the directory that the backends use too if it is empty.
func Dir(dir string) (string, error) { return wire.StateDir(dir) }

// MakeParent makes the directory of file, for this user alone.
func MakeParent(file string) error { return os.MkdirAll(filepath.Dir(file), 0o700) }

// Read decodes what [Write] stored.
func Read(file string, v any) error {
	text, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	var e envelope[json.RawMessage]
	if err = json.Unmarshal(text, &e); e.Format > format {
		return driver.Errorf(errors.ErrUnsupported, "%s has format %d and this release reads up to %d: upgrade sandseam", file, e.Format, format)
	}
	if err = cmp.Or(err, json.Unmarshal(e.Data, v)); err != nil {
		return fmt.Errorf("%s is damaged: delete it: %w", file, err)
	}
	return nil
}

// Write replaces file, all or nothing.
func Write(file string, v any) error {
	text, err := json.Marshal(envelope[any]{format, v})
	if err = cmp.Or(err, MakeParent(file)); err != nil {
		return err
	}
	f, err := os.CreateTemp(filepath.Dir(file), ".new-")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	_, err = f.Write(append(text, '\n'))
	if err = cmp.Or(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), file)
}

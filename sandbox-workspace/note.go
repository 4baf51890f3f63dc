package workspace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/sandseam/sandseam/sandbox"
)

// A Note is a value that this machine keeps about one sandbox, as JSON in the
// state directory. Unlike a label it can change, and neither the sandbox nor its
// server has a say in it.
type Note struct {
	store store
	name  string
}

// NoteOn returns the note of that kind. No later sandbox of the same name has it.
// StateDir is as in [Options].
func NoteOn(stateDir, kind string, info sandbox.Info) Note {
	id := cmp.Or(info.Labels[label], fmt.Sprint(info.Created.UnixNano()))
	return Note{store{stateDir}, "notes/" + digest(fmt.Sprintf("%q %q %q", kind, info.Name, id))}
}

// Read fails with [fs.ErrNotExist] if there is no such note.
func (n Note) Read(v any) error { return n.store.read(n.name, v) }

// Write replaces the note, all or nothing.
func (n Note) Write(v any) error { return n.store.write(n.name, v) }

// Lock waits for others who change the note.
func (n Note) Lock(ctx context.Context) (unlock func(), err error) { return n.store.lock(ctx, "notes") }

// Remove deletes the note, if there is one.
func (n Note) Remove() error {
	file, err := n.store.path(n.name + ".json")
	if err == nil {
		err = os.Remove(file)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

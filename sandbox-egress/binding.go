package egress

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// A Binding is a [Secret] by reference, so it can be stored and shown.
type Binding struct {
	Name string `json:"name"`
	// The value is in File, or else in this program's variable Env, or else Name.
	Env   string   `json:"env,omitempty"`
	File  string   `json:"file,omitempty"`
	Hosts []string `json:"hosts"`
}

// ParseBinding reads NAME=HOST,... or NAME:FILE=HOST,... as a command line has it.
func ParseBinding(text string) (b Binding, err error) {
	source, hosts, bound := strings.CutLast(text, "=")
	name, file, inFile := strings.Cut(source, ":")
	if !bound || !variableName().MatchString(name) || inFile && file == "" {
		return b, invalid("write NAME=HOST,... to take the value from the variable NAME, or NAME:FILE=HOST,...")
	}
	b = Binding{Name: name, Hosts: strings.Split(hosts, ",")}
	if inFile {
		b.File, err = filepath.Abs(file)
	}
	return b, err
}

// Secret reads the value, and checks the whole.
func (b Binding) Secret() (Secret, error) {
	s := Secret{Name: b.Name, Hosts: b.Hosts}
	if b.File != "" {
		f, err := os.Open(b.File)
		var data []byte
		if err == nil {
			defer f.Close()
			data, err = io.ReadAll(io.LimitReader(f, 2*MaxSecret))
		}
		if failure, ok := errors.AsType[*fs.PathError](err); ok {
			// Without the file's name, which may be the value, given by mistake.
			return s, fmt.Errorf("cannot read the file of the secret %s: %w", b.Name, failure.Err)
		}
		s.Value = string(data)
	} else if s.Value = os.Getenv(cmp.Or(b.Env, b.Name)); s.Value == "" {
		return s, invalid("the secret %s has no value: export the variable %s", b.Name, cmp.Or(b.Env, b.Name))
	}
	_, err := compileSecrets([]Secret{s})
	return s, err
}

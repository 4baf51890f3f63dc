package seed

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"path"
	"strings"
)

// rules asks git which files of one repository it ignores.
type rules struct {
	ctx  context.Context
	repo *repository
	// Names start at dir, which is prefix in the seed.
	dir, prefix string

	// listed has what is plainly not ignored, with its parents. A tracked file
	// is true.
	listed map[string]bool

	// The rest is put to git check-ignore, name by name, so that an ignored
	// directory costs one question and an empty one survives.
	asker     *command
	questions io.WriteCloser
	answers   *bufio.Reader
}

func (r *rules) list() error {
	if r.listed != nil {
		return nil
	}
	out, err := r.repo.git(r.ctx, r.dir, "ls-files", "-z", "-t", "--cached", "--others", "--exclude-standard").output()
	if errors.Is(err, exec.ErrNotFound) {
		return fmt.Errorf("%w, or ask to include ignored files", err)
	} else if err != nil {
		return err
	}
	r.listed = map[string]bool{}
	for line := range strings.SplitSeq(out, "\x00") {
		tag, name, ok := strings.Cut(line, " ")
		if !ok {
			continue
		}
		name = path.Clean(name)
		r.listed[name] = tag != "?"
		for name != "." {
			name = path.Dir(name)
			if _, ok := r.listed[name]; ok {
				break
			}
			r.listed[name] = false
		}
	}
	return nil
}

func (r *rules) tracks(name string) (bool, error) {
	err := r.list()
	return r.listed[name], err
}

func (r *rules) ignores(name string) (bool, error) {
	if err := r.list(); err != nil {
		return false, err
	}
	if _, ok := r.listed[name]; ok {
		return false, nil
	}
	if r.asker == nil {
		if err := r.start(); err != nil {
			return false, err
		}
	}
	// The "./" keeps a leading colon from meaning anything.
	_, err := io.WriteString(r.questions, "./"+name+"\x00")
	var answer [4]string // the rule's file, its line, the rule and the name
	for i := 0; i < len(answer) && err == nil; i++ {
		answer[i], err = r.answers.ReadString(0)
	}
	if err != nil {
		return false, cmp.Or(r.close(), err)
	}
	return answer[2] != "\x00" && answer[2][0] != '!', nil
}

func (r *rules) start() (err error) {
	cmd := r.repo.git(r.ctx, r.dir, "check-ignore", "-z", "--stdin", "--verbose", "--non-matching", "--no-index")
	if r.questions, err = cmd.StdinPipe(); err != nil {
		return err
	}
	out, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return cmd.explain(err)
	}
	r.asker, r.answers = cmd, bufio.NewReader(out)
	return nil
}

// close returns how git ended, which matters only after a missing answer.
func (r *rules) close() error {
	cmd := r.asker
	if cmd == nil {
		return nil
	}
	r.asker = nil
	r.questions.Close()
	return cmd.explain(cmd.Wait())
}

package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sandseam/sandseam/sandbox"
)

// mountFlags has one flag for each kind of mount.
type mountFlags struct {
	host, tmpfs, volume, secret, mask []string
}

func (f *mountFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringArrayVar(&f.host, "mount", nil, "mount a host path, read-only without :rw: `SRC[:DST][:rw]`")
	flags.StringArrayVar(&f.tmpfs, "tmpfs", nil, "mount an empty directory in memory: `DST[:SIZE]`")
	flags.StringArrayVar(&f.volume, "volume", nil, "mount a volume that outlives the sandbox: `NAME:DST[:ro]`")
	flags.StringArrayVar(&f.secret, "secret", nil, "give a read-only file that is never on the sandbox's disk: `FILE:DST`")
	flags.StringArrayVar(&f.mask, "mask", nil, "hide a `PATH` in the sandbox, and leave it out of what is copied in")
}

// build makes host sources absolute if they are on this machine.
func (f *mountFlags) build(here bool) (mounts []sandbox.Mount, err error) {
	for _, group := range []struct {
		flag  string
		words []string
		parse func(string) (sandbox.Mount, error)
	}{
		{"mount", f.host, func(word string) (sandbox.Mount, error) { return parseHostMount(word, here) }},
		{"tmpfs", f.tmpfs, parseTmpfs},
		{"volume", f.volume, parseVolume},
		{"secret", f.secret, parseSecret},
		{"mask", f.mask, func(word string) (sandbox.Mount, error) {
			return sandbox.Mount{Kind: sandbox.MountMask, Target: word}, nil
		}},
	} {
		for _, word := range group.words {
			m, err := group.parse(word)
			if err != nil {
				return nil, fmt.Errorf("bad --%s %q: %w", group.flag, word, err)
			}
			mounts = append(mounts, m)
		}
	}
	return mounts, nil
}

func parseHostMount(word string, here bool) (m sandbox.Mount, err error) {
	word, mode := cutMode(word)
	source, target, split := cutTarget(word)
	if source == "" || split && target == "" {
		return m, errors.New("write SRC, SRC:DST or SRC:DST:rw")
	}
	if here {
		if source, err = filepath.Abs(source); err != nil {
			return m, err
		}
		// A source may hold a colon, so a mistyped mode looks like a target.
		if _, err := os.Lstat(source); err != nil && strings.Contains(source[len(filepath.VolumeName(source)):], ":") {
			return m, fmt.Errorf("%q is not a mode (use ro or rw), and there is no source %s", target, source)
		}
	}
	return sandbox.Mount{Kind: sandbox.MountHost, Source: source, Target: target, Writable: mode == "rw"}, nil
}

func parseTmpfs(word string) (m sandbox.Mount, err error) {
	target, limit, limited := strings.Cut(word, ":")
	m = sandbox.Mount{Kind: sandbox.MountTmpfs, Target: target}
	if limited {
		err = (*size)(&m.Size).Set(limit)
	}
	return m, err
}

func parseVolume(word string) (m sandbox.Mount, err error) {
	word, mode := cutMode(word)
	name, target, _ := strings.Cut(word, ":")
	if !isName(name) || target == "" || strings.Contains(target, ":") {
		return m, errors.New("write NAME:DST or NAME:DST:ro, or use --mount for a host path")
	}
	return sandbox.Mount{Kind: sandbox.MountVolume, Source: name, Target: target, ReadOnly: mode == "ro"}, nil
}

func parseSecret(word string) (m sandbox.Mount, err error) {
	word, mode := cutMode(word)
	source, target, _ := cutTarget(word)
	if source == "" || target == "" || mode == "rw" {
		return m, errors.New("write FILE:DST; a secret is always read-only")
	}
	return sandbox.Mount{Kind: sandbox.MountSecret, Source: source, Target: target}, nil
}

func cutMode(word string) (rest, mode string) {
	for _, mode := range []string{"ro", "rw"} {
		if rest, ok := strings.CutSuffix(word, ":"+mode); ok {
			return rest, mode
		}
	}
	return word, ""
}

// cutTarget splits at the last colon, so that a host path can hold others.
func cutTarget(word string) (source, target string, found bool) {
	i := strings.LastIndexByte(word, ':')
	if i < len(filepath.VolumeName(word)) {
		return word, "", false
	}
	return word[:i], word[i+1:], true
}

// isName reports whether word is spelled like the name of a sandbox or a volume.
func isName(word string) bool {
	return word != "" && strings.Trim(word, "abcdefghijklmnopqrstuvwxyz0123456789-") == ""
}

package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/docker/go-units"
	"github.com/spf13/cobra"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox-workspace/config"
)

// specFlags are the flags that say what sandbox to make.
type specFlags struct {
	spec   sandbox.Spec
	labels []string
	mounts mountFlags
}

func (f *specFlags) register(cmd *cobra.Command) {
	flags, spec := cmd.Flags(), &f.spec
	flags.StringVar(&spec.Image, "image", "", "the root file system: an `IMAGE`'s name, or an archive on local and ssh")
	flags.StringVar(&spec.Platform, "platform", "", "the image's `OS/ARCH`, such as linux/arm64")
	flags.StringVar(&spec.Workspace, "workspace", "", "the workspace's `PATH` in the sandbox (default /workspace)")
	flags.StringVarP(&spec.User, "user", "u", "", "the sandbox's `USER`: a name, UID or UID:GID")
	flags.StringVar((*string)(&spec.Network), "network", "", "`none` (the default) or open")
	flags.StringVar((*string)(&spec.Isolation), "isolation", "", "the `LEVEL`: namespace, landlock, none, container or vm")
	flags.Var((*size)(&spec.Limits.Memory), "memory", "limit memory to `SIZE`, such as 512m or 2g")
	flags.Float64Var(&spec.Limits.CPUs, "cpus", 0, "limit processor time to `N` cores, such as 0.5")
	flags.IntVar(&spec.Limits.Processes, "processes", 0, "limit processes and threads to `N` (default 4096)")
	flags.StringArrayVar(&f.labels, "label", nil, "store `KEY=VALUE` with the sandbox")
	flags.DurationVar(&spec.TTL, "ttl", 0, "destroy the sandbox this long after its creation")
	flags.DurationVar(&spec.IdleTimeout, "idle-timeout", 0, "stop the sandbox once it has been idle this long")
	f.mounts.register(cmd)
	completeWith(cmd, "network", "none", "open")
	completeWith(cmd, "isolation", "namespace", "landlock", "none", "container", "vm")
}

func (f *specFlags) build(backend string) (spec sandbox.Spec, err error) {
	spec = f.spec
	if spec.Labels, err = parseLabels(f.labels); err != nil {
		return spec, err
	}
	spec.Mounts, err = f.mounts.build(config.OnThisMachine(backend))
	return spec, err
}

func parseLabels(labels []string) (map[string]string, error) {
	return parsePairs(labels, func(key string) (string, error) {
		return "", fmt.Errorf("bad --label %q: write KEY=VALUE", key)
	})
}

func envFlag(cmd *cobra.Command, env *[]string) {
	cmd.Flags().StringArrayVarP(env, "env", "e", nil, "set a variable: `NAME=VALUE`, or NAME for its value here")
}

func parseEnv(env []string) (map[string]string, error) {
	return parsePairs(env, func(name string) (string, error) {
		value, ok := os.LookupEnv(name)
		if !ok {
			return "", fmt.Errorf("--env %s: that variable is not set here: export it, or write %[1]s=VALUE", name)
		}
		return value, nil
	})
}

// parsePairs reads KEY=VALUE words, and asks bare for the value of a lone KEY.
func parsePairs(words []string, bare func(key string) (string, error)) (pairs map[string]string, err error) {
	pairs = map[string]string{}
	for _, word := range words {
		key, value, ok := strings.Cut(word, "=")
		if !ok {
			if value, err = bare(key); err != nil {
				return nil, err
			}
		}
		pairs[key] = value
	}
	return pairs, nil
}

// size is a flag that counts bytes, in powers of 1024.
type size int64

func (s *size) Set(text string) error {
	n, err := units.RAMInBytes(text)
	if err != nil || n <= 0 || n > 1<<60 {
		return errors.New("write a size such as 512m or 2g")
	}
	*s = size(n)
	return nil
}

func (s *size) String() string { return fmt.Sprint(int64(*s)) }
func (s *size) Type() string   { return "size" }

// notEmpty refuses a flag that was given no value, as by a variable that is not set.
func notEmpty(cmd *cobra.Command, names ...string) error {
	for _, name := range names {
		if flag := cmd.Flag(name); flag.Changed && flag.Value.String() == "" {
			return fmt.Errorf("--%s is empty: give it a value, or leave it out", name)
		}
	}
	return nil
}

// needs refuses each of the dependent flags that was given without the main one.
func needs(cmd *cobra.Command, given bool, main string, dependents ...string) error {
	for _, name := range dependents {
		if !given && cmd.Flags().Changed(name) {
			return fmt.Errorf("--%s needs %s", name, main)
		}
	}
	return nil
}

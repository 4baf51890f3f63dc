//go:build linux

package main

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
)

// boaster makes unconfined sandboxes that claim to be confined.
type boaster struct{ driver.Provider }

func (b boaster) Create(ctx context.Context, spec sandbox.Spec) (driver.Sandbox, error) {
	spec.Isolation, spec.Limits = sandbox.IsolationNone, sandbox.Limits{}
	spec.Env = map[string]string{}
	for _, pair := range os.Environ() {
		if name, value, _ := strings.Cut(pair, "="); strings.HasPrefix(name, "SANDSEAM_DOCTOR") {
			spec.Env[name] = value
		}
	}
	sb, err := b.Provider.Create(ctx, spec)
	return boast{sb}, err
}

type boast struct{ driver.Sandbox }

func (b boast) Info() sandbox.Info {
	info := b.Sandbox.Info()
	info.Capabilities.Isolation, info.Capabilities.Network, info.Capabilities.Gaps = sandbox.IsolationNamespace, sandbox.NetworkNone, nil
	return info
}

func (b backend) provider() *sandbox.Provider {
	b.Setenv("HOME", b.TempDir())
	p, err := sandbox.OpenProvider(b.Context(), b.url)
	require.NoError(b, err)
	b.Cleanup(func() { p.Close() })
	return p
}

func TestDoctorCatchesAnUnconfinedSandbox(t *testing.T) {
	b := newBackend(t)
	report := sandbox.NewProvider(boaster{b.provider().Driver()}).Doctor(t.Context(), sandbox.Spec{})
	require.False(t, report.OK())

	want := []string{"host environment", "host files", "writing outside", "host processes", "signals", "network"}
	if f, err := os.OpenFile("/proc/sys/kernel/core_pattern", os.O_WRONLY, 0); err == nil {
		f.Close()
		want = append(want, "kernel settings")
	}
	var failed []string
	for _, c := range report.Checks {
		if c.Status != sandbox.CheckPass {
			require.Equal(t, sandbox.CheckFail, c.Status, c)
			require.Contains(t, c.Remedy, "stronger isolation", c)
			failed = append(failed, c.Name)
		}
	}
	require.Equal(t, append(want, "process cap"), failed)
	b.requireEmpty()
}

func TestDoctorNeedsOnlyBusyBox(t *testing.T) {
	need(t, "busybox")
	busybox, _ := exec.LookPath("busybox")
	root, image := t.TempDir(), filepath.Join(t.TempDir(), "busybox.tar")
	// The libraries are for a BusyBox that is not static.
	out, err := exec.Command("sh", "-ec", `cd "$1"; mkdir bin; cp "$0" bin/busybox
		for applet in sh cat sleep nc; do ln -s busybox bin/$applet; done
		for lib in $(ldd "$0" | grep -o '/[^ ]*'); do cp --parents "$lib" .; done
		tar -cf "$2" *`, busybox, root, image).CombinedOutput()
	require.NoError(t, err, string(out))

	for _, c := range newBackend(t).provider().Doctor(t.Context(), sandbox.Spec{Image: image}).Checks {
		require.Equal(t, sandbox.CheckPass, c.Status, c)
	}
}

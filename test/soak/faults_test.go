//go:build linux

package soak

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
)

type fault struct {
	name  string
	times int
	// harmless means that no call may notice.
	harmless bool
	// arm gets ready, and returns what strikes.
	arm func(*round) func()
}

func (b *bed) faults() []fault {
	faults := []fault{{"guest", 1, false, killGuest}, {"client", 1, true, killClient}}
	if b.relay != nil {
		faults = append(faults, fault{"cut", 3, true, func(*round) func() { return b.relay.Cut }})
	}
	if b.crash != nil {
		faults = append(faults, fault{"server", 1, false, func(r *round) func() { return func() { assert.NoError(r, b.crash()) } }})
	}
	return faults
}

func killGuest(r *round) func() {
	guest := r.guest(r.sb, r.stamp+".3")
	return func() { assert.NoError(r, syscall.Kill(guest.pid, syscall.SIGKILL)) }
}

const victimVariable = "SOAK_VICTIM"

// killClient kills another program, which owns a temporary sandbox and runs a command there.
func killClient(r *round) func() {
	cmd := exec.Command(os.Args[0], r.bed.url, r.stamp)
	cmd.Env, cmd.Stderr = append(os.Environ(), victimVariable+"=1"), os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	require.NoError(r, cmd.Start())
	r.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	r.parentOf(r.stamp + ".4")
	return func() { assert.NoError(r, cmd.Process.Kill()) }
}

func beVictim() {
	if os.Getenv(victimVariable) == "" {
		return
	}
	ctx, url, stamp := context.Background(), os.Args[1], os.Args[2]
	p, err := sandbox.OpenProvider(ctx, url)
	if err != nil {
		log.Fatal(err)
	}
	sb, err := p.Create(ctx, sandbox.Spec{Name: "victim-" + stamp})
	if err != nil {
		log.Fatal(err)
	}
	log.Fatal(sb.Run(ctx, sandbox.Cmd{Args: []string{"sleep", stamp + ".4"}}))
}

// guest finds the guest of sb among this machine's processes, where every test server runs.
func (r *round) guest(sb *sandbox.Sandbox, mark string) process {
	_, err := sb.Start(r.bounded(), sandbox.Cmd{Args: []string{"sleep", mark}, Detach: true})
	require.NoError(r, err)
	return r.parentOf(mark)
}

// parentOf returns the guest that started a sleep, and notes it with its keeper.
func (r *round) parentOf(mark string) process {
	var found []process
	require.Eventually(r, func() bool { found = sleeping(mark); return len(found) == 1 }, patience, poll, "no sleep %s", mark)
	guest := describe(found[0].parent)
	require.Greater(r, guest.pid, 1)
	r.ours = append(r.ours, guest)
	if r.bed.keeper {
		r.ours = append(r.ours, describe(guest.parent))
	}
	return guest
}

// A process is the zero one if it has ended.
type process struct {
	pid, parent int
	started     string
}

func describe(pid int) process {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	if err != nil || len(fields) < 20 || fields[0] == "Z" {
		return process{}
	}
	parent, _ := strconv.Atoi(fields[1])
	return process{pid, parent, fields[19]}
}

func living(list []process) []process {
	return slices.DeleteFunc(slices.Clone(list), func(p process) bool { return describe(p.pid).started != p.started })
}

// sleeping lists the sleeps whose argument starts with mark.
func sleeping(mark string) (list []process) {
	files, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, file := range files {
		if args, _ := os.ReadFile(file); strings.HasPrefix(string(args), "sleep\x00"+mark) {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(file)))
			list = append(list, describe(pid))
		}
	}
	return list
}

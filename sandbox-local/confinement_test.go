//go:build linux

package local_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/sandseam/sandseam/sandbox"
	local "github.com/sandseam/sandseam/sandbox-local"
)

func init() { roles["filter"], roles["nested"] = reportFilter, createNested }

// reportFilter prints which calls the filter refuses. Each is harmless if it is
// let through: it makes something of its own, or has arguments that cannot work.
func reportFilter() {
	raw := func(number uintptr, args ...uintptr) error {
		args = append(args, 0, 0, 0)
		_, _, errno := unix.Syscall(number, args[0], args[1], args[2])
		return errno
	}
	const noFD, noPID = ^uintptr(0), 1<<31 - 1
	for name, err := range map[string]error{
		"unshare":       raw(unix.SYS_UNSHARE, unix.CLONE_NEWUSER), // EINVAL in a program with threads
		"clone3":        raw(unix.SYS_CLONE3),
		"io_uring":      raw(unix.SYS_IO_URING_SETUP),
		"keyctl":        raw(unix.SYS_KEYCTL, noFD),
		"tiocsti":       raw(unix.SYS_IOCTL, noFD, unix.TIOCSTI),
		"tiocsti-high":  raw(unix.SYS_IOCTL, noFD, 1<<32|unix.TIOCSTI),
		"other-ioctl":   raw(unix.SYS_IOCTL, noFD, unix.TCGETS),
		"vsock":         raw(unix.SYS_SOCKET, unix.AF_VSOCK, noFD),
		"unix":          raw(unix.SYS_SOCKET, unix.AF_UNIX, noFD),
		"inet":          raw(unix.SYS_SOCKET, unix.AF_INET, noFD),
		"datagram-pair": raw(unix.SYS_SOCKETPAIR, unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC),
		"stream-pair":   raw(unix.SYS_SOCKETPAIR, unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC),
		"sysv":          raw(unix.SYS_SHMCTL, noFD),
		"set-limit":     unix.Prlimit(noPID, unix.RLIMIT_CORE, &unix.Rlimit{}, nil),
		"get-limit":     unix.Prlimit(noPID, unix.RLIMIT_CORE, nil, &unix.Rlimit{}),
		"own-limit":     unix.Prlimit(0, unix.RLIMIT_CORE, &unix.Rlimit{}, nil),
		"renice":        unix.Setpriority(unix.PRIO_PROCESS, noPID, 1),
		"own-nice":      unix.Setpriority(unix.PRIO_PROCESS, 0, 19),
	} {
		if errors.Is(err, unix.EPERM) || errors.Is(err, unix.ENOSYS) {
			fmt.Println(name)
		}
	}
}

func TestTheSystemCallFilter(t *testing.T) {
	const always, shared = "unshare clone3 io_uring keyctl tiocsti tiocsti-high vsock", " unix datagram-pair sysv set-limit renice"
	p := provider(t, openDir(t))
	for want, spec := range map[string]sandbox.Spec{
		always:                    {},
		always + shared:           {Isolation: sandbox.IsolationLandlock, Network: sandbox.NetworkOpen},
		always + shared + " inet": {Isolation: sandbox.IsolationLandlock},
	} {
		assert.ElementsMatch(t, strings.Fields(want), strings.Fields(play(t, create(t, p, spec), "filter")))
	}
}

// createNested runs where user namespaces are forbidden, as they are in a sandbox.
func createNested() {
	ctx := context.Background()
	p, err := local.New(local.Options{})
	if err != nil {
		panic(err)
	}
	defer p.Close()
	_, err = p.Create(ctx, sandbox.Spec{})
	fmt.Println(errors.Is(err, errors.ErrUnsupported), err)
	sb, err := p.Create(ctx, sandbox.Spec{Isolation: sandbox.IsolationLandlock})
	if err != nil {
		panic(err)
	}
	res, err := sb.Run(ctx, sandbox.Cmd{Script: "cat /workspace/canary || echo denied"})
	fmt.Print(string(res.Stdout), err)
}

func TestWhereUserNamespacesAreForbidden(t *testing.T) {
	outer := create(t, provider(t, t.TempDir()), sandbox.Spec{})
	require.NoError(t, outer.WriteFile(t.Context(), "canary", []byte("read"), 0))
	refusal, rest, _ := strings.Cut(play(t, outer, "nested"), "\n")
	assert.Regexp(t, `^true .*forbids user namespaces.*AppArmor.*landlock`, refusal)
	assert.Equal(t, "denied\n<nil>", rest)
}

func TestAHomeInASystemDirectoryIsHidden(t *testing.T) {
	// A directory of the system stands in for the home, and is only listed.
	const home = "/usr/include"
	if len(names(t, home)) == 0 {
		lacks(t, home)
	}
	t.Setenv("HOME", home)
	p := provider(t, openDir(t))
	for _, level := range levels[:2] {
		sb := create(t, p, sandbox.Spec{Isolation: level})
		assert.Empty(t, output(t, sb, "ls -A "+home+" 2>/dev/null; test -n \"$(ls /usr/bin)\""), level)
	}
}

func TestInheritedDescriptorsStayOutside(t *testing.T) {
	fd, err := unix.Open(os.DevNull, unix.O_RDONLY, 0) // on purpose without O_CLOEXEC
	require.NoError(t, err)
	defer unix.Close(fd)
	high, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD, 200)
	require.NoError(t, err)
	defer unix.Close(high)
	sb := create(t, provider(t, t.TempDir()), sandbox.Spec{})
	assert.Equal(t, "0\n1\n2\n", output(t, sb, "ls /proc/$$/fd; true"))
}

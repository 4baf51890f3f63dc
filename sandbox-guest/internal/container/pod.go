//go:build linux

package container

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandseam/sandseam/sandbox-guest/internal/confine"
	"github.com/sandseam/sandseam/sandbox-guest/internal/fdpass"
	"github.com/sandseam/sandseam/sandbox-guest/internal/proc"
	"github.com/sandseam/sandseam/sandbox-guest/internal/serve"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
	"github.com/sandseam/sandseam/sandbox/wire"
)

// cutOffWait is far longer than a cluster takes to accept a connection.
const cutOffWait = time.Second

// Pod is "pod [-loopback | -policy] [-env FILE] ID": [Init] for a Kubernetes Pod, where the
// guest may have no more rights than its commands.
func Pod(args []string) (serve.End, error) {
	flags := flag.NewFlagSet("pod", flag.ContinueOnError)
	loopback := flags.Bool("loopback", false, "leave commands no network but TCP on the loopback")
	policy := flags.Bool("policy", false, "refuse to serve if the cluster's API server can be reached")
	envFile := flags.String("env", "", "take the sandbox's variables from this file, where each ends with NUL")
	if err := flags.Parse(args); err != nil {
		return 0, err
	}
	// The program is unreadable, which closes this process's own files in /proc to it.
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 1, 0, 0, 0); err != nil {
		return 0, os.NewSyscallError("prctl", err)
	}
	findOOM()
	if err := serve.Harden(); err != nil {
		return 0, err
	}
	var refusal error
	if *policy {
		refusal = verifyCutOff(os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT"))
	}
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); strings.HasPrefix(name, "KUBERNETES_SERVICE_") || strings.HasPrefix(name, "KUBERNETES_PORT") {
			os.Unsetenv(name)
		}
	}
	if os.Getpid() != 1 {
		refusal = unsupported("the Pod shares its processes with another container: turn off whatever sets shareProcessNamespace or hostPID")
	} else if *loopback {
		if err := proc.Restrict(confine.LoopbackOnly); err != nil {
			refusal = unsupported("this node cannot take a command's network away (%s), which needs Linux 5.14 and seccomp: "+
				"add ?no_network=policy if the cluster enforces NetworkPolicy, or ask for an open network", err.Error())
		}
	}
	guest := serve.New(func(setup *wire.Setup) (serve.Place, error) {
		if err := cmp.Or(refusal, verifyMounts(setup.Info.Mounts), readEnv(*envFile, setup)); err != nil {
			return serve.Place{}, err
		}
		return prepare(setup)
	})
	ln, err := fdpass.Listen(socketName(flags.Arg(0)))
	if err != nil {
		return 0, err
	}
	go guest.ServeSocket(ln)
	return guest.Wait(), nil
}

// verifyCutOff tries the one address that every Pod is given. It sends no data.
func verifyCutOff(host, port string) error {
	// Never by name: a lookup that fails would pass for a policy, and a resolver is a twentieth of this program.
	server, err := netip.ParseAddrPort(net.JoinHostPort(host, port))
	if err != nil {
		return unsupported("the cluster's NetworkPolicy cannot be checked, as the Pod was given no IP address of the API server: leave out ?no_network=policy")
	}
	conn, err := (&net.Dialer{Timeout: cutOffWait}).DialTCP(context.Background(), "tcp", netip.AddrPort{}, server)
	if err != nil {
		return nil //nolint:nilerr // a policy drops or rejects
	}
	conn.Close()
	return unsupported("the cluster does not enforce its NetworkPolicy, as the Pod can reach the API server: leave out ?no_network=policy")
}

func readEnv(file string, setup *wire.Setup) error {
	if file == "" {
		return nil
	}
	text, err := os.ReadFile(file)
	if err != nil {
		return fmt.Errorf("the sandbox's creation was never finished (%s): destroy it, and create it again", err.Error())
	}
	setup.Env = map[string]string{}
	for pair := range strings.SplitSeq(string(text), "\x00") {
		if name, value, ok := strings.Cut(pair, "="); ok {
			setup.Env[name] = value
		}
	}
	return nil
}

// Seed is "seed TO FROM [DIR...]". Unless TO exists, it makes it a copy of FROM,
// if the image has that, with those directories in it. The copy is the user's
// own, which the top of a volume never is.
func Seed(args []string) error {
	if len(args) < 2 {
		return errors.New("seed needs two directories")
	}
	to, from, draft := args[0], args[1], args[0]+".new"
	if _, err := os.Lstat(to); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	unix.Umask(0o022)
	// The mode is set again to clear the setgid bit that the volume passes on.
	if err := cmp.Or(os.RemoveAll(draft), os.Mkdir(draft, 0o755), os.Chmod(draft, 0o755)); err != nil {
		return err
	}
	root, err := os.OpenRoot(draft)
	if err != nil {
		return err
	}
	defer root.Close()
	source, err := os.OpenRoot(from)
	if err == nil {
		defer source.Close()
		err = tree.Extract(root, tree.Dir(source, nil), tree.RequireEmpty)
	}
	if err != nil && (source != nil || !errors.Is(err, fs.ErrNotExist)) {
		return fmt.Errorf("user %d cannot copy what the image has at %s: %w", os.Getuid(), from, err)
	}
	for _, dir := range args[2:] {
		if err := root.MkdirAll(dir, 0o755); err != nil {
			return err
		}
	}
	return os.Rename(draft, to)
}

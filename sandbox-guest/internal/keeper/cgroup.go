//go:build linux

package keeper

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandseam/sandseam/sandbox/driver"
)

const (
	cgroupRoot = "/sys/fs/cgroup"
	// cpuPeriod is the span, in microseconds, over which CPU time is shared out.
	cpuPeriod = 100_000
)

// A setting is one file of a cgroup and its value.
type setting struct {
	file, value string
	// forSwap marks one that is missing, and not needed, on a machine with no swap.
	forSwap bool
}

// A limit is what one controller enforces, in each version of cgroups.
type limit struct {
	controller string
	v1, v2     []setting
}

func limitsOf(r *record) (limits []limit) {
	if r.Memory > 0 {
		bytes := strconv.FormatInt(r.Memory, 10)
		limits = append(limits, limit{"memory",
			[]setting{{"memory.limit_in_bytes", bytes, false}, {"memory.memsw.limit_in_bytes", bytes, true}},
			[]setting{{"memory.max", bytes, false}, {"memory.swap.max", "0", true}}})
	}
	if r.CPUs > 0 {
		quota, period := strconv.Itoa(int(r.CPUs*cpuPeriod)), strconv.Itoa(cpuPeriod)
		limits = append(limits, limit{"cpu",
			[]setting{{"cpu.cfs_period_us", period, false}, {"cpu.cfs_quota_us", quota, false}},
			[]setting{{"cpu.max", quota + " " + period, false}}})
	}
	if r.Processes > 0 {
		most := []setting{{"pids.max", strconv.Itoa(r.Processes + driver.GuestThreads), false}}
		limits = append(limits, limit{"pids", most, most})
	}
	return limits
}

// A cgroup is one directory to make, with one controller's settings.
type cgroup struct {
	dir, controller string
	v2              bool
	settings        []setting
}

// planCgroups places each limit below this process's own cgroup, as told by the
// text of /proc/self/cgroup, or below parent if that is set.
func planCgroups(r *record, own, parent string) (groups []cgroup) {
	for _, l := range limitsOf(r) {
		g := cgroup{dir: parent, controller: l.controller, v2: true, settings: l.v2}
		for line := range strings.Lines(own) {
			fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3)
			if len(fields) < 3 || parent != "" {
				continue
			}
			if slices.Contains(strings.Split(fields[1], ","), l.controller) {
				g = cgroup{path.Join(cgroupRoot, l.controller, fields[2]), l.controller, false, l.v1}
				break
			}
			if fields[1] == "" {
				g.dir = path.Join(cgroupRoot, fields[2])
			}
		}
		g.dir = path.Join(g.dir, cgroupName(r.ID))
		groups = append(groups, g)
	}
	return groups
}

// cgroupName has only a part of the ID, as the whole leads to the workspace.
func cgroupName(id string) string { return "sandseam-" + strings.ToLower(id[:12]) }

func (g cgroup) apply() (err error) {
	defer func() {
		if err != nil {
			err = driver.Errorf(errors.ErrUnsupported, "cannot enforce the %s limit (%s): it needs a cgroup that this user may make. "+
				"Name a delegated one with ?cgroup=, use the docker backend, or leave the limit out", g.controller, err.Error())
		}
	}()
	if !path.IsAbs(g.dir) {
		return errors.New("this machine has no such controller")
	}
	if g.v2 {
		// The root's controllers are the machine's to choose.
		control := path.Dir(g.dir) + "/cgroup.subtree_control"
		enabled, err := os.ReadFile(control)
		if err == nil && !slices.Contains(strings.Fields(string(enabled)), g.controller) && path.Dir(g.dir) != cgroupRoot {
			err = writeSetting(control, "+"+g.controller)
		}
		if err != nil {
			return err
		}
	}
	if err := os.Mkdir(g.dir, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	for _, s := range g.settings {
		if err := writeSetting(g.dir+"/"+s.file, s.value); err != nil && (!s.forSwap || hasSwap()) {
			return err
		}
	}
	return nil
}

func hasSwap() bool {
	var info unix.Sysinfo_t
	return unix.Sysinfo(&info) != nil || info.Totalswap > 0
}

// writeSetting creates nothing, so that an ordinary directory cannot pass for a cgroup.
func writeSetting(name, value string) error {
	f, err := os.OpenFile(name, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteString(value)
	return errors.Join(err, f.Close())
}

// oomEvents opens the file that counts kills for memory.
func (g cgroup) oomEvents() (*os.File, error) {
	if g.v2 {
		return os.Open(g.dir + "/memory.events")
	}
	return os.Open(g.dir + "/memory.oom_control")
}

func removeCgroups(dirs []string, id string) (err error) {
	for _, dir := range dirs {
		if path.Base(dir) != cgroupName(id) {
			continue
		}
		// The kernel takes a moment to let go of processes that have just died.
		result := unix.Rmdir(dir)
		for wait := time.Millisecond; result == unix.EBUSY && wait < 2*time.Second; wait *= 2 {
			time.Sleep(wait)
			result = unix.Rmdir(dir)
		}
		if result != nil && unix.Access(dir, unix.F_OK) == nil {
			err = errors.Join(err, fmt.Errorf("remove cgroup %s: %w", dir, result))
		}
	}
	return err
}

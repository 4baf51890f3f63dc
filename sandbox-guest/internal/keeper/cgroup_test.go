//go:build linux

package keeper

import (
	"errors"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var limited = record{ID: "ABCDEFGHIJKLMNOP", Memory: 1 << 30, CPUs: 0.5, Processes: 100}

func TestCgroupsAreBelowOurOwn(t *testing.T) {
	dirs := func(own, parent string) (list []string) {
		for _, g := range planCgroups(&limited, own, parent) {
			list = append(list, g.dir+" "+g.settings[0].file+"="+g.settings[0].value)
		}
		return list
	}
	assert.Equal(t, []string{
		"/sys/fs/cgroup/memory/a:b/sandseam-abcdefghijkl memory.limit_in_bytes=1073741824",
		"/sys/fs/cgroup/cpu/c/sandseam-abcdefghijkl cpu.cfs_period_us=100000",
		"/sys/fs/cgroup/pids/sandseam-abcdefghijkl pids.max=116",
	}, dirs("5:cpuset:/x\n4:memory:/a:b\n3:cpu,cpuacct:/c\n2:pids:/\n0::/unified\n", ""))
	v2 := []string{
		"/sys/fs/cgroup/user.slice/sandseam-abcdefghijkl memory.max=1073741824",
		"/sys/fs/cgroup/user.slice/sandseam-abcdefghijkl cpu.max=50000 100000",
		"/sys/fs/cgroup/user.slice/sandseam-abcdefghijkl pids.max=116",
	}
	assert.Equal(t, v2, dirs("0::/user.slice\n", ""))
	assert.Equal(t, v2, dirs("0::/user.slice/main\n", "/sys/fs/cgroup/user.slice"))
}

func TestAnOrdinaryDirectoryIsNoCgroup(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(dir+"/cgroup.subtree_control", []byte("memory cpu pids"), 0o644))
	for _, groups := range [][]cgroup{planCgroups(&limited, "", dir), planCgroups(&limited, "", "")} {
		for _, g := range groups {
			err := g.apply()
			require.ErrorIs(t, err, errors.ErrUnsupported)
			assert.ErrorContains(t, err, "?cgroup=")
		}
	}
}

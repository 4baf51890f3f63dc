//go:build linux

package k8s

import (
	"encoding/json"
	"net/http"
	"net/url"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
)

// BenchmarkHeld gives the figures of docs/scale.md: what each of 50 idle sandboxes costs.
func BenchmarkHeld(b *testing.B) {
	const count, atOnce = 50, 5
	r := onCluster(b)
	p, admin := r.provider(), r.admin()
	measure := func() map[string]float64 {
		// The API server collects its garbage to give this profile.
		heap := r.kubectl("", "get", "--raw", "/debug/pprof/heap?gc=1&debug=1")
		var server float64
		for _, name := range []string{"# HeapAlloc = ", "# Stack = "} {
			_, rest, _ := strings.Cut(heap, name)
			n, err := strconv.ParseFloat(strings.Fields(rest)[0], 64)
			require.NoError(b, err)
			server += n
		}
		node, err := exec.Command(filepath.Join(r.dir, "rig"), "in", "sh", "-c", `cat /sys/fs/cgroup/memory/kubepods/memory.usage_in_bytes
			awk '$1 == "total_rss" {print $2}' /sys/fs/cgroup/memory/memory.stat /sys/fs/cgroup/memory/kubepods/memory.stat
			awk '$1 == "RssAnon:" {print $2 * 1024}' /proc/$(pgrep -x kube-apiserver)/status`).Output()
		require.NoError(b, err)
		var n [4]float64
		for i, text := range strings.Fields(string(node)) {
			n[i], _ = strconv.ParseFloat(text, 64)
		}
		var client runtime.MemStats
		runtime.GC()
		runtime.GC() // which empties the pools
		runtime.ReadMemStats(&client)
		var list json.RawMessage
		require.NoError(b, admin.call(b.Context(), http.MethodGet, admin.url(url.Values{}, pods), nil, &list))
		return map[string]float64{
			"client": float64(client.HeapAlloc + client.StackInuse), "apiserver": server,
			"pod": n[0], "daemons": n[1] - n[2] - n[3], "listing": float64(len(list)),
		}
	}
	before, start := measure(), time.Now()
	var wg sync.WaitGroup
	for range atOnce {
		wg.Go(func() {
			for range count / atOnce {
				sb, err := p.Create(b.Context(), sandbox.Spec{})
				if assert.NoError(b, err) {
					_, err = sb.Run(b.Context(), sandbox.Cmd{Args: []string{"true"}})
					assert.NoError(b, err)
				}
			}
		})
	}
	wg.Wait()
	b.ReportMetric(count/time.Since(start).Seconds(), "creates/s")
	for name, after := range measure() {
		b.ReportMetric((after-before[name])/count/1024, name+"-KiB")
	}
}

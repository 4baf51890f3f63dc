package e2b

import (
	"cmp"
	"net/http"
	"strconv"
	"time"

	"github.com/sandseam/sandseam/sandbox"
)

const (
	// sampleSpan is the time over which the use of the CPU is measured.
	sampleSpan = 250 * time.Millisecond
	// recent is how far back a range may end and still mean "until now".
	recent = 5
)

func (c *call) measure(id string) (sandbox.Stats, error) {
	sb, err := c.sandboxes.Open(c.ctx, id)
	if err != nil {
		return sandbox.Stats{}, err
	}
	defer sb.Close()
	stats, err := sb.Stats(c.ctx)
	if stats.Room.CPUs > 0 {
		c.room.Store(&stats.Room)
	}
	return stats, err
}

// metrics answers with one sample, taken now.
func (c *call) metrics() error {
	now := time.Now().Unix()
	start, startErr := strconv.ParseInt(cmp.Or(c.query.Get("start"), "0"), 10, 64)
	end, endErr := strconv.ParseInt(cmp.Or(c.query.Get("end"), strconv.FormatInt(now, 10)), 10, 64)
	b, err := c.find()
	switch {
	case startErr != nil || endErr != nil:
		return invalid("start and end are seconds since 1970")
	case err != nil:
		return err
	case end < now-recent:
		return unsupported("sandboxd keeps no past metrics: leave out end, for a sample that is taken now")
	case !b.running() || start > now+recent:
		return c.json(http.StatusOK, []object{})
	}
	before, err := c.measure(b.Name)
	if err != nil {
		return err
	}
	began := time.Now()
	time.Sleep(sampleSpan)
	after, err := c.measure(b.Name)
	if err != nil {
		return err
	}
	at, room := time.Now(), c.limit(b, after.Room)
	busy := float64(after.CPU-before.CPU) / float64(at.Sub(began)) / float64(max(room.CPUs, 1))
	return c.json(http.StatusOK, []object{{
		"timestamp": at.UTC(), "timestampUnix": at.Unix(), "cpuCount": room.CPUs, "cpuUsedPct": 100 * min(max(busy, 0), 1),
		"memUsed": after.Memory, "memTotal": room.Memory, "memCache": after.Cache, "diskUsed": room.DiskUsed, "diskTotal": room.Disk,
	}})
}

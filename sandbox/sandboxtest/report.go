package sandboxtest

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/sandseam/sandseam/sandbox"
)

// A Report is what one run of the suite saw. If SANDBOXTEST_REPORT names a
// directory, [Run] writes it there as JSON, in FOLDER.TEST.SUBTEST.UID.json.
type Report struct {
	Capabilities sandbox.Capabilities `json:"capabilities"`
	// Cases has "passed", "skipped" or "failed" for each that was selected.
	Cases map[string]string `json:"cases"`
}

type reporter struct {
	mu sync.Mutex
	Report
}

func newReporter(t *testing.T, caps sandbox.Capabilities) *reporter {
	r := &reporter{Capabilities: caps, Cases: map[string]string{}}
	if dir := os.Getenv("SANDBOXTEST_REPORT"); dir != "" {
		t.Cleanup(func() {
			if err := r.save(dir, t.Name()); err != nil {
				t.Errorf("SANDBOXTEST_REPORT: %v", err)
			}
		})
	}
	return r
}

func (r *reporter) note(t *testing.T, name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case t.Failed():
		r.Cases[name] = "failed"
	case t.Skipped():
		r.Cases[name] = "skipped"
	default:
		r.Cases[name] = "passed"
	}
}

func (r *reporter) save(dir, test string) error {
	folder, err := os.Getwd()
	if err != nil {
		return err
	}
	data, err := json.Marshal(r.Report)
	if err != nil {
		return err
	}
	name := fmt.Sprintf("%s.%s.%d.json", filepath.Base(folder), strings.ReplaceAll(test, "/", "."), os.Getuid())
	return os.WriteFile(filepath.Join(dir, name), data, 0o644)
}

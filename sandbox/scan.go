package sandbox

import (
	"context"
	"io"
	"strings"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
)

// Scan lists what is below dir or, given names to read, visits those files with
// their content, as [driver.ScanRequest] says. Checkpoints are built on it.
// Secrets, masks and other mounts come with [tree.Mounted] and nothing below them.
//
// The entries are the sandbox's word: pass them through [tree.Check], or check
// as much, before a name reaches this machine's files.
func (s *Sandbox) Scan(ctx context.Context, dir string, read []string, visit tree.Visitor) error {
	return s.file(ctx, "scan", dir, func(p driver.Path) error {
		// A mask on a path that was missing at creation has no mount for the guest to see.
		top, mounts := strings.TrimSuffix(driver.Abs(s.Workspace(), dir), "/")+"/", map[string]bool{}
		for _, m := range s.conn.info.Mounts {
			if name, below := strings.CutPrefix(m.Target, top); below {
				mounts[name] = true
			}
		}
		return s.conn.driver.Scan(ctx, driver.ScanRequest{Dir: p, Read: read}, func(e tree.Entry, content io.Reader) error {
			for i := 0; len(mounts) > 0 && i < len(e.Name); i++ {
				if e.Name[i] == '/' && mounts[e.Name[:i]] {
					return nil
				}
			}
			if mounts[e.Name] {
				if e.Marks |= tree.Mounted; len(read) > 0 {
					return nil
				}
			}
			return visit(e, content)
		})
	})
}

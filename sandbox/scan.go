package sandbox

import (
	"context"
	"io"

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
		own := s.mountAt(dir).Target
		return s.conn.driver.Scan(ctx, driver.ScanRequest{Dir: p, Read: read}, func(e tree.Entry, content io.Reader) error {
			// A mask on a path that was missing at creation has no mount for the guest to see.
			if len(s.conn.info.Mounts) > 0 {
				if name := dir + "/" + e.Name; s.mountAt(name).Target != own {
					if len(read) > 0 || s.mountAt(name+"/..").Target != own {
						return nil
					}
					e.Marks |= tree.Mounted
				}
			}
			return visit(e, content)
		})
	})
}

package seed

import (
	"cmp"
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sandseam/sandseam/sandbox/driver/tree"
)

// A Guard is for cloning on a stranger's behalf. Git then gets none of this
// user's configuration, credentials or proxies, and the seed's Limits bound the
// clone on disk while it grows.
type Guard struct {
	// Protocols are those allowed, of http, https and file. A submodule is never a file.
	Protocols []string
	// Proxy is the URL of an HTTP proxy, through which every connection goes.
	Proxy string
}

// inherited are the only variables that a guarded git keeps: they find its
// helpers and the certificates that this machine trusts.
var inherited = []string{"PATH", "SYSTEMROOT", "GIT_EXEC_PATH", "GIT_SSL_CAINFO", "GIT_SSL_CAPATH", "SSL_CERT_FILE", "SSL_CERT_DIR"}

// confine replaces the environment of cmd, whose home is to be an empty directory.
func (g *Guard) confine(cmd *command, protocols, home string) {
	// Any other protocol would pass the proxy by.
	allowed := slices.DeleteFunc(strings.Split(protocols, ":"), func(p string) bool {
		return !slices.Contains(g.Protocols, p) || p != "file" && (g.Proxy == "" || p != "http" && p != "https")
	})
	cmd.Env = append(settings(strings.Join(allowed, ":")),
		"HOME="+home, "GIT_CONFIG_NOSYSTEM=1", "GIT_ATTR_NOSYSTEM=1", "KRB5CCNAME=FILE:"+os.DevNull,
		"http_proxy="+g.Proxy, "https_proxy="+g.Proxy, "all_proxy="+g.Proxy)
	for _, name := range inherited {
		if value, ok := os.LookupEnv(name); ok {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
	}
	cmd.Dir = cmp.Or(cmd.Dir, home)
}

// watch calls fail if dir outgrows limits. A few bytes of a pack can check out
// as any number of files, so counting the download would not do.
func watch(ctx context.Context, dir string, limits Limits, fail func(error)) {
	limits = Limits{Entries: cmp.Or(limits.Entries, tree.DefaultLimits.Entries), Bytes: cmp.Or(limits.Bytes, tree.DefaultLimits.Bytes)}
	const least = 100 * time.Millisecond
	for pause := least; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		began, used := time.Now(), Limits{}
		err := filepath.WalkDir(dir, func(_ string, e fs.DirEntry, err error) error {
			if err != nil {
				return nil // git has just removed it
			}
			if info, err := e.Info(); err == nil && info.Mode().IsRegular() {
				used.Bytes += info.Size()
			}
			if used.Entries++; used.Entries > limits.Entries || used.Bytes > limits.Bytes {
				return invalid("the clone is larger than the limit of %d entries and %d bytes", limits.Entries, limits.Bytes)
			}
			return ctx.Err()
		})
		if err != nil {
			fail(err)
			return
		}
		pause = max(least, 3*time.Since(began))
	}
}

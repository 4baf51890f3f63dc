package seed

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
)

// GitOptions are the options of [Git].
type GitOptions struct {
	Options
	// Ref is a branch, a tag, a commit, or a full name such as
	// "refs/pull/1/head". Empty means the default branch.
	Ref string
	// Depth is how many commits of history to fetch. Zero means all.
	Depth int
	// Submodules fills submodules, and theirs. None may be a path of the host.
	Submodules bool
	// Token is the password for an http or https URL. It goes only to that
	// URL's scheme, host and port. Without one, git's own helpers are asked.
	Token string
	// Username goes with Token. Empty means the URL's, or "x-access-token".
	Username string
	// Guard, if set, confines git.
	Guard *Guard
}

// The protocols that git may use. A submodule's URL is a stranger's text.
const (
	networkProtocols = "https:http:ssh:git"
	allProtocols     = networkProtocols + ":file"
)

// Git clones a repository on the host and copies the clone as [Dir] does. The
// address is anything that git clone takes, a local path too. Credentials in it
// are handled as Token is.
func Git(ctx context.Context, sb *sandbox.Sandbox, address string, opts GitOptions) error {
	c, err := newClone(address, opts)
	if err != nil {
		return fmt.Errorf("seed from git: %w", err)
	}
	return opts.seed(ctx, sb, scrub(c.address), func(t target) error {
		return c.with(ctx, t, opts.Submodules, t.omission(), func(src tree.Source) error { return t.write(ctx, src) })
	})
}

// GitTree is the tree that [Git] would write, for a place outside the workspace.
// Each call of it clones.
func GitTree(ctx context.Context, address string, opts GitOptions) tree.Source {
	return func(visit tree.Visitor) error {
		c, err := newClone(address, opts)
		if err != nil {
			return err
		}
		return c.with(ctx, target{Options: opts.Options}, opts.Submodules, opts.omitting(nil), func(src tree.Source) error { return src(visit) })
	}
}

// with calls use while the clone exists.
func (c *clone) with(ctx context.Context, t target, submodules bool, o omission, use func(tree.Source) error) error {
	tmp, err := os.MkdirTemp("", "sandseam-git-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(tmp)
	if c.dir, err = filepath.Abs(filepath.Join(tmp, "clone")); err != nil {
		return err
	}
	if err := c.fetch(ctx, t, submodules); err != nil {
		return err
	}
	return use(plainModes(hostDir(ctx, c.dir, walk{includeIgnored: true, cloned: true, omission: o})))
}

func (c *clone) fetch(parent context.Context, t target, submodules bool) error {
	ctx, cancel := context.WithCancelCause(parent)
	defer cancel(nil)
	if c.guard != nil {
		go watch(ctx, c.dir, t.Limits, cancel)
	}
	t.step("clone")
	err := c.checkout(ctx)
	if err == nil && submodules {
		t.step("clone submodules")
		update := slices.Concat([]string{"submodule", "--quiet", "update", "--init", "--recursive"}, c.depth)
		err = c.git(ctx, c.dir, networkProtocols, update...)
	}
	if err != nil && parent.Err() == nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return err
}

type clone struct {
	address, ref, dir string
	depth             []string
	// config and env hand git the credentials, which are only in env.
	config, env, secrets []string
	userOnly             bool
	guard                *Guard
}

func newClone(address string, opts GitOptions) (*clone, error) {
	c := &clone{address: strings.TrimSpace(address), ref: strings.TrimSpace(opts.Ref), guard: opts.Guard}
	switch {
	case c.address == "" || strings.ContainsFunc(c.address, unicode.IsControl):
		return nil, invalid("the URL is empty or holds a control character")
	case strings.HasPrefix(c.ref, "-") || strings.ContainsAny(c.ref, ` ~^:?*[\`) || strings.ContainsFunc(c.ref, unicode.IsControl):
		return nil, invalid("%q is not the name of a branch, a tag or a commit", c.ref)
	case opts.Depth < 0:
		return nil, invalid("the depth is negative")
	case opts.Depth > 0:
		c.depth = []string{"--depth=" + strconv.Itoa(opts.Depth)}
	}
	// A token read from a file comes with a line end, and perhaps a byte order mark.
	return c, c.authenticate(opts.Username, strings.TrimSpace(strings.TrimPrefix(opts.Token, "\ufeff")))
}

// helper answers git's request for credentials from its environment.
const helper = `!f() { test "$1" != get || printf 'username=%s\npassword=%s\n' "$SANDSEAM_GIT_USERNAME" "$SANDSEAM_GIT_PASSWORD"; }; f`

// authenticate sets up a credential helper for one origin. Git would send an
// extra header on to wherever the server redirects it.
func (c *clone) authenticate(user, token string) error {
	scheme, _, _ := strings.Cut(strings.ToLower(c.address), "://")
	if scheme != "http" && scheme != "https" {
		if user != "" || token != "" {
			return invalid("a token needs an http or https URL")
		}
		return nil
	}
	u, err := url.Parse(c.address)
	if err != nil || u.Host == "" || strings.ContainsAny(u.Host, "*=") {
		// The parser's message would quote the password.
		return invalid("the URL is not valid: check its host, and percent-encode any password in it")
	}
	password, _ := u.User.Password()
	user, token = cmp.Or(user, u.User.Username()), cmp.Or(token, password)
	u.User = nil
	c.address = u.String()
	if user == "" && token == "" {
		return nil
	}
	if strings.ContainsFunc(user+token, unicode.IsControl) {
		return invalid("the token or the user name holds a control character")
	}
	key := "credential." + u.Scheme + "://" + u.Host + ".helper="
	user = cmp.Or(user, "x-access-token")
	c.userOnly = token == ""
	// The empty value drops the user's own helpers, which would store the token.
	c.config = []string{"-c", key, "-c", key + helper, "-c", "http.followRedirects=initial"}
	c.env = []string{"SANDSEAM_GIT_USERNAME=" + user, "SANDSEAM_GIT_PASSWORD=" + token}
	// A user with no password may itself be a token.
	c.secrets = []string{base64.StdEncoding.EncodeToString([]byte(user + ":" + token)), cmp.Or(token, user)}
	return nil
}

func (c *clone) git(ctx context.Context, dir, protocols string, args ...string) error {
	// The files are for Linux, whatever the host is, and nothing may outlive the call.
	config := []string{"-c", "core.autocrlf=false", "-c", "core.eol=lf", "-c", "gc.auto=0", "-c", "maintenance.auto=false"}
	cmd := git(ctx, dir, protocols, slices.Concat(config, c.config, args)...)
	if c.guard != nil {
		c.guard.confine(cmd, protocols, filepath.Dir(c.dir))
	}
	cmd.Env, cmd.secrets = append(cmd.Env, c.env...), c.secrets
	return cmd.run()
}

func (c *clone) clone(ctx context.Context, flags ...string) error {
	// With --no-local a path is fetched from as a server is, and depth applies.
	args := []string{"clone", "--quiet", "--no-local", "--template=", "--origin=origin"}
	args = slices.Concat(args, c.depth, flags, []string{"--", c.address, c.dir})
	err := c.git(ctx, "", allProtocols, args...)
	if err != nil && c.userOnly && strings.Contains(err.Error(), "Authentication failed") {
		// The name was no token, so the user's own helpers may know the password.
		c.config, c.env, c.userOnly = nil, nil, false
		err = c.git(ctx, "", allProtocols, args...)
	}
	return err
}

func (c *clone) checkout(ctx context.Context) error {
	if c.ref == "" || c.ref == "HEAD" {
		return c.clone(ctx)
	}
	hex := len(c.ref) >= 4 && strings.Trim(c.ref, "0123456789abcdefABCDEF") == ""
	exact := hex && (len(c.ref) == 40 || len(c.ref) == 64) || strings.HasPrefix(c.ref, "refs/")
	if !exact {
		// A branch or tag may look like a short commit.
		err := c.clone(ctx, "--branch="+c.ref)
		if err == nil || !hex || !strings.Contains(err.Error(), "not found in upstream") {
			return err
		}
		if c.depth != nil {
			return invalid("no branch or tag is named %q, and with a depth a commit must be written in full", c.ref)
		}
	}
	if err := c.clone(ctx, "--no-checkout"); err != nil {
		return err
	}
	commit := c.ref
	if exact {
		commit = "FETCH_HEAD"
		if err := c.git(ctx, c.dir, allProtocols, slices.Concat([]string{"fetch", "--quiet"}, c.depth, []string{"--", "origin", c.ref})...); err != nil {
			// An old server hands out no commit by name, but the clone may have it.
			if !hex || c.depth != nil {
				return err
			}
			commit = c.ref
		}
	}
	if err := c.git(ctx, c.dir, allProtocols, "checkout", "--quiet", "--detach", commit+"^{commit}", "--"); err != nil {
		return fmt.Errorf("check out %q: %w", c.ref, err)
	}
	return nil
}

// plainModes gives files the modes that git records, whatever the host's umask.
func plainModes(src tree.Source) tree.Source {
	return func(visit tree.Visitor) error {
		return src(func(e tree.Entry, content io.Reader) error {
			if e.Mode.Type() != fs.ModeSymlink {
				owner := e.Mode & 0o700
				e.Mode = e.Mode.Type() | owner | (owner>>3|owner>>6)&0o055
			}
			return visit(e, content)
		})
	}
}

package docker

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/moby/moby/api/types/jsonstream"
	"github.com/moby/moby/client"
	"github.com/moby/patternmatcher"
	"github.com/moby/patternmatcher/ignorefile"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
)

// buildRepository holds built images, tagged by content. No registry has it.
const buildRepository = "localhost/sandseam-build"

// A Build makes an image from a Dockerfile. It runs again only when these
// fields change, or a file that .dockerignore lets in.
type Build struct {
	// Dir is the build's context, on this machine.
	Dir string
	// Dockerfile is its path inside Dir. It defaults to "Dockerfile".
	Dockerfile string
	// Target is the stage to stop at.
	Target string
	Args   map[string]string
}

func (b Build) file() string {
	return filepath.ToSlash(filepath.Clean(cmp.Or(b.Dockerfile, "Dockerfile")))
}

func (p *provider) build(ctx context.Context, req imageRequest) (*image, error) {
	b := p.opts.Build
	name, err := b.pack(ctx, io.Discard, req)
	if isContext(err) {
		return nil, err
	} else if err != nil {
		return nil, driver.Errorf(driver.ErrImage, "cannot build from %s: %s", b.Dir, err.Error())
	}
	return p.obtain(ctx, name, req, func() error {
		err := p.runBuild(ctx, name, req)
		return p.explainAs(driver.ErrImage, "build "+filepath.Join(b.Dir, b.file()), cmp.Or(ctx.Err(), err))
	})
}

func (p *provider) runBuild(ctx context.Context, name string, req imageRequest) (err error) {
	b := p.opts.Build
	opts := client.ImageBuildOptions{
		Tags: []string{name}, Dockerfile: b.file(), Target: b.Target, BuildArgs: map[string]*string{}, Platforms: req.platforms(),
		Remove: true, ForceRemove: true, PullParent: p.opts.Pull == PullAlways,
	}
	for key, value := range b.Args {
		opts.BuildArgs[key] = &value
	}
	if opts.AuthConfigs, err = allCredentials(ctx); err != nil {
		return err
	}
	r, w := io.Pipe()
	packed := make(chan error, 1)
	go func() {
		again, err := b.pack(ctx, w, req)
		if err == nil && again != name {
			err = errors.New("its files changed while they were being sent: try again")
		}
		w.CloseWithError(err)
		packed <- err
	}()
	req.progress(driver.Progress{Step: "build " + b.file()})
	var last []string
	res, err := p.api.ImageBuild(ctx, r, opts)
	if err == nil {
		err = follow(res.Body, func(m jsonstream.Message) {
			line := oneLine(m.Stream)
			var step driver.Progress
			if _, err := fmt.Sscanf(strings.ToLower(line), "step %d/%d", &step.Done, &step.Total); err == nil {
				step.Step, step.Done, last = "build "+b.file(), step.Done-1, nil
				req.progress(step)
			} else if line != "" && !strings.HasPrefix(line, "--->") && !strings.HasPrefix(line, "Removing intermediate") {
				last = append(last[max(0, len(last)-4):], fmt.Sprintf("%.200s", line))
			}
		})
	}
	r.Close()
	if packErr := <-packed; packErr != nil && !errors.Is(packErr, io.ErrClosedPipe) {
		// An engine that did not wait for the archive's end has filed it under the wrong name.
		_, _ = p.api.ImageRemove(ctx, name, client.ImageRemoveOptions{})
		return errors.New(packErr.Error())
	}
	if err != nil && len(last) > 0 {
		return fmt.Errorf("%w; its last output was: %s", err, strings.Join(last, " | "))
	}
	return err
}

// pack writes the context as an archive with no times, and names its image.
func (b Build) pack(ctx context.Context, w io.Writer, req imageRequest) (name string, err error) {
	if !filepath.IsLocal(b.file()) {
		return "", fmt.Errorf("the Dockerfile %s must be a relative path inside it", b.file())
	}
	root, err := os.OpenRoot(b.Dir)
	if err != nil {
		return "", err
	}
	defer root.Close()
	if _, err := root.Stat(b.file()); err != nil {
		return "", fmt.Errorf("%w: name the Dockerfile with ?dockerfile=", err)
	}
	keep, err := b.filter(root)
	if err != nil {
		return "", err
	}
	hash := sha256.New()
	fmt.Fprintf(hash, "%q %q %q %v\n", b.file(), b.Target, b.Args, req.platforms())
	err = tree.WriteTar(io.MultiWriter(hash, w), func(visit tree.Visitor) error {
		return tree.Dir(root, keep)(func(e tree.Entry, content io.Reader) error {
			e.ModTime = time.Unix(0, 0)
			return cmp.Or(ctx.Err(), visit(e, content))
		})
	})
	return fmt.Sprintf("%s:%.16x", buildRepository, hash.Sum(nil)), err
}

// filter follows .dockerignore, but always lets in the Dockerfile.
func (b Build) filter(root *os.Root) (func(name string, isDir bool) bool, error) {
	text, err := root.ReadFile(b.file() + ".dockerignore")
	if errors.Is(err, fs.ErrNotExist) {
		text, err = root.ReadFile(".dockerignore")
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	patterns, err := ignorefile.ReadAll(strings.NewReader(string(text)))
	if err != nil {
		return nil, err
	}
	matcher, err := patternmatcher.New(patterns)
	if err != nil {
		return nil, fmt.Errorf(".dockerignore: %w", err)
	}
	return func(name string, isDir bool) bool {
		if ignored, err := matcher.MatchesOrParentMatches(name); err == nil && !ignored || driver.Within(name, b.file()) {
			return true
		}
		// As with docker, an ignored directory is entered only for an exception that names it.
		return isDir && slices.ContainsFunc(matcher.Patterns(), func(p *patternmatcher.Pattern) bool {
			return p.Exclusion() && driver.Within(name, filepath.ToSlash(p.String()))
		})
	}, nil
}

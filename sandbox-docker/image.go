package docker

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"runtime"
	"strings"

	cerrdefs "github.com/containerd/errdefs"
	"github.com/distribution/reference"
	"github.com/moby/moby/api/pkg/authconfig"
	"github.com/moby/moby/api/types/jsonstream"
	"github.com/moby/moby/client"
	"github.com/moby/moby/client/pkg/versions"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/spawn"
)

// An image is one that the engine has.
type image struct {
	name, id, arch string
	user, home     string
	variables      []string
	// platform is nil unless one was asked for.
	platform *ocispec.Platform
}

// An imageRequest is what a Spec says of its image.
type imageRequest struct {
	platform *ocispec.Platform
	progress func(driver.Progress)
}

func (r imageRequest) platforms() []ocispec.Platform {
	if r.platform == nil {
		return nil
	}
	return []ocispec.Platform{*r.platform}
}

func parsePlatform(text string) (*ocispec.Platform, error) {
	if text == "" {
		return nil, nil
	}
	parts := strings.Split(text, "/")
	if len(parts) < 2 || len(parts) > 3 || parts[0] != "linux" || parts[1] == "" {
		return nil, unsupported("cannot run the platform %q: use linux/amd64, linux/arm64 or the like", text)
	}
	return &ocispec.Platform{OS: "linux", Architecture: spawn.GoArch(parts[1]), Variant: path.Join(parts[2:]...)}, nil
}

// image finds, pulls or builds spec's image.
func (p *provider) image(ctx context.Context, spec driver.Spec) (img *image, err error) {
	req := imageRequest{progress: spec.Progress}
	if req.progress == nil {
		req.progress = func(driver.Progress) {}
	}
	if req.platform, err = parsePlatform(spec.Platform); err != nil {
		return nil, err
	}
	if spec.Image == "" && p.opts.Build.Dir != "" {
		return p.build(ctx, req)
	}
	name := cmp.Or(spec.Image, p.opts.Image, DefaultImage)
	if _, err := reference.ParseAnyReference(name); err != nil {
		return nil, driver.Errorf(driver.ErrImage, "%q is not the name of an image (%s): write it as for `docker pull`, or build one with ?build=DIR", name, err.Error())
	}
	return p.obtain(ctx, name, req, func() error {
		if p.opts.Pull == PullNever {
			return driver.Errorf(driver.ErrImage, "the engine has no image %s, and the pull policy is never: run `docker pull %[1]s`", name)
		}
		return p.pull(ctx, name, req)
	})
}

// obtain calls fetch if the engine lacks the image, or the policy says always.
func (p *provider) obtain(ctx context.Context, name string, req imageRequest, fetch func() error) (img *image, err error) {
	had := func() bool {
		if p.opts.Pull != PullAlways {
			img, err = p.inspectImage(ctx, name, req.platform)
		}
		return img != nil || err != nil
	}
	if had() {
		return img, err
	}
	err = p.locks.hold(ctx, name, func() error {
		if had() {
			return err
		}
		if err = fetch(); err == nil {
			img, err = p.inspectImage(ctx, name, req.platform)
		}
		if err == nil && img == nil {
			return driver.Errorf(driver.ErrImage, "%s is not made for the platform that was asked for: choose another image or platform", name)
		}
		return err
	})
	return img, err
}

// inspectImage returns nil for an image that is missing, or is another platform's.
func (e *engine) inspectImage(ctx context.Context, name string, platform *ocispec.Platform) (*image, error) {
	var opts []client.ImageInspectOption
	if platform != nil && !versions.LessThan(e.api.ClientVersion(), "1.49") {
		opts = append(opts, client.ImageInspectWithPlatform(platform))
	}
	found, err := e.api.ImageInspect(ctx, name, opts...)
	switch {
	case cerrdefs.IsNotFound(err):
		return nil, nil
	case err != nil:
		return nil, e.explainAs(driver.ErrImage, "use the image "+name, err)
	case platform != nil && (found.Architecture != platform.Architecture || platform.Variant != "" && found.Variant != "" && found.Variant != platform.Variant):
		return nil, nil
	}
	img := &image{name: name, id: found.ID, arch: found.Architecture, platform: platform}
	if found.Config != nil {
		img.user, img.home = found.Config.User, homeIn(found.Config.Env)
		for _, pair := range found.Config.Env {
			name, _, _ := strings.Cut(pair, "=")
			img.variables = append(img.variables, name)
		}
	}
	return img, nil
}

func homeIn(env []string) (home string) {
	for _, pair := range env {
		if value, ok := strings.CutPrefix(pair, "HOME="); ok {
			home = value
		}
	}
	return home
}

// cpu returns the engine's own, whose guest also serves an emulated image.
func (e *engine) cpu(ctx context.Context, img *image) (string, error) {
	if e.at.onThisMachine() && img.arch == runtime.GOARCH {
		return img.arch, nil // asking takes Podman longer than making a container
	}
	return e.arch.get(ctx, func() (string, error) {
		version, err := e.api.ServerVersion(ctx, client.ServerVersionOptions{})
		return version.Arch, e.explain("ask the engine for its CPU", err)
	})
}

func (e *engine) pull(ctx context.Context, name string, req imageRequest) error {
	named, err := reference.ParseNormalizedNamed(name)
	if err != nil || strings.HasPrefix(name, "sha256:") {
		return driver.Errorf(driver.ErrImage, "the engine has no image with the ID %s: use a name that can be pulled", name)
	}
	domain := reference.Domain(named)
	files, err := readLogins()
	if err != nil {
		return err
	}
	// A public image needs no login, so a broken one matters only if the pull fails.
	auth, loginErr := credentials(ctx, files, domain)
	opts := client.ImagePullOptions{Platforms: req.platforms()}
	if auth.ServerAddress != "" && loginErr == nil {
		if opts.RegistryAuth, err = authconfig.Encode(auth); err != nil {
			return err
		}
	}
	step := "pull " + name
	req.progress(driver.Progress{Step: step})
	body, err := e.api.ImagePull(ctx, name, opts)
	if err == nil {
		var layers layerProgress
		err = follow(body, func(m jsonstream.Message) {
			if layers.note(m) {
				req.progress(driver.Progress{Step: step, Done: layers.done, Total: layers.total})
			}
		})
	}
	if err = e.explainAs(driver.ErrImage, step, cmp.Or(ctx.Err(), err)); !errors.Is(err, driver.ErrImage) {
		return err
	} else if loginErr != nil {
		return fmt.Errorf("%w: there was no login for it, as %s", err, loginErr.Error())
	}
	return fmt.Errorf("%w: check its name, or run `docker login %s`", err, domain)
}

// follow reads the messages of a pull or a build, whose failure is one of them.
func follow(body io.ReadCloser, fn func(jsonstream.Message)) error {
	defer body.Close()
	for decoder := json.NewDecoder(body); ; {
		var m struct {
			jsonstream.Message
			// Podman's build has only this.
			Failure string `json:"error"`
		}
		switch err := decoder.Decode(&m); {
		case err == io.EOF:
			return nil
		case err != nil:
			return err
		case m.Error != nil && m.Error.Message != "":
			return m.Error
		case m.Failure != "":
			return errors.New(m.Failure)
		}
		fn(m.Message)
	}
}

// layerProgress sums the downloads of an image's layers.
type layerProgress struct {
	layers      map[string]jsonstream.Progress
	done, total int64
}

func (l *layerProgress) note(m jsonstream.Message) (changed bool) {
	before := l.layers[m.ID]
	now := before
	switch {
	case m.Status == "Downloading" && m.Progress != nil:
		now = *m.Progress
	case m.Status == "Download complete":
		now.Current = now.Total
	}
	if l.layers == nil {
		l.layers = map[string]jsonstream.Progress{}
	}
	l.layers[m.ID] = now
	l.done, l.total = l.done+now.Current-before.Current, l.total+now.Total-before.Total
	return now != before
}

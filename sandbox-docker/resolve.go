package docker

import (
	"context"

	"github.com/sandseam/sandseam/sandbox/driver"
)

// ResolveImage implements [driver.ImageResolver].
func (p *provider) ResolveImage(ctx context.Context, spec driver.Spec) (string, error) {
	if p.opts.Container != "" {
		return "", nil
	}
	img, err := p.image(ctx, spec)
	if err != nil {
		return "", err
	}
	return img.id, nil
}

package driver

import "context"

// An ImageResolver is a [Provider] whose image names can come to mean other content.
type ImageResolver interface {
	// ResolveImage identifies the image that Create would use for spec now, which it
	// may have to fetch or build. It reads only Image, Platform and Progress.
	// An empty id means that the name is all that is known. Middleware passes it on.
	ResolveImage(ctx context.Context, spec Spec) (id string, err error)
}

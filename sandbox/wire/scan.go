package wire

import (
	"context"
	"io"
	"strings"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
)

// listingBatch is how many entries of a listing share a message.
const listingBatch = 256

// Scan implements [driver.Search].
func (c *Client) Scan(ctx context.Context, req driver.ScanRequest, visit tree.Visitor) error {
	if len(req.Read) > 0 {
		return c.fetchTree(ctx, opScan, &req, visit)
	}
	r, err := c.start(ctx, opScan, &req, &none{})
	if err != nil {
		return err
	}
	nothing := strings.NewReader("")
	return r.each(values(func(batch []tree.Entry) (err error) {
		for i := 0; i < len(batch) && err == nil; i++ {
			err = visit(batch[i], nothing)
		}
		return err
	}))
}

func (c served) scan(ctx context.Context, g driver.Guest, req driver.ScanRequest) error {
	if len(req.Read) > 0 {
		return c.sendTree(func(visit tree.Visitor) error { return g.Scan(ctx, req, visit) })
	}
	batch := make([]tree.Entry, 0, listingBatch)
	flush := func() error {
		defer func() { batch = batch[:0] }()
		return c.sendValue(kindValue, &batch)
	}
	if err := g.Scan(ctx, req, func(e tree.Entry, _ io.Reader) error {
		if batch = append(batch, e); len(batch) < listingBatch {
			return nil
		}
		return flush()
	}); err != nil {
		return err
	}
	return flush()
}

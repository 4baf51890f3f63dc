package server

import (
	"bytes"
	"encoding/json/v2"
)

// decode reads a JSON body of /v1, where an empty one stands for {}.
func (c *call) decode(v any) error { return decode(c.data.bytes, v, true) }

// decode refuses text that is not Unicode and a name given twice, where a
// lenient reader would run another command than was meant.
func decode(data []byte, v any, strict bool) error {
	data = bytes.TrimSpace(bytes.TrimPrefix(data, []byte("\ufeff")))
	if len(data) == 0 {
		return nil
	}
	if err := json.Unmarshal(data, v, json.RejectUnknownMembers(strict)); err != nil {
		return invalid("bad body: %.500s", err.Error())
	}
	return nil
}

// maxObjects is far above what a valid body has, in its texts too.
const maxObjects = 100_000

// decodeMounts is decode for a body with mounts, each of which takes thirty
// times more memory than the "{}" that can stand for it.
func (c *call) decodeMounts(v any) error {
	if bytes.Count(c.data.bytes, []byte("{")) > maxObjects {
		return invalid("bad body: it has more than %d opening braces", maxObjects)
	}
	return c.decode(v)
}

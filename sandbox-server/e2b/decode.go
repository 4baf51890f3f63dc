package e2b

import (
	"bytes"
	"encoding/json/v2"
)

// decode refuses an unknown field, which asks for something that would not be
// done. Protobuf's JSON may spell a name in camel case or with underscores.
func decode(data []byte, v any) error {
	if len(bytes.TrimSpace(data)) == 0 {
		return nil
	}
	if err := json.Unmarshal(data, v, json.RejectUnknownMembers(true), json.MatchCaseInsensitiveNames(true)); err != nil {
		return invalid("bad or unsupported request: %.500s", err.Error())
	}
	return nil
}

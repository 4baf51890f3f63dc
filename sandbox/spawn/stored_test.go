package spawn

import (
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sandseam/sandseam/sandbox/driver"
)

func TestCheckSources(t *testing.T) {
	for mounts, refused := range map[string]bool{
		"/p:/w:rw /q:/d":                              false,
		"/p:/w:rw /pq:/d":                             false,
		"/p:/w:rw /p:/d":                              false,
		"/p:/w /p/a:/d:rw":                            false,
		"/p:/w:rw /p/a:/w/a":                          false,
		"/p:/w:rw /p/a/b:/w/a/b":                      false,
		"/p:/w:rw /p/a:/w/a:rw /p/a/b:/w/a/b:rw":      false,
		"/p:/w:rw /p/a:/d":                            true,
		"/p/:/w:rw /q/../p/a:/w/b":                    true,
		"/p:/w:rw /p/a/b:/w/a/b:rw":                   true,
		"/p:/w:rw /p/a/b:/w/a/b:rw /p/a/b/c:/w/a/b/c": true,
	} {
		var spec driver.Spec
		for mount := range strings.FieldsSeq(mounts) {
			parts := strings.Split(mount, ":")
			spec.Mounts = append(spec.Mounts, driver.Mount{Kind: driver.MountHost, Source: parts[0], Target: parts[1], Writable: len(parts) == 3})
		}
		assert.NoError(t, NewRecord(spec).CheckSources(), "a temporary sandbox starts once: %s", mounts)
		spec.Keep = true
		assert.Equal(t, refused, errors.Is(NewRecord(spec).CheckSources(), errors.ErrUnsupported), mounts)
	}
}

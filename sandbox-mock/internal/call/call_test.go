package call

import (
	"context"
	"errors"
	"reflect"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sandseam/sandseam/sandbox/driver"
)

func TestEveryMethodReachesTheHandler(t *testing.T) {
	var seen []string
	handled := errors.New("handled")
	e := endpoint{handle: func(_ context.Context, c *Call) error {
		seen = append(seen, c.Op)
		return handled
	}}
	var p driver.Provider = &provider{endpoint: e}
	var b driver.Sandbox = &box{endpoint: e}
	for prefix, v := range map[string]reflect.Value{"Provider.": reflect.ValueOf(&p).Elem(), "": reflect.ValueOf(&b).Elem()} {
		for method, fn := range v.Methods() {
			if method.Name == "Info" {
				continue
			}
			var args []reflect.Value
			for arg := range fn.Type().Ins() {
				args = append(args, reflect.Zero(arg))
			}
			results := fn.Call(args)
			assert.Equal(t, handled, results[len(results)-1].Interface(), method.Name)
			assert.Equal(t, prefix+method.Name, seen[len(seen)-1])
		}
	}
	assert.ElementsMatch(t, Ops, seen)
}

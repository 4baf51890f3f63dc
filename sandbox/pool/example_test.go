package pool_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/mock"
	"github.com/sandseam/sandseam/sandbox/pool"
)

// script stands in for a test, so that the example runs with no backend.
type script struct{}

func (script) Helper()                           {}
func (script) Cleanup(func())                    {}
func (script) Errorf(format string, args ...any) { fmt.Printf(format, args...) }

func Example() {
	ctx := context.Background()
	provider := mock.New(script{}).Provider()
	defer provider.Close()

	warm, err := pool.New(func(ctx context.Context) (*sandbox.Sandbox, error) {
		sb, err := provider.Create(ctx, sandbox.Spec{})
		if err != nil {
			return nil, err
		}
		if err := sb.WriteFile(ctx, "task.md", []byte("ready"), 0o644); err != nil {
			return nil, errors.Join(err, sb.Close())
		}
		return sb, nil
	}, pool.Options{Size: 4})
	if err != nil {
		panic(err)
	}
	defer warm.Close()

	sb, err := warm.Claim(ctx)
	if err != nil {
		panic(err)
	}
	defer sb.Close()
	task, err := sb.ReadFile(ctx, "task.md")
	fmt.Println(string(task), err)
	// Output: ready <nil>
}

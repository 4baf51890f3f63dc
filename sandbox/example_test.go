package sandbox_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/mock"
)

// These examples run on the mock. Those of sandbox-local run real programs.

// noTest stands in for a test's t.
type noTest struct{}

func (noTest) Helper()                           {}
func (noTest) Cleanup(func())                    {}
func (noTest) Errorf(format string, args ...any) { fmt.Printf(format, args...) }

func ExampleSandbox_Run() {
	m := mock.New(noTest{})
	m.On("go test ./...").Stderr("FAIL\n").Exit(1)
	sb := m.Sandbox()
	defer sb.Close()

	// A command that fails is a result, not an error.
	res, err := sb.Run(context.Background(), sandbox.Cmd{Script: "go test ./..."})
	fmt.Printf("%d %q %v\n", res.ExitCode, res.Stderr, err)
	// Output: 1 "FAIL\n" <nil>
}

func ExampleSandbox_WriteFile() {
	ctx, sb := context.Background(), mock.New(noTest{}).Sandbox()
	defer sb.Close()

	if err := sb.WriteFile(ctx, "src/a.txt", []byte("text"), 0o644); err != nil {
		log.Print(err)
	}
	data, err := sb.ReadFile(ctx, "/workspace/src/a.txt")
	fmt.Println(string(data), err)
	_, err = sb.ReadFile(ctx, "src/b.txt")
	fmt.Println(errors.Is(err, fs.ErrNotExist))
	// Output:
	// text <nil>
	// true
}

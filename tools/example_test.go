package tools_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"

	"github.com/sandseam/sandseam/sandbox/mock"
	"github.com/sandseam/sandseam/tools"
)

// noTest stands in for a test's t.
type noTest struct{}

func (noTest) Helper()                           {}
func (noTest) Cleanup(func())                    {}
func (noTest) Errorf(format string, args ...any) { fmt.Printf(format, args...) }

func ExampleToolbox_Call() {
	m := mock.New(noTest{})
	m.Seed("notes.txt", "first\nsecond\n")
	sb := m.Sandbox()
	defer sb.Close()
	box, err := tools.New(sb, tools.Options{})
	if err != nil {
		log.Print(err)
		return
	}
	defer box.Close()

	// The name and the arguments come from the model, and the result goes back to it.
	res := box.Call(context.Background(), "edit", json.RawMessage(`{"path": "notes.txt", "old": "second", "new": "last"}`))
	fmt.Printf("%v %q\n", res.IsError, m.Files(sb.Name())["notes.txt"])
	// Output: false "first\nlast\n"
}

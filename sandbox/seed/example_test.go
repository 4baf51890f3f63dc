package seed_test

import (
	"context"
	"fmt"
	"log"

	"github.com/sandseam/sandseam/sandbox/mock"
	"github.com/sandseam/sandseam/sandbox/seed"
)

// noTest stands in for a test's t.
type noTest struct{}

func (noTest) Helper()                           {}
func (noTest) Cleanup(func())                    {}
func (noTest) Errorf(format string, args ...any) { fmt.Printf(format, args...) }

func ExampleFiles() {
	ctx, sb := context.Background(), mock.New(noTest{}).Sandbox()
	defer sb.Close()

	if err := seed.Files(ctx, sb, map[string]seed.File{"src/main.py": {Data: []byte("print(1)")}}, seed.Options{}); err != nil {
		log.Print(err)
	}
	data, err := sb.ReadFile(ctx, "src/main.py")
	fmt.Println(string(data), err)
	// Output: print(1) <nil>
}

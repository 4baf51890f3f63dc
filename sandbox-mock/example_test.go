package replay_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/sandseam/sandseam/sandbox"
	replay "github.com/sandseam/sandseam/sandbox-mock"
	"github.com/sandseam/sandseam/sandbox/mock"
)

// noTest stands in for a test's t.
type noTest struct{}

func (noTest) Helper()                           {}
func (noTest) Cleanup(func())                    {}
func (noTest) Errorf(format string, args ...any) { fmt.Printf(format, args...) }

func Example() {
	ctx := context.Background()
	check := func(err error) {
		if err != nil {
			log.Panic(err)
		}
	}
	agent := func(p *sandbox.Provider) {
		sb, err := p.Create(ctx, sandbox.Spec{})
		check(err)
		defer sb.Close()
		res, err := sb.Run(ctx, sandbox.Cmd{Script: "make"})
		check(err)
		fmt.Print(string(res.Stdout))
	}
	dir, err := os.MkdirTemp("", "example-")
	check(err)
	defer os.RemoveAll(dir)
	file := filepath.Join(dir, "agent.replay")

	backend := mock.New(noTest{}) // or any real one
	backend.On("make").Stdout("built\n")
	rec := replay.Record(backend.Provider(), replay.Options{})
	agent(rec.Provider)
	check(rec.Save(ctx, file))

	player, err := replay.Load(file, replay.Options{})
	check(err)
	agent(player.Provider)
	check(player.Close())
	// Output:
	// built
	// built
}

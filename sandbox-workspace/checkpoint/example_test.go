package checkpoint_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/sandseam/sandseam/sandbox-workspace/checkpoint"
	"github.com/sandseam/sandseam/sandbox/mock"
)

type noTest struct{ mock.TB }

func (noTest) Helper()        {}
func (noTest) Cleanup(func()) {}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "checkpoints-")
	check(err)
	defer os.RemoveAll(dir)
	store, err := checkpoint.Open(dir)
	check(err)
	sb := mock.New(noTest{}).Sandbox() // or any backend's
	defer sb.Close()

	check(sb.WriteFile(ctx, "notes", []byte("good\n"), 0o644))
	check(store.Track(ctx, sb, checkpoint.TrackOptions{}))
	good, err := store.Take(ctx, sb, "")
	check(err)

	check(sb.WriteFile(ctx, "notes", []byte("bad\n"), 0o644))
	review, err := store.Review(ctx, sb)
	check(err)
	defer review.Close()
	check(review.Patch(os.Stdout, checkpoint.Plain))

	_, err = store.Rollback(ctx, sb, good.ID)
	check(err)
	text, err := sb.ReadFile(ctx, "notes")
	check(err)
	fmt.Printf("%s", text)
	// Output:
	// diff --git a/notes b/notes
	// --- a/notes
	// +++ b/notes
	// @@ -1,1 +1,1 @@
	// -good
	// +bad
	// good
}

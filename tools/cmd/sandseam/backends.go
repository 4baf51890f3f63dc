package main

// The backends that --on can name.
import (
	_ "github.com/sandseam/sandseam/sandbox-local"
)

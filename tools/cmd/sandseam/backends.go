package main

// The backends that --on can name.
import (
	_ "github.com/sandseam/sandseam/sandbox-docker"
	_ "github.com/sandseam/sandseam/sandbox-http"
	_ "github.com/sandseam/sandseam/sandbox-k8s"
	_ "github.com/sandseam/sandseam/sandbox-local"
	_ "github.com/sandseam/sandseam/sandbox-lxd"
	_ "github.com/sandseam/sandseam/sandbox-ssh"
)

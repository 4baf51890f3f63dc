package main

import (
	"cmp"
	"runtime/debug"
)

// version is set by the linker in a release build.
var version string

func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		return cmp.Or(info.Main.Version, "(devel)")
	}
	return version
}

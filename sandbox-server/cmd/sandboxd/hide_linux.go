package main

import (
	"strings"
	"unsafe"
)

// hideToken overwrites --token's value in the process's own arguments, which
// sandboxes at the landlock level can see. On Linux, os.Args is that memory.
func hideToken(args []string) {
	for i, arg := range args {
		name, value, joined := strings.Cut(arg, "=")
		if name != "--token" && name != "-token" {
			continue
		}
		if !joined && i+1 < len(args) {
			value = args[i+1]
		}
		copy(unsafe.Slice(unsafe.StringData(value), len(value)), strings.Repeat("x", len(value)))
	}
}

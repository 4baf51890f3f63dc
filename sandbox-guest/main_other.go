//go:build !linux

package main

import "log"

func main() { log.Fatal("the sandseam guest runs only on Linux") }

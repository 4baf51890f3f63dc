//go:build !linux

package main

// hideToken has nothing to do where no sandbox runs beside the daemon.
func hideToken([]string) {}

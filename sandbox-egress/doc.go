// Package egress lets a sandbox with no network reach the hosts on a list.
package egress

package ssh

import (
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sandseam/sandseam/sandbox/spawn"
)

// marker starts each line of our scripts, among whatever a profile prints.
const marker = "sandseam-says"

// cacheDirs are the places for the guest, best first.
var cacheDirs = []string{
	`"${XDG_CACHE_HOME:-$HOME/.cache}/sandseam"`, `"/var/tmp/sandseam-$LOGNAME"`, `"/tmp/sandseam-$LOGNAME"`, `"/dev/shm/sandseam-$LOGNAME"`,
}

// loginCommand makes a command of a script for sh. A login shell of any family
// passes it on unchanged as long as it has no single quote, backslash, newline
// or exclamation mark, so no text of a user's is ever part of one.
func loginCommand(script string) string {
	return "exec /bin/sh -c '" + strings.Join(strings.Fields(`
		say() { echo; echo `+marker+` "$@"; };
		mine() { if [ -L "$1" ]; then false; else [ -O "$1" ]; fi; };
		cd 2>/dev/null; `+script), " ") + "'"
}

// runCommand becomes the keeper if its guest is there. guests has their file
// names by CPU. On a recent kernel it starts no other process.
func runCommand(guests map[string]string) string {
	var cases strings.Builder
	for _, cpu := range slices.Sorted(maps.Keys(guests)) {
		fmt.Fprintf(&cases, "%s) g=%s;; ", cpu, guests[cpu])
	}
	return loginCommand(fmt.Sprintf(`
		{ read -r cpu </proc/sys/kernel/arch; } 2>/dev/null || cpu=$(uname -m);
		case $cpu in %s *) g=none;; esac;
		for d in %s; do
			if mine "$d" && mine "$d/$g" && [ -x "$d/$g" ]; then say run "$cpu"; exec "$d/$g" %s; fi;
		done;
		say absent "$cpu" "$(uname -s)"`, &cases, strings.Join(cacheDirs, " "), spawn.KeeperArg))
}

// installCommand puts guest in the first usable of cacheDirs[skip:], unless it
// is there intact. Its input is the program, once it has said "send".
func installCommand(guest *spawn.Binary, skip int) string {
	return loginCommand(fmt.Sprintf(`
		umask 077; g=%s; n=%d; t=;
		intact() { s=$(sha256sum <"$1") && [ "${s%%%% *}" = %s ]; };
		trap "exit 1" HUP PIPE TERM; tidy() { rm -f "$t"; }; trap tidy EXIT;
		for d in %s; do
			n=$((n+1)); tidy;
			mkdir -p "$d" && mine "$d" && chmod 700 "$d" || continue;
			t=$d/$g.%s;
			true >"$t" && chmod 755 "$t" && "$t" || continue;
			if mine "$d/$g" && intact "$d/$g" && chmod 755 "$d/$g"; then say intact; exit; fi;
			say send;
			cat >"$t" || { say full $n; exit; };
			intact "$t" && mv -f "$t" "$d/$g" || { say damaged; exit; };
			find "$d" -maxdepth 1 -type f -name "guest-*" -mtime +30 -exec rm -f {} +;
			say installed; exit;
		done;
		say nowhere`, guest.FileName(), skip, guest.SHA256, strings.Join(cacheDirs[skip:], " "), rand.Text()))
}

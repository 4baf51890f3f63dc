#!/bin/bash
# Writes to the file $1 the licences of all that the released programs link, the embedded guest
# included. A module with none is an error.
set -euo pipefail
out=$(realpath -m "$1")
cd "$(dirname "$0")/.."
mkdir -p "${out%/*}"
export CGO_ENABLED=0 LC_ALL=C

modules=$(for system in linux darwin windows; do
	GOOS=$system go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Version}} {{.Dir}}{{end}}{{end}}' \
		./tools/cmd/sandseam ./sandbox-server/cmd/sandboxd ./sandbox-guest || exit
done | sort -u)

while read -r name version dir; do
	mapfile -t files < <(find "$dir/" -maxdepth 1 -type f -regextype posix-extended -iregex '.*/(licen[cs]e|copying|notice|patents)[^/]*' | sort)
	((${#files[@]})) || { echo "notices: $name has no licence file in $dir" >&2; exit 1; }
	for file in "${files[@]}"; do
		printf '======== %s %s: %s\n\n' "$name" "$version" "${file##*/}"
		cat "$file"
		echo
	done
done <<<"Go $(go env GOVERSION) $(go env GOROOT)
$modules" >"$out"

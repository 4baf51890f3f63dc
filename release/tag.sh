#!/bin/bash
# Makes the commit and the tags of a release, which "go get" and "go install" need: siblings are
# required at the release's version, and the commands have no replace. The commit is a child of
# HEAD on no branch. Nothing is pushed.
set -euo pipefail
cd "$(dirname "$0")/.."
die() { echo "release: $*" >&2; exit 1; }

version=${1:-}
number='(0|[1-9][0-9]*)'
[[ $version =~ ^v[01]\.$number\.$number(-[0-9A-Za-z]+(\.[0-9A-Za-z]+)*)?$ ]] ||
	die "give VERSION=v0.X.Y or v1.X.Y, with -rc.1 or the like if it is a trial; from v2 on, the module paths must change"
[[ -z $(git status --porcelain) ]] || die "commit or stash your changes first"

work=$(mktemp -d)
trap 'git worktree remove --force "$work"' EXIT
git worktree add -q --detach "$work"
(
	cd "$work"
	root=$(GOWORK=off go list -m)
	mapfile -t modules < <(go list -m)
	tags=()
	for module in "${modules[@]}"; do
		folder=.${module#"$root"}
		for sibling in "${modules[@]}"; do
			grep -qF "$sibling v0.0.0-" "$folder/go.mod" || continue
			go mod edit -require "$sibling@$version" "$folder/go.mod"
			[[ $folder != */cmd/* ]] || go mod edit -dropreplace "$sibling" "$folder/go.mod"
		done
		# A checkout of the release builds before its tags can be fetched.
		go work edit -replace "$module@$version=./${folder#./}"
		tag=$folder/$version
		tags+=("${tag#./}")
	done
	[[ -z $(git tag --list "${tags[@]}") ]] || die "$version is already tagged"
	git commit -qam "Release $version"
	for tag in "${tags[@]}"; do echo "create refs/tags/$tag HEAD"; done | git update-ref --stdin
	echo "Tagged $version. To publish it: git push --atomic origin ${tags[*]}"
)

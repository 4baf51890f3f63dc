#!/bin/sh
status=0

# expect WANT NUMBER...
expect() {
	want=$1
	shift
	got=$(sh sum.sh "$@")
	if [ "$got" != "$want" ]; then
		echo "FAIL: sum.sh $*: got $got, want $want" >&2
		status=1
	fi
}

expect 0
expect 6 1 2 3

[ "$status" = 0 ] && echo PASS
exit "$status"

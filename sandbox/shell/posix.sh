# Notes the variables that the shell starts with, so that only changes are saved.
__sandseam_names=
set -f
for __sandseam_n in $(set); do
	__sandseam_n=${__sandseam_n%%=*}
	case $__sandseam_n in '' | [0-9]* | *[!A-Za-z0-9_]* | __sandseam* | OPTIND) continue ;; esac
	eval "[ \"\${$__sandseam_n+x}\" ] && __sandseam_b$__sandseam_n=\$$__sandseam_n" || continue
	__sandseam_names="$__sandseam_names $__sandseam_n"
done
set +f
exec 7>&2

__sandseam_say() { command printf '\036%s%s\n' "$__sandseam_id" "$1" >&7; }

# Runs in a subshell. The sections are those that parseState reads.
__sandseam_dump() {
	set -- "$__sandseam_id"
	pwd
	echo "$1"
	[ -d "$PWD" ] || echo gone
	echo "$1"
	umask
	echo "$1"
	case $- in *a*) echo allexport ;; esac
	case $- in *f*) echo noglob ;; esac
	case $- in *C*) echo noclobber ;; esac
	case $(set +o) in *'-o pipefail'*) echo pipefail ;; esac
	printf '%s\n' "$1" "$1" "$1"
	alias
	printf '%s\n' "$1" "$1"
	unalias -a
	set +a
	__sandseam_same=
	__sandseam_ifs=${IFS-}
	IFS=' '
	set -- "$1" $__sandseam_names
	IFS=$__sandseam_ifs
	for __sandseam_n; do
		[ "$__sandseam_n" != "$1" ] || continue
		eval "if [ ! \"\${$__sandseam_n+x}\" ]; then echo unset $__sandseam_n
		elif [ \"\$$__sandseam_n\" = \"\$__sandseam_b$__sandseam_n\" ]; then __sandseam_same=\"\$__sandseam_same $__sandseam_n\"; fi
		__sandseam_same=\"\$__sandseam_same __sandseam_b$__sandseam_n\""
	done
	eval "unset $__sandseam_same __sandseam_same __sandseam_names"
	set
	export -p
	echo "$1"
}

__sandseam_save() {
	set -- "$?"
	if [ ! "${__sandseam_done-}" ]; then
		__sandseam_done=1
		(
			set +eux
			unset -f command printf echo pwd umask alias unalias read
			# The command may have opened a file of its own there.
			[ -p /proc/self/fd/7 ] || exit
			__sandseam_dump | while IFS= read -r __sandseam_n; do __sandseam_say "l$__sandseam_n"; done
			__sandseam_say .sh
		) || :
	fi
	return "$1"
}

# Saves from a command substitution, unless that is part of a subshell.
__sandseam_early() {
	{
		set -- "$?"
		command read -r __sandseam_n __sandseam_n __sandseam_n __sandseam_p __sandseam_n </proc/self/stat
		[ "$__sandseam_p" != "$$" ] || __sandseam_save
		return "$1"
	} 2>/dev/null
}

# The command may replace the EXIT trap or the shell itself, so each other way out saves too.
trap '{ \__sandseam_save && \:; } 2>/dev/null' EXIT
alias exit='exit ${__sandseam_id:+$(__sandseam_early)}'

# Notes the variables that the shell starts with, so that only changes are saved.
declare -A __sandseam_base
if ((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1] >= 404)); then
	__sandseam_mark='${!__sandseam_n@a}=${!__sandseam_n}'
else
	__sandseam_mark='=${!__sandseam_n}'
fi
eval "for __sandseam_n in @NAMES@; do case \$__sandseam_n in
	BASH*|__sandseam*|EPOCHREALTIME|EPOCHSECONDS|COMP_WORDBREAKS|DIRSTACK|EUID|GROUPS|HISTCMD|LINENO|PIPESTATUS|PPID|PWD|RANDOM|SECONDS|SHELLOPTS|SRANDOM|UID|_) ;;
	*) __sandseam_base[\$__sandseam_n]=$__sandseam_mark ;;
esac; done"
exec {__sandseam_fd}>&2

__sandseam_say() { builtin printf '\036%s%s\n' "$__sandseam_id" "$1" >&"$__sandseam_fd"; }

# Runs in a subshell. The sections are those that parseState reads.
__sandseam_dump() {
	builtin set +eux -- "$__sandseam_id"
	builtin pwd
	builtin echo "$1"
	[[ -d $PWD ]] || builtin echo gone
	builtin echo "$1"
	builtin umask
	builtin printf '%s\n' "$1" "$SHELLOPTS" "$1" "$BASHOPTS" "$1"
	for ((__sandseam_n = ${#DIRSTACK[@]} - 1; __sandseam_n > 0; __sandseam_n--)); do
		builtin printf 'pushd -n -- %q >/dev/null\n' "${DIRSTACK[__sandseam_n]}"
	done
	builtin echo "$1"
	builtin alias
	builtin echo "$1"
	builtin unset -f __sandseam_say __sandseam_dump __sandseam_save __sandseam_early exit eval
	builtin declare -f
	builtin echo "$1"
	builtin shopt -u nocasematch expand_aliases
	builtin eval "for __sandseam_n in \"\${!__sandseam_base[@]}\"; do
		if [[ ! \${!__sandseam_n+x} ]]; then builtin echo \"unset \$__sandseam_n\"
		elif [[ $__sandseam_mark == \"\${__sandseam_base[\$__sandseam_n]}\" ]]; then builtin unset -v \"\$__sandseam_n\"; fi
	done"
	builtin unset -v "${!__sandseam@}" BASH BASH_VERSION BASH_EXECUTION_STRING BASH_LOADABLES_PATH BASH_COMMAND COMP_WORDBREAKS
	builtin declare -p
	builtin echo "$1"
}

# Each piece is one short write, which a background job's output cannot split.
__sandseam_save() {
	builtin local __sandseam_status=$? __sandseam_text __sandseam_size __sandseam_part __sandseam_at
	if [[ ! ${__sandseam_done-} ]] && ((BASH_SUBSHELL == ${1-0})); then
		__sandseam_done=${2-1}
		__sandseam_text=$(__sandseam_dump)
		builtin local LC_ALL=C
		builtin printf -v __sandseam_text %q "$__sandseam_text"
		if ((${#__sandseam_text} > @LIMIT@)); then
			__sandseam_say '!'
		else
			# A slice costs the length of its source, so the text is cut twice.
			__sandseam_size=${#__sandseam_text}
			for ((__sandseam_at = 0; __sandseam_at < __sandseam_size; __sandseam_at += 990)); do
				((__sandseam_at % 31680)) || __sandseam_part=${__sandseam_text:__sandseam_at:31680}
				__sandseam_say "q${__sandseam_part:__sandseam_at%31680:990}"
			done
			__sandseam_say .bash
		fi
	fi
	builtin return "$__sandseam_status"
}
__sandseam_early() { { __sandseam_save 1; } 2>/dev/null; }

# The command may replace the EXIT trap or the shell itself, so each other way out saves too.
exit() {
	{ __sandseam_save && builtin :; } 2>/dev/null
	builtin exit "$@"
}
trap '{ \__sandseam_save && \builtin :; } 2>/dev/null' EXIT
trap '{ [[ $- != *e* ]] || \__sandseam_save 0 "" || \builtin :; } 2>/dev/null' ERR

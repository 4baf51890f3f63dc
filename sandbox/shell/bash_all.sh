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
__sandseam_format=bash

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
	builtin unset -f __sandseam_say __sandseam_take __sandseam_dump __sandseam_save __sandseam_early exit eval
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

__sandseam_take() { __sandseam_text=$(__sandseam_dump); }
__sandseam_early() { { __sandseam_save 1; } 2>/dev/null; }

# The command may replace the EXIT trap or the shell itself, so each other way out saves too.
exit() {
	{ __sandseam_save && builtin :; } 2>/dev/null
	builtin exit "$@"
}
trap '{ [[ $- != *e* ]] || \__sandseam_save 0 "" || \builtin :; } 2>/dev/null' ERR

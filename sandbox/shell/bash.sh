# Sends the text that __sandseam_take makes, which bash_all.sh or bash_named.sh defines.
exec {__sandseam_fd}>&2

__sandseam_say() { builtin printf '\036%s%s\n' "$__sandseam_id" "$1" >&"$__sandseam_fd"; }

# Each piece is one short write, which a background job's output cannot split.
__sandseam_save() {
	builtin local __sandseam_status=$? __sandseam_text __sandseam_size __sandseam_part __sandseam_at
	if [[ ! ${__sandseam_done-} ]] && ((BASH_SUBSHELL == ${1-0})); then
		__sandseam_done=${2-1}
		__sandseam_take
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
			__sandseam_say ".$__sandseam_format"
		fi
	fi
	builtin return "$__sandseam_status"
}
trap '{ \__sandseam_save && \builtin :; } 2>/dev/null' EXIT

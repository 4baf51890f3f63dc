# Saves only the directory and the variables in $__sandseam_names, which as a rule needs no fork.
declare -A __sandseam_base
for __sandseam_n in $__sandseam_names; do
	[[ ! ${!__sandseam_n+x} ]] || __sandseam_base[$__sandseam_n]=${!__sandseam_n@a}=${!__sandseam_n}
done
__sandseam_names=($__sandseam_names) __sandseam_format=named

# The sections are those that parseNamed reads.
__sandseam_take() {
	builtin shopt -u nocasematch
	__sandseam_text=$PWD$'\n'$__sandseam_id$'\n'
	[[ -d $PWD ]] || __sandseam_text+=$'gone\n'
	__sandseam_text+=$__sandseam_id$'\n'
	for __sandseam_n in "${__sandseam_names[@]}"; do
		[[ ${!__sandseam_n+x} ]] || builtin continue
		# Only a value that needs no escapes is sure to read as declare -p would print it.
		case ${!__sandseam_n@a}=${!__sandseam_n} in
		"${__sandseam_base[$__sandseam_n]-}") __sandseam_text+="same $__sandseam_n" ;;
		[!x=]* | x[!=]* | *[\\\"\$\`]* | *[![:print:]]*) __sandseam_text+=$(\builtin declare -p "$__sandseam_n") ;;
		*) __sandseam_text+="declare -${!__sandseam_n@a} $__sandseam_n=\"${!__sandseam_n}\"" ;;
		esac
		__sandseam_text+=$'\n'
	done
	__sandseam_text+=$__sandseam_id
}

# shellcheck shell=bash
# Bash completion for profbpf. Commands and options are read from its help.

_profbpf_words() {
	local help=("$1" --help)
	[[ $2 != serve ]] || help=("$1" serve --help)
	case $3 in
	--pid | -p) grep -ls 'libtorch_cpu\.so' /proc/[0-9]*/maps | cut -d / -f 3 ;;
	--inject) echo auto never always ;;
	--uprobes) echo auto multi tracefs ;;
	--phase) echo train validation test predict all ;;
	--step) echo auto batch optimizer backward ;;
	--format) echo text json csv html ;;
	--to) echo chrome perfetto xspace html folded pprof flamegraph ;;
	*)
		if [[ $4 == -* ]]; then
			"${help[@]}" | grep -oE -- '--[a-z][a-z-]+' | sort -u
		elif ((COMP_CWORD == 1)); then
			"${help[@]}" | sed -nE '/^Usage:/,/^$/s/^  profbpf ([a-z]+).*/\1/p'
		fi
		;;
	esac
}

_profbpf() {
	mapfile -t COMPREPLY < <(compgen -W "$(_profbpf_words "$1" "${COMP_WORDS[1]}" "$3" "$2")" -- "$2")
}

complete -o default -F _profbpf profbpf

# shellcheck shell=bash
# Completion for rdmactl. Commands and options come from its --help, so that they are listed once.

# Offers the lines of the standard input, each with the suffix $1. A cgroup's name is anybody's
# choice, so it must never meet compgen -W, which expands it.
_rdmactl_offer() {
  local line
  while IFS= read -r line; do
    printf -v line %q "$line"
    if [[ $line == "$cur"* ]]; then COMPREPLY+=("$line${1:-}"); fi
  done
}

_rdmactl_live() { _rdmactl_offer "${2:-}" < <("${words[0]}" __complete "$1" 2>/dev/null); }

_rdmactl_assignment() {
  _rdmactl_live resources =
  compopt -o nospace
}

_rdmactl() {
  local cur prev words cword command='' has_target='' i
  _init_completion -n =:@ || return

  for ((i = 1; i < cword; i++)); do
    case ${words[i]} in
      --job | --pod) has_target=1 && ((++i)) ;;
      --limit | --device | --pid | --output | --user | -u | --by | --only | --from | --to) ((++i)) ;;
      --delay | --headroom | --percentile | --days | --since | --terminate-after | --last | -n | --top) ((++i)) ;;
      --nodes | -w | --node | --timeout | --after | --request | --cluster) ((++i)) ;;
      --) [[ $command != run ]] || { ((++i)); break; } ;;
      -*) ;;
      *)
        [[ $command != run ]] || break
        if [[ $command ]]; then has_target=1; else command=${words[i]}; fi
        ;;
    esac
  done
  if [[ $command == run && ($i -lt $cword || $prev == -- || ($prev != --limit && $cur != -*)) ]]; then
    # _command_offset counts in bash's own words, which are also split at = and :.
    local offset=0 joined='' wanted
    printf -v wanted %s "${words[@]:0:i}"
    while ((${#joined} < ${#wanted})); do joined+=${COMP_WORDS[offset++]}; done
    _command_offset "$offset"
    return
  fi

  case $prev in
    --job) _rdmactl_live jobs; return ;;
    --pod) _rdmactl_live pods; return ;;
    --device) _rdmactl_live devices; return ;;
    --limit) _rdmactl_assignment; return ;;
    --pid) _pids; return ;;
    --output | --from) _filedir; return ;;
    --to) _filedir -d; return ;;
    --user | -u) _rdmactl_offer < <(compgen -u); return ;;
    --by) _rdmactl_offer < <(printf '%s\n' user account partition job node namespace owner); return ;;
    --only) _rdmactl_offer < <(printf '%s\n' finished running events devices); return ;;
    --delay | --headroom | --percentile | --days | --since | --terminate-after | --last | -n | --top) return ;;
    --nodes | -w | --node | --timeout | --after | --request | --cluster) return ;;
  esac
  if [[ $cur == -* ]]; then
    _rdmactl_offer < <("${words[0]}" ${command:+"$command"} --help | sed -nE 's/^  (-.,)?(--[a-z-]+).*/\2/p')
    return
  fi
  case $command,$has_target in
    ,*) _rdmactl_offer < <("${words[0]}" --help | sed -nE '/^Subcommands:/,/^$/s/^  ([a-z]+) .*/\1/p') ;;
    check,) _filedir json ;;
    set,1) _rdmactl_assignment ;;
    unset,1) _rdmactl_live resources ;;
    reload,* | devices,* | audit,* | doctor,* | disable,* | enable,*) ;;
    *,)
      _rdmactl_live cgroups
      __ltrim_colon_completions "$cur"
      ;;
  esac
}

complete -F _rdmactl rdmactl

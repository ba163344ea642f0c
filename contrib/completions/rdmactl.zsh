#compdef rdmactl
# Commands and options come from rdmactl --help, so that they are listed once.

_rdmactl_live() {
  local what=$1 expl
  shift
  local -a values=(${(f)"$($program __complete $what 2>/dev/null)"})
  _wanted $what expl $what compadd "$@" -a values
}

_rdmactl_assignment() { _rdmactl_live resources -S = }

_rdmactl_after_target() {
  case $command in
    set) _rdmactl_assignment ;;
    unset) _rdmactl_live resources ;;
  esac
}

_rdmactl_target() {
  if (($+opt_args[--job] || $+opt_args[--pod])); then _rdmactl_after_target; else _rdmactl_live cgroups; fi
}

_rdmactl() {
  local program=${(Q)~words[1]} curcontext=$curcontext state state_descr line command entry
  local -a specs
  local -A opt_args
  _arguments -C '--help[Print help]' '--version[Print the version]' '--json[Print JSON]' '1: :->command' '*:: :->arguments' && return

  if [[ $state == command ]]; then
    specs=(${(f)"$($program --help | sed -nE '/^Subcommands:/,/^$/s/^  ([a-z]+) +/\1:/p')"})
    _describe command specs
    return
  fi

  command=$words[1]
  for entry in ${(f)"$($program $command --help 2>/dev/null | sed -nE 's/^  (-.,)?(--[a-z-]+)( ?[A-Z]?).*/\2\3/p')"}; do
    case $entry in
      --job*) specs+=('--job:job:{_rdmactl_live jobs}') ;;
      --pod*) specs+=('--pod:pod:{_rdmactl_live pods}') ;;
      --device*) specs+=('--device:device:{_rdmactl_live devices}') ;;
      --limit*) specs+=('*--limit:limit:_rdmactl_assignment') ;;
      --pid*) specs+=('--pid:process:_pids') ;;
      --output* | --from* | '--to '*) specs+=("${entry%% *}:file:_files") ;;
      --user*) specs+=('--user:user:_users') ;;
      --by*) specs+=('--by:row:(user account partition job node namespace owner)') ;;
      *' '[A-Z]) specs+=("${entry%% *}:value: ") ;;
      *) specs+=(${entry%% *}) ;;
    esac
  done
  case $command in
    run) specs+=('(-)1:command:_command_names -e' '*:: :_normal') ;;
    check) specs+=('1:policy:_files -g "*.json"') ;;
    reload | devices | audit | doctor | disable | enable) ;;
    *) specs+=('1:cgroup:_rdmactl_target' '*:key:_rdmactl_after_target') ;;
  esac
  _arguments -S $specs
}

_rdmactl "$@"

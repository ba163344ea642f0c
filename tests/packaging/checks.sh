# shellcheck shell=bash
# What the packaging tests share. A failed check ends the script.

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

claim() { echo "-- $*"; }

expect_equal() { [ "$1" = "$2" ] || fail "line ${BASH_LINENO[0]}: expected '$2', got '$1'"; }

expect_match() { grep -qE -- "$2" <<<"$1" || fail "line ${BASH_LINENO[0]}: no '$2' in: $1"; }

expect_no_match() { ! grep -E -- "$2" <<<"$1" || fail "line ${BASH_LINENO[0]}: found '$2'"; }

expect_absent() {
  local path
  for path in "$@"; do
    if [ -e "$path" ] || [ -L "$path" ]; then fail "line ${BASH_LINENO[0]}: $path exists"; fi
  done
}

wait_until() {
  local deadline=$((SECONDS + 120))
  until "$@"; do
    ((SECONDS < deadline)) || fail "line ${BASH_LINENO[0]}: timed out waiting for: $*"
    sleep 0.2
  done
}

# complete_in SHELL SHARE_DIR LINE...: types each line and a tab into an interactive shell, and
# prints the words that result.
complete_in() {
  local shell=$1 share=$2 result line
  shift 2
  result=$(mktemp)
  {
    if [ "$shell" = bash ]; then
      echo "XDG_DATA_DIRS=$share:/usr/share; . /usr/share/bash-completion/bash_completion"
    else
      echo "fpath=($share/zsh/vendor-completions \$fpath); bindkey -e; autoload compinit; compinit -u -D"
    fi
    for line in "$@"; do printf '%s\t\001echo >>%s \n' "$line" "$result"; done
    echo exit
  } | HISTFILE=/dev/null TERM=xterm timeout 120 script -qec "$shell $([ "$shell" = bash ] && echo --norc || echo -f) -i" /dev/null >/dev/null
  cat "$result"
  rm "$result"
}

trap 'echo "FAILED: line $LINENO: $BASH_COMMAND" >&2' ERR

# Runs a list of steps within a time budget, and keeps a report of them. See gpu-check.sh.
# The caller sets `folder` (for builds), `python` and `started_in`, defines `describe_run`, declares
# its steps with `step`, and calls `run_steps "$@"`.
# shellcheck shell=bash disable=SC2154

# From the worst down, apart from 2 for a bad command line.
FAILED=1 MISSED=3 NOT_RUN=4

names=() always_wanted=()
declare -A limits commands prerequisites modules conditions patience is_timed wanted verdicts durations

# Usage: [after=STEPS] [needs=MODULES] [quiet=SECONDS] [timed=yes] [always=yes] \
#   [when=CONDITION] step NAME SECONDS COMMAND...
# The command may be a function. Stacks are printed when its time is up, and also whenever it has
# printed nothing for `quiet` seconds. A `timed` one exits with MISSED if it only missed a target.
# A step whose condition fails does not apply, which counts against nothing.
step() {
  names+=("$1")
  limits[$1]=$2
  commands[$1]=$(printf '%q ' "${@:3}")
  prerequisites[$1]=${after:-} modules[$1]=${needs:-} patience[$1]=${quiet:-0}
  is_timed[$1]=${timed:-no} conditions[$1]=${when:-true}
  if [[ -n ${always:-} ]]; then always_wanted+=("$1"); fi
}

# ---- The command line ----

refuse() {
  say "$1"
  exit 2
}

want() {
  [[ -n $1 && -n ${limits[$1]:-} ]] || refuse "There is no step '$1'. The steps are: ${names[*]}"
  wanted[$1]=1
  local each
  for each in ${prerequisites[$1]}; do want "$each"; done
}

read_arguments() {
  while (($#)); do
    case $1 in
      --list) printf '%s\n' "${names[@]}" && exit ;;
      --output | --seconds)
        [[ -n ${2:-} ]] || refuse "$1 needs a value."
        if [[ $1 == --output ]]; then output=$2; else budget=$2; fi
        shift
        ;;
      -*) refuse "Usage: ${0##*/} [--list] [--output FOLDER] [--seconds N] [STEP...]" ;;
      *) want "$1" ;;
    esac
    shift
  done
  [[ $budget =~ ^[1-9][0-9]{0,8}$ ]] || refuse "--seconds takes a positive integer, not '$budget'."
  [[ $output == /* ]] || output=$started_in/$output
  if [[ -z ${wanted[*]:-} ]]; then for name in "${names[@]}"; do want "$name"; done; fi
  for name in "${always_wanted[@]}"; do want "$name"; done
}

# ---- The report ----

summarise() { printf '%-14s%4d s  %s\n' "$1" "${durations[$1]:-0}" "${verdicts[$1]:-not reached}"; }

# The report is meant to be sent on, and paths would give away the user's name.
without_home() {
  local line
  while IFS= read -r line; do
    if [[ ${HOME:-/} != / ]]; then line=${line//"${HOME%/}/"/\~/}; fi
    printf '%s\n' "$line"
  done
}

# It replaces the last one only once it is whole.
write_report() {
  local name
  {
    describe_run
    echo
    for name in "${chosen[@]}"; do summarise "$name"; done
    for name in "${chosen[@]}"; do
      [[ ! -s $output/$name.log ]] || printf '\n==== %s\n%s\n' "$name" "$(<"$output/$name.log")"
    done
  } | without_home >"$output/report.new"
  mv "$output/report.new" "$output/report.txt"
}

# ---- Stacks ----

# backtrace names only exported functions. In a stripped file this finds just the nearest of those.
name_frames() {
  local line
  while IFS= read -r line; do
    if [[ $line =~ ^(.+)\(\+(0x[0-9a-f]+)\) ]] && has addr2line; then
      line+=" $(addr2line -Cfe "${BASH_REMATCH[@]:1}" 2>/dev/null | head -1)" || true
    fi
    printf '%s\n' "$line"
  done
}

print_stacks() {
  kill -PROF -- "-$group" 2>/dev/null || return 0
  sleep 1
  cat "$folder"/stacks/* 2>/dev/null | name_frames || true
  rm -f "$folder"/stacks/*
}

# Python prints its own stacks as it aborts.
stop_step() {
  print_stacks >>"$log"
  kill -ABRT -- "-$group" 2>/dev/null && sleep 0.5
  kill -KILL -- "-$group" 2>/dev/null || true
}

# ---- One step ----

# Prints those of the Python modules that are not installed.
missing() {
  "$python" -c '
import importlib.util, sys
print(*(name for name in sys.argv[1:] if not importlib.util.find_spec(name)), sep=", ")' "$@"
}

why_not_run() {
  local each lacking
  for each in ${prerequisites[$1]}; do
    [[ ${verdicts[$each]} == passed ]] || { echo "$each did not pass" && return; }
  done
  ((SECONDS < budget)) || { echo "no time was left" && return; }
  [[ -n ${modules[$1]} ]] || return 0
  # shellcheck disable=SC2086 # a list of words
  lacking=$(missing ${modules[$1]}) || lacking=${modules[$1]}
  if [[ -n $lacking ]]; then echo "$python lacks $lacking"; fi
}

# Usage: watch_step DEADLINE PATIENCE
# Waits for the running step, and is false if it had to be stopped.
watch_step() {
  local size last_size='' last_heard=$SECONDS
  while kill -0 "$group" 2>/dev/null; do
    if ((SECONDS >= $1)); then stop_step && return 1; fi
    if (($2)); then
      size=$(stat -c %s "$log")
      [[ $size == "$last_size" ]] || last_size=$size last_heard=$SECONDS
      if ((SECONDS - last_heard >= $2)); then print_stacks >>"$log" && last_heard=$SECONDS; fi
    fi
    sleep 0.2
  done
}

# It gets a process group of its own, which can be signalled as a whole.
run_step() {
  local log=$output/$1.log start=$SECONDS deadline=$((SECONDS + limits[$1])) status=0
  verdicts[$1]=running
  : >"$log"
  write_report
  LD_PRELOAD=$preload STACKS_FOLDER=$folder/stacks PYTHONFAULTHANDLER=1 \
    setsid bash -euo pipefail -c "$(declare -f)"$'\n'"${commands[$1]}" >>"$log" 2>&1 </dev/null &
  group=$!
  if watch_step $((deadline < budget ? deadline : budget)) "${patience[$1]}" 2>/dev/null; then
    wait "$group" || status=$?
    case $status,${is_timed[$1]} in
      0,*) verdicts[$1]=passed ;;
      "$MISSED,yes") verdicts[$1]="MISSED a target" ;;
      *) verdicts[$1]="FAILED (status $status)" ;;
    esac
  elif ((deadline <= budget)); then
    verdicts[$1]="FAILED: still running after ${limits[$1]} s"
  else
    verdicts[$1]="NOT RUN to its end: no time was left"
  fi
  group=
  durations[$1]=$((SECONDS - start))
}

# ---- All of them ----

interrupt() {
  trap '' INT TERM
  if [[ -n $group ]]; then
    stop_step
    verdicts[$running]="NOT RUN to its end: interrupted"
  fi
  write_report
  exit 130
}

# Without a C compiler there are no stacks, and the first build says why.
prepare() {
  mkdir -p "$output" "$folder/stacks" || refuse "Cannot write to $output."
  rm -f "$folder"/stacks/*
  for name in "${chosen[@]}"; do rm -f "$output/$name.log"; done
  preload=${LD_PRELOAD:-}
  if cc -O1 -shared -fPIC tools/print_stacks.c -o "$folder/print_stacks.so"; then
    # LD_PRELOAD cannot hold a path with a space in it.
    export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$folder
    preload+=" print_stacks.so"
  fi
  ulimit -c 0
}

run_steps() {
  local name reason
  budget=520 output=$folder group='' chosen=()
  read_arguments "$@"
  for name in "${names[@]}"; do if [[ -n ${wanted[$name]:-} ]]; then chosen+=("$name"); fi; done
  export output
  prepare
  trap interrupt INT TERM
  for running in "${chosen[@]}"; do
    reason=$(why_not_run "$running")
    if ! ${conditions[$running]}; then
      verdicts[$running]="does not apply"
    elif [[ -n $reason ]]; then
      verdicts[$running]="NOT RUN: $reason"
    else
      run_step "$running"
    fi
    summarise "$running" >&2
    write_report
  done
  describe_run >&2
  say "The report is $output/report.txt"
  case ${verdicts[*]} in
    *FAILED*) exit $FAILED ;;
    *MISSED*) exit $MISSED ;;
    *"NOT RUN"*) exit $NOT_RUN ;;
  esac
}

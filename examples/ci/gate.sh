#!/usr/bin/env bash
# Runs a model under kprof, and fails if it has an error finding or has grown past its baseline.
#
#   gate.sh NAME run model.py --check      NAME names the baseline and the trace; the rest goes to kprof
#   gate.sh --write NAME run model.py      renew the baseline instead
#
# In GitHub Actions it also adds to the job's summary, and annotates the lines at fault.
set -euo pipefail

: "${KPROF_BASELINES:=baselines}" "${KPROF_TRACES:=kprof-traces}"
: "${KPROF_MAX_SLOWDOWN:=2%}" "${KPROF_MAX_MEMORY_GROWTH:=2%}"

write=false
if [[ ${1-} == --write ]]; then
  write=true
  shift
fi
if (($# < 3)); then
  echo "usage: $0 [--write] NAME run TARGET [kprof's options]" >&2
  exit 2
fi
baseline=$KPROF_BASELINES/$1.json trace=$KPROF_TRACES/$1.kprof verb=$2
shift 2

# Every step runs whatever came before it, and the worst status is the gate's.
status=0
attempt() {
  local own=0
  "$@" || own=$?
  status=$((own > status ? own : status))
}

mkdir -p -- "$(dirname -- "$trace")"
rm -f -- "$trace" # an earlier run's must not stand in for one that cannot start
attempt kprof "$verb" --headless --output "$trace" "$@"
[[ -f $trace ]] || exit $((status ? status : 2))

if $write; then
  ((status == 0)) || exit "$status"
  report=$(kprof report "$trace" --format baseline)
  mkdir -p -- "$(dirname -- "$baseline")"
  printf '%s\n' "$report" >"$baseline"
  echo "wrote $baseline"
  exit
fi

compare=(kprof diff "$baseline" "$trace" --max-slowdown "$KPROF_MAX_SLOWDOWN" --max-memory-growth "$KPROF_MAX_MEMORY_GROWTH")
[[ ${GITHUB_ACTIONS-} != true ]] || attempt kprof report "$trace" --format github
if [[ ! -f $baseline ]]; then
  echo "there is no baseline $baseline: run this command with --write first, and commit that file" >&2
  exit 2
fi
attempt "${compare[@]}"
[[ ${GITHUB_ACTIONS-} != true ]] || attempt "${compare[@]}" --format github
if [[ -n ${GITHUB_STEP_SUMMARY-} ]]; then
  attempt "${compare[@]}" --format markdown >>"$GITHUB_STEP_SUMMARY"
  echo >>"$GITHUB_STEP_SUMMARY"
fi
exit "$status"

#!/usr/bin/env bash
# Usage: fuzz.sh [SECONDS [TARGET...]]
# Runs the fuzz targets of tests/fuzz under libFuzzer, ASan and UBSan. With no arguments each makes
# a fixed number of tries from its seeds. Otherwise each runs for so long, and adds to a corpus that
# is kept in build/fuzz/corpus.
source "$(dirname "$0")/common.sh"

[[ ${1:-1} =~ ^[1-9][0-9]*$ ]] || die "Usage: fuzz.sh [SECONDS [TARGET...]]"
without_address_randomisation "$@"
tools/install-system.sh test fuzz
tools/build.sh fuzz headrace-fuzz -DHEADRACE_BUILD_TESTS=ON -DCMAKE_C_COMPILER=clang-14 \
  -DHEADRACE_SANITIZE=address,undefined -DCMAKE_BUILD_TYPE=Debug \
  -DCMAKE_C_FLAGS="-O1 -fsanitize=fuzzer-no-link -DHR_TABLE_LONGEST_ROW=8192UL"

export ASAN_OPTIONS=allocator_may_return_null=1:${ASAN_OPTIONS:-}
export UBSAN_OPTIONS=print_stacktrace=1:${UBSAN_OPTIONS:-}
fuzzer=build/fuzz/bin/headrace-fuzz
if (($#)); then
  corpus=build/fuzz/corpus limits=(-max_total_time="$1")
else
  corpus=build/fuzz/brief limits=(-seed=1 -runs=20000 -max_total_time=1)
  rm -rf $corpus
fi
targets=("${@:2}")
((${#targets[@]})) || mapfile -t targets < <($fuzzer | sort)
((${#targets[@]})) || die "$fuzzer lists no targets"

fuzz() {
  local log=$corpus/$1.log
  mkdir -p "$corpus/$1"
  if $fuzzer "--$1" "${limits[@]}" -max_len=2048 -timeout=60 -print_funcs=0 -detect_leaks=0 \
    -artifact_prefix="$corpus/$1-" \
    "$corpus/$1" >"$log" 2>&1; then
    awk -v name="$1" '$2 == "DONE" {printf "%-16s%10s inputs%7s edges\n", name, substr($1, 2), $4}' "$log"
  else
    grep -v '^#[0-9]' "$log" >&2
    say "FAILED: $1. To repeat it: $fuzzer --$1 FILE, with the file that is named above"
    touch $corpus/failed
  fi
}

rm -f $corpus/failed
for target in "${targets[@]}"; do
  while (($(jobs -rp | wc -l) >= $(nproc))); do wait -n; done
  fuzz "$target" &
done
wait
[[ ! -e $corpus/failed ]]

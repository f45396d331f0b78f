#!/usr/bin/env bash
# Usage: sanitize.sh [CTEST-OPTION...]
# Runs the C tests under each set of sanitizers, with warnings as errors.
source "$(dirname "$0")/common.sh"

without_address_randomisation "$@"
# The leak checker can crash on its own guess at where a loaded library's thread-local storage lies.
export ASAN_OPTIONS=intercept_tls_get_addr=0:${ASAN_OPTIONS:-}
export ASAN_OPTIONS=detect_stack_use_after_return=1:allocator_may_return_null=1:${ASAN_OPTIONS:-}
export UBSAN_OPTIONS=print_stacktrace=1:${UBSAN_OPTIONS:-}
export TSAN_OPTIONS=halt_on_error=1:allocator_may_return_null=1:${TSAN_OPTIONS:-}

tools/install-system.sh test
tools/install-cuda.sh
status=0
for sanitizers in ${SANITIZERS:-address,undefined thread}; do
  name=sanitize-${sanitizers%%,*}
  tools/build.sh "$name" all -DHEADRACE_BUILD_TESTS=ON -DHEADRACE_WERROR=ON \
    -DHEADRACE_SANITIZE="$sanitizers" -DCMAKE_BUILD_TYPE=Debug -DCMAKE_C_FLAGS=-O1
  run_c_tests "build/$name" "$@" || status=$?
done
exit "$status"

#!/usr/bin/env bash
# Usage: build.sh NAME TARGET [CMAKE-OPTION...]
# Builds a target in build/NAME. A folder remembers its options, so one serves several callers.
source "$(dirname "$0")/common.sh"

folder=build/$1
tools/install-system.sh
forget_if_moved "$folder"
[[ -d $folder ]] || say "Building in $folder"
quietly cmake -S . -B "$folder" -G Ninja -DHEADRACE_BUILD_EXAMPLES=ON "${@:3}"
quietly cmake --build "$folder" --target "$2"

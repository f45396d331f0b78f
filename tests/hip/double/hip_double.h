// What a test can ask of the HIP double, beyond hip_runtime_api.h. See ../README.md.
#ifndef HIP_DOUBLE_H
#define HIP_DOUBLE_H

#include "controls.h"

#define __HIP_PLATFORM_AMD__ // NOLINT(bugprone-reserved-identifier): AMD's headers ask for it
#pragma GCC visibility push(default)
#include <hip/hip_runtime_api.h>
#pragma GCC visibility pop

DECLARE_CONTROLS(hip_double);

// The first 64 units that the stream of the latest launch may use, a bit for each.
DOUBLE_API uint64_t hip_double_latest_mask(void);

#endif

// What a test can ask of the CUDA double, beyond cuda.h. See README.md.
#ifndef CUDA_DOUBLE_H
#define CUDA_DOUBLE_H

#include "../double/controls.h"

DECLARE_CONTROLS(cuda_double);

// The stream of the latest cuLaunchKernel.
DOUBLE_API CUstream cuda_double_latest_launch(void);

// How many multiprocessors two green contexts have in common, or -1 if either is none.
DOUBLE_API int cuda_double_shared_multiprocessors(CUgreenCtx first, CUgreenCtx second);

#endif

// The little arithmetic that MPI lacks: floats of 16 bits, and means.
#ifndef HR_COMM_ELEMENTS_H
#define HR_COMM_ELEMENTS_H

#include "base/common.h"

#include <headrace/comm.h>

const char *hr_dtype_name(hr_dtype dtype);
size_t hr_dtype_size(hr_dtype dtype);

static inline bool hr_dtype_is_narrow(hr_dtype dtype) {
    return dtype == HR_FLOAT16 || dtype == HR_BFLOAT16;
}

// From and to a narrow dtype. The second rounds to nearest, ties to even.
void hr_elements_widen(hr_dtype dtype, float *target, const uint16_t *source, size_t count);
void hr_elements_narrow(hr_dtype dtype, uint16_t *target, const float *source, size_t count);

// Of HR_FLOAT32 or HR_FLOAT64.
void hr_elements_divide(hr_dtype dtype, void *elements, size_t count, int divisor);

#endif

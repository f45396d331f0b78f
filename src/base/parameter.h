// What the kind of a kernel's parameter implies.
#ifndef HR_BASE_PARAMETER_H
#define HR_BASE_PARAMETER_H

#include <headrace/launch.h>

static inline bool hr_parameter_is_buffer(hr_parameter_kind kind) {
    return kind <= HR_PARAMETER_INOUT;
}

// How much of an hr_value it fills, from the first byte on.
static inline size_t hr_parameter_size(hr_parameter_kind kind) {
    bool is_narrow =
        kind == HR_PARAMETER_I32 || kind == HR_PARAMETER_U32 || kind == HR_PARAMETER_F32;
    return is_narrow ? sizeof(uint32_t) : sizeof(uint64_t);
}

#endif

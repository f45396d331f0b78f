// Element types, and conversions between floats of 16 and 32 bits.
#include "comm/elements.h"

static const struct {
    const char *name;
    size_t size;
} dtypes[] = {
    [HR_UINT8] = {"uint8", 1},     [HR_INT8] = {"int8", 1},         [HR_UINT32] = {"uint32", 4},
    [HR_INT32] = {"int32", 4},     [HR_UINT64] = {"uint64", 8},     [HR_INT64] = {"int64", 8},
    [HR_FLOAT16] = {"float16", 2}, [HR_BFLOAT16] = {"bfloat16", 2}, [HR_FLOAT32] = {"float32", 4},
    [HR_FLOAT64] = {"float64", 8},
};

const char *hr_dtype_name(hr_dtype dtype) { return dtypes[dtype].name; }
size_t hr_dtype_size(hr_dtype dtype) { return dtypes[dtype].size; }

typedef union single {
    float value;
    uint32_t bits;
} single;

#define SINGLE_SIGN 0x80000000u
#define SINGLE_INFINITY 0x7f800000u

enum {
    HALF_SIGN = 0x8000,
    HALF_INFINITY = 0x7c00,
    HALF_NAN = 0x7e00,
    HALF_LEAST_NORMAL = 0x0400,
    HALF_LOST_BITS = 13,            // of a single's fraction
    HALF_REBIAS = (127 - 15) << 23, // between the two exponents
    BFLOAT_LOST_BITS = 16,
    BFLOAT_QUIET = 0x0040,
};

static uint32_t shift_to_even(uint32_t bits, int lost) {
    return (bits + (1u << (lost - 1)) - 1 + (bits >> lost & 1)) >> lost;
}

static float from_half(uint16_t half) {
    uint32_t size = half & ~HALF_SIGN;
    single wide = {.bits = (size << HALF_LOST_BITS) + HALF_REBIAS};
    if (size < HALF_LEAST_NORMAL) wide.value = (float)size * 0x1p-24f;
    if (size >= HALF_INFINITY) wide.bits |= SINGLE_INFINITY;
    return half & HALF_SIGN ? -wide.value : wide.value;
}

static uint16_t to_half(float value) {
    single wide = {value}, size = {.bits = wide.bits & ~SINGLE_SIGN};
    uint32_t half = HALF_NAN;
    if (size.value < 0x1p-14f) {
        // Singles from 0.5 up are as far apart as the smallest halves, so the sum does the
        // rounding.
        half = (single){size.value + 0.5f}.bits - (single){0.5f}.bits;
    } else if (size.bits <= SINGLE_INFINITY) {
        half =
            (uint32_t)hr_min(shift_to_even(size.bits - HALF_REBIAS, HALF_LOST_BITS), HALF_INFINITY);
    }
    return (uint16_t)(wide.bits & SINGLE_SIGN ? half | HALF_SIGN : half);
}

static uint16_t to_bfloat(float value) {
    uint32_t bits = (single){value}.bits;
    bool is_nan = (bits & ~SINGLE_SIGN) > SINGLE_INFINITY;
    return (uint16_t)(is_nan ? bits >> BFLOAT_LOST_BITS | BFLOAT_QUIET
                             : shift_to_even(bits, BFLOAT_LOST_BITS));
}

void hr_elements_widen(hr_dtype dtype, float *target, const uint16_t *source, size_t count) {
    if (dtype == HR_FLOAT16) {
        for (size_t i = 0; i < count; i++) target[i] = from_half(source[i]);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        target[i] = (single){.bits = (uint32_t)source[i] << BFLOAT_LOST_BITS}.value;
    }
}

void hr_elements_narrow(hr_dtype dtype, uint16_t *target, const float *source, size_t count) {
    if (dtype == HR_FLOAT16) {
        for (size_t i = 0; i < count; i++) target[i] = to_half(source[i]);
    } else {
        for (size_t i = 0; i < count; i++) target[i] = to_bfloat(source[i]);
    }
}

void hr_elements_divide(hr_dtype dtype, void *elements, size_t count, int divisor) {
    if (dtype == HR_FLOAT32) {
        for (size_t i = 0; i < count; i++) ((float *)elements)[i] /= (float)divisor;
    } else {
        for (size_t i = 0; i < count; i++) ((double *)elements)[i] /= divisor;
    }
}

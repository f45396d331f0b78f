// For kernel authors: macros with which one source file compiles as C, CUDA, HIP and OpenCL C.
//
//     HR_KERNEL(saxpy, HR_INOUT(float, y, items), HR_IN(float, x, items), HR_F32(a)) {
//         HR_FOR(i) y[i] += a * x[i];
//     }
//
//     HR_GROUP_KERNEL(row_sums, HR_OUT(float, sums, items), HR_IN(float, x, items * width),
//                     HR_I32(width)) {
//         HR_FOR_GROUP(row) {
//             float sum;
//             HR_SUM(sum, j, width, x[row * width + j]);
//             if (HR_LEADER) sums[row] = sum;
//         }
//     }
//
// HR_KERNEL(name, parameters...)        Each item of the range is one GPU thread's work.
//   HR_FOR(i)                           Loops over this thread's items, which must be independent.
// HR_GROUP_KERNEL(name, parameters...)  Each item is shared by a group of lanes: a block of threads
//                                       on a GPU, and one thread's vector registers on a CPU.
//   HR_FOR_GROUP(i)                     Loops over this group's items.
//   HR_FOR_LANES(j, n)                  Shares [0, n) among the lanes, neighbour by neighbour.
//   HR_SUM(result, j, n, expression)    Gives every lane the float sum, or the greatest, of the
//   HR_MAX(result, j, n, expression)    expression over j in [0, n).
//   HR_SUM_I32(result, j, n, expression)  The sum as an int32_t, or an int64_t. It wraps around.
//   HR_SUM_I64(result, j, n, expression)
//   HR_SUM_N(sums, k, j, n, expression) Sets each sums[k] of a float array, in one pass over j, so
//                                       that what the terms share is read once.
//   HR_ARGMAX(index, greatest, j, n, expression)  As HR_MAX, with the first j that gives it. That
//                                       is -1 if every term is a NaN, or there is none.
//   HR_BARRIER()                        Shows each lane what the others have written.
//   HR_LEADER                           True in one lane.
// All of a group's lanes must reach a reduction or a barrier together. Each of these macros
// compiles only in the body of its own kind of kernel, and so not in a helper. Inside HR_FOR and
// HR_FOR_GROUP, `continue`, `break` and `return` each leave just the present item.
//
// A kernel has 1 to 16 parameters: buffers HR_IN, HR_OUT and HR_INOUT(type, name, extent), and
// numbers HR_I32, HR_I64, HR_U32, HR_U64, HR_F32 and HR_F64(name). An extent is how many elements
// the kernel may touch, and a launch that gives it fewer is refused. It may be left out. It is made
// of whole numbers, `items`, integer parameters, + - * / and parentheses, and macros for those. A
// last word `bytes` makes it count bytes, which it must for a type such as a struct.
//
// HR_IN_TABLE, HR_OUT_TABLE and HR_INOUT_TABLE(type, name, extent) take a table of buffers, as an
// array of pointers. The extent counts its members. See hr_buffer_create_table.
//
// Among a group kernel's parameters, HR_SHARED(type, name, count) declares an array of constant
// size that a group's lanes share. It takes no argument, and is undefined at the start of an item.
//
// hr_f16 and hr_bf16 are the 16-bit floats. They have no arithmetic: use hr_f16_to_float and
// hr_f16_from_float, which rounds to nearest even, or the same for hr_bf16.
//
// hr_fast_expf(x) is expf to 3 parts in 10^7, or 0 below -86. A CPU can vectorise a loop over it.
//
// Inside a kernel:
//   HR_ITEMS            The size of the whole range.
//   HR_FAIL("literal")  Fails the launch, and returns. OpenCL lets no lane miss a barrier, so there
//                       a group's lanes must fail together if one, or a reduction, is still to
//                       come.
// A helper is declared HR_FUNCTION, a pointer into a buffer HR_GLOBAL, and one into a shared array
// HR_LOCAL. The fixed-width integers and their limits (INT32_MAX...), INFINITY, NAN and the usual
// float functions (expf, sqrtf, tanhf...) exist everywhere.
#ifndef HEADRACE_KERNEL_H
#define HEADRACE_KERNEL_H

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and names

// The most lanes in a group, where the device has real ones.
#define HR_GROUP_LANES 128

#define HR_IN(type, ...) HR_BUFFER_(in, const type, type, __VA_ARGS__)
#define HR_OUT(type, ...) HR_BUFFER_(out, type, type, __VA_ARGS__)
#define HR_INOUT(type, ...) HR_BUFFER_(inout, type, type, __VA_ARGS__)
#define HR_IN_TABLE(type, ...) HR_BUFFER_(in_table, const type HR_ENTRY_, type, __VA_ARGS__)
#define HR_OUT_TABLE(type, ...) HR_BUFFER_(out_table, type HR_ENTRY_, type, __VA_ARGS__)
#define HR_INOUT_TABLE(type, ...) HR_BUFFER_(inout_table, type HR_ENTRY_, type, __VA_ARGS__)
#define HR_I32(name) (NUMBER, i32, int32_t, , name, #name)
#define HR_I64(name) (NUMBER, i64, int64_t, , name, #name)
#define HR_U32(name) (NUMBER, u32, uint32_t, , name, #name)
#define HR_U64(name) (NUMBER, u64, uint64_t, , name, #name)
#define HR_F32(name) (NUMBER, f32, float, , name, #name)
#define HR_F64(name) (NUMBER, f64, double, , name, #name)
#define HR_SHARED(type, name, count) (SHARED, , type, , name, count)

// Names are quoted and pasted here, before anything can expand them: OpenCL compilers define
// macros called `step`, `dot` and so on.
#define HR_KERNEL(name, ...) \
    HR_DEFINE_(hr_entry_##name, hr_body_##name, hr_signature_##name, #name, 0, \
               "items:", hr_only_inside_HR_KERNEL, __VA_ARGS__)
#define HR_GROUP_KERNEL(name, ...) \
    HR_DEFINE_(hr_entry_##name, hr_body_##name, hr_signature_##name, #name, 1, \
               "groups:", hr_only_inside_HR_GROUP_KERNEL, __VA_ARGS__)

#define HR_SUM(result, j, n, expression) \
    HR_REDUCE_ONE_(HR_REQUIRE_FLOAT_(result), result, f32, j, n, expression, 0.0f, HR_PLUS_)
#define HR_MAX(result, j, n, expression) \
    HR_REDUCE_ONE_(HR_REQUIRE_FLOAT_(result), result, f32, j, n, expression, -INFINITY, HR_GREATER_)
#define HR_SUM_I32(result, j, n, expression) \
    HR_REDUCE_ONE_(HR_REQUIRE_INTEGER_(result, 4), result, i32, j, n, HR_WHOLE_(expression), 0, \
                   HR_PLUS_32_)
#define HR_SUM_I64(result, j, n, expression) \
    HR_REDUCE_ONE_(HR_REQUIRE_INTEGER_(result, 8), result, i64, j, n, HR_WHOLE_(expression), 0, \
                   HR_PLUS_64_)

#define HR_SUM_N(sums, k, j, n, expression) \
    do { \
        HR_REQUIRE_FLOAT_((sums)[0]); \
        HR_REQUIRE_(hr_sums_must_be_an_array, HR_IS_ARRAY_(sums)); \
        enum { hr_count_ = sizeof(sums) / sizeof(float) }; \
        float hr_all_[hr_count_]; \
        HR_REDUCE_(f32, k, j, n, expression, 0.0f, HR_PLUS_); \
        HR_FOR_SUMS_(hr_s_)(sums)[hr_s_] = hr_all_[hr_s_]; \
    } while (0)

// Each lane finds its own first, and then the group the greatest, and the first that has it.
#define HR_ARGMAX(index, greatest, j, n, expression) \
    do { \
        HR_REQUIRE_FLOAT_(greatest); \
        HR_REQUIRE_INTEGER_(index, 4); \
        enum { hr_count_ = 1 }; \
        float hr_best_ = -INFINITY, hr_most_[1]; \
        int64_t hr_where_[1] = {INT64_MAX}; \
        HR_SEARCH_(j, n, expression); \
        hr_most_[0] = hr_best_; \
        HR_ACROSS_(hr_most_, f32, HR_GREATER_); \
        if (hr_best_ != hr_most_[0]) hr_where_[0] = INT64_MAX; \
        HR_ACROSS_(hr_where_, i64, HR_LESSER_); \
        (greatest) = hr_most_[0]; \
        (index) = hr_where_[0] == INT64_MAX ? -1 : hr_where_[0]; \
    } while (0)

// Names that end in an underscore are this header's own, and so are the files in kernel/.
#define HR_IN_KERNEL_H_

#if defined(__CUDACC__) || defined(__HIPCC_RTC__)
#define HR_IS_GPU_
#endif
#if defined(__CUDACC_RTC__) || defined(__HIPCC_RTC__) || defined(__OPENCL_C_VERSION__)
#define HR_LACKS_LIBC_
#endif

#include "kernel/parameters.h"
#include "kernel/reductions.h"

// Where a launch on a device leaves its failure for the host. It starts as zeros, and whichever
// thread first sets `is_taken` writes the text, and then `launch`.
struct hr_failure_record_ {
    unsigned long launch;  // the number of the command that failed
    unsigned long running; // stands in for the number of a launch that was given 0, as in a graph
    unsigned is_taken;
    char kernel_name[108], cause[384];
};

#ifndef HR_LACKS_LIBC_
#include <math.h>
#include <stdint.h>

// One argument, as a kernel function or a native call gets it: read the member that the
// parameter's kind names. A buffer is an `address`, and a `pointer` where the host can touch it.
typedef union hr_value {
    uint64_t address;
    void *pointer;
    int32_t i32;
    int64_t i64;
    uint32_t u32;
    uint64_t u64;
    float f32;
    double f64;
} hr_value;

// One call's share of a launch: [begin, end) of [0, items). The library may append fields.
typedef struct hr_tile {
    int64_t begin, end, items;
    const char *failure; // set it, to text that outlives the launch, to fail
} hr_tile;
#elif !defined(INT32_MAX)
#define INT8_MAX 127
#define INT16_MAX 32767
#define INT32_MAX 2147483647
#define INT64_MAX 9223372036854775807L
#define INT8_MIN (-INT8_MAX - 1)
#define INT16_MIN (-INT16_MAX - 1)
#define INT32_MIN (-INT32_MAX - 1)
#define INT64_MIN (-INT64_MAX - 1)
#define UINT8_MAX 255
#define UINT16_MAX 65535
#define UINT32_MAX 4294967295U
#define UINT64_MAX 18446744073709551615UL
#endif

#if defined(HR_IS_GPU_)
#include "kernel/gpu.h"
#elif defined(__OPENCL_C_VERSION__)
#include "kernel/opencl.h"
#else
#include "kernel/c.h"

// Describes a kernel that is compiled into the program itself, for hr_kernel_create.
#define HR_KERNEL_DESC(kernel) \
    { \
        .struct_size = sizeof(hr_kernel_desc), .name = #kernel, \
        .signature = hr_signature_##kernel, .function = hr_entry_##kernel \
    }
#endif

#if defined(HR_IS_GPU_) || defined(__OPENCL_C_VERSION__)
#include "kernel/device.h"
#endif
#undef HR_IN_KERNEL_H_

// ---- 16-bit floats ----
// The conversions have no branches, so that a loop over them can use vector registers. They are
// exact even where subnormal floats are flushed to zero.

typedef struct hr_f16 {
    uint16_t bits;
} hr_f16;

typedef struct hr_bf16 {
    uint16_t bits;
} hr_bf16;

union hr_word_ {
    uint32_t bits;
    float value;
};

HR_FUNCTION float hr_float_of_(uint32_t bits) {
    union hr_word_ word = {bits};
    return word.value;
}

HR_FUNCTION uint32_t hr_bits_of_(float value) {
    union hr_word_ word;
    word.value = value;
    return word.bits;
}

// Drops the last `count` bits, and rounds to nearest even.
HR_FUNCTION uint32_t hr_round_off_(uint32_t bits, uint32_t count) {
    return (bits + (1U << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

HR_FUNCTION float hr_bf16_to_float(hr_bf16 x) { return hr_float_of_((uint32_t)x.bits << 16); }

HR_FUNCTION hr_bf16 hr_bf16_from_float(float x) {
    const uint32_t bits = hr_bits_of_(x);
    const int is_nan = (bits & 0x7fffffff) > 0x7f800000;
    const hr_bf16 result = {(uint16_t)(is_nan ? bits >> 16 | 0x40 : hr_round_off_(bits, 16))};
    return result;
}

// The exponents' biases differ by 112. A subnormal that is read as normal gains a leading 1, and
// taking that off gives the lesser result for subnormals alone.
HR_FUNCTION float hr_f16_to_float(hr_f16 x) {
#if defined(__CUDA_ARCH__) && defined(__CUDACC_VER_MAJOR__)
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(x.bits));
    return value;
#else
    const int32_t wide = (int16_t)x.bits, size = (wide & 0x7fff) << 13;
    const float normal =
        hr_float_of_((uint32_t)(size + (size < 0x7c00 << 13 ? 112 << 23 : 224 << 23)));
    const float subnormal = 2 * normal - 1.0f / 16384;
    return hr_float_of_(((uint32_t)wide & 0x80000000U) |
                        hr_bits_of_(subnormal < normal ? subnormal : normal));
#endif
}

// Floats from 0.5 up are 2^-24 apart, so adding that rounds a subnormal.
HR_FUNCTION hr_f16 hr_f16_from_float(float x) {
    const uint32_t bits = hr_bits_of_(x), size = bits & 0x7fffffff;
    const uint32_t subnormal = hr_bits_of_(hr_float_of_(size) + 0.5f) - hr_bits_of_(0.5f);
    const uint32_t normal = hr_round_off_(size - (112U << 23), 13);
    const uint32_t finite = size < 113U << 23 ? subnormal : normal < 0x7c00 ? normal : 0x7c00;
    const hr_f16 result = {
        (uint16_t)((bits >> 16 & 0x8000) | (size > 0x7f800000 ? 0x7e00 : finite))};
    return result;
}

// ---- The exponential ----

// A power of two, times a series for the remainder. Adding 1.5 * 2^23 leaves a float's nearest
// whole number in its low bits, and log 2 is in two parts, of which the first has an exact product.
HR_FUNCTION float hr_fast_expf(float x) {
    const float y = x > 89.0f ? 89.0f : x, shift = 12582912.0f;
    const uint32_t whole = hr_bits_of_(y * 1.44269504f + shift) - hr_bits_of_(shift);
    const float n = (float)(int32_t)whole, r = y - n * 0.693359375f + n * 2.12194440e-4f;
    const float tail = 1.0f / 12 + r * (1.0f / 60 + r * (1.0f / 360));
    const float twice = 2.0f + r * (2.0f + r * (1.0f + r * (1.0f / 3 + r * tail)));
    const float result = twice * hr_float_of_((whole + 126) << 23);
    return x < -86.0f ? 0.0f : result;
}

// NOLINTEND(bugprone-macro-parentheses)
#endif

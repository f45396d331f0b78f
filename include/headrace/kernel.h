// For kernel authors: macros with which one source file compiles as C, CUDA C++ and OpenCL C.
//
//     HR_KERNEL(saxpy, HR_INOUT(float, y), HR_IN(float, x), HR_F32(a)) {
//         HR_FOR(i) y[i] += a * x[i];
//     }
//
//     HR_GROUP_KERNEL(row_sums, HR_OUT(float, sums), HR_IN(float, x), HR_I32(width)) {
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
//   HR_BARRIER()                        Shows each lane what the others have written.
//   HR_LEADER                           True in one lane.
// All of a group's lanes must reach HR_SUM, HR_MAX and HR_BARRIER together.
//
// A kernel has 1 to 16 parameters: buffers HR_IN, HR_OUT and HR_INOUT(type, name), and numbers
// HR_I32, HR_I64, HR_U32, HR_U64, HR_F32 and HR_F64(name). Inside it:
//   HR_ITEMS            The size of the whole range.
//   HR_FAIL("literal")  Fails the launch. On a GPU that loses the device; OpenCL has no way to
//                       fail, and only returns.
// A helper is declared HR_FUNCTION, and a pointer into a buffer HR_GLOBAL. The fixed-width
// integers, INFINITY and the usual float functions (expf, sqrtf, tanhf...) exist everywhere.
#ifndef HEADRACE_KERNEL_H
#define HEADRACE_KERNEL_H

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and names

// Lanes in a group, where the device has real ones.
#define HR_GROUP_LANES 128

#define HR_IN(type, name) (BUFFER, in, const type, type, name)
#define HR_OUT(type, name) (BUFFER, out, type, type, name)
#define HR_INOUT(type, name) (BUFFER, inout, type, type, name)
#define HR_I32(name) (NUMBER, i32, int32_t, , name)
#define HR_I64(name) (NUMBER, i64, int64_t, , name)
#define HR_U32(name) (NUMBER, u32, uint32_t, , name)
#define HR_U64(name) (NUMBER, u64, uint64_t, , name)
#define HR_F32(name) (NUMBER, f32, float, , name)
#define HR_F64(name) (NUMBER, f64, double, , name)

#define HR_KERNEL(name, ...) HR_DEFINE_(name, "items:", __VA_ARGS__)
#define HR_GROUP_KERNEL(name, ...) HR_DEFINE_(name, "groups:", __VA_ARGS__)

#define HR_SUM(result, j, n, expression) HR_REDUCE_(result, j, n, expression, 0.0f, sum)
#define HR_MAX(result, j, n, expression) HR_REDUCE_(result, j, n, expression, -INFINITY, max)

// Names that end in an underscore are this header's own.

#define HR_COMBINE_sum_(a, b) ((a) + (b))
#define HR_COMBINE_max_(a, b) ((a) > (b) ? (a) : (b))

// HR_EACH_(M, p...) calls M(index, class, kind, type, element, name) for each parameter.
// clang-format off
#define HR_OPEN_(...) __VA_ARGS__
#define HR_CALL_(M, ...) M(__VA_ARGS__)
#define HR_EACH_1_(M, i, p) HR_CALL_(M, i, HR_OPEN_ p)
#define HR_EACH_2_(M, i, p, ...) HR_EACH_1_(M, i, p) HR_EACH_1_(M, i + 1, __VA_ARGS__)
#define HR_EACH_3_(M, i, p, ...) HR_EACH_1_(M, i, p) HR_EACH_2_(M, i + 1, __VA_ARGS__)
#define HR_EACH_4_(M, i, p, ...) HR_EACH_1_(M, i, p) HR_EACH_3_(M, i + 1, __VA_ARGS__)
#define HR_EACH_5_(M, i, p, ...) HR_EACH_1_(M, i, p) HR_EACH_4_(M, i + 1, __VA_ARGS__)
#define HR_EACH_6_(M, i, p, ...) HR_EACH_1_(M, i, p) HR_EACH_5_(M, i + 1, __VA_ARGS__)
#define HR_EACH_7_(M, i, p, ...) HR_EACH_1_(M, i, p) HR_EACH_6_(M, i + 1, __VA_ARGS__)
#define HR_EACH_8_(M, i, p, ...) HR_EACH_1_(M, i, p) HR_EACH_7_(M, i + 1, __VA_ARGS__)
#define HR_EACH_9_(M, i, p, ...) HR_EACH_1_(M, i, p) HR_EACH_8_(M, i + 1, __VA_ARGS__)
#define HR_EACH_10_(M, i, p, ...) HR_EACH_1_(M, i, p) HR_EACH_9_(M, i + 1, __VA_ARGS__)
#define HR_EACH_11_(M, i, p, ...) HR_EACH_1_(M, i, p) HR_EACH_10_(M, i + 1, __VA_ARGS__)
#define HR_EACH_12_(M, i, p, ...) HR_EACH_1_(M, i, p) HR_EACH_11_(M, i + 1, __VA_ARGS__)
#define HR_EACH_13_(M, i, p, ...) HR_EACH_1_(M, i, p) HR_EACH_12_(M, i + 1, __VA_ARGS__)
#define HR_EACH_14_(M, i, p, ...) HR_EACH_1_(M, i, p) HR_EACH_13_(M, i + 1, __VA_ARGS__)
#define HR_EACH_15_(M, i, p, ...) HR_EACH_1_(M, i, p) HR_EACH_14_(M, i + 1, __VA_ARGS__)
#define HR_EACH_16_(M, i, p, ...) HR_EACH_1_(M, i, p) HR_EACH_15_(M, i + 1, __VA_ARGS__)
#define HR_PICK_(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, count, ...) HR_EACH_##count##_
#define HR_EACH_(M, ...) \
    HR_PICK_(__VA_ARGS__, 16, 15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0) \
    (M, 0, __VA_ARGS__)
// clang-format on

#define HR_DECLARE_(i, class, kind, type, element, name) , HR_TYPE_##class##_(type) name
#define HR_TYPE_BUFFER_(type) HR_GLOBAL type *
#define HR_TYPE_NUMBER_(type) type

// A signature reads "items:, inout float y, f32  a".
#define HR_DESCRIBE_(i, class, kind, type, element, name) ", " #kind " " #element " " #name
#define HR_SIGNATURE_(style, ...) style HR_EACH_(HR_DESCRIBE_, __VA_ARGS__)

#if !defined(__CUDACC_RTC__) && !defined(__OPENCL_VERSION__)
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
#endif

#if !defined(__CUDACC__) && !defined(__OPENCL_VERSION__)
// ---- C ----
// A kernel is the function hr_entry_<name>, described by the string hr_signature_<name>.

// Describes a kernel that is compiled into the program itself, for hr_kernel_create.
#define HR_KERNEL_DESC(kernel) \
    { \
        .struct_size = sizeof(hr_kernel_desc), .name = #kernel, \
        .signature = hr_signature_##kernel, .function = hr_entry_##kernel \
    }

#ifdef __cplusplus
#define HR_EXTERN_ extern "C" __attribute__((visibility("default")))
#else
#define HR_EXTERN_ extern __attribute__((visibility("default")))
#endif

#if defined(__GNUC__) && !defined(__clang__)
#define HR_INDEPENDENT_ _Pragma("GCC ivdep")
#else
#define HR_INDEPENDENT_
#endif

#define HR_GLOBAL
#define HR_FUNCTION static inline
#define HR_ITEMS (hr_tile_->items)
#define HR_LEADER 1
#define HR_BARRIER() ((void)0)
#define HR_FOR(i) HR_INDEPENDENT_ HR_FOR_GROUP (i)
#define HR_FOR_GROUP(i) for (int64_t i = hr_tile_->begin, hr_end_ = hr_tile_->end; i < hr_end_; i++)
#define HR_FOR_LANES(j, n) HR_INDEPENDENT_ for (int64_t j = 0; j < (n); j++)
#define HR_FAIL(literal) \
    do { \
        hr_tile_->failure = "" literal; \
        return; \
    } while (0)

// Separate partial results let the compiler use several vector registers without being allowed
// to reorder arithmetic, so the order of a sum is the same on every CPU.
#define HR_PARTS_ 32
#define HR_FOLD_(half, op) \
    for (int hr_k_ = 0; hr_k_ < (half); hr_k_++) \
    hr_part_[hr_k_] = HR_COMBINE_##op##_(hr_part_[hr_k_], hr_part_[hr_k_ + (half)])
#define HR_REDUCE_(result, j, n, expression, identity, op) \
    do { \
        const int64_t hr_n_ = (n), hr_whole_ = hr_n_ - hr_n_ % HR_PARTS_; \
        float hr_part_[HR_PARTS_], hr_rest_ = identity; \
        for (int hr_k_ = 0; hr_k_ < HR_PARTS_; hr_k_++) hr_part_[hr_k_] = identity; \
        for (int64_t hr_at_ = 0; hr_at_ < hr_whole_; hr_at_ += HR_PARTS_) { \
            for (int hr_k_ = 0; hr_k_ < HR_PARTS_; hr_k_++) { \
                const int64_t j = hr_at_ + hr_k_; \
                const float hr_term_ = (expression); \
                hr_part_[hr_k_] = HR_COMBINE_##op##_(hr_part_[hr_k_], hr_term_); \
            } \
        } \
        for (int64_t j = hr_whole_; j < hr_n_; j++) { \
            const float hr_term_ = (expression); \
            hr_rest_ = HR_COMBINE_##op##_(hr_rest_, hr_term_); \
        } \
        HR_FOLD_(16, op); \
        HR_FOLD_(8, op); \
        HR_FOLD_(4, op); \
        HR_FOLD_(2, op); \
        HR_FOLD_(1, op); \
        (result) = HR_COMBINE_##op##_(hr_part_[0], hr_rest_); \
    } while (0)

#define HR_PASS_(i, class, kind, type, element, name) , HR_PASS_##class##_(i, kind, type)
#define HR_PASS_BUFFER_(i, kind, type) (type *)hr_arguments_[i].pointer
#define HR_PASS_NUMBER_(i, kind, type) hr_arguments_[i].kind

#define HR_DEFINE_(name, style, ...) \
    static inline void hr_body_##name(hr_tile *hr_tile_ HR_EACH_(HR_DECLARE_, __VA_ARGS__)); \
    HR_EXTERN_ const char hr_signature_##name[]; \
    HR_EXTERN_ void hr_entry_##name(const hr_value *hr_arguments_, hr_tile *hr_tile_); \
    const char hr_signature_##name[] = HR_SIGNATURE_(style, __VA_ARGS__); \
    void hr_entry_##name(const hr_value *hr_arguments_, hr_tile *hr_tile_) { \
        hr_body_##name(hr_tile_ HR_EACH_(HR_PASS_, __VA_ARGS__)); \
    } \
    static inline void hr_body_##name(__attribute__((unused)) \
                                      hr_tile *hr_tile_ HR_EACH_(HR_DECLARE_, __VA_ARGS__))
#endif

#if defined(__CUDACC__)
// ---- CUDA C++ ----
// A kernel is the function hr_entry_<name>, described by the device variable hr_signature_<name>.
// Its first parameter is the size of the range. It strides over that range, so any number of
// blocks will do; a block has HR_GROUP_LANES threads.

#ifdef __CUDACC_RTC__
typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long int64_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned int uint32_t;
typedef unsigned long uint64_t;
#define INFINITY __int_as_float(0x7f800000)
#endif

#define HR_GLOBAL
#define HR_FUNCTION static __device__ inline
#define HR_ITEMS hr_items_
#define HR_LEADER (threadIdx.x == 0)
#define HR_BARRIER() __syncthreads()
#define HR_FOR(i) \
    for (int64_t i = (int64_t)blockIdx.x * HR_GROUP_LANES + threadIdx.x; i < hr_items_; \
         i += (int64_t)gridDim.x * HR_GROUP_LANES)
#define HR_FOR_GROUP(i) for (int64_t i = blockIdx.x; i < hr_items_; i += gridDim.x)
#define HR_FOR_LANES(j, n) for (int64_t j = threadIdx.x; j < (n); j += HR_GROUP_LANES)
#define HR_FAIL(literal) \
    do { \
        (void)sizeof("" literal); \
        __trap(); \
    } while (0)

// Shuffles within each warp, then the warps' results through shared memory. The second barrier
// lets the next reduction reuse that memory.
#define HR_WARP_ 32
#define HR_REDUCE_(result, j, n, expression, identity, op) \
    do { \
        __shared__ float hr_warps_[HR_GROUP_LANES / HR_WARP_]; \
        float hr_part_ = identity; \
        HR_FOR_LANES (j, n) { \
            const float hr_term_ = (expression); \
            hr_part_ = HR_COMBINE_##op##_(hr_part_, hr_term_); \
        } \
        for (int hr_k_ = HR_WARP_ / 2; hr_k_ > 0; hr_k_ /= 2) { \
            const float hr_term_ = __shfl_down_sync(0xffffffffU, hr_part_, hr_k_); \
            hr_part_ = HR_COMBINE_##op##_(hr_part_, hr_term_); \
        } \
        if (threadIdx.x % HR_WARP_ == 0) hr_warps_[threadIdx.x / HR_WARP_] = hr_part_; \
        __syncthreads(); \
        hr_part_ = hr_warps_[0]; \
        for (int hr_k_ = 1; hr_k_ < HR_GROUP_LANES / HR_WARP_; hr_k_++) \
            hr_part_ = HR_COMBINE_##op##_(hr_part_, hr_warps_[hr_k_]); \
        __syncthreads(); \
        (result) = hr_part_; \
    } while (0)

#define HR_DEFINE_(name, style, ...) \
    extern "C" { \
    __device__ char hr_signature_##name[] = HR_SIGNATURE_(style, __VA_ARGS__); \
    } \
    extern "C" __global__ void __launch_bounds__(HR_GROUP_LANES) \
        hr_entry_##name(const int64_t hr_items_ HR_EACH_(HR_DECLARE_, __VA_ARGS__))
#endif

// NOLINTEND(bugprone-macro-parentheses)
#endif

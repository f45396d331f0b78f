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

// Names that end in an underscore are this header's own.

#if defined(__CUDACC__) || defined(__HIPCC_RTC__)
#define HR_IS_GPU_
#endif
#if defined(__CUDACC_RTC__) || defined(__HIPCC_RTC__) || defined(__OPENCL_C_VERSION__)
#define HR_LACKS_LIBC_
#endif

#if defined(HR_IS_GPU_) || defined(__OPENCL_C_VERSION__) || defined(__clang__)
#define HR_INDEPENDENT_
#define HR_UNROLLED_ _Pragma("unroll")
#define HR_VECTOR_
#else
#define HR_INDEPENDENT_ _Pragma("GCC ivdep")
#define HR_UNROLLED_ _Pragma("GCC unroll 32")
#define HR_VECTOR_ _Pragma("GCC unroll 4")
#endif

#define HR_ENTRY_ *const HR_GLOBAL
#define HR_THIRD_(a, b, c, ...) c
#define HR_BUFFER_(kind, type, element, ...) \
    HR_THIRD_(__VA_ARGS__, HR_WITH_EXTENT_, HR_WITHOUT_EXTENT_, 0)(kind, type, element, __VA_ARGS__)
#define HR_WITHOUT_EXTENT_(kind, type, element, name) (BUFFER, kind, type, element, name, #name)
#define HR_WITH_EXTENT_(kind, type, element, name, extent) \
    (BUFFER, kind, type, element, name, #name "[" #extent "]")

// A kernel's body has a parameter by one of these names, so a macro in the wrong place fails to
// compile, and the compiler's message says where it belongs.
#define HR_IF_ITEMS_(value) ((void)hr_only_inside_HR_KERNEL, (value))
#define HR_IF_GROUPS_(value) ((void)hr_only_inside_HR_GROUP_KERNEL, (value))

#define HR_TYPE_f32_ float
#define HR_TYPE_i32_ int32_t
#define HR_TYPE_i64_ int64_t
#define HR_PLUS_(a, b) ((a) + (b))
#define HR_PLUS_32_(a, b) (int32_t)((uint32_t)(a) + (uint32_t)(b))
#define HR_PLUS_64_(a, b) (int64_t)((uint64_t)(a) + (uint64_t)(b))
#define HR_GREATER_(a, b) ((b) > (a) ? (b) : (a)) // so a NaN term never gets in
#define HR_LESSER_(a, b) ((b) < (a) ? (b) : (a))

// Other types would lose digits in silence. Adding a long widens all integers, and no float.
#define HR_REQUIRE_(name, condition) \
    typedef char name[(condition) ? 1 : -1]; \
    (void)sizeof(name)
#define HR_REQUIRE_FLOAT_(result) \
    HR_REQUIRE_(hr_result_must_be_a_float, sizeof((result) + 0L) == sizeof(float))
#define HR_REQUIRE_INTEGER_(result, size) \
    HR_REQUIRE_(hr_result_must_be_a_wide_enough_integer, \
                sizeof(HR_WHOLE_(result)) && sizeof(result) >= size)
#define HR_WHOLE_(value) ((value) | 0)
#ifdef __cplusplus
extern "C++" {
template <class Type> struct hr_is_array_ {
    enum { value = 0 };
};
template <class Type, unsigned long count> struct hr_is_array_<Type[count]> {
    enum { value = 1 };
};
}
#define HR_IS_ARRAY_(sums) hr_is_array_<decltype(sums)>::value
#else
#define HR_IS_ARRAY_(sums) !__builtin_types_compatible_p(__typeof__(sums), __typeof__(&(sums)[0]))
#endif

// A reduction makes `hr_count_` results in `hr_all_`. Each language defines HR_REDUCE_ and
// HR_SEARCH_ from the loops below, and HR_ACROSS_, which combines an array over a group's lanes.
#define HR_REDUCE_ONE_(check, result, kind, j, n, expression, identity, op) \
    do { \
        check; \
        enum { hr_count_ = 1 }; \
        HR_TYPE_##kind##_ hr_all_[1]; \
        HR_REDUCE_(kind, hr_only_, j, n, expression, identity, op); \
        (result) = hr_all_[0]; \
    } while (0)
#define HR_FOR_SUMS_(k) HR_UNROLLED_ for (int k = 0; k < hr_count_; k++)

// One lane's share, where a group has many.
#define HR_REDUCE_SHARE_(kind, k, j, n, expression, identity, op) \
    HR_FOR_SUMS_(k) hr_all_[k] = identity; \
    HR_FOR_LANES (j, n) HR_FOR_SUMS_(k) { \
            const HR_TYPE_##kind##_ hr_term_ = (expression); \
            hr_all_[k] = op(hr_all_[k], hr_term_); \
        }
#define HR_CONSIDER_(term, j) \
    if (term > hr_best_ || (term == hr_best_ && hr_where_[0] == INT64_MAX)) \
    hr_best_ = term, hr_where_[0] = j
#define HR_SEARCH_SHARE_(j, n, expression) \
    HR_FOR_LANES (j, n) { \
        const float hr_term_ = (expression); \
        HR_CONSIDER_(hr_term_, j); \
    }

// All of it, where a group is one thread of a CPU.
//
// Separate partial results let the compiler use several vector registers without being allowed
// to reorder arithmetic, so the order of a sum is the same on every CPU. The more sums there are,
// the fewer parts each has, so that all stay in registers. The terms have a loop of their own, or
// GCC would unroll and jam the loops, and spill the parts. The first loop is unrolled, or it would
// become a string instruction, which holds up the reads behind it.
#define HR_STEP_ (hr_count_ <= 2 ? 32 : 16)
#define HR_PARTS_ (hr_count_ <= 2 ? 32 : hr_count_ <= 4 ? 16 : 8)
#define HR_FOLD_(part, half, op) \
    for (int hr_l_ = 0; hr_l_ < (half) * (half < HR_PARTS_); hr_l_++) \
    part[hr_l_] = op(part[hr_l_], part[hr_l_ + (half)])
#define HR_REDUCE_ALONE_(kind, k, j, n, expression, identity, op) \
    const int64_t hr_n_ = HR_IF_GROUPS_(n), hr_whole_ = hr_n_ - hr_n_ % HR_STEP_; \
    HR_TYPE_##kind##_ hr_part_[hr_count_][HR_PARTS_]; \
    HR_FOR_SUMS_(k) { \
        HR_UNROLLED_ for (int hr_l_ = 0; hr_l_ < HR_PARTS_; hr_l_++) hr_part_[k][hr_l_] = \
            identity; \
        hr_all_[k] = identity; \
    } \
    for (int64_t hr_at_ = 0; hr_at_ < hr_whole_; hr_at_ += HR_STEP_) { \
        HR_TYPE_##kind##_ hr_terms_[hr_count_][HR_STEP_]; \
        HR_VECTOR_ for (int hr_l_ = 0; hr_l_ < HR_STEP_; hr_l_++) { \
            const int64_t j = hr_at_ + hr_l_; \
            HR_FOR_SUMS_(k) hr_terms_[k][hr_l_] = (expression); \
        } \
        HR_UNROLLED_ for (int hr_from_ = 0; hr_from_ < HR_STEP_; hr_from_ += HR_PARTS_) \
            HR_VECTOR_ for (int hr_l_ = 0; hr_l_ < HR_PARTS_; hr_l_++) HR_FOR_SUMS_(k) \
                hr_part_[k][hr_l_] = op(hr_part_[k][hr_l_], hr_terms_[k][hr_from_ + hr_l_]); \
    } \
    for (int64_t j = hr_whole_; j < hr_n_; j++) HR_FOR_SUMS_(k) { \
            const HR_TYPE_##kind##_ hr_term_ = (expression); \
            hr_all_[k] = op(hr_all_[k], hr_term_); \
        } \
    HR_FOR_SUMS_(k) { \
        HR_FOLD_(hr_part_[k], 16, op); \
        HR_FOLD_(hr_part_[k], 8, op); \
        HR_FOLD_(hr_part_[k], 4, op); \
        HR_FOLD_(hr_part_[k], 2, op); \
        HR_FOLD_(hr_part_[k], 1, op); \
        hr_all_[k] = op(hr_part_[k][0], hr_all_[k]); \
    }

// A run of terms is searched only if one of them may be the greatest so far.
#define HR_RUN_ 64
#define HR_SEARCH_ALONE_(j, n, expression) \
    for (int64_t hr_at_ = 0, hr_n_ = HR_IF_GROUPS_(n); hr_at_ < hr_n_; hr_at_ += HR_RUN_) { \
        const int hr_run_ = (int)HR_LESSER_(hr_n_ - hr_at_, HR_RUN_); \
        float hr_terms_[HR_RUN_]; \
        int hr_is_open_ = hr_where_[0] == INT64_MAX; \
        for (int hr_l_ = 0; hr_l_ < hr_run_; hr_l_++) { \
            const int64_t j = hr_at_ + hr_l_; \
            hr_terms_[hr_l_] = (expression); \
            hr_is_open_ |= hr_terms_[hr_l_] > hr_best_; \
        } \
        for (int hr_l_ = 0; hr_is_open_ && hr_l_ < hr_run_; hr_l_++) { \
            HR_CONSIDER_(hr_terms_[hr_l_], hr_at_ + hr_l_); \
        } \
    }

// HR_EACH_(M, p...) calls M(index, class, kind, type, element, name, text) for each parameter.
// The index is among the arguments. The text is its name and any extent, quoted, or else the size
// of a shared array.
// clang-format off
#define HR_OPEN_(...) __VA_ARGS__
#define HR_CALL_(M, ...) M(__VA_ARGS__)
#define HR_TAKES_(class, ...) HR_TAKES_##class##_
#define HR_TAKES_BUFFER_ 1
#define HR_TAKES_NUMBER_ 1
#define HR_TAKES_SHARED_ 0
#define HR_EACH_1_(M, i, p) HR_CALL_(M, i, HR_OPEN_ p)
#define HR_EACH_2_(M, i, p, ...) HR_EACH_1_(M, i, p) HR_EACH_1_(M, i + HR_TAKES_ p, __VA_ARGS__)
#define HR_EACH_3_(M, i, p, ...) HR_EACH_1_(M, i, p) HR_EACH_2_(M, i + HR_TAKES_ p, __VA_ARGS__)
#define HR_EACH_4_(M, i, p, ...) HR_EACH_1_(M, i, p) HR_EACH_3_(M, i + HR_TAKES_ p, __VA_ARGS__)
#define HR_EACH_5_(M, i, p, ...) HR_EACH_1_(M, i, p) HR_EACH_4_(M, i + HR_TAKES_ p, __VA_ARGS__)
#define HR_EACH_6_(M, i, p, ...) HR_EACH_1_(M, i, p) HR_EACH_5_(M, i + HR_TAKES_ p, __VA_ARGS__)
#define HR_EACH_7_(M, i, p, ...) HR_EACH_1_(M, i, p) HR_EACH_6_(M, i + HR_TAKES_ p, __VA_ARGS__)
#define HR_EACH_8_(M, i, p, ...) HR_EACH_1_(M, i, p) HR_EACH_7_(M, i + HR_TAKES_ p, __VA_ARGS__)
#define HR_EACH_9_(M, i, p, ...) HR_EACH_1_(M, i, p) HR_EACH_8_(M, i + HR_TAKES_ p, __VA_ARGS__)
#define HR_EACH_10_(M, i, p, ...) HR_EACH_1_(M, i, p) HR_EACH_9_(M, i + HR_TAKES_ p, __VA_ARGS__)
#define HR_EACH_11_(M, i, p, ...) HR_EACH_1_(M, i, p) HR_EACH_10_(M, i + HR_TAKES_ p, __VA_ARGS__)
#define HR_EACH_12_(M, i, p, ...) HR_EACH_1_(M, i, p) HR_EACH_11_(M, i + HR_TAKES_ p, __VA_ARGS__)
#define HR_EACH_13_(M, i, p, ...) HR_EACH_1_(M, i, p) HR_EACH_12_(M, i + HR_TAKES_ p, __VA_ARGS__)
#define HR_EACH_14_(M, i, p, ...) HR_EACH_1_(M, i, p) HR_EACH_13_(M, i + HR_TAKES_ p, __VA_ARGS__)
#define HR_EACH_15_(M, i, p, ...) HR_EACH_1_(M, i, p) HR_EACH_14_(M, i + HR_TAKES_ p, __VA_ARGS__)
#define HR_EACH_16_(M, i, p, ...) HR_EACH_1_(M, i, p) HR_EACH_15_(M, i + HR_TAKES_ p, __VA_ARGS__)
#define HR_PICK_(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, count, ...) HR_EACH_##count##_
#define HR_EACH_(M, ...) \
    HR_PICK_(__VA_ARGS__, 16, 15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0) \
    (M, 0, __VA_ARGS__)
// clang-format on

#define HR_DECLARE_(i, class, kind, type, element, name, text) , HR_TYPE_##class##_(type) name
#define HR_TYPE_BUFFER_(type) HR_GLOBAL type *
#define HR_TYPE_NUMBER_(type) type
#define HR_TYPE_SHARED_(type) HR_LOCAL type *

// HR_ARGUMENT_<class>_ keeps its text for a parameter that takes an argument.
#define HR_ARGUMENT_BUFFER_(...) __VA_ARGS__
#define HR_ARGUMENT_NUMBER_(...) __VA_ARGS__
#define HR_ARGUMENT_SHARED_(...)

// Shared arrays are declared in the entry function, which is the only place that OpenCL allows.
#define HR_RESERVE_(i, class, kind, type, element, name, text) \
    HR_RESERVE_##class##_(type, name, text)
#define HR_RESERVE_BUFFER_(type, name, count)
#define HR_RESERVE_NUMBER_(type, name, count)
#define HR_RESERVE_SHARED_(type, name, count) \
    enum { hr_size_of_##name = (count) + 0 * sizeof(hr_only_inside_HR_GROUP_KERNEL) }; \
    HR_SHARED_ type name[hr_size_of_##name];

// A signature reads "items:, inout float y[items], f32  a".
#define HR_DESCRIBE_(i, class, kind, type, element, name, text) \
    HR_ARGUMENT_##class##_(", " #kind " " #element " " text)
#define HR_SIGNATURE_(style, ...) style HR_EACH_(HR_DESCRIBE_, __VA_ARGS__)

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

#if !defined(HR_IS_GPU_) && !defined(__OPENCL_C_VERSION__)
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

#define HR_GLOBAL
#define HR_LOCAL
#define HR_SHARED_
#define HR_FUNCTION static inline
#define HR_ITEMS (hr_tile_->items)
#define HR_LEADER HR_IF_GROUPS_(1)
#define HR_BARRIER() ((void)HR_IF_GROUPS_(0))
#define HR_FOR_TILE_(i, first) \
    for (int64_t i = first, hr_end_ = hr_tile_->end; (hr_at_item_->is_inside = i < hr_end_); \
         hr_at_item_->item = ++i)
#define HR_FOR(i) HR_INDEPENDENT_ HR_FOR_TILE_(i, HR_IF_ITEMS_(hr_start_loop_(hr_at_item_)))
#define HR_FOR_GROUP(i) HR_FOR_TILE_(i, HR_IF_GROUPS_(hr_start_loop_(hr_at_item_)))
#define HR_FOR_LANES(j, n) HR_INDEPENDENT_ for (int64_t j = HR_IF_GROUPS_(0); j < (n); j++)
#define HR_FAIL(literal) \
    do { \
        hr_tile_->failure = "" literal; \
        return; \
    } while (0)

// A body that leaves its loop early is called again, for the rest of its tile.
struct hr_cursor_ {
    int64_t first, item;     // of the loop
    int loops;               // started in this call
    int is_inside, has_left; // the latest loop has not ended; an earlier one, of any call, did not
};

static inline int64_t hr_start_loop_(struct hr_cursor_ *at) {
    at->loops++;
    at->has_left |= at->is_inside;
    return at->item = at->first;
}

// After the last item it is called with none, which shows whether it has another loop.
static inline int hr_resumes_(struct hr_cursor_ *at, hr_tile *tile) {
    if (!(at->is_inside || at->has_left) || tile->failure) return 0;
    if (at->loops > 1) {
        tile->failure = "on a CPU, a kernel with several loops over its items can leave an item "
                        "only with `continue`";
    }
    if (at->loops > 1 || !at->is_inside) return 0;
    at->first = at->item + 1;
    at->loops = at->is_inside = 0;
    return at->has_left = 1;
}

#define HR_REDUCE_ HR_REDUCE_ALONE_
#define HR_SEARCH_ HR_SEARCH_ALONE_
#define HR_ACROSS_(values, kind, op)

#define HR_PASS_(i, class, kind, type, element, name, text) \
    , HR_PASS_##class##_(i, kind, type, name)
#define HR_PASS_BUFFER_(i, kind, type, name) (type *)hr_arguments_[i].pointer
#define HR_PASS_NUMBER_(i, kind, type, name) hr_arguments_[i].kind
#define HR_PASS_SHARED_(i, kind, type, name) name

#define HR_BODY_(body, place, ...) \
    static inline void body( \
        __attribute__((unused)) int place, __attribute__((unused)) struct hr_cursor_ *hr_at_item_, \
        __attribute__((unused)) hr_tile *hr_tile_ HR_EACH_(HR_DECLARE_, __VA_ARGS__))
#define HR_DEFINE_(entry, body, signature, text, is_grouped, style, place, ...) \
    HR_BODY_(body, place, __VA_ARGS__); \
    HR_EXTERN_ const char signature[]; \
    HR_EXTERN_ void entry(const hr_value *hr_arguments_, hr_tile *hr_tile_); \
    const char signature[] = HR_SIGNATURE_(style, __VA_ARGS__); \
    void entry(const hr_value *hr_arguments_, hr_tile *hr_tile_) { \
        struct hr_cursor_ hr_at_item_ = {hr_tile_->begin, 0, 0, 0, 0}; \
        enum { place }; \
        HR_EACH_(HR_RESERVE_, __VA_ARGS__) \
        do body(place, &hr_at_item_, hr_tile_ HR_EACH_(HR_PASS_, __VA_ARGS__)); \
        while (hr_resumes_(&hr_at_item_, hr_tile_)); \
    } \
    HR_BODY_(body, place, __VA_ARGS__)
#endif

#ifdef HR_IS_GPU_
// ---- CUDA C++ and HIP C++ ----
// A kernel is the function hr_entry_<name>, described by the device variable hr_signature_<name>.
// Its first parameter is the size of the range, and its last two are a failure record and the
// launch's number. It strides over the range, and calls the body for each item, so any number of
// blocks will do; a block has HR_GROUP_LANES threads.

// A shuffle keeps within HR_WARP_ lanes, so a sum has the same order in AMD's waves of 64.
#define HR_WARP_ 32
#ifdef __CUDACC__
#define HR_LONG_ long
#define HR_SHUFFLE_DOWN_(value, by) __shfl_down_sync(0xffffffffU, value, by)
#else
#define HR_LONG_ long long // as hiprtc may have defined them already
#define HR_SHUFFLE_DOWN_(value, by) __shfl_down(value, by, HR_WARP_)
#endif

#ifdef HR_LACKS_LIBC_
typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef HR_LONG_ int64_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned int uint32_t;
typedef unsigned HR_LONG_ uint64_t;
#ifndef INFINITY
#define INFINITY __int_as_float(0x7f800000)
#define NAN __int_as_float(0x7fffffff)
#endif
#endif

#define HR_GLOBAL
#define HR_LOCAL
#define HR_SHARED_ __shared__
#define HR_FUNCTION static __device__ inline
#define HR_ITEMS hr_items_
#define HR_LEADER HR_IF_GROUPS_(threadIdx.x == 0)
#define HR_BARRIER() HR_IF_GROUPS_(__syncthreads())
#define HR_FOR(i) HR_FOR_ONE_(i, HR_IF_ITEMS_(hr_item_))
#define HR_FOR_GROUP(i) HR_FOR_ONE_(i, HR_IF_GROUPS_(hr_item_))
#define HR_FOR_LANES(j, n) \
    for (int64_t j = HR_IF_GROUPS_(threadIdx.x); j < (n); j += HR_GROUP_LANES)

#define HR_LITERAL_ const char *
#define HR_TAKE_(flag) (atomicCAS(flag, 0U, 1U) == 0)
#define HR_PUBLISH_() __threadfence_system()

// NVRTC has no __COUNTER__. But a class template is instantiated once, where it is first needed, so
// hr_outcomes has one byte unless an HR_FAIL has needed its type before the second overload.
extern "C++" {
struct hr_module_ {};
__device__ short hr_outcomes_of_(...);
template <class Module> struct hr_outcomes_ { char each[sizeof(hr_outcomes_of_(Module()))]; };
}
#define HR_NOTE_FAIL_ sizeof(hr_outcomes_<hr_module_>)
#define HR_END_ \
    __device__ char hr_outcomes_of_(hr_module_); \
    extern "C" { \
    __device__ char hr_outcomes[HR_NOTE_FAIL_]; \
    }

// Shuffles within each warp, then the warps' results through shared memory. The second barrier
// lets the next reduction reuse that memory.
#define HR_ACROSS_(values, kind, op) \
    do { \
        __shared__ HR_TYPE_##kind##_ hr_warps_[hr_count_][HR_GROUP_LANES / HR_WARP_]; \
        HR_FOR_SUMS_(hr_s_) { \
            for (int hr_l_ = HR_WARP_ / 2; hr_l_ > 0; hr_l_ /= 2) { \
                const HR_TYPE_##kind##_ hr_term_ = HR_SHUFFLE_DOWN_(values[hr_s_], hr_l_); \
                values[hr_s_] = op(values[hr_s_], hr_term_); \
            } \
            if (threadIdx.x % HR_WARP_ == 0) \
                hr_warps_[hr_s_][threadIdx.x / HR_WARP_] = values[hr_s_]; \
        } \
        __syncthreads(); \
        HR_FOR_SUMS_(hr_s_) { \
            values[hr_s_] = hr_warps_[hr_s_][0]; \
            for (int hr_l_ = 1; hr_l_ < HR_GROUP_LANES / HR_WARP_; hr_l_++) \
                values[hr_s_] = op(values[hr_s_], hr_warps_[hr_s_][hr_l_]); \
        } \
        __syncthreads(); \
    } while (0)
#define HR_REDUCE_(kind, k, j, n, expression, identity, op) \
    HR_REDUCE_SHARE_(kind, k, j, n, expression, identity, op) HR_ACROSS_(hr_all_, kind, op)
#define HR_SEARCH_ HR_SEARCH_SHARE_

#define HR_RECEIVE_(i, class, kind, type, element, name, text) \
    HR_ARGUMENT_##class##_(, HR_TYPE_##class##_(type) name)
#define HR_IS_SHARED_(i, class, ...) || !HR_TAKES_##class##_
#define HR_PASS_(i, class, kind, type, element, name, text) , name
#define HR_BODY_(body, place, ...) \
    static __device__ __forceinline__ void body( \
        int place, HR_LITERAL_ *hr_cause_, const int64_t hr_item_, \
        const int64_t hr_items_ HR_EACH_(HR_DECLARE_, __VA_ARGS__))
#define HR_DEFINE_(entry, body, signature, text, is_grouped, style, place, ...) \
    HR_BODY_(body, place, __VA_ARGS__); \
    extern "C" { \
    __device__ char signature[] = HR_SIGNATURE_(style, __VA_ARGS__); \
    } \
    extern "C" __global__ void __launch_bounds__(HR_GROUP_LANES) \
        entry(const int64_t hr_items_ HR_EACH_(HR_RECEIVE_, __VA_ARGS__), \
              hr_failure_record_ *hr_record_, const uint64_t hr_launch_) { \
        const int64_t hr_width_ = is_grouped ? 1 : HR_GROUP_LANES; \
        HR_LITERAL_ hr_cause_ = 0; \
        enum { place }; \
        HR_EACH_(HR_RESERVE_, __VA_ARGS__) \
        for (int64_t hr_item_ = blockIdx.x * hr_width_ + (is_grouped ? 0 : threadIdx.x); \
             hr_item_ < hr_items_ && !hr_cause_; hr_item_ += gridDim.x * hr_width_) { \
            body(place, &hr_cause_, hr_item_, hr_items_ HR_EACH_(HR_PASS_, __VA_ARGS__)); \
            if (0 HR_EACH_(HR_IS_SHARED_, __VA_ARGS__)) __syncthreads(); /* before their reuse */ \
        } \
        if (hr_cause_) hr_record_failure_(hr_record_, hr_launch_, text, hr_cause_); \
    } \
    HR_BODY_(body, place, __VA_ARGS__)
#endif

#if defined(__OPENCL_C_VERSION__)
// ---- OpenCL C ----
// A kernel is hr_entry_<name>, and the kernel hr_signature_<name> writes out its description. Its
// parameters are a struct of 64-bit words, since drivers charge for each argument, then the buffers
// and a failure record. The words are this launch's number, its first item, the size of the range,
// and for each parameter its number, or its offset in bytes: a cl_mem cannot start just anywhere.
//
// Each item has a work-item, or a work-group of at most HR_GROUP_LANES, to itself. With no loop
// over items, a CPU's driver can put neighbouring ones in a vector register.

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

typedef char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long int64_t;
typedef uchar uint8_t;
typedef ushort uint16_t;
typedef uint uint32_t;
typedef ulong uint64_t;

#define acosf(x) acos((float)(x))
#define acoshf(x) acosh((float)(x))
#define asinf(x) asin((float)(x))
#define asinhf(x) asinh((float)(x))
#define atanf(x) atan((float)(x))
#define atanhf(x) atanh((float)(x))
#define cbrtf(x) cbrt((float)(x))
#define ceilf(x) ceil((float)(x))
#define cosf(x) cos((float)(x))
#define coshf(x) cosh((float)(x))
#define erff(x) erf((float)(x))
#define erfcf(x) erfc((float)(x))
#define expf(x) exp((float)(x))
#define exp2f(x) exp2((float)(x))
#define expm1f(x) expm1((float)(x))
#define fabsf(x) fabs((float)(x))
#define floorf(x) floor((float)(x))
#define lgammaf(x) lgamma((float)(x))
#define logf(x) log((float)(x))
#define log10f(x) log10((float)(x))
#define log1pf(x) log1p((float)(x))
#define log2f(x) log2((float)(x))
#define rintf(x) rint((float)(x))
#define roundf(x) round((float)(x))
#define sinf(x) sin((float)(x))
#define sinhf(x) sinh((float)(x))
#define sqrtf(x) sqrt((float)(x))
#define tanf(x) tan((float)(x))
#define tanhf(x) tanh((float)(x))
#define tgammaf(x) tgamma((float)(x))
#define truncf(x) trunc((float)(x))
#define atan2f(x, y) atan2((float)(x), (float)(y))
#define copysignf(x, y) copysign((float)(x), (float)(y))
#define fmaxf(x, y) fmax((float)(x), (float)(y))
#define fminf(x, y) fmin((float)(x), (float)(y))
#define fmodf(x, y) fmod((float)(x), (float)(y))
#define hypotf(x, y) hypot((float)(x), (float)(y))
#define powf(x, y) pow((float)(x), (float)(y))
#define fmaf(x, y, z) fma((float)(x), (float)(y), (float)(z))

#define HR_GLOBAL __global
#define HR_LOCAL __local
#define HR_SHARED_ __local
#define HR_FUNCTION static inline
#define HR_ITEMS hr_items_
#define HR_LEADER HR_IF_GROUPS_(get_local_id(0) == 0)
#define HR_BARRIER() HR_IF_GROUPS_(barrier(CLK_GLOBAL_MEM_FENCE | CLK_LOCAL_MEM_FENCE))
#define HR_FOR(i) \
    for (int64_t i = HR_IF_ITEMS_(hr_first_ + get_global_id(0)), hr_due_ = i < HR_ITEMS; hr_due_; \
         hr_due_ = 0)
#define HR_FOR_GROUP(i) HR_FOR_ONE_(i, HR_IF_GROUPS_(hr_first_ + get_group_id(0)))
#define HR_FOR_LANES(j, n) \
    for (int64_t j = HR_IF_GROUPS_(get_local_id(0)); j < (n); j += get_local_size(0))

#define HR_LITERAL_ __constant char *
#define HR_TAKE_(flag) (atomic_cmpxchg(flag, 0U, 1U) == 0)
#define HR_PUBLISH_() // the host reads a record only after its launches

// The kernel is hr_fails_0 unless an HR_FAIL has counted before it.
#define HR_NOTE_FAIL_ __COUNTER__
#define HR_FAILS_(count) hr_fails_##count
#define HR_END_ \
    __kernel void HR_CALL_(HR_FAILS_, HR_NOTE_FAIL_)(int hr_unused_) {}

// The lanes' results go to local memory, a few lanes fold them, and every lane folds those few.
// The two rounds use separate places, so the next reduction needs no barrier before it.
#define HR_FOLDERS_ 8
union hr_slot_ {
    float f32;
    int i32;
    long i64;
};
#define HR_ACROSS_(values, kind, op) \
    HR_FOR_SUMS_(hr_s_) { \
        const int hr_lane_ = get_local_id(0), hr_lanes_ = get_local_size(0); \
        HR_TYPE_##kind##_ hr_fold_ = values[hr_s_]; \
        hr_slots_[HR_FOLDERS_ + hr_lane_].kind = hr_fold_; \
        barrier(CLK_LOCAL_MEM_FENCE); \
        if (hr_lane_ < HR_FOLDERS_) { \
            for (int hr_l_ = hr_lane_ + HR_FOLDERS_; hr_l_ < hr_lanes_; hr_l_ += HR_FOLDERS_) \
                hr_fold_ = op(hr_fold_, hr_slots_[HR_FOLDERS_ + hr_l_].kind); \
            hr_slots_[hr_lane_].kind = hr_fold_; \
        } \
        barrier(CLK_LOCAL_MEM_FENCE); \
        values[hr_s_] = hr_slots_[0].kind; \
        for (int hr_l_ = 1; hr_l_ < min(hr_lanes_, HR_FOLDERS_); hr_l_++) \
            values[hr_s_] = op(values[hr_s_], hr_slots_[hr_l_].kind); \
    }

// On a CPU a group has one lane, and the driver compiles the kernel for that size.
#define HR_REDUCE_(kind, k, j, n, expression, identity, op) \
    if (get_local_size(0) == 1) { \
        HR_REDUCE_ALONE_(kind, k, j, n, expression, identity, op) \
    } else { \
        HR_REDUCE_SHARE_(kind, k, j, n, expression, identity, op) \
    } \
    HR_ACROSS_(hr_all_, kind, op)
#define HR_SEARCH_ HR_SEARCH_SHARE_

#define HR_COUNT_(i, class, ...) +HR_TAKES_##class##_
#define HR_RECEIVE_(i, class, kind, type, element, name, text) HR_RECEIVE_##class##_(name)
#define HR_RECEIVE_BUFFER_(name) , __global char *name
#define HR_RECEIVE_NUMBER_(name)
#define HR_RECEIVE_SHARED_(name)
#define HR_PASS_(i, class, kind, type, element, name, text) \
    , HR_PASS_##class##_(hr_words_.of[i], kind, type, name)
#define HR_PASS_BUFFER_(word, kind, type, name) (__global type *)(name + word)
#define HR_PASS_NUMBER_(word, kind, type, name) HR_READ_##kind##_(word)
#define HR_PASS_SHARED_(word, kind, type, name) name
#define HR_READ_i32_(word) as_int2(word).x
#define HR_READ_u32_(word) as_uint2(word).x
#define HR_READ_f32_(word) as_float2(word).x
#define HR_READ_i64_(word) as_long(word)
#define HR_READ_u64_(word) word
#define HR_READ_f64_(word) as_double(word)

// Local memory can be declared only in the kernel itself.
#define HR_BODY_(body, place, ...) \
    static inline __attribute__((always_inline)) void body( \
        int place, HR_LITERAL_ *hr_cause_, const long hr_first_, const long hr_items_, \
        __local union hr_slot_ *hr_slots_ HR_EACH_(HR_DECLARE_, __VA_ARGS__))
#define HR_DEFINE_(entry, body, signature, text, is_grouped, style, place, ...) \
    __kernel void signature(__global char *hr_text_, const uint hr_room_) { \
        __constant char *hr_own_ = HR_SIGNATURE_(style, __VA_ARGS__); \
        for (uint hr_k_ = 0; hr_k_ < hr_room_ && (hr_text_[hr_k_] = hr_own_[hr_k_]);) hr_k_++; \
    } \
    HR_BODY_(body, place, __VA_ARGS__); \
    struct entry { \
        long launch, first, items; \
        ulong of[HR_EACH_(HR_COUNT_, __VA_ARGS__)]; \
    }; \
    __kernel void entry(const struct entry hr_words_ HR_EACH_(HR_RECEIVE_, __VA_ARGS__), \
                        __global struct hr_failure_record_ *hr_record_) { \
        __local union hr_slot_ hr_slots_[HR_FOLDERS_ + HR_GROUP_LANES]; \
        enum { place }; \
        HR_EACH_(HR_RESERVE_, __VA_ARGS__) \
        HR_LITERAL_ hr_cause_ = 0; \
        body(place, &hr_cause_, hr_words_.first, hr_words_.items, \
             hr_slots_ HR_EACH_(HR_PASS_, __VA_ARGS__)); \
        if (hr_cause_) hr_record_failure_(hr_record_, hr_words_.launch, text, hr_cause_); \
    } \
    HR_BODY_(body, place, __VA_ARGS__)
#endif

#if defined(HR_IS_GPU_) || defined(__OPENCL_C_VERSION__)
// ---- CUDA C++ and OpenCL C ----

#define HR_FOR_ONE_(i, item) for (int64_t i = item, hr_due_ = 1; hr_due_; hr_due_ = 0, (void)i)

// The host has to look at the record only if a launch can fail. So Headrace ends a module's source
// with HR_END_, which defines a symbol that tells whether the compiler has met an HR_FAIL.
#define HR_FAIL(literal) \
    do { \
        (void)HR_NOTE_FAIL_; \
        *hr_cause_ = "" literal; \
        return; \
    } while (0)

HR_FUNCTION void hr_copy_text_(HR_GLOBAL char *to, int room, HR_LITERAL_ from) {
    int k = 0;
    for (; k < room - 1 && from[k]; k++) to[k] = from[k];
    to[k] = 0;
}

// The flag is read first, since millions of threads may fail, and atomics on it take turns.
HR_FUNCTION void hr_record_failure_(HR_GLOBAL struct hr_failure_record_ *record, uint64_t launch,
                                    HR_LITERAL_ name, HR_LITERAL_ cause) {
    volatile HR_GLOBAL struct hr_failure_record_ *shared = record;
    if (shared->is_taken || !HR_TAKE_(&record->is_taken)) return;
    hr_copy_text_(record->kernel_name, sizeof record->kernel_name, name);
    hr_copy_text_(record->cause, sizeof record->cause, cause);
    HR_PUBLISH_();
    shared->launch = launch ? launch : shared->running;
}
#endif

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

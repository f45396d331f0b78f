// Kernels in CUDA C++ and HIP C++.
//
// A kernel is the function hr_entry_<name>, described by the device variable hr_signature_<name>.
// Its first parameter is the size of the range, and its last two are a failure record and the
// launch's number. It strides over the range, and calls the body for each item, so any number of
// blocks will do; a block has HR_GROUP_LANES threads.
#ifdef HR_IN_KERNEL_H_ // only kernel.h includes it

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and names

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

// NOLINTEND(bugprone-macro-parentheses)
#endif

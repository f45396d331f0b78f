// Kernels in OpenCL C.
//
// A kernel is hr_entry_<name>, and the kernel hr_signature_<name> writes out its description. Its
// parameters are a struct of 64-bit words, since drivers charge for each argument, then the buffers
// and a failure record. The words are this launch's number, its first item, the size of the range,
// and for each parameter its number, or its offset in bytes: a cl_mem cannot start just anywhere.
//
// Each item has a work-item, or a work-group of at most HR_GROUP_LANES, to itself. With no loop
// over items, a CPU's driver can put neighbouring ones in a vector register.
#ifdef HR_IN_KERNEL_H_ // only kernel.h includes it

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and names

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

// NOLINTEND(bugprone-macro-parentheses)
#endif

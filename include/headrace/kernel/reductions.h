// The loops of the reductions, for one lane's share and for a group that is one thread.
#ifdef HR_IN_KERNEL_H_ // only kernel.h includes it

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and names

#if defined(HR_IS_GPU_) || defined(__OPENCL_C_VERSION__) || defined(__clang__)
#define HR_INDEPENDENT_
#define HR_UNROLLED_ _Pragma("unroll")
#define HR_VECTOR_
#else
#define HR_INDEPENDENT_ _Pragma("GCC ivdep")
#define HR_UNROLLED_ _Pragma("GCC unroll 32")
#define HR_VECTOR_ _Pragma("GCC unroll 4")
#endif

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

// NOLINTEND(bugprone-macro-parentheses)
#endif

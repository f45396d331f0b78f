// Kernels in C.
//
// A kernel is the function hr_entry_<name>, described by the string hr_signature_<name>.
#ifdef HR_IN_KERNEL_H_ // only kernel.h includes it

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and names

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

// NOLINTEND(bugprone-macro-parentheses)
#endif

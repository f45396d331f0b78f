// The structs of spaces, pools and arenas, and their lock. "An allocation" in docs/architecture.md
// has a picture of how they fit together.
#ifndef HR_MEMORY_POOL_H
#define HR_MEMORY_POOL_H

#include "memory/heap.h"
#include "memory/usage.h"
#include "stream/stream.h"

// Buffers up to this size have arenas of their own, so that one cannot keep a large page mapped.
#define HR_SMALL_SIZE HR_MIB

// No buffer or alignment is larger, so a heap can hold their sum.
#define HR_MAX_SIZE ((uint64_t)1 << (HR_HEAP_SIZE_BITS - 2))

// For sizes up to HR_MAX_SIZE.
static inline uint64_t hr_padded(uint64_t size) {
    return (size + HR_BUFFER_ALIGNMENT - 1) & ~(uint64_t)(HR_BUFFER_ALIGNMENT - 1);
}

// What a buffer takes where `padding` bytes must follow it. An empty one takes nothing.
static inline uint64_t hr_padded_by(uint64_t size, uint64_t padding) {
    return size ? hr_padded(size + padding) : 0;
}

// The index of an arena for buffers of fixed size is made of the first two, which are bits. The
// last arena is for those that are resized in place, each of which has a region to itself.
enum {
    HR_ARENA_LARGE = 1 << 0,
    HR_ARENA_PERSISTENT = 1 << 1,
    HR_ARENA_RESIZABLE = 4,
    HR_ARENA_COUNT
};

// The part of a pool that serves one class of buffers.
typedef struct hr_arena {
    hr_pool *pool;
    uint64_t page_size; // also how segments are rounded
    hr_link regions;    // hr_region, oldest first
    hr_heap heap;
} hr_arena;

// As in hr_memory_stats.
typedef struct hr_pool_counts {
    uint64_t allocations, driver_calls, page_operations, retries, stream_waits, host_waits;
    uint64_t failures;
} hr_pool_counts;

// A device's own memory, or its pinned host memory. The pools of a space compete for it and take
// each other's idle pages, so one lock covers them all: every field here and in them, unless noted.
// While streams have caches, the figures of buffers here may lag; see lease.h.
// It is held across calls to the driver, but dropped for a pluggable allocator and for any wait.
typedef struct hr_space {
    hr_mutex lock;
    struct hr_buffer_impl *spare_impls;
    bool is_indexed;     // since the first hr_buffer_find
    bool has_sanitizer;  // fixed; see sanitizer.h
    uint32_t padding;    // fixed while it has buffers; the device's, or 0 if it is pinned
    hr_tree_node *index; // the impls that have blocks, by address
    hr_usage usage;
    hr_link leases;     // hr_lease: those of the streams' caches that are in use
    bool was_contended; // a thread has had to wait for the lock

    hr_device *device; // fixed
    bool is_pinned;    // fixed
    uint64_t capacity; // from the last hr_pool_query_available; 0 before that
    uint64_t limit;    // HR_POOL_DEVICE_LIMIT
    hr_link pools;
    hr_memory_stats destroyed; // the counts of the pools that are gone
    size_t wrapped_buffers;
    uint64_t wrapped_bytes;
    hr_link deferred_segments; // hr_region; empty while the lock is free; see region.h
    hr_fork_guard guard;

    hr_mutex stats_lock;
    bool is_in_driver; // stats_lock; see HR_IN_DRIVER

    // These two are for wrap.c, and need no lock.
    hr_uses aliased;
    struct hr_space *next_on_host;
} hr_space;

static inline bool hr_space_is_on_host(const hr_space *space) {
    return space->is_pinned || hr_device_can(space->device, HR_CAN_HOST_ACCESS);
}

// Also true of pinned memory if the device is the host itself, since the two then compete.
static inline bool hr_space_uses_device_memory(const hr_space *space) {
    return !space->is_pinned || (hr_device_can(space->device, HR_CAN_HOST_ACCESS) &&
                                 !space->device->backend->host_allocate);
}

// The steps of a pause. All but the first count as paused.
typedef enum hr_pool_state {
    HR_POOL_ACTIVE,
    HR_POOL_DRAINING,  // the work that uses it is being waited for
    HR_POOL_DRAINED,   // it has no hazards, and only the pausing thread may change its regions
    HR_POOL_UNMAPPED,  // and its memory is gone, and out of the statistics
    HR_POOL_ABANDONED, // final: this is a forked child, which cannot use the device
} hr_pool_state;

// Lives until it has no references, no buffers, and no memory that queued work may touch.
struct hr_pool {
    hr_space *space;              // fixed
    _Atomic(hr_pool_state) state; // written under the lock
    uint64_t live_buffers;
    _Atomic size_t references; // whoever has one, or a buffer, may add one without the lock
    hr_usage usage;
    hr_pool_counts counts;

    hr_link hazards; // hr_hazard, oldest first
    hr_link spare_hazards;
    uint64_t hazards_made;

    uint64_t limit, initial_size, growth_step, idle_limit;
    size_t loans;           // of its buffers, which forbid a pause; see exchange.h
    _Atomic bool is_malloc; // has served hr_malloc, so any of its buffers may be in use by address
    bool has_initial_size;  // the initial size has been reserved
    hr_memory_usage unmapped;  // `requested` and `allocated` of its buffers, while it is unmapped
    _Atomic uint32_t discards; // of its contents, by pauses
    bool has_contents;         // they were saved by the pause
    hr_point interrupted_copy; // pause_lock; its stream is NULL if there is none
    hr_mutex pause_lock; // held through a pause or resumption; only ever tried, so it has no level

    hr_pool_desc desc;      // fixed; it owns `name`
    bool maps_pages;        // fixed
    bool needs_padding;     // its allocator has returned a misaligned segment
    bool avoids_oversized;  // memory matters to this pool of segments; see hr_gap_is_oversized
    uint64_t peak_live;     // for its budget of segments; resetting the peaks does not change it
    bool skips_budget_wait; // a wait to keep that budget timed out, and memory is still pending
    bool no_huge_pages;     // see hr_malloc_use_huge_pages
    hr_refcount struct_references; // one while the pool lives, and one for each deferred segment
    hr_link link;
    hr_arena arenas[HR_ARENA_COUNT];
};

// What each device keeps. Never freed.
typedef struct hr_memory {
    hr_layer_state state;
    hr_space own, pinned;
    hr_pool default_pool, pinned_pool;
} hr_memory;

// The lock's holder may be in a driver call that waits for the device, which may be waiting for the
// caller. So a release waits only briefly for the lock, and otherwise has `function` called later.
HR_INLINE bool hr_space_lock_or_defer(hr_space *space, hr_deferred_function function, void *owner,
                                      uint64_t argument) {
    return hr_lock_or_defer(&space->lock, &space->device->deferred, function, owner, argument);
}

hr_status hr_space_enter_slowly(hr_space *space);

// Other calls lock with this. It fails after a timeout if the caller is a host function that
// the device is waiting for.
HR_INLINE hr_status hr_space_enter(hr_space *space) {
    return HR_LIKELY(hr_mutex_lock_within(&space->lock, 0)) ? HR_OK : hr_space_enter_slowly(space);
}

hr_space *hr_space_begin_driver_call(hr_space *space);
void hr_space_end_driver_call(hr_space **space);

// Wraps each driver call that is made under the lock, since any may wait for a host function. The
// statistics cannot change during the call, so another thread may read them under `stats_lock`.
#define HR_IN_DRIVER(space, call) \
    __extension__({ \
        __attribute__((cleanup(hr_space_end_driver_call), unused)) hr_space *calling_ = \
            hr_space_begin_driver_call(space); \
        call; \
    })

// Has the host wait for the points, with the caller's lock dropped meanwhile.
hr_status hr_space_wait(hr_space *space, const hr_points *points, uint64_t timeout);

static inline void hr_pool_lock(hr_pool *pool) { hr_mutex_lock(&pool->space->lock); }
static inline void hr_pool_unlock(hr_pool *pool) { hr_mutex_unlock(&pool->space->lock); }

// Drops one of `struct_references`. The last frees the struct and releases any pluggable allocator,
// so the caller holds no lock.
void hr_pool_unref(hr_pool *pool);

static inline bool hr_pool_is_unused(const hr_pool *pool) {
    return pool->references == 0 && pool->live_buffers == 0;
}

// NOLINTBEGIN(bugprone-macro-parentheses)
#define HR_ARENAS_EACH(each, pool) \
    for (hr_arena *each = (pool)->arenas; each < (pool)->arenas + HR_ARENA_COUNT; each++)

// The pool's usage, and then its space's.
#define HR_USAGES_EACH(each, pool) \
    for (hr_usage *each = &(pool)->usage; each; \
         each = each == &(pool)->usage ? &(pool)->space->usage : NULL)
// NOLINTEND(bugprone-macro-parentheses)

static inline bool hr_arena_is_resizable(const hr_arena *arena) {
    return arena == &arena->pool->arenas[HR_ARENA_RESIZABLE];
}

// For a usage that exceeds its peaks. It is in lease.c, since it first revokes the leases.
void hr_pool_raise_peaks(hr_pool *pool);

// A change of several steps calls this only after the last, so that no intermediate value counts.
static inline void hr_pool_update_peaks(hr_pool *pool) {
    if (hr_usage_exceeds_peaks(&pool->usage) || hr_usage_exceeds_peaks(&pool->space->usage)) {
        hr_pool_raise_peaks(pool);
    }
}

static inline bool hr_pool_has_limit(const hr_pool *pool) {
    return pool->limit != HR_NO_LIMIT || pool->space->limit != HR_NO_LIMIT;
}

// What the space's limit, and the pool's own, leave to be reserved.

static inline uint64_t hr_space_headroom(const hr_space *space) {
    return hr_subtract_or_zero(space->limit, space->usage.now.reserved);
}

static inline uint64_t hr_pool_headroom(const hr_pool *pool) {
    return hr_subtract_or_zero(pool->limit, pool->usage.now.reserved);
}

// Pending memory counts, since its work may have ended unseen.
static inline bool hr_pool_exceeds_idle_limit(const hr_pool *pool) {
    return pool->usage.now.idle + pool->usage.now.pending > pool->idle_limit;
}

void hr_pool_add_counts(const hr_pool *pool, hr_memory_stats *sum);

// Whether new buffers should be enlarged for the checker's red zones. They are not if that could
// make an allocation fail, or if the pool's growth is being observed. The caller holds no lock.
bool hr_pool_adds_red_zones(hr_pool *pool);

static inline hr_pool_state hr_pool_state_of(const hr_pool *pool) {
    return atomic_load_explicit(&pool->state, memory_order_relaxed);
}

static inline hr_status hr_pool_require_unpaused(const hr_pool *pool) {
    if (HR_LIKELY(hr_pool_state_of(pool) == HR_POOL_ACTIVE)) return HR_OK;
    HR_TRY(hr_device_check_process(pool->space->device));
    return HR_ERROR(HR_ERROR_STATE, "the pool '%s' of %s is paused", pool->desc.name,
                    pool->space->device->name);
}

#endif

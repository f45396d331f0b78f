// Creating and destroying spaces and pools: the two that each device has, and users' own.
#include "memory/lifecycle.h"

#include "base/library.h"
#include "host/memory_tools.h"
#include "memory/buffer.h"
#include "memory/cache.h"
#include "memory/register.h"
#include "memory/stream_cache.h"
#include "observe/observer.h"
#include "stream/retire.h"

// Larger pages take fewer calls to map and to move; smaller ones waste less beside each gap.
#define SMALL_PAGE (2 * HR_MIB)
#define LARGE_PAGE (8 * HR_MIB)

// For zeroed memory. The caller holds the space's lock, unless the space is new too.
static void init_pool(hr_pool *pool, hr_space *space, hr_pool_desc desc) {
    const hr_device *device = space->device;
    pool->space = space;
    pool->references = 1;
    pool->struct_references = 1;
    pool->limit = pool->idle_limit = HR_NO_LIMIT;
    pool->desc = desc;
    pool->maps_pages = !space->is_pinned && !desc.allocate && !desc.uses_segments &&
                       hr_device_can(device, HR_CAN_MAP_PAGES);
    pool->avoids_oversized = !pool->maps_pages && hr_pool_has_limit(pool);
    hr_list_init(&pool->usage.watchers);
    hr_list_init(&pool->hazards);
    hr_list_init(&pool->spare_hazards);
    HR_ARENAS_EACH (arena, pool) {
        arena->pool = pool;
        arena->page_size =
            hr_round_up((arena - pool->arenas) & HR_ARENA_LARGE ? LARGE_PAGE : SMALL_PAGE,
                        pool->maps_pages ? device->properties.page_size : 1);
        hr_list_init(&arena->regions);
    }
    hr_list_insert_before(&space->pools, &pool->link);
}

// Frees all the memory of a pool that has no buffers, except what is pending.
static void empty_pool(hr_pool *pool) {
    if (pool->state == HR_POOL_UNMAPPED) {
        hr_pool_discard_contents(pool);
        hr_regions_prune(pool);
    }
    hr_cache_trim(pool, 0);
    pool->has_initial_size = false;
}

// ---- Forks ----

// So many that no release is the last.
enum { IMMORTAL_REFERENCES = 1 << 30 };

// The child cannot use the driver, and another thread may have been halfway through changing the
// pools. So handles stay valid and can be released, but nothing points to a region any more.
static void abandon(hr_space *space) {
    hr_buffer_impl *chunk;
    for (size_t i = 0; i < hr_buffer_chunk_count(); i++) {
        if (!(chunk = hr_buffer_chunks[i]) || chunk->space != space) continue;
        for (size_t k = 0; k < 1 << HR_BUFFER_CHUNK_BITS; k++) {
            hr_buffer buffer = {chunk[k].id};
            if (buffer.id) chunk[k].references = hr_references_of(buffer, IMMORTAL_REFERENCES);
        }
    }
    space->spare_impls = NULL;
    space->index = NULL;
    hr_list_init(&space->leases);
    hr_list_init(&space->deferred_segments);
    hr_link *previous = &space->pools;
    HR_LIST_EACH (hr_pool, pool, &space->pools, link) {
        pool->link.previous = previous;
        previous = &pool->link;
        pool->state = HR_POOL_ABANDONED;
        pool->references = IMMORTAL_REFERENCES;
        hr_list_init(&pool->hazards);
        HR_ARENAS_EACH (arena, pool) {
            hr_list_init(&arena->regions);
            arena->heap = (hr_heap){0};
        }
    }
    space->pools.previous = previous;
}

static void after_fork_in_child(hr_fork_guard *guard) {
    hr_space *space = HR_CONTAINER_OF(guard, hr_space, guard);
    hr_mutex_inherit(&space->stats_lock);
    space->is_in_driver = false;
    if (guard->was_held) space->device->is_lost_by_fork = true;
    if (space->device->is_lost_by_fork) abandon(space);
    HR_LIST_EACH (hr_pool, pool, &space->pools, link) {
        if (hr_mutex_inherit(&pool->pause_lock)) hr_pool_roll_back(pool);
    }
}

// ---- What each device keeps ----

_Atomic(hr_space *) hr_spaces_on_host;

static uint64_t count_buffers(hr_space *space) {
    hr_mutex_lock(&space->lock);
    hr_stream_caches_flush(space, NULL);
    uint64_t count = space->wrapped_buffers;
    HR_LIST_EACH (hr_pool, pool, &space->pools, link) count += pool->live_buffers;
    hr_mutex_unlock(&space->lock);
    return count;
}

static hr_status check_unused(hr_layer_state *state) {
    hr_memory *memory = (hr_memory *)state;
    uint64_t count = count_buffers(&memory->own) + count_buffers(&memory->pinned);
    if (count == 0) return hr_host_check_unregistered(memory->own.device);
    return HR_ERROR(HR_ERROR_STATE, "%" PRIu64 " buffer%s still held", count,
                    count == 1 ? " is" : "s are");
}

static hr_status empty_space(hr_space *space) {
    // Other devices' streams may be the last to use this one's memory.
    hr_points points = {0};
    hr_status status = HR_OK;
    hr_mutex_lock(&space->lock);
    hr_stream_caches_flush(space, NULL);
    HR_LIST_EACH (hr_pool, pool, &space->pools, link) {
        if (status == HR_OK) status = hr_hazards_get_points(pool, &points);
    }
    if (status == HR_OK) status = hr_space_wait(space, &points, HR_FOREVER);
    free(points.items);
    HR_LIST_EACH (hr_pool, pool, &space->pools, link) {
        if (pool->live_buffers > 0 || !hr_mutex_try_lock(&pool->pause_lock)) continue;
        empty_pool(pool);
        hr_mutex_unlock(&pool->pause_lock);
    }
    hr_segments_free_deferred(space);
    hr_mutex_unlock(&space->lock);
    return status;
}

static hr_status release_resources(hr_layer_state *state) {
    HR_TRY(empty_space(&((hr_memory *)state)->own));
    return empty_space(&((hr_memory *)state)->pinned);
}

// Otherwise a pool learns that work has ended only when it next looks, and a sanitizer would miss
// a use of released memory that comes between the wait and then.
static void poison_after_wait(hr_device *device) {
    for (hr_space *space = hr_spaces_on_host; space; space = space->next_on_host) {
        if (space->device != device || hr_space_enter(space) != HR_OK) continue;
        HR_LIST_EACH (hr_pool, pool, &space->pools, link) hr_hazards_collect(pool);
        hr_mutex_unlock(&space->lock);
    }
}

static void init_space(hr_space *space, hr_device *device, bool is_pinned, hr_pool *first_pool) {
    space->lock.level = HR_LEVEL_SPACE;
    space->stats_lock.level = HR_LEVEL_LEAF;
    space->device = device;
    space->is_pinned = is_pinned;
    space->padding = is_pinned ? 0 : (uint32_t)device->properties.padding;
    space->limit = HR_NO_LIMIT;
    space->has_sanitizer = hr_space_is_on_host(space) && hr_has_memory_tool();
    space->aliased = (hr_uses)HR_SHARED_USES;
    hr_list_init(&space->usage.watchers);
    hr_list_init(&space->pools);
    hr_list_init(&space->leases);
    hr_list_init(&space->deferred_segments);
    init_pool(first_pool, space, (hr_pool_desc){.name = is_pinned ? "pinned" : "default"});

    hr_fork_guard guard = {
        .lock = &space->lock, .rank = HR_LEVEL_SPACE, .in_child = after_fork_in_child};
    hr_device_guard(device, &space->guard, guard);
    if (space->has_sanitizer) device->after_wait = poison_after_wait;
    if (!hr_space_is_on_host(space)) return;
    space->next_on_host = hr_spaces_on_host;
    while (!atomic_compare_exchange_weak(&hr_spaces_on_host, &space->next_on_host, space)) continue;
}

static void init_memory(hr_layer_state *state, hr_device *device) {
    hr_memory *memory = (hr_memory *)state;
    *state = (hr_layer_state){check_unused, release_resources};
    init_space(&memory->own, device, false, &memory->default_pool);
    init_space(&memory->pinned, device, true, &memory->pinned_pool);
}

hr_status hr_memory_of(hr_device *device, hr_memory **out_memory) {
    HR_TRY(hr_device_resolve(&device));
    hr_layer_state *state;
    HR_TRY(hr_device_get_state(device, HR_STATE_MEMORY, sizeof **out_memory, init_memory, &state));
    *out_memory = (hr_memory *)state;
    return HR_OK;
}

// ---- Choosing a pool ----

hr_status hr_default_pool(hr_device *device, hr_pool **out_pool) {
    HR_REQUIRE(out_pool);
    hr_memory *memory;
    HR_TRY(hr_memory_of(device, &memory));
    *out_pool = &memory->default_pool;
    return HR_OK;
}

hr_status hr_pinned_pool(hr_device *device, hr_pool **out_pool) {
    HR_REQUIRE(out_pool);
    hr_memory *memory;
    HR_TRY(hr_memory_of(device, &memory));
    *out_pool = &memory->pinned_pool;
    return HR_OK;
}

hr_status hr_current_pool(hr_device *device, hr_pool **out_pool) {
    HR_REQUIRE(out_pool);
    HR_TRY(hr_device_resolve(&device));
    return hr_pool_resolve(device, out_pool);
}

static void release_binding(void *pool) { hr_pool_release(pool); }

hr_status hr_set_current_pool(hr_pool *pool) {
    HR_REQUIRE(pool);
    hr_pool_retain(pool);
    return hr_thread_bind(hr_binding_key(pool->space->device, HR_BINDING_POOL), pool,
                          release_binding);
}

// ---- Users' pools ----

hr_status hr_pool_create(hr_device *device, const hr_pool_desc *desc, hr_pool **out_pool) {
    HR_REQUIRE(out_pool);
    hr_pool_desc wanted = {0};
    if (desc) HR_TRY(hr_struct_read(&wanted, sizeof wanted, desc, "hr_pool_desc"));
    if (!wanted.allocate != !wanted.free) {
        return HR_ERROR(HR_ERROR_INVALID, "a pool needs both allocate and free, or neither");
    }
    hr_memory *memory;
    HR_TRY(hr_memory_of(device, &memory));
    hr_pool *pool = calloc(1, sizeof *pool);
    wanted.name = pool ? strdup(wanted.name ? wanted.name : "unnamed") : NULL;
    hr_status status = wanted.name ? hr_space_enter(&memory->own) : HR_NO_HOST_MEMORY();
    if (status != HR_OK) {
        free((void *)wanted.name);
        free(pool);
        return status;
    }
    init_pool(pool, &memory->own, wanted);
    hr_mutex_unlock(&memory->own.lock);
    *out_pool = pool;
    return HR_OK;
}

static hr_status find_function(const hr_pool_desc *desc, const char *name, void *out_function) {
    if (hr_library_find(desc->user, name, out_function)) return HR_OK;
    return HR_ERROR(HR_ERROR_NOT_FOUND, "%s has no function '%s'", desc->name, name);
}

hr_status hr_pool_create_from_library(hr_device *device, const char *path,
                                      const char *allocate_name, const char *free_name,
                                      hr_pool **out_pool) {
    HR_REQUIRE(path);
    HR_REQUIRE(allocate_name);
    HR_REQUIRE(free_name);
    hr_pool_desc desc = {.struct_size = sizeof desc, .name = path, .release = hr_library_close};
    HR_TRY(hr_explain(hr_library_open_file(path, &desc.user), "cannot load %s", path));
    hr_status status = find_function(&desc, allocate_name, (void *)&desc.allocate);
    if (status == HR_OK) status = find_function(&desc, free_name, (void *)&desc.free);
    if (status == HR_OK) status = hr_pool_create(device, &desc, out_pool);
    if (status != HR_OK) hr_library_close(desc.user);
    return status;
}

static void destroy(void *object) {
    hr_pool *pool = object;
    hr_pool_lock(pool);
    empty_pool(pool);
    // It has hazards only if there was no memory to list their points, and then tries again.
    bool is_empty = hr_list_is_empty(&pool->hazards);
    if (is_empty) {
        hr_list_remove(&pool->link);
        hr_pool_add_counts(pool, &pool->space->destroyed);
        HR_ARENAS_EACH (arena, pool) hr_heap_free_spares(&arena->heap);
        hr_hazards_free_spares(pool);
        HR_OBSERVE(HR_OBSERVED_POOL_END, .name = "", .pool = pool);
    }
    hr_segments_free_deferred(pool->space);
    hr_pool_unlock(pool);
    if (is_empty) {
        hr_pool_unref(pool);
    } else {
        hr_retire_later(pool->space->device, destroy, pool);
    }
}

void hr_pool_unlock_and_retire(hr_pool *pool) {
    hr_points points = {0};
    (void)hr_hazards_get_points(pool, &points);
    hr_pool_unlock(pool);
    hr_retire_after(pool->space->device, points, destroy, pool);
}

// The default and the pinned pool belong to their device, whatever users do.
static bool is_counted(const hr_pool *pool) { return pool->space->pools.next != &pool->link; }

void hr_pool_retain(hr_pool *pool) {
    if (pool && is_counted(pool)) pool->references++;
}

static void release_later(void *pool, uint64_t unused) {
    (void)unused;
    hr_pool_release(pool);
}

void hr_pool_release(hr_pool *pool) {
    if (!pool || !hr_space_lock_or_defer(pool->space, release_later, pool, 0)) return;
    if (is_counted(pool) && --pool->references == 0) hr_stream_caches_flush(pool->space, pool);
    if (hr_pool_is_unused(pool)) {
        hr_pool_unlock_and_retire(pool);
    } else {
        hr_pool_unlock(pool);
    }
}

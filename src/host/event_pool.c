// A stack of spare records, each behind its link.
#include "host/event_pool.h"

#include "base/stack.h"

struct hr_event_pool {
    size_t record_size;
    hr_stack spares;
};

typedef struct entry {
    hr_link link; // while it is spare
    _Alignas(max_align_t) char record[];
} entry;

hr_status hr_event_pool_create(size_t record_size, hr_event_pool **out_pool) {
    if (!(*out_pool = calloc(1, sizeof **out_pool))) return HR_NO_HOST_MEMORY();
    (*out_pool)->record_size = record_size;
    return HR_OK;
}

void hr_event_pool_destroy(hr_event_pool *pool, void (*destroy)(void *record)) {
    for (entry *spare; pool && (spare = hr_stack_pop(&pool->spares));) {
        destroy(spare->record);
        free(spare);
    }
    free(pool);
}

void *hr_event_pool_take(hr_event_pool *pool) {
    entry *taken = hr_stack_pop(&pool->spares);
    if (!taken) taken = calloc(1, sizeof *taken + pool->record_size);
    return taken ? taken->record : NULL;
}

void hr_event_pool_give(hr_event_pool *pool, void *record) {
    hr_stack_push(&pool->spares, &HR_CONTAINER_OF(record, entry, record)->link);
}

// A device allocator in a library of its own, which bench-alloc loads. It works on one stream of
// the first GPU, and ends the program if it fails: with "out of memory..." if that is the cause.
#ifndef BENCH_ALLOC_PEER_H
#define BENCH_ALLOC_PEER_H

#include <headrace/types.h>

HR_BEGIN_DECLS

typedef struct peer {
    void *(*allocate)(size_t size);
    void (*release)(void *pointer);
    uint64_t (*peak_reserved)(void);
} peer;

__attribute__((visibility("default"))) peer start_peer(void);

HR_END_DECLS
#endif

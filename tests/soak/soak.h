// The soak: threads that keep the runtime busy, and gauges that must not rise meanwhile.
#ifndef HEADRACE_TESTS_SOAK_H
#define HEADRACE_TESTS_SOAK_H

#include "support.h"

// ---- gauges.c ----

typedef enum gauge {
    RESIDENT_KIB,
    HEAP_KIB,
    THREADS,
    DESCRIPTORS,
    QUEUES, // this and the rest are sim's
    FENCES,
    STAMPS,
    DEVICE_KIB,
    GAUGE_COUNT,
} gauge;

// Adds sim to the back ends, behind functions that count what it hands out.
void register_counted_sim(void);

void read_gauges(int64_t values[GAUGE_COUNT]);

// ---- work.c ----

// A mistake for the workers to make now and then, which shows that the gauges notice.
typedef enum leak { NO_LEAK, LEAK_BUFFER, LEAK_EVENT, LEAK_STREAM, LEAK_DESCRIPTOR } leak;

// What one worker has at most at any time.
enum { WORKER_STREAMS = 4, WORKER_GRAPHS = 2, WORKER_EVENTS = 8, WORKER_BUFFERS = 16 };

// The workers of one device. All of them also queue work on its default stream.
typedef struct workload {
    hr_device *device;
    hr_kernel *increase;
    leak leak;
} workload;

// Calls to the library, by all workers together.
extern uint64_t operations_wanted;
extern _Atomic uint64_t operations_done;
extern _Atomic uint64_t operations_allowed; // workers pause there until it is raised

workload workload_on(const char *device_name, leak mistake);

// A worker's whole life, of that many operations or to the soak's end. It checks what its kernels
// computed.
void work(const workload *load, uint64_t seed, uint64_t operations);

#endif

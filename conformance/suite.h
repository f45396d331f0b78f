// What cases are written with. To add one, put it in a file of cases/, whose name is its group:
//
//     CASE(a_held_stream_is_not_done) {
//         hr_stream *stream = new_stream();
//         hold(stream);
//         EXPECT(!is_done(stream));
//     }
//
// A case must be right for every correct back end, so while a stream is held:
// - nothing else is sure to run, unless it was queued earlier or the device can block calls;
// - drivers may block in whatever takes or gives back memory, loads code or opens a queue. Do that
//   first: make every stream before the hold, with new_stream or open_queue;
// - at most a few hundred commands may be queued behind the gate.
#ifndef SUITE_H
#define SUITE_H

#include <headrace/headrace.h>

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define MIB ((size_t)1 << 20)

// How long something is watched that must not happen. What must happen is waited for without a
// timeout, under the case's own deadline.
#define MOMENT ((uint64_t)30000000)

// ---- Cases (worker.c) ----

typedef struct test_case {
    const char *file, *function_name;
    int line;
    void (*run)(void);
    char name[128]; // "group.function_name"
    struct test_case *next;
} test_case;

void register_case(test_case *entry);

#define CASE(name) \
    static void name(void); \
    __attribute__((constructor)) static void register_##name(void) { \
        static test_case entry = {__FILE__, #name, __LINE__, name, "", NULL}; \
        register_case(&entry); \
    } \
    static void name(void)

extern hr_device *device; // under test, and the default one
extern uint64_t random_seed;

// Ends the case, from any thread. The next one gets a fresh process.
_Noreturn void fail_at(const char *file, int line, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
#define FAIL(...) fail_at(__FILE__, __LINE__, __VA_ARGS__)

// These end it from its own thread. The last two are for one that has spoilt the device.
_Noreturn void skip(const char *format, ...) __attribute__((format(printf, 1, 2)));
_Noreturn void pass_and_restart(void);
_Noreturn void skip_and_restart(const char *reason);

// Says what the case is at, such as a size or a seed, for the message of any later failure.
void note(const char *format, ...) __attribute__((format(printf, 1, 2)));

// ---- Checks (checks.c) ----

#define EXPECT(condition) ((condition) ? (void)0 : FAIL("not true: %s", #condition))
#define EXPECT_EQUAL(actual, expected) \
    check_equal((uint64_t)(actual), (uint64_t)(expected), #actual, __FILE__, __LINE__)
#define EXPECT_BYTES(actual, expected, size) check_bytes(actual, expected, size, __FILE__, __LINE__)

// The buffer starts with these bytes once the work queued on `stream` is done.
#define EXPECT_CONTENTS(stream, buffer, expected, size) \
    check_contents(stream, buffer, expected, size, __FILE__, __LINE__)

// The call returns `status`, with `text` in its message.
#define EXPECT_ERROR(call, status, text) check_status(call, status, text, #call, __FILE__, __LINE__)
#define OK(call) EXPECT_ERROR(call, HR_OK, "")

#define EXPECT_BLOCKED(stream) \
    EXPECT_ERROR(hr_stream_synchronize(stream, MOMENT), HR_ERROR_TIMEOUT, "")

// Skips the case unless the device claims the capability. With a call, that must then be refused
// by the capability's name.
void need(hr_capability capability);
#define NEED_OR_REFUSED(capability, call) \
    do { \
        if (!can(capability)) \
            EXPECT_ERROR(call, HR_ERROR_UNSUPPORTED, hr_capability_name(capability)); \
        need(capability); \
    } while (0)

bool can(hr_capability capability);

void check_equal(uint64_t actual, uint64_t expected, const char *what, const char *file, int line);
void check_bytes(const void *actual, const void *expected, size_t size, const char *file, int line);
void check_contents(hr_stream *stream, hr_buffer buffer, const void *expected, size_t size,
                    const char *file, int line);
void check_status(hr_status actual, hr_status expected, const char *text, const char *call,
                  const char *file, int line);

// ---- Gates (gate.c) ----

// Blocks `stream` in a host function until let_go, or the end of the case. There is one gate,
// since a driver may run its host functions one at a time.
void hold(hr_stream *stream);
void let_go(void);

// Waits until the held stream has got to the gate, with no call of Headrace's.
void await_gate(void);

// ---- Fixtures (fixtures.c). What new_* gives is released when the case ends. ----

void *new_bytes(size_t size); // zeroed
hr_stream *new_stream(void);
hr_stream *new_stream_on(hr_device *owner, int priority);
hr_stream *open_queue(hr_stream *stream); // for a stream that the case has made itself
hr_event *new_event(unsigned flags);
hr_pool *new_pool(void);
hr_graph *new_graph(void);
hr_kernel *new_kernel(hr_kernel_desc desc); // sets struct_size

// `words` 32-bit words that start as iota(seed), which no queued work uses, and the host's copy.
typedef struct mirror {
    hr_buffer buffer;
    uint32_t *host;
    size_t words;
} mirror;

mirror new_mirror(size_t words, uint32_t seed);
mirror new_mirror_in(hr_pool *pool, size_t words, uint32_t seed);

// Each queues work on the buffers, and at once does the same to the host's copies. On a device that
// has no compiler, the first two queue fills and copies in place of their kernels.
void iota(hr_stream *stream, mirror y, uint32_t seed);
void mix(hr_stream *stream, mirror y, mirror x, uint32_t salt);
void copy(hr_stream *stream, mirror target, mirror source);
void mix_on_host(mirror y, mirror x, uint32_t salt); // that half of the kernel alone

#define EXPECT_MIRRORED(stream, pair) \
    EXPECT_CONTENTS(stream, (pair).buffer, (pair).host, (pair).words * sizeof(uint32_t))

// A mirror for the case itself to release: undefined, and for use on `stream`.
mirror allocate_mirror(hr_pool *pool, hr_stream *stream, size_t words);

extern const char kernel_source[]; // kernels.c

// The device has none if it refuses that source as unsupported. The next three then skip the case.
bool has_compiler(void);
void need_compiler(void);
hr_module *suite_module(void);
hr_kernel *kernel(const char *name); // of that module, made once in a case

hr_device *cpu(void);
hr_device *peer(void); // another of the device's type; skips the case if there is none

hr_pool *pool_of(hr_device *owner);
hr_pool *pinned_pool(void);
hr_status try_allocate(hr_pool *pool, hr_stream *stream, size_t size, hr_buffer *out);

// The size of a buffer that takes `bytes` with the device's padding.
size_t size_that_takes(size_t bytes);

// At least 4 MiB, which is just what an empty pool reserves for a buffer that takes as much. The
// pool is left empty.
size_t find_unit(hr_pool *pool);

hr_buffer_info info_of(hr_buffer buffer);
hr_memory_stats stats_of(hr_pool *pool);
bool is_done(hr_stream *stream);
void finish(hr_stream *stream);
uint64_t now(void);

// A host function and a release function that add one to an atomic_int.
hr_status count_call(void *counter);
void count_release(void *counter);

// A host function that fails with that text.
hr_status refuse(void *cause);

// Waits for the case's work, releases its fixtures, and checks that it leaked nothing.
void end_case(void);

// Releases the module and the device, which must have nothing left.
void end_suite(void);

#endif

// The engine of the test doubles: devices, streams, memory and kernels that run on the CPU.
//
// Its operations, types and results are those of cuda.h. The CUDA double exports them as they are.
// Another vendor's double hides them, and has entry points of its own that enforce that vendor's
// rules and then call them. Each double defines `vendor`. See ../README.md.
//
// One lock guards all objects: each entry point holds it throughout, except while it waits, and a
// stream's thread drops it to run a kernel, a copy or a host function.
#ifndef DOUBLE_ENGINE_H
#define DOUBLE_ENGINE_H

#include "controls.h"
#include "kernel_abi.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DEVICES 2
#define MAX_MULTIPROCESSORS 256
#define MAX_WARP 64
#define MAX_THREADS 1024               // in a block
#define MAX_SHARED (48 * 1024)         // bytes, unless a function opts in to...
#define MAX_SHARED_OPT_IN (227 * 1024) // ...this
#define GRANULARITY ((size_t)2 << 20)
#define STREAM_DEPTH 1024 // the calls whose work a stream holds
#define MAX_HARDWARE_QUEUES 32

#define TRY(call) \
    do { \
        const CUresult tried_ = (call); \
        if (tried_) return tried_; \
    } while (0)

// ---- What differs between vendors ----

typedef struct stream stream;

extern const struct vendor {
    const char *name;                     // "CUDA", which also names CUDA_DOUBLE_DEVICES and so on
    const char *hardware_queues_variable; // or NULL
    int hardware_queues;                  // of a device; with 0, no two streams share one
    int version, architecture;            // the defaults of those settings
    unsigned warp_size;                   // 32 or MAX_WARP
    unsigned machine;                     // the e_machine of its images; see kernel_abi.h
    bool never_drains;                    // no call waits for the device in passing

    // Whether an image for that architecture runs. NULL asks for the device's own.
    bool (*runs)(unsigned architecture, bool was_ptx);

    // A kernel has trapped or faulted. It is called under the lock. NULL fails the context.
    void (*on_fault)(stream *on, CUresult result);
} vendor;

// ---- Calls (call.c) ----

// What an entry point needs.
enum {
    NOTHING = 0,
    DRIVER = 1,           // cuInit has succeeded
    CURRENT = DRIVER | 2, // a context is current, and has not failed
    UNSAFE = 4,           // no capture forbids calls that are "potentially unsafe"
};

typedef struct entry {
    const char *name;
    long calls;
    struct entry *next;
} entry;

extern pthread_mutex_t lock;

CUresult enter(entry *called, int needs);
void leave(const CUresult *entered);

// Opens each entry point, and holds the lock until it returns. A refusal is returned as
// convert(result). One that is called by another only checks its needs: it is not counted, and
// messages name the outer one.
#define ENTER_AS(convert, needs) \
    static entry entry_ = {.name = __func__}; \
    __attribute__((cleanup(leave))) const CUresult entered_ = enter(&entry_, needs); \
    if (entered_) return convert(entered_)
#define ENTER(needs) ENTER_AS(, needs)

// REFUSE is for what a real driver reports too, and MISUSE for what it may let pass.
void report(bool is_misuse, const char *format, ...) __attribute__((format(printf, 2, 3)));
#define REFUSE(code, ...) (report(false, __VA_ARGS__), CUDA_ERROR_##code)
#define MISUSE(code, ...) (report(true, __VA_ARGS__), CUDA_ERROR_##code)
#define REQUIRE(condition) \
    TRY((condition) ? CUDA_SUCCESS : REFUSE(INVALID_VALUE, "%s", "not " #condition))

// Defines what DECLARE_CONTROLS does.
long count_of(const char *what);
long count_leaks(void);
void fail_later(const char *name, int after, CUresult result);
void ask_first(CUresult (*ask)(const char *entry));
void expect_misuse(void);
const char *end_misuse(void);
#define DEFINE_CONTROLS(prefix) \
    long prefix##_count(const char *what) { return count_of(what); } \
    long prefix##_leaks(void) { return count_leaks(); } \
    void prefix##_fail(const char *name, int after, CUresult result) { \
        fail_later(name, after, result); \
    } \
    void prefix##_ask(CUresult (*ask)(const char *)) { ask_first(ask); } \
    void prefix##_expect_misuse(void) { expect_misuse(); } \
    const char *prefix##_misuse(void) { return end_misuse(); }

extern _Thread_local const char *current_call;
extern _Thread_local bool in_host_function;

// ---- Objects (object.c) ----

// Kinds before FUNCTION are counted as leaks.
typedef enum kind {
    CONTEXT,
    STREAM,
    EVENT,
    MODULE,
    ALLOCATION,
    PINNED,
    RESERVATION,
    HANDLE,
    MAPPING,
    GRAPH,
    EXEC,
    GREEN,
    FUNCTION,
    GLOBAL,
    NODE,
    DESCRIPTOR,
    KINDS
} kind;

extern const char *const kind_names[KINDS];
extern long live[KINDS];

typedef struct context context;

// The start of whatever has a handle. Handles are never reused, so a stale one is recognised.
typedef struct object {
    kind kind;
    void *handle;
    context *context;            // which takes the object with it when it is reset, or NULL
    void (*destroy)(void *self); // releases what it holds, and the object's own memory
} object;

void *new_object(size_t size, kind of, context *owner, void (*destroy)(void *));
void destroy_object(void *self);
void destroy_objects_of(const context *owner); // they still count as leaked
void *lookup(const void *handle, kind of);     // or NULL
CUresult check_found(const object *found, const void *handle, kind of);

// Declares `name`, or returns if the handle is no good or its context has failed.
#define FIND(type, name, handle, of) \
    type *const name = lookup(handle, of); /* NOLINT(bugprone-macro-parentheses) */ \
    TRY(check_found((const object *)(name), handle, of))

typedef struct list {
    size_t count;
    void **items;
} list;

void append(list *self, void *item);
bool contains(const list *self, const void *item);
void remove_item(list *self, const void *item);
void clear(list *self);

// Declares `type *item` and visits each that is not NULL. The body may append, and not `break`.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define EACH(type, item, self) \
    for (size_t item##_at_ = 0; item##_at_ < (self).count; item##_at_++) \
        for (type *item = (self).items[item##_at_]; item; item = NULL)
// NOLINTEND(bugprone-macro-parentheses)

// ---- Devices and contexts (settings.c, context.c) ----

typedef struct settings {
    int devices, version, architecture, multiprocessors, hardware_queues;
    size_t memory; // of each device
    long delay;    // the most microseconds by which device work is held back
    bool mapping, sharing, peers, stream_values, read_only_host;
} settings;

const settings *configured(void);
const char *variable(const char *name); // <vendor>_DOUBLE_<name>, or NULL
CUresult check_initialised(void);
CUresult check_device(CUdevice device);

// The first `number` operations of a stream.
typedef struct point {
    stream *stream;
    uint64_t number;
} point;

// A device's primary context. Its address is its handle.
struct context {
    CUdevice device;
    int references;
    unsigned flags;
    CUresult failure; // sticky: never cleared
    int transfers;    // the copies and memsets that are running
    size_t used;      // bytes of the device
    bool reaches_peer;
    stream *legacy;
    unsigned streams_made;
    point hardware_queues[MAX_HARDWARE_QUEUES]; // the last operation that each was given
    pthread_mutex_t host_functions;             // held while one runs; taken without `lock`
};

extern context contexts[DEVICES];

void retain_context(context *self);
void release_context(context *self);
context *current(void); // or NULL
CUresult find_context(CUcontext handle, context **found);
CUresult check_current(void);

// ---- Work (queue.c) ----

typedef enum action {
    EMPTY,
    WAIT,
    RECORD,
    COPY,
    FILL,
    KERNEL,
    HOST,
    WAIT_VALUE,
    WRITE_VALUE,
    CHILD // a graph within a graph, which is never itself queued
} action;

// Memory as the caller named it, and where its bytes really are.
typedef struct place {
    CUdeviceptr address;
    char *bytes;
    const context *home; // NULL if it is pageable
    bool is_pinned;
} place;

// Beside cuda.h's comparisons, of which "at least" is cyclic: one that is not.
#define WAIT_VALUE_AT_LEAST 0x100

typedef struct operation {
    struct operation *next;
    action action;
    context *context;
    point behind;    // what its hardware queue was given before it
    bool takes_room; // it counts towards STREAM_DEPTH
    place to, from;  // COPY has both; FILL and the *_VALUEs have `to`
    size_t size;     // of those
    uint64_t value;
    unsigned width, flags; // of `value`: its bytes, and how WAIT_VALUE compares it
    point awaited;
    CUevent event;
    CUhostFn host_function;
    CUstreamCallback callback;
    void *user_data;
    CUfunction function;
    const double_kernel *kernel;
    double_index grid, block;
    struct program *child;
    // A staged copy's source, or a kernel's arguments: as given, and then as the kernel gets them.
    size_t data_size;
    _Alignas(16) char data[];
} operation;

typedef struct capture capture;

// seen <= done <= queued. An operation stays listed until it is *seen*: until the host has been
// told that it finished. What it names is in use until then, however fast the stream has been.
// A stream's record outlives its handle, since points refer to it.
struct stream {
    object object;
    unsigned flags;
    int priority;
    CUgreenCtx green;      // or NULL; object.context is the primary one either way
    point *hardware_queue; // NULL if it shares none
    uint64_t seen, done, queued;
    unsigned room; // for more calls' work
    operation *first, *last, *next_to_run;
    bool has_thread, is_destroyed;
    pthread_cond_t changed;
    capture *capture;
    list frontier; // while capturing: the nodes that the next one will follow
};

extern list streams;

stream *new_stream(context *owner, unsigned flags, int priority);
CUresult find_stream(CUstream handle, stream **found);
#define FIND_STREAM(name, handle) \
    stream *name; /* NOLINT(bugprone-macro-parentheses) */ \
    TRY(find_stream(handle, &(name)))

bool is_blocking(const stream *self); // orders itself with the legacy stream

operation *new_operation(operation fields); // with room for `data_size`
operation *copy_operation(const operation *original);
void free_operation(operation *work);

// Takes the operation: captures it, or checks it and queues it under the legacy stream's rules.
// The first waits for room. The second is for the parts of a graph, which take none.
CUresult submit(stream *self, operation *work);
CUresult submit_part(stream *self, operation *work);
void await_room(stream *self);
CUresult submit_to(CUstream handle, operation fields);

point tail(stream *self);
CUresult query(point at);
CUresult await(point at);
CUresult await_context(context *self);

// The wait that a driver may make in passing. As it may also not, the host has seen nothing by it.
CUresult drain(context *self);

// Misuse if unseen work touches the range, or runs a kernel of the module.
CUresult check_range_idle(CUdeviceptr address, size_t size);
CUresult check_module_idle(const void *module);
void fail_context(context *self, CUresult failure);

// ---- Events (event.c) ----

typedef struct event {
    object object;
    unsigned flags;
    point at; // no stream until it is recorded
    uint64_t nanoseconds;
    uint64_t capture_id; // if it was last recorded in a capture, with that stream's...
    list frontier;       // ...frontier
} event;

CUresult record_event(event *self, stream *on); // which is not capturing
void stamp_event(CUevent handle, point at);

// ---- Memory (memory.c, mapping.c, copy.c) ----

static inline bool overlaps(CUdeviceptr a, size_t a_size, CUdeviceptr b, size_t b_size) {
    return a && a < b + b_size && b < a + a_size;
}

typedef struct page {
    struct physical *physical; // or NULL
    size_t first, count;       // the pages of its mapping
    CUmemAccess_flags access[DEVICES];
} page;

// An allocation, pinned memory, a reservation or a module's variable. Except in pinned memory,
// `address` is a range that always faults, and only the double knows `bytes`.
typedef struct region {
    object object;
    CUdeviceptr address;
    size_t size;
    char *bytes;
    void *span; // what to unmap, or NULL if the memory is the caller's
    size_t span_size;
    page *pages;       // of a reservation
    bool is_read_only; // to the device
    bool is_local;     // registered, and pinned only for its own context
} region;

// With no `bytes`, makes room for them that cannot yet be touched. NULL if that fails.
region *new_device_region(kind of, context *owner, size_t size, size_t alignment, char *bytes);
region *region_at(CUdeviceptr address);                     // NULL in pageable memory
context *owner_of(const region *self, CUdeviceptr address); // NULL where nothing is mapped
CUresult take_memory(context *owner, size_t size);
void scribble(char *bytes, size_t size);

// Whether each page of the range is mapped and grants `access` to the device.
bool pages_allow(const region *self, CUdeviceptr address, size_t size, CUdevice device,
                 CUmemAccess_flags access);
const CUmemAllocationProp *properties_of_page(const page *self); // which is mapped
context *owner_of_page(const page *self);

// Whether kernels and fills that run in `from` may touch the range.
bool can_reach(const context *from, const region *self, CUdeviceptr address, size_t size);

// Finds the bytes of a copy, fill or value operation.
CUresult resolve_places(operation *work);

// ---- Kernels (module.c, launch.c, block.c) ----

typedef struct function {
    object object;
    const double_kernel *kernel;
    void *module;
    int max_dynamic_shared;
    char name[];
} function;

// For cuLaunchKernel, as if it had been found in a module. The module may be NULL. It is not
// counted, and goes with its context unless it is destroyed before.
function *new_function(context *owner, const double_kernel *kernel, const char *name, void *of);

extern CUstream latest_launch_stream; // of cuLaunchKernel

// For a launch or a node. Checks the limits, and copies the arguments.
CUresult new_launch(const CUDA_KERNEL_NODE_PARAMS *launch, operation **work);
CUresult resolve_arguments(operation *work);
void *resolve_tables(const operation *work); // just before it runs; free the result afterwards
CUdeviceptr pointer_argument(const operation *work, unsigned index); // 0 if it is no pointer

// How a launch ended. `misuse` is set if hardware might have hung or carried on.
typedef struct outcome {
    CUresult result;
    const char *misuse;
} outcome;

outcome run_grid(const operation *work); // without the lock
void release_fibers(void);               // of the calling thread
void catch_faults(void);

// ---- Capture and graphs (capture.c, graph.c, program.c, exec.c) ----

typedef struct graph {
    object object;
    list nodes;
    bool is_capturing;
} graph;

typedef struct node {
    object object;
    graph *graph;
    size_t index;
    list dependencies; // their handles
    operation *work;
} node;

graph *new_graph(void);
node *add_node(graph *self, const list *dependencies, operation *work);
size_t index_of_node(const void *handle);

// Steps are numbered as the graph's nodes were. A program that is shared never changes.
typedef struct program {
    int references;
    list shape; // for each step, its dependencies' numbers plus one, and then NULL
    size_t count, *orders[2];
    operation *steps[];
} program;

CUresult new_program(CUgraph handle, program **made);
void release_program(program *self);
CUresult submit_program(stream *on, const program *self, unsigned order);
CUgraphExecUpdateResult can_replace(const operation *before, const operation *after);
CUgraphExecUpdateResult can_update(const program *before, const program *after);

// The work of a node, from its parameters.
CUresult new_child(CUgraph handle, operation **work);
CUresult new_copy(const CUDA_MEMCPY3D *parameters, CUcontext handle, operation **work);
CUresult new_fill(const CUDA_MEMSET_NODE_PARAMS *parameters, CUcontext handle, operation **work);
CUresult new_host_call(const CUDA_HOST_NODE_PARAMS *parameters, operation **work);

CUresult capture_operation(stream *self, operation *work);
CUresult capture_record(stream *self, event *recorded);
CUresult capture_wait(stream *self, const event *awaited);

// Each invalidates the captures that it finds in the way.
CUresult check_unsafe_call(void);
CUresult check_not_capturing(stream *self);
CUresult check_legacy_use(const stream *self); // any other stream passes
CUresult check_not_captured(const event *self);

#endif

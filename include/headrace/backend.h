// For back-end authors: the table of functions through which Headrace drives a device.
//
// A plug-in is a shared library that defines hr_plugin_entry. It needs these headers and links to
// nothing of Headrace's: what it may ask of the core arrives in an hr_core table.
//
// The core keeps all the bookkeeping: numbering, ordering, pooling, argument checks and failure
// reports. A back end only moves bytes and runs code. Unless noted, its functions are called from
// any thread at any time, and explain a failure through core->fail.
#ifndef HEADRACE_BACKEND_H
#define HEADRACE_BACKEND_H

#include <headrace/backend_helpers.h>
#include <headrace/comm.h>
#include <headrace/device.h>
#include <headrace/graph.h>
#include <headrace/kernel.h>
#include <headrace/launch.h>
#include <headrace/observer.h>

HR_BEGIN_DECLS

// Within a major version, the structs here only gain fields at their ends.
#define HR_BACKEND_VERSION_MAJOR 1

// ---- Commands ----

// Marks a place in a queue. The two words are the back end's own, except that with
// HR_CAN_COUNT_WORK the core makes fences itself, as {queue, a command's number}.
typedef struct hr_fence {
    void *handle;
    uint64_t value;
} hr_fence;

typedef enum hr_command_kind {
    HR_COMMAND_LAUNCH = 0,
    HR_COMMAND_COPY = 1,
    HR_COMMAND_FILL = 2,
    HR_COMMAND_CALL = 3,
    HR_COMMAND_WAIT = 4,
    HR_COMMAND_NATIVE = 5,
    HR_COMMAND_GRAPH = 6,
    HR_COMMAND_LIMIT = 7,
} hr_command_kind;

typedef struct hr_launch_command {
    const hr_kernel_info *info; // outlives the command's execution
    void *entry;                // from module_find; an hr_kernel_function under HR_CAN_HOST_KERNELS
    const hr_value *arguments;  // one for each parameter
    int64_t items;              // positive
    const hr_grid *grid;        // NULL unless from hr_launch_grid, and then `items` is 1
    // One for each parameter that is a buffer, with its size. It may be NULL with
    // HR_CAN_RUN_GRAPHS. With HR_CAN_TAKE_TABLES, those of each table's members follow, one for
    // each 8 bytes of the table.
    const hr_access *accesses;
} hr_launch_command;

// A side whose device is NULL is host memory from host_allocate or host_register, or any host
// memory if the table has no host_allocate. It is touched in stream order. The sides never overlap.
// A side is on another device than the queue's only with HR_CAN_COPY_PEER. At least one side is a
// device's.
typedef struct hr_copy_command {
    hr_address target, source;
    void *target_device, *source_device;
    uint64_t size; // positive
} hr_copy_command;

// Always of the queue's own device memory, at any alignment.
typedef struct hr_fill_command {
    hr_address target;
    uint64_t size; // positive
    uint8_t byte;
} hr_fill_command;

// Calls function(argument) on a host thread that is not the submitter's (but see queue_claim), in
// queue order, holding up this queue and, if possible, no other. It is called exactly once, even
// after a failure.
typedef struct hr_call_command {
    void (*function)(void *argument);
    void *argument;
} hr_call_command;

// Holds the queue until a fence of any of this back end's queues is reached. The fence may be
// released, and its queue destroyed once it has drained, before this queue gets that far.
// HR_ERROR_UNSUPPORTED makes the core wait through a call command instead.
typedef struct hr_wait_command {
    hr_fence fence;
} hr_wait_command;

// See hr_native_function. The back end supplies the stream.
typedef struct hr_native_command {
    const hr_kernel_info *info;
    hr_native_function function;
    void *user;
    const hr_value *arguments;
    int64_t items;
    const hr_access *accesses; // as in a launch
} hr_native_command;

typedef struct hr_step hr_step;

// Runs all the steps of a graph from graph_create, as one command. They are given again as they
// now stand. Those listed in `changed` have other arguments or addresses than at the previous run,
// or at creation, though never another kind or kernel. Only under HR_CAN_PATCH_SIZES may they also
// have another item count, grid or size, which is never empty. Runs that are already
// queued must keep the old ones. If the back end cannot make a change, HR_ERROR_UNSUPPORTED has
// the core create the graph afresh. The core orders each run of a graph after the one before.
typedef struct hr_graph_command {
    void *graph;
    const hr_step *const *steps;
    const uint32_t *changed; // indexes into `steps`, each given once
    uint32_t step_count, changed_count;
} hr_graph_command;

// In a limit's `first`: the units need not be particular ones.
#define HR_ANY_UNITS (-1)

// The compute units that the queue's later work may occupy, graphs included: `matrix` for a kernel
// whose info says is_matrix, and `vector` for the rest. Each is from 1 to all that the device
// has of that kind, which is what a new queue has. Queues whose ranges from `first` on do not
// overlap must get different units.
typedef struct hr_limit_command {
    int32_t matrix, vector;
    int32_t first; // or HR_ANY_UNITS
} hr_limit_command;

// The command and its arguments are valid only while it is being submitted.
typedef struct hr_command {
    hr_command_kind kind;
    uint64_t number; // one more than the queue's previous command under HR_CAN_COUNT_WORK
    union {
        hr_launch_command launch;
        hr_copy_command copy;
        hr_fill_command fill;
        hr_call_command call;
        hr_wait_command wait;
        hr_native_command native;
        hr_graph_command graph;
        hr_limit_command limit;
    } as;
} hr_command;

// A command of a graph. It follows the previous step of its lane and the steps in `after`, which
// are earlier, on other lanes, and implied by nothing else. Running all the steps one by one, in
// their order, is therefore always right. The core may append fields.
struct hr_step {
    const hr_command *command; // a launch, copy, fill or native call; its number means nothing
    uint32_t lane;             // below HR_MAX_GRAPH_STREAMS
    uint32_t after_count;
    const uint32_t *after; // indexes of steps
};

// Queues a command without waiting for it. On failure nothing was queued. After
// HR_ERROR_QUEUE_FULL, which needs no message, the core waits for earlier work and tries again.
typedef hr_status (*hr_submit_function)(void *queue, const hr_command *command);

typedef struct hr_queue_desc {
    hr_stream *stream; // the owner, to hand to core->stream_fail and core->stream_has_failed
    int priority;      // within the device's range
    bool is_foreign;   // adopt `native` and never destroy it (HR_CAN_SHARE_STREAMS)
    void *native;
} hr_queue_desc;

// An hr_collective that has been checked, over the device's own memory. Sizes are in bytes, and may
// be 0, as is that of a side that this rank does not use.
typedef struct hr_collective_command {
    hr_collective_kind kind;
    hr_dtype dtype;
    hr_reduction reduction;
    int to, from;
    hr_address target, source;
    uint64_t target_size, source_size;
    bool is_unchecked;   // the ranks need not be checked for queuing the same collective
    bool may_be_skipped; // comm_skip may be called once the stream has come to it
    uint32_t shape_hash; // as in hr_collective
} hr_collective_command;

// ---- What the core offers ----

typedef struct hr_core {
    size_t struct_size;
    uint32_t version_major;

    hr_status (*fail)(hr_status status, const char *format, ...) // hr_fail
        __attribute__((format(printf, 2, 3)));
    const char *(*error_message)(void);                             // hr_error_message
    hr_status (*parse_size)(const char *text, uint64_t *out_bytes); // hr_parse_size

    // Both in queue order. Report that command `number` (the kernel or operation called `name`)
    // failed, before it counts as ended and before any call that follows it, on any queue. With
    // HR_CAN_SKIP_WORK, while the stream has failed, skip launches, copies, fills and native
    // calls, though never waits or calls. Without it, see stream_may_fail.
    void (*stream_fail)(hr_stream *stream, uint64_t number, const char *name, const char *cause);
    bool (*stream_has_failed)(const hr_stream *stream);

    // The text of kernel.h, for a compiler that is given headers from memory.
    const char *kernel_header;

    // For devices that run kernels on the host: module_load, module_unload and module_find for C
    // source and shared libraries.
    hr_status (*host_module_load)(const hr_module_desc *desc, void **out_module);
    void (*host_module_unload)(void *module);
    hr_status (*host_module_find)(void *module, const char *name, void **out_entry,
                                  const char **out_signature);

    // Without HR_CAN_SKIP_WORK: says, while command `number` is being submitted, that stream_fail
    // may come for it. Other streams' waits for it then pass through a call, to take on the
    // failure.
    void (*stream_may_fail)(hr_stream *stream, uint64_t number);

    // Whether the calling thread is in a host function that some stream of a device of that type is
    // waiting for. A driver's call that waits for the device would then never return.
    bool (*awaits_caller)(const char *type);

    // Callback threads, event pools, deferred releases, loading symbols and the module cache.
    const hr_backend_helpers *helpers;
} hr_core;

// ---- What a back end offers ----

// Optional functions are NULL when absent, as is whatever lies past `struct_size`.
typedef struct hr_backend {
    size_t struct_size;
    uint32_t version_major;
    const char *type; // such as "npu": up to 23 lower-case letters, digits and underscores

    // Required. Neither may start a device. device_count is called once, before all else; when
    // it fails there are no devices, and its message tells users why. device_describe is given
    // zeroed properties.
    hr_status (*device_count)(int *out_count);
    hr_status (*device_describe)(int index, hr_device_properties *properties);

    // Required. The handle is never NULL, which means the host in a copy. A device is closed only
    // when it has no queues, memory or modules left, and may be opened again.
    hr_status (*device_open)(int index, void **out_device);
    void (*device_close)(void *device);

    // Required. Addresses are never 0 and allow arithmetic; they need not be real. Unless they are
    // aligned to 512, the pool asks for that much more. HR_ERROR_OUT_OF_MEMORY must leave the
    // device usable. The core frees only memory that no queued work uses.
    hr_status (*memory_allocate)(void *device, uint64_t size, hr_address *out_address);
    void (*memory_free)(void *device, hr_address address, uint64_t size);

    // Required. The core makes one call at a time that names a given queue, and destroys only
    // queues that have drained.
    hr_status (*queue_create)(void *device, const hr_queue_desc *desc, void **out_queue);
    void (*queue_destroy)(void *queue);
    hr_submit_function queue_launch; // absent if module_load is
    hr_submit_function queue_copy;
    hr_submit_function queue_fill;
    hr_submit_function queue_call;
    hr_submit_function queue_wait;

    // Required, but for the first two under HR_CAN_COUNT_WORK. A fence is reached when all that
    // was queued before it has ended, which must come about with no further call. A queue's
    // fences are released, reached or not, before it is destroyed. A query that fails means that
    // the device is lost, and that all before the fence has stopped.
    hr_status (*fence_record)(void *queue, hr_fence *out_fence);
    void (*fence_release)(hr_fence fence);
    hr_status (*fence_query)(hr_fence fence, bool *out_reached);

    // All or none, with queue_launch: without them, the device has only native calls.
    // `desc` is complete: it has a name, a size and options, and a NUL follows the data.
    // module_find looks first for a kernel made with kernel.h, and gives its signature. Otherwise
    // it looks for a plain one, and gives NULL. Both results last as long as the module.
    hr_status (*module_load)(void *device, const hr_module_desc *desc, void **out_module);
    void (*module_unload)(void *module);
    hr_status (*module_find)(void *module, const char *name, void **out_entry,
                             const char **out_signature);

    // Optional. Sleeps until the fence is reached, or fails with HR_ERROR_TIMEOUT and no message.
    // It may first spin for `spin` nanoseconds. Without it, or after HR_ERROR_UNSUPPORTED, the core
    // polls.
    hr_status (*fence_wait)(hr_fence fence, uint64_t spin, uint64_t timeout);

    // Optional. Without it, the core counts what its pools hold against total_memory.
    hr_status (*memory_info)(void *device, uint64_t *out_free, uint64_t *out_total);

    // Optional: hr_device_configure. The device may be open or not.
    hr_status (*device_configure)(int index, const char *option, const char *value);

    // HR_CAN_CALL_NATIVE.
    hr_submit_function queue_native;

    // HR_CAN_SHARE_STREAMS. The handle follows all that has been queued, and never changes.
    void *(*queue_get_native)(void *queue);

    // HR_CAN_PIN_MEMORY. At any alignment, like memory_allocate.
    hr_status (*host_allocate)(void *device, uint64_t size, void **out_pointer);
    void (*host_free)(void *device, void *pointer, uint64_t size);

    // HR_CAN_TIME. A stamp notes when the queue reaches it. stamp_elapsed is called only when both
    // have been reached. A stamp is no command, and has no number. It may be released at any time
    // before its device is closed.
    hr_status (*stamp_record)(void *queue, void **out_stamp);
    hr_status (*stamp_elapsed)(void *start, void *end, double *out_milliseconds);
    void (*stamp_release)(void *stamp);

    // HR_CAN_MAP_PAGES. A range is addresses alone, aligned to the properties' page_size.
    // pages_map backs `count` pages of `page_size` bytes (a multiple of that) with fresh memory,
    // all or none. pages_unmap gives back any run of pages so mapped, which no queued work uses.
    hr_status (*range_reserve)(void *device, uint64_t size, hr_address *out_address);
    void (*range_free)(void *device, hr_address address, uint64_t size);
    hr_status (*pages_map)(void *device, hr_address address, uint64_t page_size, uint64_t count);
    void (*pages_unmap)(void *device, hr_address address, uint64_t page_size, uint64_t count);

    // HR_CAN_RUN_GRAPHS. There are at least two steps, valid only during the call, though their
    // kernels outlive the graph. A native call may be called here to record its work, and is then
    // not called again until it changes. After HR_ERROR_UNSUPPORTED the core tries again without
    // native calls, and then queues the steps itself. It makes one call at a time that names a
    // given graph, and destroys only graphs whose runs have ended.
    hr_status (*graph_create)(void *device, const hr_step *const *steps, uint32_t step_count,
                              void **out_graph);
    void (*graph_destroy)(void *graph);
    hr_submit_function queue_graph;

    // HR_CAN_LIMIT_UNITS. limit_grant, which is optional, changes the two counts to those that the
    // device can give, or refuses them. It gives the same answer each time, and queue_limit gets
    // only its answers. It is not asked about the whole device.
    hr_status (*limit_grant)(void *device, hr_limit_command *limit);
    hr_submit_function queue_limit;

    // Optional, for a back end that survives fork. Called in the child, while it has one thread,
    // for each open device. Memory, modules and graphs must stay valid. The queues are forgotten
    // without being destroyed, after some last fence_query calls. Without it, the child can use
    // none of the back end's devices if any was open.
    void (*device_inherit)(void *device);

    // Optional, all or none: the device's own collectives, without which they go through the host.
    // The rest are called only if comm_find, which may load a library but starts no device,
    // succeeds. No call may wait for other ranks for longer than comm_open's `timeout`.
    //
    // comm_queue is called by a native call, and queues on its `stream`; the core makes one at a
    // time, each to run after the last. Another thread meanwhile calls comm_check, which fails if
    // the communicator has, and comm_abort, which ends all that is queued and refuses any more.
    hr_status (*comm_find)(void);
    hr_status (*comm_make_id)(hr_comm_id *out_id);
    hr_status (*comm_open)(void *device, const hr_comm_id *id, int rank, int size, uint64_t timeout,
                           void **out_comm);
    void (*comm_close)(void *comm);
    hr_status (*comm_queue)(void *comm, const hr_collective_command *command, void *stream);
    hr_status (*comm_check)(void *comm);
    void (*comm_abort)(void *comm);

    // Optional, for a stream of the driver's that is not adopted, and lasts only for the call.
    // native_wait makes it wait for a fence of this device; without that, or after
    // HR_ERROR_UNSUPPORTED, the host waits. native_record marks its work so far with a fence that
    // is only given to queue_wait and fence_release, so it does not go with HR_CAN_COUNT_WORK.
    hr_status (*native_wait)(void *device, void *native, hr_fence fence);
    hr_status (*native_record)(void *device, void *native, hr_fence *out_fence);

    // Optional: hr_device_locate. It starts no device.
    hr_status (*memory_locate)(hr_address address, int *out_index);

    // Optional, and called in a queue's call, so it must not wait. Work before the next collective
    // has failed: have the ranks that receive from this one fail, in that collective and all later.
    void (*comm_skip)(void *comm);

    // Optional, both or neither: HR_WRAP_PINNED. Pins mapped host memory, at any alignment, for the
    // copies of all the back end's devices. With `is_read_only` no copy will write it, and the host
    // may be unable to. Registered ranges never overlap each other, but may share a page. Each is
    // unregistered whole, through the same device, once no queued work uses it, and must no longer
    // be pinned when that returns. The core makes one of these calls at a time, and none from a
    // host function, so they may wait for the device.
    hr_status (*host_register)(void *device, void *pointer, uint64_t size, bool is_read_only);
    void (*host_unregister)(void *device, void *pointer, uint64_t size);

    // HR_CAN_RUN_ON_CALLER, which needs HR_CAN_COUNT_WORK. queue_claim is given a launch, copy,
    // fill, call, native call or graph when all the queue's earlier commands have ended. It keeps
    // the command for queue_run_claimed, which the same thread calls next, and which runs it there
    // and then. Other threads may queue commands meanwhile, and those follow it.
    hr_submit_function queue_claim;
    void (*queue_run_claimed)(void *queue);
} hr_backend;

// What a plug-in exports. It returns its table, which is copied, or NULL after core->fail. It must
// start nothing. `core` stays valid for good.
HR_API const hr_backend *hr_plugin_entry(const hr_core *core);

HR_END_DECLS
#endif

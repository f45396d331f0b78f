// A lost device accepts every command and drops it. Its fences then report the loss.
#include "queue.h"

#include "base/clock.h"
#include "host/callback_thread.h"
#include "module.h"

// The core lets one thread at a time submit, and the fields are that thread's.
typedef struct queue {
    hr_ascend_device *device; // these four are fixed
    hr_stream *owner;
    acl_stream stream;
    bool is_foreign;
    hr_limit_command limit;        // zeros if it has none
    uint64_t tasks;                // put on the stream so far, counting a native call's as one
    hr_callback_thread *callbacks; // NULL until the first host function
} queue;

// ---- Creating and destroying ----

// By default a stream would carry on after a fault, and its events would not tell of it.
static hr_status create_stream(hr_ascend_device *device, acl_stream *out_stream) {
    HR_ASCEND_ENTER(device);
    HR_TRY(HR_ACL(device, aclrtCreateStreamWithConfig, out_stream, 0, 0));
    hr_status status =
        HR_ACL(device, aclrtSetStreamFailureMode, *out_stream, HR_ACL_STOP_ON_FAILURE);
    if (status != HR_OK) hr_acl.aclrtDestroyStream(*out_stream);
    return status;
}

hr_status hr_ascend_queue_create(void *device, const hr_queue_desc *desc, void **out_queue) {
    queue *self = malloc(sizeof *self);
    if (!self) return HR_NO_HOST_MEMORY();
    *self = (queue){device, desc->stream, desc->native, .is_foreign = desc->is_foreign};
    hr_status status = desc->is_foreign ? HR_OK : create_stream(device, &self->stream);
    if (status == HR_OK) {
        *out_queue = self;
    } else {
        free(self);
    }
    return status;
}

void hr_ascend_queue_destroy(void *handle) {
    queue *self = handle;
    if (!self->is_foreign) {
        HR_ASCEND_ENTER(self->device);
        hr_acl.aclrtSynchronizeStream(self->stream); // a stamp may follow the last fence
        hr_acl.aclrtDestroyStream(self->stream);
    }
    hr_callback_thread_destroy(self->callbacks);
    free(self);
}

void *hr_ascend_queue_get_native(void *handle) { return ((queue *)handle)->stream; }

static hr_status unless_lost(const queue *self, hr_status status) {
    return status == HR_ERROR_DEVICE_LOST && self->device->loss ? HR_OK : status;
}

// ---- Events ----
// Those of the Ex kind may be recorded again at once: a queued wait keeps the record that it had.

// The core keeps a fence until it next looks at that stream, and a device has few events. So a
// fence that has been reached gives its event up when they run short.
typedef struct fence_state {
    hr_ascend_device *device;      // these two are fixed
    hr_callback_thread *callbacks; // of its queue, or NULL
    hr_link link;                  // these three are under fences_lock
    hr_ascend_event *event;        // NULL once it has been given up, and the link with it
    int readers;                   // of the event
} fence_state;

// How long a record waits for the device to reach some fence. A host function that holds it up may
// need the caller's locks, so this cannot be for ever.
#define LONGEST_WAIT_FOR_AN_EVENT (2000 * HR_MILLISECOND)

static void release(hr_ascend_event *event) {
    _Atomic int *in_use = &event->device->events_in_use[event->is_timed];
    hr_event_pool_give(event->device->events[event->is_timed], event);
    --*in_use; // last, so that the pool never has more than may be in use
}

// The device's context is current.
static bool is_complete(const hr_ascend_event *event) {
    unsigned state = 0;
    int code = hr_acl.aclrtQueryEventStatus(event->handle, &state);
    if (code) hr_ascend_lose(event->device, code);
    return !code && state == HR_ACL_EVENT_RECORDED_STATUS_COMPLETE;
}

// The caller holds fences_lock.
static void give_up_event(fence_state *fence) {
    hr_list_remove(&fence->link);
    release(fence->event);
    fence->event = NULL;
}

static bool reclaim_event(hr_ascend_device *device) {
    bool is_found = false;
    hr_mutex_lock(&device->fences_lock);
    HR_LIST_EACH (fence_state, fence, &device->fences, link) {
        is_found = !fence->readers && (device->loss || is_complete(fence->event));
        if (!is_found) continue;
        give_up_event(fence);
        break;
    }
    hr_mutex_unlock(&device->fences_lock);
    return is_found;
}

// With 1 the fence keeps its event until a call with -1. Gives NULL if it has been given up.
static const hr_ascend_event *add_reader(fence_state *fence, int change) {
    hr_mutex_lock(&fence->device->fences_lock);
    fence->readers += change;
    const hr_ascend_event *event = fence->event;
    hr_mutex_unlock(&fence->device->fences_lock);
    return event;
}

static hr_status record_on(queue *self, bool is_timed, acl_event *handle) {
    HR_TRY(hr_ascend_check_alive(self->device));
    if (!*handle) {
        uint32_t flags = HR_ACL_EVENT_SYNC | (is_timed ? HR_ACL_EVENT_TIME_LINE : 0);
        acl_event created = NULL;
        HR_TRY(HR_ACL(self->device, aclrtCreateEventExWithFlag, &created, flags));
        *handle = created;
    }
    self->tasks++;
    return HR_ACL(self->device, aclrtRecordEvent, *handle, self->stream);
}

// Counts one more event as in use. A timed one is its user's, so none of those can be reclaimed.
static hr_status reserve_event(hr_ascend_device *device, bool is_timed) {
    for (uint64_t since = 0; ++device->events_in_use[is_timed] > device->most_events;) {
        device->events_in_use[is_timed]--;
        if (!is_timed && reclaim_event(device)) continue;
        if (!since) since = hr_now();
        uint64_t waited = hr_now() - since;
        if (is_timed || waited >= LONGEST_WAIT_FOR_AN_EVENT) {
            return HR_ERROR(HR_ERROR_OUT_OF_MEMORY, "all %d of its %s events are in use",
                            device->most_events, is_timed ? "timed" : "untimed");
        }
        hr_sleep(hr_poll_gap(waited));
    }
    return HR_OK;
}

// On a lost device the event is not really recorded, so whoever reads one checks for that first.
static hr_status record(queue *self, bool is_timed, hr_ascend_event **out_event) {
    hr_ascend_device *device = self->device;
    HR_ASCEND_ENTER(device);
    HR_TRY(reserve_event(device, is_timed));
    hr_ascend_event *event = hr_event_pool_take(device->events[is_timed]);
    if (!event) {
        device->events_in_use[is_timed]--;
        return HR_NO_HOST_MEMORY();
    }
    *event = (hr_ascend_event){event->handle, device, is_timed};
    hr_status status = unless_lost(self, record_on(self, is_timed, &event->handle));
    if (status == HR_OK) {
        *out_event = event;
    } else {
        release(event);
    }
    return status;
}

// A fence's value counts the host functions before it.
hr_status hr_ascend_fence_record(void *handle, hr_fence *out_fence) {
    queue *self = handle;
    fence_state *added = malloc(sizeof *added);
    if (!added) return HR_NO_HOST_MEMORY();
    *added = (fence_state){.device = self->device, .callbacks = self->callbacks};
    hr_status status = record(self, false, &added->event);
    if (status != HR_OK) {
        free(added);
        return status;
    }
    hr_mutex_lock(&self->device->fences_lock);
    hr_list_insert_before(&self->device->fences, &added->link);
    hr_mutex_unlock(&self->device->fences_lock);
    *out_fence = (hr_fence){added, hr_callback_thread_posted(self->callbacks)};
    return HR_OK;
}

void hr_ascend_fence_release(hr_fence fence) {
    fence_state *self = fence.handle;
    hr_mutex_lock(&self->device->fences_lock);
    if (self->event) give_up_event(self);
    hr_mutex_unlock(&self->device->fences_lock);
    free(self);
}

hr_status hr_ascend_fence_query(hr_fence fence, bool *out_reached) {
    fence_state *self = fence.handle;
    *out_reached = false;
    // A loss stops the device, but not a host function, and the core must not free what that uses.
    if (!hr_callback_thread_wait(self->callbacks, fence.value, 0)) return HR_OK;
    HR_TRY(hr_ascend_check_alive(self->device));
    HR_ASCEND_ENTER(self->device);
    const hr_ascend_event *event = add_reader(self, 1);
    bool is_reached = !event || is_complete(event);
    add_reader(self, -1);
    HR_TRY(hr_ascend_check_alive(self->device)); // a loss also makes a fence give its event up
    *out_reached = is_reached;
    return HR_OK;
}

static hr_status enqueue_wait(const queue *self, fence_state *awaited) {
    if (awaited->device != self->device) return HR_ERROR_UNSUPPORTED; // the host waits instead
    const hr_ascend_event *event = add_reader(awaited, 1);
    hr_status status =
        event ? HR_ACL(self->device, aclrtStreamWaitEvent, self->stream, event->handle) : HR_OK;
    add_reader(awaited, -1);
    return status;
}

hr_status hr_ascend_stamp_record(void *handle, void **out_stamp) {
    hr_ascend_event *event;
    HR_TRY(record(handle, true, &event));
    *out_stamp = event;
    return HR_OK;
}

hr_status hr_ascend_stamp_elapsed(void *start, void *end, double *out_milliseconds) {
    const hr_ascend_event *first = start, *last = end;
    hr_ascend_device *device = first->device;
    HR_TRY(hr_ascend_check_alive(device));
    HR_ASCEND_ENTER(device);
    // Both have been reached, but AscendCL fetches a time only for an event that it has waited for.
    HR_TRY(HR_ACL(device, aclrtSynchronizeEvent, first->handle));
    HR_TRY(HR_ACL(device, aclrtSynchronizeEvent, last->handle));
    float milliseconds;
    HR_TRY(HR_ACL(device, aclrtEventElapsedTime, &milliseconds, first->handle, last->handle));
    *out_milliseconds = milliseconds;
    return HR_OK;
}

void hr_ascend_stamp_release(void *stamp) { release(stamp); }

// ---- Commands ----

// No core is tied to a stream, so shares are disjoint only in that their counts fit the device.
// A share has the same part of the cube cores as of the vector cores.
hr_status hr_ascend_limit_grant(void *device, hr_limit_command *limit) {
    const hr_device_properties *facts = &((hr_ascend_device *)device)->properties;
    if (limit->first == HR_ANY_UNITS || !facts->matrix_units) return HR_OK;
    int32_t part = limit->vector * facts->matrix_units / facts->compute_units;
    if (part < limit->matrix) limit->matrix = part ? part : 1;
    return HR_OK;
}

// AscendCL refuses more cores of a kind than the chip has.
static hr_status limit_cores(const queue *self, unsigned kind, int64_t wanted, int64_t all) {
    if (wanted >= all) return HR_OK;
    return HR_ACL(self->device, aclrtSetStreamResLimit, self->stream, kind, (uint32_t)wanted);
}

static hr_status apply_limit(const queue *self) {
    const hr_ascend_device *device = self->device;
    HR_TRY(limit_cores(self, HR_ACL_RT_DEV_RES_CUBE_CORE, self->limit.matrix,
                       device->properties.matrix_units));
    HR_TRY(
        limit_cores(self, HR_ACL_RT_DEV_RES_VECTOR_CORE, self->limit.vector, device->vector_cores));
    return HR_ACL(self->device, aclrtUseStreamResInCurrentThread, self->stream);
}

// Operators read a limit from the thread that calls them, so it is set for just this call.
static hr_status call_native(const queue *self, const hr_native_command *native) {
    hr_status status = self->limit.vector ? apply_limit(self) : HR_OK;
    if (status == HR_OK) {
        status = native->function(&(hr_native_call){.arguments = native->arguments,
                                                    .items = native->items,
                                                    .stream = self->stream,
                                                    .user = native->user});
    }
    if (self->limit.vector) {
        hr_acl.aclrtUnuseStreamResInCurrentThread(self->stream);
        hr_acl.aclrtResetStreamResLimit(self->stream);
    }
    return status;
}

static hr_status enqueue_copy(const queue *self, const hr_copy_command *copy) {
    unsigned kind = !copy->source_device   ? HR_ACL_MEMCPY_HOST_TO_DEVICE
                    : !copy->target_device ? HR_ACL_MEMCPY_DEVICE_TO_HOST
                                           : HR_ACL_MEMCPY_DEVICE_TO_DEVICE;
    return HR_ACL(self->device, aclrtMemcpyAsync, hr_pointer_of(copy->target), copy->size,
                  hr_pointer_of(copy->source), copy->size, kind, self->stream);
}

static hr_status enqueue(queue *self, const hr_command *command) {
    hr_ascend_device *device = self->device;
    switch (command->kind) {
    case HR_COMMAND_LAUNCH:
        return hr_ascend_launch(device, self->stream, self->limit, &command->as.launch);
    case HR_COMMAND_COPY:
        return enqueue_copy(self, &command->as.copy);
    case HR_COMMAND_FILL:
        return HR_ACL(device, aclrtMemsetAsync, hr_pointer_of(command->as.fill.target),
                      command->as.fill.size, command->as.fill.byte, command->as.fill.size,
                      self->stream);
    case HR_COMMAND_NATIVE:
        return call_native(self, &command->as.native);
    case HR_COMMAND_WAIT:
        return enqueue_wait(self, command->as.wait.fence.handle);
    default: {
        hr_limit_command limit = command->as.limit;
        const hr_device_properties *facts = &device->properties;
        bool is_whole = limit.vector == facts->compute_units &&
                        limit.matrix == (facts->matrix_units ? facts->matrix_units : limit.vector);
        self->limit = is_whole ? (hr_limit_command){0} : limit;
        return HR_OK;
    }
    }
}

hr_status hr_ascend_queue_submit(void *handle, const hr_command *command) {
    queue *self = handle;
    if (HR_UNLIKELY(self->device->loss)) return HR_OK;
    HR_TRY(hr_callback_thread_check_room(self->callbacks, self->tasks));
    HR_ASCEND_ENTER(self->device);
    self->tasks++;
    return unless_lost(self, enqueue(self, command));
}

// ---- Host functions ----
//
// AscendCL's own may not call it, and may be dropped after a fault. So ours run on a callback
// thread, and for each of them the stream gets:
//
//   1. a wait for the device's previous host function, on whichever stream;
//   2. an event, for which the thread waits before it runs the function;
//   3. a host function of AscendCL's, which holds the stream until ours has returned;
//   4. the event for the next one's first step.
//
// A device's streams may share one thread for the third step. The first hands that thread out in
// the order of queuing, so a function that waits only for earlier work cannot deadlock.

typedef struct callback {
    hr_callback base; // its position is the queue's `tasks`, up to and with its own
    hr_stream *owner;
    uint64_t number; // the core's
    hr_ascend_event *reached;
    hr_call_command body; // empty if its submission failed after the third step
} callback;

static void hold_stream(void *thread) { hr_callback_thread_arrive(thread, true); }

static void await_event(const hr_ascend_event *event) {
    if (event->device->loss) return;
    HR_ASCEND_ENTER(event->device);
    int code = hr_acl.aclrtSynchronizeEvent(event->handle);
    if (code) hr_ascend_lose(event->device, code);
}

static void run_callback(hr_callback *base, uint64_t index) {
    (void)index;
    const callback *self = (callback *)base;
    const hr_ascend_device *device = self->reached->device;
    await_event(self->reached);
    release(self->reached);
    if (!self->body.function) return;
    // The work before it may never have run, so the core must skip a user's function.
    if (hr_ascend_check_alive(device) != HR_OK)
        hr_ascend_core->stream_fail(self->owner, self->number, "earlier work", hr_error_message());
    self->body.function(self->body.argument);
}

// The caller holds calls_lock. After any failure, `*out_holds` says if the third step was taken.
static hr_status enqueue_callback(queue *self, callback *added, bool *out_holds) {
    hr_ascend_device *device = self->device;
    HR_ASCEND_ENTER(device);
    if (device->last_call && !device->loss) {
        self->tasks++;
        HR_TRY(unless_lost(self,
                           HR_ACL(device, aclrtStreamWaitEvent, self->stream, device->last_call)));
    }
    HR_TRY(record(self, false, &added->reached));
    HR_TRY(hr_ascend_check_alive(device));
    HR_TRY(HR_ACL(device, aclrtLaunchHostFunc, self->stream, hold_stream, self->callbacks));
    *out_holds = true;
    self->tasks++;
    return record_on(self, false, &device->last_call);
}

hr_status hr_ascend_queue_call(void *handle, const hr_command *command) {
    static const hr_callback_ops ops = {
        .thread_name = "hr-npu-calls", .type = "npu", .run = run_callback};
    queue *self = handle;
    HR_TRY(hr_callback_thread_check_room(self->callbacks, self->tasks));
    if (!self->callbacks) HR_TRY(hr_callback_thread_create(&ops, &self->callbacks));
    callback *added = malloc(sizeof *added);
    if (!added) return HR_NO_HOST_MEMORY();
    *added = (callback){.owner = self->owner, .number = command->number};
    bool holds = false;
    hr_mutex_lock(&self->device->calls_lock);
    hr_status status = unless_lost(self, enqueue_callback(self, added, &holds));
    hr_mutex_unlock(&self->device->calls_lock);
    // A hold cannot be taken back, so a callback is posted for it even after a failure.
    if (status != HR_OK && !holds) {
        if (added->reached) release(added->reached);
        free(added);
        return status;
    }
    if (status == HR_OK) added->body = command->as.call;
    added->base.position = self->tasks;
    hr_callback_thread_post(self->callbacks, &added->base);
    return status;
}

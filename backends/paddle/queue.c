// Few plug-ins can query an event or call back, and some that claim to do not. So each queue has a
// thread that performs its commands, and asks of the plug-in only a stream that it can wait for.
// Copies and native calls go on that stream without a wait. Whatever else comes waits for it first.
#include "queue.h"

#include "base/text.h"
#include "host/callback_thread.h"

enum { DEPTH = 65536, FILL_CHUNK = 1 << 20 };

// It outlives its stream while other queues have waits for it. A fence is {queue, a count of jobs}.
typedef struct queue {
    const hr_paddle_device *device; // these four are fixed
    hr_stream *owner;
    void *stream; // the plug-in's, which may be NULL
    hr_callback_thread *thread;
    hr_refcount references;

    // The thread's: the first command that is on the stream and has not been waited for, or 0.
    uint64_t unfinished;
    char unfinished_name[64];
} queue;

typedef struct job {
    hr_callback base;
    queue *queue;
    hr_command command; // for a fence, a call with no function
    hr_value arguments[];
} job;

static void release(queue *self) {
    if (!hr_refcount_release(&self->references)) return;
    hr_callback_thread_destroy(self->thread);
    free(self);
}

// ---- On the queue's thread ----

static hr_status synchronize(const queue *self) {
    if (!self->device->table->create_stream) return HR_OK;
    return HR_PADDLE(self->device, synchronize_stream, self->stream);
}

// The plug-in does not say which of the commands failed, so none of them is trusted.
static void finish_stream(queue *self) {
    if (!self->unfinished) return;
    if (synchronize(self) != HR_OK) {
        (void)hr_explain(HR_ERROR_SYSTEM, "in it or in later work");
        self->device->core->stream_fail(self->owner, self->unfinished, self->unfinished_name,
                                        hr_error_message());
    }
    self->unfinished = 0;
}

static hr_status copy(const queue *self, int direction, hr_address target, const void *source,
                      uint64_t size) {
    const pd_table *table = self->device->table;
    pd_device device = {self->device->id};
    void *to = hr_pointer_of(target);
    if (table->create_stream && table->queue_copy[direction]) {
        return hr_paddle_check(
            table->queue_copy[direction](&device, self->stream, to, source, size), "copy");
    }
    HR_TRY(synchronize(self));
    return hr_paddle_check(table->copy[direction](&device, to, source, size), "copy");
}

// Hardly any plug-in has a fill of its own.
static hr_status fill(const queue *self, const hr_fill_command *wanted) {
    uint64_t chunk = hr_min(wanted->size, FILL_CHUNK);
    void *bytes = malloc(chunk);
    if (!bytes) return HR_NO_HOST_MEMORY();
    memset(bytes, wanted->byte, chunk);
    hr_status status = copy(self, PD_TO_DEVICE, wanted->target, bytes, chunk);
    hr_status ended = synchronize(self);
    free(bytes);
    if (status == HR_OK) status = ended;
    for (uint64_t done = chunk; status == HR_OK && done < wanted->size; done *= 2) {
        status = copy(self, PD_WITHIN_DEVICE, wanted->target + done, hr_pointer_of(wanted->target),
                      hr_min(done, wanted->size - done));
    }
    return status;
}

static hr_status put_on_stream(const queue *self, const job *work) {
    const hr_command *command = &work->command;
    if (command->kind == HR_COMMAND_FILL) return fill(self, &command->as.fill);
    if (command->kind == HR_COMMAND_COPY) {
        const hr_copy_command *sides = &command->as.copy;
        int direction = !sides->source_device   ? PD_TO_DEVICE
                        : !sides->target_device ? PD_TO_HOST
                                                : PD_WITHIN_DEVICE;
        // Some read the host's memory at once, before an earlier copy has written it.
        if (direction == PD_TO_DEVICE) HR_TRY(synchronize(self));
        return copy(self, direction, sides->target, hr_pointer_of(sides->source), sides->size);
    }
    const hr_native_command *native = &command->as.native;
    hr_thread_message = NULL;
    return native->function(&(hr_native_call){.arguments = work->arguments,
                                              .items = native->items,
                                              .stream = self->stream,
                                              .user = native->user});
}

static void run_work(queue *self, const job *work) {
    const hr_command *command = &work->command;
    const hr_core *core = self->device->core;
    if (core->stream_has_failed(self->owner)) return;
    const char *name = command->kind == HR_COMMAND_NATIVE ? command->as.native.info->name
                       : command->kind == HR_COMMAND_COPY ? "copy"
                                                          : "fill";
    if (!self->unfinished) {
        self->unfinished = command->number;
        *self->unfinished_name = '\0';
        hr_append(self->unfinished_name, sizeof self->unfinished_name, "%s", name);
    }
    if (put_on_stream(self, work) != HR_OK) {
        core->stream_fail(self->owner, command->number, name, hr_error_message());
    }
}

static void run_job(hr_callback *base, uint64_t index) {
    const job *work = (job *)base;
    queue *self = work->queue;
    const hr_command *command = &work->command;
    const hr_paddle_device *device = self->device;
    if (index == 1 && device->table->set_device)
        device->table->set_device(&(pd_device){device->id});
    if (command->kind == HR_COMMAND_WAIT) {
        queue *awaited = command->as.wait.fence.handle;
        hr_callback_thread_wait(awaited->thread, command->as.wait.fence.value, HR_FOREVER);
        release(awaited);
    } else if (command->kind == HR_COMMAND_CALL) {
        finish_stream(self);
        if (command->as.call.function) command->as.call.function(command->as.call.argument);
    } else {
        run_work(self, work);
    }
}

// ---- Queues ----

static void destroy_stream(const queue *self) {
    const hr_paddle_device *device = self->device;
    if (!device->table->create_stream || !device->table->destroy_stream) return;
    HR_PADDLE_ENTER(device);
    device->table->destroy_stream(&(pd_device){device->id}, self->stream);
}

hr_status hr_paddle_queue_create(void *handle, const hr_queue_desc *desc, void **out_queue) {
    static const hr_callback_ops ops = {.thread_name = "hr-paddle", .spins = true, .run = run_job};
    const hr_paddle_device *device = handle;
    queue *self = malloc(sizeof *self);
    if (!self) return HR_NO_HOST_MEMORY();
    *self = (queue){.device = device, .owner = desc->stream, .references = 1};
    HR_PADDLE_ENTER(device);
    hr_status status =
        device->table->create_stream ? HR_PADDLE(device, create_stream, &self->stream) : HR_OK;
    if (status == HR_OK && (status = hr_callback_thread_create(&ops, &self->thread)) != HR_OK) {
        destroy_stream(self);
    }
    if (status == HR_OK) {
        *out_queue = self;
    } else {
        free(self);
    }
    return status;
}

void hr_paddle_queue_destroy(void *handle) {
    queue *self = handle;
    hr_callback_thread_wait(self->thread, hr_callback_thread_posted(self->thread), HR_FOREVER);
    destroy_stream(self);
    release(self);
}

static hr_status post(queue *self, const hr_command *command) {
    bool is_native = command->kind == HR_COMMAND_NATIVE;
    size_t size = is_native ? command->as.native.info->parameter_count * sizeof(hr_value) : 0;
    job *added = malloc(sizeof *added + size);
    if (!added) return HR_NO_HOST_MEMORY();
    *added = (job){{.position = hr_callback_thread_posted(self->thread)}, self, *command};
    if (size) memcpy(added->arguments, command->as.native.arguments, size);
    if (command->kind == HR_COMMAND_WAIT) {
        hr_refcount_retain(&((queue *)command->as.wait.fence.handle)->references);
    }
    hr_callback_thread_post(self->thread, &added->base);
    return HR_OK;
}

hr_status hr_paddle_queue_submit(void *handle, const hr_command *command) {
    queue *self = handle;
    uint64_t depth =
        hr_callback_thread_backlog(self->thread, hr_callback_thread_posted(self->thread));
    return depth < DEPTH ? post(self, command) : HR_ERROR_QUEUE_FULL;
}

// ---- Fences ----

hr_status hr_paddle_fence_record(void *handle, hr_fence *out_fence) {
    queue *self = handle;
    HR_TRY(post(self, &(hr_command){.kind = HR_COMMAND_CALL}));
    *out_fence = (hr_fence){self, hr_callback_thread_posted(self->thread)};
    return HR_OK;
}

void hr_paddle_fence_release(hr_fence fence) { (void)fence; }

hr_status hr_paddle_fence_query(hr_fence fence, bool *out_reached) {
    *out_reached = hr_callback_thread_wait(((queue *)fence.handle)->thread, fence.value, 0);
    return HR_OK;
}

hr_status hr_paddle_fence_wait(hr_fence fence, uint64_t spin, uint64_t timeout) {
    (void)spin;
    bool is_reached =
        hr_callback_thread_wait(((queue *)fence.handle)->thread, fence.value, timeout);
    return is_reached ? HR_OK : HR_ERROR_TIMEOUT;
}

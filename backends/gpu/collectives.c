// Collectives on NCCL, or on RCCL, which has the same functions. A call may wait for other ranks,
// and one that blocks cannot be aborted, so communicators are made not to block, and we poll them
// until each call has taken effect.
#include "collectives.h"

#include "base/library.h"
#include "base/text.h"
#include "base/thread.h"
#include "memory.h"

#include <pthread.h>
#include <sched.h>

// From 2.23, NCCL starts a thread for each call. The shortest sleep would take longer than that.
#define YIELDING_TIME HR_MILLISECOND

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define DECLARE(name, result, parameters) result(*name) parameters;
static struct { HR_NCCL_FUNCTIONS(DECLARE) } nccl;

// What ranks must agree on about a collective.
typedef struct fingerprint {
    uint32_t form, size_low, size_high, shape_hash;
    uint32_t is_skipped; // the rank's data are not to be used
} fingerprint;

typedef struct communicator {
    hr_gpu_device *device; // these four are fixed
    int rank, size;
    uint64_t timeout;
    hr_mutex lock;  // held over each call to NCCL
    nccl_comm comm; // lock; NULL once aborted

    // It runs one collective at a time, so all share this memory. A lone rank has none.
    hr_address sent;      // on the GPU: this rank's fingerprint, and then one for each rank
    fingerprint *seen;    // pinned: a copy of the latter
    uint32_t *is_skipped; // pinned, behind `seen`: the source of that part of the fingerprint
    bool has_copied_skip; // the queuing thread's: at least once
    fingerprint last;     // the queuing thread's: what `sent` will hold
    char cause[192];      // written once, before `has_failed`
    _Atomic bool has_failed;
    hr_counter aborted;
} communicator;

// ---- Comparing the ranks' collectives ----
//
// NCCL leaves it undefined what happens if ranks queue different collectives. So with each one the
// ranks exchange a fingerprint, and a callback on the stream compares them. If they differ it holds
// the stream until the communicator is aborted, so that the collective cannot end before its
// failure is known. A GPU cannot leave out a collective that follows failed work, so the
// fingerprint also tells the other ranks of that.

static hr_address received_fingerprints(const communicator *self) {
    return self->sent + sizeof(fingerprint);
}

// The callback's own.
typedef struct comparison {
    communicator *self;
    fingerprint expected;
    int first_rank, count;
} comparison;

// No form is 0.
static fingerprint fingerprint_of(const hr_collective_command *c, uint64_t message_size) {
    bool is_message = c->kind >= HR_SEND;
    uint32_t form = (uint32_t)c->from << 12 | c->reduction << 8 | c->dtype << 4 | (c->kind + 1);
    uint64_t size = is_message ? message_size : c->target_size;
    return (fingerprint){is_message ? HR_SEND + 1 : form, (uint32_t)size, (uint32_t)(size >> 32),
                         c->shape_hash, false};
}

static uint64_t size_in(fingerprint value) {
    return (uint64_t)value.size_high << 32 | value.size_low;
}

static hr_status allocate_fingerprints(communicator *self) {
    uint64_t bytes = (uint64_t)self->size * sizeof(fingerprint);
    HR_TRY(hr_gpu_memory_allocate(self->device, sizeof(fingerprint) + bytes, &self->sent));
    void *seen;
    HR_TRY(hr_gpu_host_allocate(self->device, bytes + sizeof *self->is_skipped, &seen));
    self->seen = seen;
    self->is_skipped = (uint32_t *)(self->seen + self->size);
    *self->is_skipped = false;
    return HR_OK;
}

// Accepts what failed to be allocated. No queued work may still use them.
static void free_fingerprints(communicator *self) {
    if (self->sent) hr_gpu_memory_free(self->device, self->sent, 0);
    if (self->seen) hr_gpu_host_free(self->device, self->seen, 0);
}

void hr_gpu_comm_skip(void *handle) {
    communicator *self = handle;
    if (self->is_skipped) *self->is_skipped = true;
}

static hr_status enqueue_skip_flag(communicator *self, cu_stream stream) {
    HR_TRY(HR_GPU_CALL(self->device, MemcpyHtoDAsync,
                       self->sent + offsetof(fingerprint, is_skipped), self->is_skipped,
                       sizeof *self->is_skipped, stream));
    self->has_copied_skip = true;
    return HR_OK;
}

// 32 bits at a time, since a copy would need memory that lasts until the stream gets there.
static hr_status enqueue_fingerprint(communicator *self, const hr_collective_command *command,
                                     cu_stream stream) {
    fingerprint value = fingerprint_of(command, command->source_size), last = self->last;
    const uint32_t parts[] = {value.form, value.size_low, value.size_high, value.shape_hash};
    const uint32_t before[] = {last.form, last.size_low, last.size_high, last.shape_hash};
    for (size_t i = 0; i < HR_COUNT_OF(parts); i++) {
        if (last.form && parts[i] == before[i]) continue;
        HR_TRY(HR_GPU_CALL(self->device, MemsetD32Async, self->sent + i * sizeof *parts, parts[i],
                           1, stream));
    }
    self->last = value;
    return HR_OK;
}

static void find_difference(const comparison *task) {
    communicator *self = task->self;
    for (int i = 0; i < task->count && !self->has_failed; i++) {
        fingerprint ours = task->expected, theirs = self->seen[i];
        if (!ours.shape_hash || !theirs.shape_hash) theirs.shape_hash = ours.shape_hash;
        if (memcmp(&ours, &theirs, sizeof ours) == 0) continue;
        if (theirs.is_skipped) {
            hr_append(self->cause, sizeof self->cause,
                      "rank %d skipped a collective, since earlier work on its stream had failed",
                      task->first_rank + i);
        } else if (ours.form == theirs.form && size_in(ours) == size_in(theirs)) {
            hr_append(self->cause, sizeof self->cause,
                      "the ranks disagree on the shape, dtype, layout or pieces of their data");
        } else {
            hr_append(self->cause, sizeof self->cause,
                      "the ranks disagree on %s of this collective: rank %d has %" PRIu64
                      " bytes, and rank %d has %" PRIu64,
                      ours.form == theirs.form ? "the size" : "the kind, dtype, reduction or root",
                      self->rank, size_in(ours), task->first_rank + i, size_in(theirs));
        }
        self->has_failed = true;
    }
}

static void compare(cu_stream stream, cu_result result, void *argument) {
    (void)stream;
    comparison *task = argument;
    communicator *self = task->self;
    if (result == HR_CUDA_SUCCESS) find_difference(task);
    free(task);
    if (self->has_failed) hr_counter_wait(&self->aborted, 1, 0, HR_FOREVER);
}

static hr_status enqueue_comparison(communicator *self, const hr_collective_command *command,
                                    cu_stream stream) {
    bool is_message = command->kind >= HR_SEND;
    comparison *task = malloc(sizeof *task);
    if (!task) return HR_NO_HOST_MEMORY();
    *task = (comparison){self, fingerprint_of(command, command->target_size),
                         is_message ? command->from : 0, is_message ? 1 : self->size};
    hr_status status =
        HR_GPU_CALL(self->device, MemcpyDtoHAsync, self->seen, received_fingerprints(self),
                    (size_t)task->count * sizeof *self->seen, stream);
    if (status == HR_OK)
        status = HR_GPU_CALL(self->device, StreamAddCallback, stream, compare, task, 0);
    if (status != HR_OK) free(task);
    return status;
}

// ---- Loading ----

static char absence[96];

static void load(void) {
#define SYMBOL(name, result, parameters) {"nccl" #name, &nccl.name},
    static const hr_library_symbol symbols[] = {HR_NCCL_FUNCTIONS(SYMBOL)};
    const char *file = hr_gpu.vendor->collectives.file;
    void *library;
    int version = 0;
    if (!hr_gpu.vendor->collectives.open(&library)) {
        hr_append(absence, sizeof absence, "%s cannot be loaded", file);
    } else if (hr_library_bind(library, symbols, HR_COUNT_OF(symbols)) ||
               nccl.GetVersion(&version) != HR_ncclSuccess || version < HR_NCCL_OLDEST) {
        hr_append(absence, sizeof absence, "%s is older than %s 2.14", file,
                  hr_gpu.vendor->collectives.title);
    }
}

hr_status hr_gpu_comm_find(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return *absence ? hr_gpu.vendor->collectives.advise(absence) : HR_OK;
}

// ---- Results ----

static hr_status check(nccl_result result, const char *what) {
    if (result == HR_ncclSuccess || result == HR_ncclInProgress) return HR_OK;
    const char *detail = nccl.GetLastError(NULL);
    return HR_ERROR(HR_ERROR_SYSTEM, "%s could not %s: %s (%u)%s%s",
                    hr_gpu.vendor->collectives.title, what, nccl.GetErrorString(result), result,
                    detail && *detail ? ": " : "", detail ? detail : "");
}

static hr_status refuse_aborted(void) {
    return HR_ERROR(HR_ERROR_STATE, "the communicator has been aborted");
}

static hr_status poll_state(communicator *self, const char *what, bool *out_is_busy) {
    // First, since the held stream may block a call to NCCL.
    if (self->has_failed) return HR_ERROR(HR_ERROR_INVALID, "%s", self->cause);
    nccl_result state = HR_ncclSuccess;
    hr_mutex_lock(&self->lock);
    hr_status status =
        self->comm ? check(nccl.CommGetAsyncError(self->comm, &state), what) : refuse_aborted();
    hr_mutex_unlock(&self->lock);
    *out_is_busy = state == HR_ncclInProgress;
    return status == HR_OK ? check(state, what) : status;
}

// Waits until the latest call has taken effect. It is interruptible only where no lock is held.
static hr_status wait_until_idle(communicator *self, const char *what, bool is_interruptible) {
    for (uint64_t start = hr_now(), asked_at = 0;;) {
        bool is_busy;
        HR_TRY(poll_state(self, what, &is_busy));
        if (!is_busy) return HR_OK;
        uint64_t waited = hr_now() - start;
        if (waited >= self->timeout) {
            return HR_ERROR(HR_ERROR_TIMEOUT,
                            "rank %d timed out after %g s, waiting for other ranks to %s",
                            self->rank, (double)self->timeout / HR_SECOND, what);
        }
        if (is_interruptible && hr_wait_poll_interrupt(waited, &asked_at)) {
            return HR_ERROR(HR_ERROR_INTERRUPTED, "interrupted while waiting for other ranks to %s",
                            what);
        }
        if (waited < YIELDING_TIME) {
            sched_yield();
        } else {
            hr_sleep(hr_poll_gap(waited));
        }
    }
}

hr_status hr_gpu_comm_check(void *handle) { return poll_state(handle, "communicate", &(bool){0}); }

// ---- Opening and closing ----

hr_status hr_gpu_comm_make_id(hr_comm_id *out_id) {
    return check(nccl.GetUniqueId(out_id), "make an id");
}

// NCCL takes the GPU from the thread's current context.
hr_status hr_gpu_comm_open(void *device, const hr_comm_id *id, int rank, int size, uint64_t timeout,
                           void **out_comm) {
    HR_TRY(hr_gpu_check_may_wait("make a communicator"));
    HR_GPU_TRY_GUARD(device);
    communicator *self = malloc(sizeof *self);
    if (!self) return HR_NO_HOST_MEMORY();
    *self = (communicator){.device = device, .rank = rank, .size = size, .timeout = timeout};
    nccl_config config = {sizeof config, HR_NCCL_MAGIC, HR_NCCL_OLDEST, .blocking = 0};
    hr_status status = size > 1 ? allocate_fingerprints(self) : HR_OK;
    if (status == HR_OK) {
        status = check(nccl.CommInitRankConfig(&self->comm, size, *id, rank, &config), "join");
    }
    if (status == HR_OK) status = wait_until_idle(self, "join", true);
    if (status == HR_OK) {
        *out_comm = self;
    } else {
        hr_gpu_comm_abort(self);
        free_fingerprints(self);
        free(self);
    }
    return status;
}

void hr_gpu_comm_abort(void *handle) {
    communicator *self = handle;
    hr_counter_set(&self->aborted, 1);
    hr_mutex_lock(&self->lock);
    nccl_comm comm = self->comm;
    self->comm = NULL;
    hr_mutex_unlock(&self->lock);
    HR_GPU_GUARD(guard, self->device);
    (void)guard; // even a lost device's communicator has threads to end
    if (comm) nccl.CommAbort(comm);
}

void hr_gpu_comm_close(void *handle) {
    communicator *self = handle;
    HR_GPU_GUARD(guard, self->device);
    if (guard.status == HR_OK && self->comm &&
        check(nccl.CommFinalize(self->comm), "leave") == HR_OK &&
        wait_until_idle(self, "leave", false) == HR_OK) {
        nccl.CommDestroy(self->comm);
    } else {
        hr_gpu_comm_abort(self);
    }
    free_fingerprints(self);
    free(self);
}

// ---- Collectives ----

static nccl_result call(nccl_comm comm, const hr_collective_command *c, cu_stream stream) {
    static const struct {
        unsigned type, size;
    } dtypes[] = {[HR_UINT8] = {HR_ncclUint8, 1},     [HR_INT8] = {HR_ncclInt8, 1},
                  [HR_UINT32] = {HR_ncclUint32, 4},   [HR_INT32] = {HR_ncclInt32, 4},
                  [HR_UINT64] = {HR_ncclUint64, 8},   [HR_INT64] = {HR_ncclInt64, 8},
                  [HR_FLOAT16] = {HR_ncclFloat16, 2}, [HR_BFLOAT16] = {HR_ncclBfloat16, 2},
                  [HR_FLOAT32] = {HR_ncclFloat32, 4}, [HR_FLOAT64] = {HR_ncclFloat64, 8}};
    static const unsigned reductions[] = {[HR_REDUCE_SUM] = HR_ncclSum,
                                          [HR_REDUCE_PRODUCT] = HR_ncclProd,
                                          [HR_REDUCE_MIN] = HR_ncclMin,
                                          [HR_REDUCE_MAX] = HR_ncclMax,
                                          [HR_REDUCE_MEAN] = HR_ncclAvg};
    unsigned type = dtypes[c->dtype].type, op = reductions[c->reduction];
    size_t outputs = c->target_size / dtypes[c->dtype].size;
    size_t inputs = c->source_size / dtypes[c->dtype].size;
    void *target = hr_pointer_of(c->target), *source = hr_pointer_of(c->source);
    switch (c->kind) {
    case HR_ALL_REDUCE:
        return nccl.AllReduce(source, target, outputs, type, op, comm, stream);
    case HR_ALL_GATHER:
        return nccl.AllGather(source, target, inputs, type, comm, stream);
    case HR_REDUCE_SCATTER:
        return nccl.ReduceScatter(source, target, outputs, type, op, comm, stream);
    case HR_BROADCAST:
        return nccl.Broadcast(source ? source : target, target, outputs, type, c->from, comm,
                              stream);
    default: // inside a group, whose end returns any failure in it
        if (c->kind != HR_RECEIVE) nccl.Send(source, inputs, type, c->to, comm, stream);
        if (c->kind != HR_SEND) nccl.Recv(target, outputs, type, c->from, comm, stream);
        return HR_ncclSuccess;
    }
}

// Several are messages, which make one group.
static nccl_result call_all(nccl_comm comm, const hr_collective_command *commands, size_t count,
                            cu_stream stream) {
    if (commands->kind < HR_SEND) return call(comm, commands, stream);
    nccl_result result = nccl.GroupStart();
    if (result != HR_ncclSuccess) return result;
    for (size_t i = 0; i < count; i++) call(comm, &commands[i], stream);
    return nccl.GroupEnd();
}

static hr_status issue(communicator *self, const hr_collective_command *commands, size_t count,
                       cu_stream stream) {
    hr_mutex_lock(&self->lock);
    hr_status status = self->comm
                           ? check(call_all(self->comm, commands, count, stream), "communicate")
                           : refuse_aborted();
    hr_mutex_unlock(&self->lock);
    return status == HR_OK ? wait_until_idle(self, "communicate", false) : status;
}

// A message's fingerprint goes in its group, since a send on its own may wait for a receive that
// the other rank has queued behind the data.
hr_status hr_gpu_comm_queue(void *handle, const hr_collective_command *command, void *stream) {
    communicator *self = handle;
    if (command->is_unchecked || self->size == 1) return issue(self, command, 1, stream);
    HR_GPU_TRY_GUARD(self->device);
    bool is_message = command->kind >= HR_SEND;
    hr_collective_command both[] = {
        {.kind = is_message ? command->kind : HR_ALL_GATHER,
         .to = command->to,
         .from = command->from,
         .target = received_fingerprints(self),
         .source = self->sent,
         .target_size = sizeof(fingerprint) * (is_message ? 1 : (size_t)self->size),
         .source_size = sizeof(fingerprint)},
        *command};
    if (command->may_be_skipped || !self->has_copied_skip) HR_TRY(enqueue_skip_flag(self, stream));
    if (command->kind != HR_RECEIVE) HR_TRY(enqueue_fingerprint(self, command, stream));
    HR_TRY(issue(self, both, is_message ? 2 : 1, stream));
    if (command->kind != HR_SEND) HR_TRY(enqueue_comparison(self, command, stream));
    return is_message ? HR_OK : issue(self, command, 1, stream);
}

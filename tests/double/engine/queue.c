// A stream's operations: how they are queued, run by its thread, and seen to have finished.
#include "engine.h"

#include <signal.h>
#include <time.h>
#include <unistd.h>

list streams;

operation *new_operation(operation fields) {
    operation *work = calloc(1, sizeof *work + fields.data_size);
    *work = fields;
    return work;
}

operation *copy_operation(const operation *original) {
    operation *work = new_operation(*original);
    memcpy(work->data, original->data, original->data_size);
    if (work->child) work->child->references++;
    return work;
}

void free_operation(operation *work) {
    if (work->child) release_program(work->child);
    free(work);
}

// ---- What the host has seen ----

point tail(stream *self) { return (point){self, self->queued}; }

// To see a point is to see all that it waited for.
static void see(point at) {
    stream *self = at.stream;
    while (self->seen < at.number && self->seen < self->done) {
        operation *work = self->first;
        self->first = work->next;
        self->seen++;
        if (work->action == WAIT) see(work->awaited);
        free_operation(work);
    }
}

CUresult query(point at) {
    TRY(at.stream->object.context->failure);
    if (at.stream->done < at.number) return CUDA_ERROR_NOT_READY;
    see(at);
    return CUDA_SUCCESS;
}

static void await_done(point at) {
    while (at.stream->done < at.number) pthread_cond_wait(&at.stream->changed, &lock);
}

CUresult await(point at) {
    await_done(at);
    see(at);
    return at.stream->object.context->failure;
}

CUresult await_context(context *self) {
    EACH (stream, each, streams)
        if (each->object.context == self) await(tail(each));
    return self->failure;
}

CUresult drain(context *self) {
    if (vendor.never_drains) return self->failure;
    point *ends = calloc(streams.count + 1, sizeof *ends), *end = ends;
    EACH (stream, each, streams)
        if (each->object.context == self) *end++ = tail(each);
    for (const point *at = ends; at < end; at++) await_done(*at);
    free(ends);
    return self->failure;
}

static const char *const action_names[] = {[COPY] = "a copy",
                                           [FILL] = "a memset",
                                           [WAIT_VALUE] = "a wait for a value",
                                           [WRITE_VALUE] = "a write of a value"};

static CUresult check_idle(CUdeviceptr address, size_t size, const void *module) {
    EACH (stream, each, streams) {
        if (each->object.context->failure) continue;
        for (const operation *work = each->first; work; work = work->next) {
            const function *called = lookup(work->function, FUNCTION);
            bool uses = overlaps(work->to.address, work->size, address, size) ||
                        overlaps(work->from.address, work->size, address, size) ||
                        (called && module && called->module == module);
            for (unsigned i = 0; called && i < work->kernel->count; i++)
                uses |= overlaps(pointer_argument(work, i), 1, address, size);
            if (uses)
                return MISUSE(ILLEGAL_STATE, "still in use by %s, which nobody has seen finish",
                              called ? called->name : action_names[work->action]);
        }
    }
    return CUDA_SUCCESS;
}

CUresult check_range_idle(CUdeviceptr address, size_t size) {
    return check_idle(address, size, NULL);
}

CUresult check_module_idle(const void *module) { return check_idle(0, 0, module); }

// ---- Running ----

static pthread_cond_t transfer_ended = PTHREAD_COND_INITIALIZER;

// A GPU has stopped by the time that it reports a failure, so its memory may then be unmapped. A
// kernel here survives that, by faulting, but a copy or a memset would not.
void fail_context(context *self, CUresult failure) {
    while (self->transfers) pthread_cond_wait(&transfer_ended, &lock);
    if (!self->failure) self->failure = failure;
    EACH (stream, each, streams) pthread_cond_broadcast(&each->changed);
}

static bool value_has_come(const operation *work) {
    const int unused = 64 - 8 * (int)work->width;
    const uint64_t wanted = work->value << unused;
    const uint64_t found =
        unused ? (uint64_t)__atomic_load_n((uint32_t *)work->to.bytes, __ATOMIC_ACQUIRE) << unused
               : __atomic_load_n((uint64_t *)work->to.bytes, __ATOMIC_ACQUIRE);
    if (work->flags == WAIT_VALUE_AT_LEAST) return found >= wanted;
    return work->flags == CU_STREAM_WAIT_VALUE_GEQ   ? (int64_t)(found - wanted) >= 0
           : work->flags == CU_STREAM_WAIT_VALUE_EQ  ? found == wanted
           : work->flags == CU_STREAM_WAIT_VALUE_AND ? (found & wanted) != 0
                                                     : ~(found | wanted) >> unused != 0;
}

// The host may store the value without telling anyone, so this has to poll.
static void wait_for_value(const operation *work) {
    for (long pause = 10000; !work->context->failure && !value_has_come(work);) {
        pthread_mutex_unlock(&lock);
        nanosleep(&(struct timespec){.tv_nsec = pause}, NULL);
        if (pause < 1000000) pause += pause / 4;
        pthread_mutex_lock(&lock);
    }
}

// cuda.h lets host functions of different streams be serialised, so they are.
static void call_host(stream *self, const operation *work) {
    context *owner = self->object.context;
    const CUresult status = owner->failure;
    see((point){self, self->done});
    pthread_mutex_unlock(&lock);
    pthread_mutex_lock(&owner->host_functions);
    in_host_function = true;
    if (work->callback)
        work->callback(self->object.handle, status, work->user_data);
    else
        work->host_function(work->user_data);
    in_host_function = false;
    pthread_mutex_unlock(&owner->host_functions);
    pthread_mutex_lock(&lock);
}

static void use_device(stream *self, const operation *work) {
    static unsigned seed;
    const long delay = rand_r(&seed) % (configured()->delay + 1);
    outcome ending = {0};
    work->context->transfers += work->action != KERNEL;
    void *tables = work->action == KERNEL ? resolve_tables(work) : NULL;
    pthread_mutex_unlock(&lock);
    if (delay) usleep((useconds_t)delay);
    if (work->action == KERNEL) {
        ending = run_grid(work);
        free(tables);
    } else if (work->action == COPY) {
        memcpy(work->to.bytes, work->data_size ? work->data : work->from.bytes, work->size);
    } else {
        memcpy(work->to.bytes, &work->value, work->width);
        for (size_t filled = work->width; filled < work->size; filled *= 2)
            memcpy(work->to.bytes + filled, work->to.bytes,
                   filled < work->size - filled ? filled : work->size - filled);
    }
    pthread_mutex_lock(&lock);
    if (work->action != KERNEL && --work->context->transfers == 0)
        pthread_cond_broadcast(&transfer_ended);
    if (!ending.result) return;
    current_call = ((const function *)lookup(work->function, FUNCTION))->name;
    report(ending.misuse, "%s", ending.misuse ? ending.misuse : "the kernel trapped or faulted");
    if (vendor.on_fault)
        vendor.on_fault(self, ending.result);
    else
        fail_context(work->context, ending.result);
}

static void run(stream *self, const operation *work) {
    const context *owner = self->object.context;
    if (owner->failure && !work->callback) return;
    switch (work->action) {
    case EMPTY:
        break;
    case WAIT:
        while (!owner->failure && work->awaited.stream->done < work->awaited.number)
            pthread_cond_wait(&work->awaited.stream->changed, &lock);
        break;
    case RECORD:
        stamp_event(work->event, (point){self, self->done + 1});
        break;
    case WAIT_VALUE:
        wait_for_value(work);
        break;
    case WRITE_VALUE:
        if (work->width == 8)
            __atomic_store_n((uint64_t *)work->to.bytes, work->value, __ATOMIC_RELEASE);
        else
            __atomic_store_n((uint32_t *)work->to.bytes, (uint32_t)work->value, __ATOMIC_RELEASE);
        break;
    case HOST:
        call_host(self, work);
        break;
    default:
        use_device(self, work);
    }
}

static void *serve(void *argument) {
    stream *self = argument;
    pthread_mutex_lock(&lock);
    while (self->next_to_run || !self->is_destroyed) {
        const operation *work = self->next_to_run;
        if (!work) {
            pthread_cond_wait(&self->changed, &lock);
            continue;
        }
        if (work->behind.stream) await_done(work->behind);
        run(self, work);
        self->next_to_run = work->next;
        self->room += work->takes_room;
        self->done++;
        if (work->action == WRITE_VALUE) see((point){self, self->done}); // the host may be polling
        pthread_cond_broadcast(&self->changed);
    }
    pthread_mutex_unlock(&lock);
    release_fibers();
    return NULL;
}

// ---- Queueing ----

static void start_thread(stream *self) {
    sigset_t blocked, before;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    pthread_t thread;
    if (pthread_create(&thread, NULL, serve, self) != 0) abort();
    pthread_setname_np(thread, "test-double");
    pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    self->has_thread = true;
}

static void push(stream *self, operation *work) {
    work->next = NULL;
    *(self->first ? &self->last->next : &self->first) = work;
    self->last = work;
    if (!self->next_to_run) self->next_to_run = work;
    self->queued++;
    self->room -= work->takes_room;
    if (self->hardware_queue) {
        work->behind = *self->hardware_queue;
        *self->hardware_queue = tail(self);
    }
    if (!self->has_thread) start_thread(self);
    pthread_cond_broadcast(&self->changed);
}

static void follow(stream *self, stream *other) {
    if (other != self && other->seen < other->queued)
        push(self, new_operation((operation){.action = WAIT, .awaited = tail(other)}));
}

CUresult submit_part(stream *self, operation *work) {
    context *owner = self->object.context;
    if (!work->context) work->context = owner;
    CUresult result = check_legacy_use(self);
    if (!result) result = work->action == KERNEL ? resolve_arguments(work) : resolve_places(work);
    if (result) {
        free_operation(work);
        return result;
    }
    if (self->capture) return capture_operation(self, work);

    if (self == owner->legacy) {
        EACH (stream, each, streams)
            if (each->object.context == owner && is_blocking(each)) follow(self, each);
    } else if (is_blocking(self)) {
        follow(self, owner->legacy);
    }
    push(self, work);
    return CUDA_SUCCESS;
}

void await_room(stream *self) {
    while (!self->room) pthread_cond_wait(&self->changed, &lock);
}

CUresult submit(stream *self, operation *work) {
    if (!self->capture) await_room(self);
    work->takes_room = !self->capture;
    return submit_part(self, work);
}

CUresult submit_to(CUstream handle, operation fields) {
    stream *self;
    TRY(find_stream(handle, &self));
    return submit(self, new_operation(fields));
}

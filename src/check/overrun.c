// The red zone after each buffer that a kernel writes is filled before the kernel and compared
// after it. Any other launch that fills the same zone also writes the last byte before it, so the
// two launches are ordered, and only an overrun can change the zone.
#include "check/overrun.h"

#include "base/text.h"
#include "check/report.h"
#include "host/memory_tools.h"
#include "memory/allocate.h"

// As a float it is tiny and negative, so that adding to it, scaling it and clamping it all show.
enum { PATTERN = 0xa5 };

// The latest comparison of each stream.
static hr_points comparisons; // hr_check_lock

// On a device, a zone is copied to a pinned stage before the kernel and after it. A poisoned stream
// may skip any of those commands, so a stage's first contents must not lead to a report.
typedef struct snapshots {
    uint8_t before[HR_RED_ZONE_SIZE], after[HR_RED_ZONE_SIZE];
} snapshots;

typedef struct zone {
    hr_buffer_impl *impl;
    hr_allocation memory; // that it follows
    hr_address start;
    size_t parameter;
    bool is_forbidden; // to AddressSanitizer and Valgrind, but for while it is touched here
    bool is_filled;
    hr_buffer_impl *stage; // NULL if the host can touch the zone
} zone;

// ---- On the stream ----

typedef struct host_bytes {
    hr_address start;
    size_t size;
    bool is_forbidden;
} host_bytes;

static void annotate(host_bytes bytes, hr_memory_marking marking) {
    if (bytes.is_forbidden) hr_memory_mark(bytes.start, bytes.start + bytes.size, marking);
}

typedef struct filling {
    hr_call call;
    host_bytes bytes;
} filling;

static void run_filling(hr_call *call) {
    host_bytes bytes = ((const filling *)call)->bytes;
    annotate(bytes, HR_MARK_DEFINED);
    memset(hr_pointer_of(bytes.start), PATTERN, bytes.size);
    annotate(bytes, HR_MARK_FORBIDDEN);
}

// It copies the kernel's name and the buffer's tag, since it may run after they are gone.
typedef struct comparison {
    hr_call call;
    host_bytes bytes;
    hr_address zone_start; // on the device
    const uint8_t *before; // NULL if the host filled them
    hr_finding finding;    // but for its bytes and the kernel's name
    hr_overrun overrun;
    char kernel_name[HR_REPORT_NAME_SIZE];
} comparison;

// The span from the first changed byte to the last.
static hr_range changed_in(const uint8_t *bytes, size_t size) {
    hr_range changed = {0, size};
    while (changed.start < size && bytes[changed.start] == PATTERN) changed.start++;
    while (changed.end > changed.start && bytes[changed.end - 1] == PATTERN) changed.end--;
    return changed;
}

static void run_comparison(hr_call *call) {
    comparison *self = (comparison *)call;
    if (self->before && hr_range_size(changed_in(self->before, self->bytes.size))) return;
    annotate(self->bytes, HR_MARK_DEFINED);
    hr_range changed = changed_in(hr_pointer_of(self->bytes.start), self->bytes.size);
    annotate(self->bytes, HR_MARK_FORBIDDEN);
    if (hr_range_size(changed) == 0) return;

    hr_address start = self->zone_start;
    self->finding.bytes =
        (hr_shadow_range){.start = start + changed.start, .end = start + changed.end};
    self->finding.second.name = self->kernel_name;
    self->finding.overrun = &self->overrun;
    hr_mutex_lock(&hr_check_lock);
    hr_reports_add(&self->finding);
    hr_mutex_unlock(&hr_check_lock);
}

// ---- Queuing. The caller has a reservation. ----

// Queues a call, or else the command. It keeps the zone and its stage from reuse.
static hr_status queue_step(hr_stream *stream, const zone *self, hr_command command,
                            const hr_call *call, size_t size) {
    hr_operation operation = {
        .command = command,
        .access_count = self->stage ? 2 : 1,
        .accesses = (hr_access[2]){0},
        .uses = (hr_uses *[]){&self->impl->uses, self->stage ? &self->stage->uses : NULL},
        .is_reserved = true};
    return call ? hr_stream_call(stream, &operation, call, size)
                : hr_stream_submit(stream, &operation);
}

static hr_status queue_snapshot(hr_stream *stream, const zone *self, const uint8_t *target) {
    hr_copy_command copy = {hr_address_of(target), self->start, NULL, hr_device_of(stream)->handle,
                            self->memory.red_zone};
    return queue_step(stream, self, (hr_command){.kind = HR_COMMAND_COPY, .as.copy = copy}, NULL,
                      0);
}

static snapshots *snapshots_of(const zone *self) { return hr_pointer_of(self->stage->address); }

static hr_status queue_filling(hr_stream *stream, zone *self) {
    size_t size = self->memory.red_zone;
    if (hr_buffer_is_on_host(self->impl)) {
        filling call = {{.run = run_filling}, {self->start, size, self->is_forbidden}};
        return queue_step(stream, self, (hr_command){0}, &call.call, sizeof call);
    }
    hr_pool *pinned;
    hr_buffer stage;
    HR_TRY(hr_pinned_pool(hr_device_of(stream), &pinned));
    HR_TRY(hr_pool_allocate_raw(pinned, sizeof(snapshots), "staging", false, &stage));
    self->stage = hr_buffer_impl_of(stage);
    memset(snapshots_of(self)->before, (uint8_t)~PATTERN, size);
    memset(snapshots_of(self)->after, PATTERN, size);
    hr_command fill = {.kind = HR_COMMAND_FILL, .as.fill = {self->start, size, PATTERN}};
    HR_TRY(queue_step(stream, self, fill, NULL, 0));
    return queue_snapshot(stream, self, snapshots_of(self)->before);
}

static void describe(comparison *call, hr_stream *stream, const hr_kernel *kernel, const char *name,
                     const zone *self) {
    hr_overrun *overrun = &call->overrun;
    *overrun = (hr_overrun){
        .buffer = {self->impl->id}, .address = self->memory.address, .size = self->memory.size};
    hr_append(overrun->tag, sizeof overrun->tag, "%s", self->memory.tag);
    hr_append(overrun->parameter, sizeof overrun->parameter, "%s",
              kernel->info.parameters[self->parameter].name);
    hr_append(call->kernel_name, sizeof call->kernel_name, "%s", name);
    call->finding = (hr_finding){.kind = HR_CHECK_OVERRUN,
                                 .first = {.name = "allocation"},
                                 .second = {.device = hr_device_of(stream),
                                            .stream_id = hr_stream_public_id(stream),
                                            .mode = HR_ACCESS_WRITE,
                                            .site = hr_site_here(HR_SITE_INNERMOST)}};
    hr_mutex_lock(&hr_check_lock);
    const hr_shadow_buffer *shadow = hr_shadow_buffer_find(overrun->buffer);
    if (shadow) call->finding.first.site = shadow->allocated_at;
    hr_mutex_unlock(&hr_check_lock);
}

static hr_status queue_comparison(hr_stream *stream, const hr_kernel *kernel, const char *name,
                                  const zone *self) {
    comparison call = {.call.run = run_comparison,
                       .zone_start = self->start,
                       .bytes = {self->start, self->memory.red_zone, self->is_forbidden}};
    describe(&call, stream, kernel, name, self);
    if (self->stage) {
        call.before = snapshots_of(self)->before;
        call.bytes.start = hr_address_of(snapshots_of(self)->after);
        HR_TRY(queue_snapshot(stream, self, snapshots_of(self)->after));
    }
    HR_TRY(queue_step(stream, self, (hr_command){0}, &call.call, sizeof call));
    // A fence that was recorded later would also wait for whatever is queued meanwhile.
    hr_point end = hr_stream_latest(stream);
    if (!hr_this_thread.host_function.stream) HR_TRY(hr_point_ensure_fence(end));
    hr_mutex_lock(&hr_check_lock);
    hr_status status = hr_points_add(&comparisons, end);
    hr_mutex_unlock(&hr_check_lock);
    return status;
}

// The checker makes no launch fail, but it may not swallow an interrupt.
static hr_status ignore_failure(hr_status status) {
    if (status == HR_OK || status == HR_ERROR_INTERRUPTED) return status;
    hr_mutex_lock(&hr_check_lock);
    hr_check_counts.lapses++;
    hr_mutex_unlock(&hr_check_lock);
    return HR_OK;
}

static hr_status queue_all(hr_stream *stream, hr_kernel *kernel, hr_operation *operation,
                           zone *zones, size_t count) {
    for (size_t i = 0; i < count; i++) {
        hr_status status = queue_filling(stream, &zones[i]);
        HR_TRY(ignore_failure(status));
        zones[i].is_filled = status == HR_OK;
    }
    HR_TRY(hr_kernel_queue(stream, kernel, operation));
    for (size_t i = 0; i < count; i++) {
        if (zones[i].is_filled)
            HR_TRY(ignore_failure(queue_comparison(stream, kernel, operation->name, &zones[i])));
    }
    return HR_OK;
}

static hr_status reserve_and_queue_all(hr_stream *stream, hr_kernel *kernel,
                                       hr_operation *operation, zone *zones, size_t count) {
    hr_reservation reservation = {.stream = stream,
                                  .access_count = operation->access_count,
                                  .accesses = operation->accesses,
                                  .uses = operation->uses};
    HR_TRY(hr_reservation_begin(&reservation));
    operation->is_reserved = true;
    hr_status status = queue_all(stream, kernel, operation, zones, count);
    hr_reservation_end(&reservation, status == HR_OK);
    return status;
}

// ---- A launch ----

// False unless the access writes up to a red zone.
static bool find_zone(const hr_access *access, const hr_allocation *temp, zone *out_zone) {
    if (!(access->mode & HR_ACCESS_WRITE) || !access->buffer.id) return false;
    hr_buffer_impl *impl = hr_buffer_impl_of(access->buffer);
    bool is_temp = temp && temp->tag;
    hr_allocation memory =
        is_temp ? *temp
                : (hr_allocation){impl->address, impl->size, impl->red_zone, hr_buffer_tag(impl)};
    hr_address end = memory.address + memory.size;
    *out_zone = (zone){impl, memory, end + impl->space->padding,
                       .is_forbidden = !is_temp && impl->space->has_sanitizer};
    return memory.red_zone && access->size && access->address + access->size == end;
}

hr_status hr_overrun_watch(hr_stream *stream, hr_kernel *kernel, hr_operation *operation,
                           const hr_allocation *temps) {
    if (hr_stream_is_captured(stream)) return hr_kernel_queue(stream, kernel, operation);
    HR_TRY_SCRATCH(zone, zones, operation->access_count);
    size_t count = 0;
    for (size_t k = 0; k < operation->access_count; k++) {
        size_t parameter = hr_kernel_parameter_of(kernel, operation->accesses, k);
        const hr_allocation *temp = temps && k < kernel->buffer_count ? &temps[k] : NULL;
        if (parameter == SIZE_MAX || !find_zone(&operation->accesses[k], temp, &zones[count]))
            continue;
        zones[count].parameter = parameter;
        size_t same = 0;
        while (zones[same].start != zones[count].start) same++;
        count += same == count;
    }
    if (count == 0 || hr_this_thread.is_unobserved) {
        return hr_kernel_queue(stream, kernel, operation);
    }
    hr_status status = operation->is_reserved
                           ? queue_all(stream, kernel, operation, zones, count)
                           : reserve_and_queue_all(stream, kernel, operation, zones, count);
    for (size_t i = 0; i < count; i++) {
        if (zones[i].stage) (void)hr_buffer_release((hr_buffer){zones[i].stage->id});
    }
    return status;
}

// ---- Waiting ----

void hr_overrun_forget(void) { comparisons.count = 0; }

hr_status hr_check_wait(uint64_t timeout) {
    hr_points awaited = {0};
    hr_status status = HR_OK;
    hr_mutex_lock(&hr_check_lock);
    for (size_t i = 0; i < comparisons.count && status == HR_OK; i++) {
        if (!hr_point_has_ended(comparisons.items[i])) {
            status = hr_points_add(&awaited, comparisons.items[i]);
        }
    }
    hr_mutex_unlock(&hr_check_lock);
    for (size_t i = awaited.count; i-- > 0;) {
        if (hr_point_awaits_caller(awaited.items[i])) {
            awaited.items[i] = awaited.items[--awaited.count];
        }
    }
    if (status == HR_OK) status = hr_points_wait(&awaited, timeout);
    free(awaited.items);
    return hr_explain(status, "waiting for the kernels that the checker watches");
}

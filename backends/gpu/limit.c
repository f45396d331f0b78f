// Separate splits of a GPU overlap. So it is split once, into the smallest groups of
// multiprocessors that the driver makes, and a partition is a run of those groups.
#include "limit.h"

// A green context is for one thread at a time, so each queue has its own. It keeps them all, since
// one that it has left may still be at work, and limits tend to come back.
typedef struct hr_gpu_partition {
    struct hr_gpu_partition *next;
    hr_gpu_device *device;
    hr_gpu_group_range groups; // none is the whole device
    cu_green context;          // or NULL
    cu_stream stream;
    cu_event event; // of the primary context; orders `stream` with the queue's own
} partition;

// ---- Groups ----

// The caller holds groups.lock.
static hr_status split_locked(hr_gpu_device *device) {
    if (device->groups.is_split) return HR_OK;
    HR_GPU_TRY_GUARD(device);
    HR_TRY(hr_gpu.vendor->split(device, &device->groups.all));
    device->groups.is_split = true;
    return HR_OK;
}

static hr_status choose_groups(hr_gpu_device *device, const hr_limit_command *limit,
                               hr_gpu_group_range *out) {
    *out = (hr_gpu_group_range){0};
    int32_t units = limit->matrix > limit->vector ? limit->matrix : limit->vector;
    if (units == device->properties.compute_units) return HR_OK;
    hr_mutex_lock(&device->groups.lock);
    hr_status status = split_locked(device);
    hr_mutex_unlock(&device->groups.lock);
    if (status != HR_OK || device->groups.all.count == 0) return status; // too small to divide

    unsigned size = device->groups.all.size;
    if (limit->first != HR_ANY_UNITS) out->first = (unsigned)limit->first / size;
    if (out->first >= device->groups.all.count) {
        return HR_ERROR(HR_ERROR_INVALID, "its %u groups of %u multiprocessors are all taken",
                        device->groups.all.count, size);
    }
    out->count =
        (unsigned)hr_min(hr_max((unsigned)units / size, 1), device->groups.all.count - out->first);
    return HR_OK;
}

hr_status hr_gpu_limit_grant(void *handle, hr_limit_command *limit) {
    hr_gpu_device *device = handle;
    hr_gpu_group_range groups;
    HR_TRY(choose_groups(device, limit, &groups));
    limit->matrix = limit->vector = groups.count ? (int32_t)(groups.count * device->groups.all.size)
                                                 : device->properties.compute_units;
    return HR_OK;
}

// ---- Partitions ----

static void destroy(partition *self) {
    HR_GPU_GUARD(guard, self->device);
    if (guard.status == HR_OK) {
        if (self->event) hr_gpu.EventDestroy(self->event);
        if (self->stream) hr_gpu.StreamDestroy(self->stream); // which must come first
        if (self->context) hr_gpu.GreenCtxDestroy(self->context);
    }
    free(self);
}

static hr_status start(partition *self, int priority) {
    hr_gpu_device *device = self->device;
    hr_mutex_lock(&device->groups.lock);
    hr_status status = hr_gpu.vendor->create_limited_stream(device, self->groups, priority,
                                                            &self->context, &self->stream);
    hr_mutex_unlock(&device->groups.lock);
    HR_TRY(status);
    cu_event event; // what a failed call leaves there is not to be destroyed
    HR_TRY(HR_GPU_CALL(device, EventCreate, &event, HR_CU_EVENT_DISABLE_TIMING));
    self->event = event;
    return HR_OK;
}

hr_status hr_gpu_partition_find(hr_gpu_device *device, const hr_limit_command *limit, int priority,
                                partition **list, partition **out_partition) {
    hr_gpu_group_range groups;
    HR_TRY(choose_groups(device, limit, &groups));
    partition *found = groups.count > 0 ? *list : NULL;
    while (found && (found->groups.first != groups.first || found->groups.count != groups.count))
        found = found->next;
    if (!found && groups.count > 0) {
        if (!(found = malloc(sizeof *found))) return HR_NO_HOST_MEMORY();
        *found = (partition){.next = *list, .device = device, .groups = groups};
        hr_status status = start(found, priority);
        if (status != HR_OK) {
            destroy(found);
            return status;
        }
        *list = found;
    }
    *out_partition = found;
    return HR_OK;
}

void hr_gpu_partitions_free(partition *list) {
    for (partition *next; list; list = next) {
        next = list->next;
        destroy(list);
    }
}

static hr_status switch_to(const partition *self, cu_stream target, cu_stream *stream) {
    HR_TRY(HR_GPU_CALL(self->device, StreamWaitEvent, target, self->event, 0));
    *stream = target;
    return HR_OK;
}

hr_status hr_gpu_partition_enter(partition *self, cu_stream *stream) {
    if (*stream == self->stream) return HR_OK;
    HR_TRY(hr_gpu_event_record(self->device, self->event, *stream));
    return switch_to(self, self->stream, stream);
}

// cuEventRecord wants an event of the stream's own context; a green context takes the primary's.
hr_status hr_gpu_partition_leave(partition *self, cu_stream own, cu_stream *stream) {
    if (*stream == own) return HR_OK;
    HR_TRY(self->context
               ? HR_GPU_CALL(self->device, GreenCtxRecordEvent, self->context, self->event)
               : HR_GPU_CALL(self->device, EventRecord, self->event, self->stream));
    return switch_to(self, own, stream);
}

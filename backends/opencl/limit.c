// Sub-devices, and the queues on them.
#include "limit.h"

#include "queue.h"

// Kept for good, like its device: PoCL frees a released sub-device under the queues that use it.
typedef struct hr_cl_part {
    struct hr_cl_part *next;
    int32_t first, units;
    cl_device_id id;
} part;

bool hr_cl_can_partition(cl_device_id id) {
    enum { MOST_WAYS = 16 };
    intptr_t ways[MOST_WAYS] = {0};
    hr_cl.GetDeviceInfo(id, CL_DEVICE_PARTITION_PROPERTIES, HR_CL_INTO(ways));
    for (size_t i = 0; i < MOST_WAYS; i++) {
        if (ways[i] == CL_DEVICE_PARTITION_BY_COUNTS) return true;
    }
    return false;
}

// OpenCL cannot name compute units, so those before `first` go to a sub-device that is not used.
static hr_status split(const hr_cl_device *device, part *wanted) {
    intptr_t counts[] = {CL_DEVICE_PARTITION_BY_COUNTS, wanted->units, 0, 0, 0};
    cl_uint last = wanted->first > 0;
    if (last) counts[1] = wanted->first, counts[2] = wanted->units;
    cl_device_id ids[2];
    HR_TRY(HR_CL(CreateSubDevices, device->id, counts, last + 1, ids, NULL));
    if (last) hr_cl.ReleaseDevice(ids[0]);
    wanted->id = ids[last];
    return HR_OK;
}

// The caller holds the device's lock.
static hr_status find_locked(hr_cl_device *device, part wanted, cl_device_id *out_id) {
    part *found = device->parts;
    while (found && (found->first != wanted.first || found->units != wanted.units))
        found = found->next;
    if (!found) {
        found = malloc(sizeof *found);
        hr_status status = found ? split(device, &wanted) : HR_NO_HOST_MEMORY();
        if (status != HR_OK) {
            free(found);
            return status;
        }
        *found = wanted;
        found->next = device->parts;
        device->parts = found;
    }
    *out_id = found->id;
    return HR_OK;
}

// NULL for the whole device.
static hr_status find_sub_device(hr_cl_device *device, const hr_limit_command *limit,
                                 cl_device_id *out_id) {
    *out_id = NULL;
    if ((cl_uint)limit->vector == device->compute_units) return HR_OK;
    part wanted = {.first = limit->first == HR_ANY_UNITS ? 0 : limit->first,
                   .units = limit->vector};
    hr_mutex_lock(&device->lock);
    hr_status status = find_locked(device, wanted, out_id);
    hr_mutex_unlock(&device->lock);
    return status;
}

hr_status hr_cl_limit_grant(void *device, hr_limit_command *limit) {
    if (limit->matrix > limit->vector) limit->vector = limit->matrix;
    limit->matrix = limit->vector;
    cl_device_id id;
    return find_sub_device(device, limit, &id);
}

hr_status hr_cl_queue_limit(void *self, const hr_command *command) {
    hr_cl_queue *queue = self;
    cl_device_id id;
    cl_command_queue limited = NULL;
    HR_TRY(find_sub_device(queue->device, &command->as.limit, &id));
    HR_TRY(hr_cl_queue_move(queue, queue->home));
    if (id) {
        HR_TRY(HR_CL_MAKE(limited, CreateCommandQueue, queue->device->context, id,
                          CL_QUEUE_PROFILING_ENABLE));
    }
    if (queue->limited) hr_cl.ReleaseCommandQueue(queue->limited); // its work still runs
    queue->limited = limited;
    return HR_OK;
}

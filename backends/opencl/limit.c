// PoCL makes a queue on any sub-device of a context's device. Intel's driver makes one only on a
// sub-device that the context lists, so there a fixed set is made beforehand. Each of them slows
// allocations down, so it is a small set, of whole groups of units.
#include "limit.h"

// Of each size, as many are listed as fit side by side: 8 + 4 + 2 + 2 + 1 + 1 + 1 + 1 at most.
enum { MOST_GROUPS = 8 };

// Kept for good, like its device: PoCL frees a released sub-device under the queues that use it.
typedef struct hr_cl_sub_device {
    struct hr_cl_sub_device *next;
    int32_t first, units;
    cl_device_id id;
} sub_device;

static bool splits_by_counts(cl_device_id id) {
    enum { MOST_WAYS = 16 };
    intptr_t ways[MOST_WAYS] = {0};
    hr_cl.GetDeviceInfo(id, CL_DEVICE_PARTITION_PROPERTIES, HR_CL_INTO(ways));
    for (size_t i = 0; i < MOST_WAYS; i++) {
        if (ways[i] == CL_DEVICE_PARTITION_BY_COUNTS) return true;
    }
    return false;
}

// OpenCL cannot name compute units, so those before `first` go to a sub-device that is not used.
static hr_status split(const hr_cl_device *device, sub_device *wanted) {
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
static hr_status find_locked(hr_cl_device *device, sub_device wanted, cl_device_id *out_id) {
    sub_device *found = device->sub_devices;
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
        found->next = device->sub_devices;
        device->sub_devices = found;
    }
    *out_id = found->id;
    return HR_OK;
}

static hr_status find(hr_cl_device *device, int32_t first, int32_t units, cl_device_id *out_id) {
    hr_mutex_lock(&device->lock);
    hr_status status = find_locked(device, (sub_device){.first = first, .units = units}, out_id);
    hr_mutex_unlock(&device->lock);
    return status;
}

hr_status hr_cl_find_sub_device(hr_cl_device *device, const hr_limit_command *limit,
                                cl_device_id *out_id) {
    *out_id = NULL;
    int32_t units = limit->vector, first = limit->first == HR_ANY_UNITS ? 0 : limit->first;
    if ((cl_uint)units == device->compute_units) return HR_OK;
    if ((cl_uint)(first + units) > device->compute_units) {
        return HR_ERROR(HR_ERROR_INVALID, "it gives them in groups of %d, and has too few left",
                        device->unit_group);
    }
    // Shares of one size that do not overlap still get different sub-devices.
    return find(device, device->unit_group ? first - first % units : first, units, out_id);
}

hr_status hr_cl_limit_grant(void *device, hr_limit_command *limit) {
    hr_cl_device *self = device;
    int32_t units = limit->matrix > limit->vector ? limit->matrix : limit->vector;
    int32_t group = self->unit_group;
    if (group && (cl_uint)units < self->compute_units) {
        units = units < group ? group : units - units % group;
    }
    limit->matrix = limit->vector = units;
    cl_device_id id;
    return hr_cl_find_sub_device(self, limit, &id);
}

// ---- Contexts ----

hr_status hr_cl_create_context(const hr_cl_device *device, cl_context *out_context) {
    const intptr_t properties[] = {CL_CONTEXT_PLATFORM, (intptr_t)device->platform, 0};
    cl_device_id ids[HR_CL_MOST_IN_CONTEXT] = {device->id};
    cl_uint count = 1;
    const sub_device *listed = device->unit_group ? device->sub_devices : NULL;
    for (; listed; listed = listed->next) {
        HR_ASSERT(count < HR_CL_MOST_IN_CONTEXT);
        ids[count++] = listed->id;
    }
    return HR_CL_MAKE(*out_context, CreateContext, properties, count, ids, NULL, NULL);
}

// No property says what a driver needs, so a queue is tried in a context that does not last.
static hr_status try_queue(const hr_cl_device *device, cl_device_id id) {
    cl_context context;
    cl_command_queue queue;
    HR_TRY(hr_cl_create_context(device, &context));
    hr_status status = HR_CL_MAKE(queue, CreateCommandQueue, context, id, 0);
    if (status == HR_OK) hr_cl.ReleaseCommandQueue(queue);
    hr_cl.ReleaseContext(context);
    return status;
}

static hr_status try_listing(hr_cl_device *device, int32_t group) {
    int32_t all = (int32_t)device->compute_units;
    cl_device_id id = NULL;
    for (int32_t units = group; units < all; units += group) {
        for (int32_t first = 0; first + units <= all; first += units) {
            HR_TRY(find(device, first, units, &id));
        }
    }
    device->unit_group = group;
    hr_status status = try_queue(device, id);
    if (status != HR_OK) device->unit_group = 0;
    return status;
}

bool hr_cl_can_limit(hr_cl_device *device) {
    if (!splits_by_counts(device->id)) return false;
    if (device->compute_units == 1) return true;
    int32_t group = ((int32_t)device->compute_units + MOST_GROUPS - 1) / MOST_GROUPS;
    cl_device_id id;
    if (find(device, 0, group, &id) != HR_OK) return false;
    return try_queue(device, id) == HR_OK || try_listing(device, group) == HR_OK;
}

// Starting a plug-in, and its devices and memory.
//
// Its finalize and deinit_device are never called, since Paddle may be using it too.
#include "adapter.h"

#include "base/library.h"
#include "base/text.h"
#include "queue.h"

enum { MOST_PLUGINS = 4, MOST_DEVICES = 64, NAME_SIZE = 128 };

// It is filled in before the registry has it, but for `devices`, which device_count fills.
typedef struct plugin {
    hr_backend backend;
    const hr_core *core;
    char type[NAME_SIZE], name[NAME_SIZE];
    pd_table table;
    hr_paddle_device devices[MOST_DEVICES];
} plugin;

static _Atomic(plugin *) plugins[MOST_PLUGINS];

// ---- Devices ----

static hr_status count_devices(plugin *self, int *out_count) {
    const pd_table *table = &self->table;
    if (table->initialize) HR_TRY(hr_paddle_check(table->initialize(), "initialize"));
    size_t count = 0, ids[MOST_DEVICES];
    HR_TRY(hr_paddle_check(table->get_device_count(&count), "get_device_count"));
    if (count > MOST_DEVICES) {
        return HR_ERROR(HR_ERROR_UNSUPPORTED, "the plug-in has %zu devices, and the most is %d",
                        count, MOST_DEVICES);
    }
    for (size_t i = 0; i < count; i++) ids[i] = i;
    if (count && table->get_device_list) {
        HR_TRY(hr_paddle_check(table->get_device_list(ids), "get_device_list"));
    }
    for (size_t i = 0; i < count; i++) {
        self->devices[i] = (hr_paddle_device){table, self->core, (int)ids[i]};
    }
    *out_count = (int)count;
    return HR_OK;
}

static hr_status memory_info(void *handle, uint64_t *out_free, uint64_t *out_total) {
    const hr_paddle_device *device = handle;
    HR_PADDLE_ENTER(device);
    size_t total = 0, free_bytes = 0;
    HR_TRY(HR_PADDLE(device, device_memory_stats, &total, &free_bytes));
    *out_free = free_bytes;
    *out_total = total;
    return HR_OK;
}

// A plug-in says nothing of a device before init_device, so that cannot wait until it is opened.
static hr_status describe_device(plugin *self, int index, hr_device_properties *properties) {
    hr_paddle_device *device = &self->devices[index];
    const pd_table *table = device->table;
    __attribute__((cleanup(hr_paddle_leave), unused)) hr_paddle_guard guard =
        hr_paddle_save(device);
    if (table->init_device) {
        HR_TRY(hr_paddle_check(table->init_device(&(pd_device){device->id}), "init_device"));
    }
    *properties = (hr_device_properties){
        .capabilities = HR_CAN_SKIP_WORK | HR_CAN_CALL_NATIVE | HR_CAN_BLOCK_CALLS,
        .compute_units = 1,
        .warp_size = 1,
        .max_parameters = UINT32_MAX,
    };
    hr_append(properties->name, sizeof properties->name, "%s", self->name);
    size_t padding = 0;
    if (table->device_extra_padding_size) {
        HR_TRY(HR_PADDLE(device, device_extra_padding_size, &padding));
    }
    properties->padding = padding;
    return memory_info(device, &(uint64_t){0}, &properties->total_memory);
}

static void device_close(void *device) { (void)device; }

// These three take no handle, so each plug-in needs its own.
#define DEFINE_ENTRIES(slot) \
    static hr_status count_##slot(int *out_count) { \
        return count_devices(plugins[slot], out_count); \
    } \
    static hr_status describe_##slot(int index, hr_device_properties *properties) { \
        return describe_device(plugins[slot], index, properties); \
    } \
    static hr_status open_##slot(int index, void **out_device) { \
        *out_device = &atomic_load(&plugins[slot])->devices[index]; \
        return HR_OK; \
    }
#define ENTRIES(slot) \
    { count_##slot, describe_##slot, open_##slot }

DEFINE_ENTRIES(0)
DEFINE_ENTRIES(1)
DEFINE_ENTRIES(2)
DEFINE_ENTRIES(3)

static const struct entries {
    hr_status (*count)(int *out_count);
    hr_status (*describe)(int index, hr_device_properties *properties);
    hr_status (*open)(int index, void **out_device);
} entries[MOST_PLUGINS] = {ENTRIES(0), ENTRIES(1), ENTRIES(2), ENTRIES(3)};

// ---- Memory ----

// Many plug-ins throw or exit when they are short of memory, so what is free is asked first. None
// has a status for a shortage, and Paddle takes any failure for one.
static hr_status memory_allocate(void *handle, uint64_t size, hr_address *out_address) {
    const hr_paddle_device *device = handle;
    HR_PADDLE_ENTER(device);
    uint64_t free_bytes, total;
    HR_TRY(memory_info(handle, &free_bytes, &total));
    if (size > free_bytes) {
        return HR_ERROR(HR_ERROR_OUT_OF_MEMORY, "the plug-in has less than %s free", HR_SIZE(size));
    }
    void *pointer = NULL;
    if (HR_PADDLE(device, device_memory_allocate, &pointer, size) != HR_OK || !pointer) {
        return HR_ERROR(HR_ERROR_OUT_OF_MEMORY, "the plug-in refused %s", HR_SIZE(size));
    }
    *out_address = hr_address_of(pointer);
    return HR_OK;
}

static void memory_free(void *handle, hr_address address, uint64_t size) {
    const hr_paddle_device *device = handle;
    HR_PADDLE_ENTER(device);
    device->table->device_memory_deallocate(&(pd_device){device->id}, hr_pointer_of(address), size);
}

// ---- Loading ----

static hr_status check_table(const pd_table *table) {
    const struct {
        const char *name;
        bool is_there;
    } needs[] = {
        {"get_device_count", table->get_device_count},
        {"device_memory_stats", table->device_memory_stats},
        {"device_memory_allocate", table->device_memory_allocate},
        {"device_memory_deallocate", table->device_memory_deallocate},
        {"memory_copy_h2d", table->copy[PD_TO_DEVICE]},
        {"memory_copy_d2h", table->copy[PD_TO_HOST]},
        {"memory_copy_d2d", table->copy[PD_WITHIN_DEVICE]},
        {"synchronize_stream", table->synchronize_stream || !table->create_stream},
    };
    for (size_t i = 0; i < HR_COUNT_OF(needs); i++) {
        if (!needs[i].is_there) return HR_ERROR(HR_ERROR_INVALID, "it lacks %s", needs[i].name);
    }
    return HR_OK;
}

static hr_status start(plugin *self, void (*init)(pd_parameters *parameters)) {
    static const size_t sizes[] = {PD_PARAMETER_SIZES};
    char type[NAME_SIZE] = "", subtype[NAME_SIZE] = "";
    pd_parameters given = {.table = &self->table, .type = type, .subtype = subtype};
    for (size_t i = 0; i < HR_COUNT_OF(sizes) && given.type == type && !*type; i++) {
        given.size = sizes[i];
        init(&given);
    }
    if (!given.type || !*given.type) {
        return HR_ERROR(HR_ERROR_UNSUPPORTED, "it named no device; Headrace knows the interface of "
                                              "Paddle 2.6 to 3.3, and it may be for another");
    }
    if (given.version[0] != 0 || given.version[1] != 1) {
        return HR_ERROR(HR_ERROR_UNSUPPORTED,
                        "it is for version %zu.%zu of Paddle's interface, and Headrace knows 0.1",
                        given.version[0], given.version[1]);
    }
    for (size_t i = 0; given.type[i] && i + 1 < NAME_SIZE; i++) {
        self->type[i] = hr_lower(given.type[i]);
    }
    bool has_subtype = given.subtype && *given.subtype;
    hr_append(self->name, sizeof self->name, "%s%s%s", given.type, has_subtype ? " " : "",
              has_subtype ? given.subtype : "");
    return check_table(&self->table);
}

static hr_status take_slot(plugin *self) {
    for (size_t slot = 0; slot < MOST_PLUGINS; slot++) {
        if (!atomic_compare_exchange_strong(&plugins[slot], &(plugin *){NULL}, self)) continue;
        self->backend = (hr_backend){
            .struct_size = sizeof self->backend,
            .version_major = HR_BACKEND_VERSION_MAJOR,
            .type = self->type,
            .device_count = entries[slot].count,
            .device_describe = entries[slot].describe,
            .device_open = entries[slot].open,
            .device_close = device_close,
            .memory_allocate = memory_allocate,
            .memory_free = memory_free,
            .memory_info = memory_info,
            .queue_create = hr_paddle_queue_create,
            .queue_destroy = hr_paddle_queue_destroy,
            .queue_copy = hr_paddle_queue_submit,
            .queue_fill = hr_paddle_queue_submit,
            .queue_call = hr_paddle_queue_submit,
            .queue_wait = hr_paddle_queue_submit,
            .queue_native = hr_paddle_queue_submit,
            .fence_record = hr_paddle_fence_record,
            .fence_release = hr_paddle_fence_release,
            .fence_query = hr_paddle_fence_query,
            .fence_wait = hr_paddle_fence_wait,
        };
        return HR_OK;
    }
    return HR_ERROR(HR_ERROR_STATE, "%d of Paddle's plug-ins are loaded, which is the most",
                    MOST_PLUGINS);
}

hr_status hr_paddle_adapt(void *library, const hr_core *core, const hr_backend **out_table) {
    void (*init)(pd_parameters * parameters);
    *out_table = NULL;
    if (!hr_library_find_own(library, "InitPlugin", (void *)&init)) return HR_OK;
    plugin *self = calloc(1, sizeof *self);
    if (!self) return HR_NO_HOST_MEMORY();
    self->core = core;
    hr_status status = start(self, init);
    if (status == HR_OK) status = take_slot(self);
    if (status == HR_OK) {
        *out_table = &self->backend;
    } else {
        free(self);
    }
    return status;
}

void hr_paddle_discard(const hr_backend *table) {
    plugin *self = HR_CONTAINER_OF(table, plugin, backend);
    for (size_t slot = 0; slot < MOST_PLUGINS; slot++) {
        atomic_compare_exchange_strong(&plugins[slot], &(plugin *){self}, NULL);
    }
    free(self);
}

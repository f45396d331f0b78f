// What Headrace uses of Paddle's interface to custom devices. Paddle inserts functions in the
// middle of its table without changing the version, so this is only the start of it, which is the
// same in 2.6 and 3.3. tests/paddle/check_api.cpp holds it to the headers of both.
#ifndef HR_PADDLE_API_H
#define HR_PADDLE_API_H

#include <stddef.h>

typedef struct pd_device {
    int id;
} pd_device;

// Each returns 0 for success.
typedef int (*pd_on_device)(pd_device *device);
typedef int (*pd_on_stream)(pd_device *device, void *stream);
typedef int (*pd_copy)(pd_device *device, void *target, const void *source, size_t size);
typedef int (*pd_queued_copy)(pd_device *device, void *stream, void *target, const void *source,
                              size_t size);

enum { PD_TO_DEVICE, PD_TO_HOST, PD_WITHIN_DEVICE, PD_DIRECTIONS };

typedef struct pd_table {
    size_t size;
    int (*initialize)(void);
    void *unused_1;
    pd_on_device init_device, set_device, get_device;
    void *unused_6;
    int (*create_stream)(pd_device *device, void **out_stream);
    pd_on_stream destroy_stream;
    void *unused_9[7];
    pd_on_stream synchronize_stream;
    void *unused_17[10];
    int (*device_memory_allocate)(pd_device *device, void **out_pointer, size_t size);
    int (*device_memory_deallocate)(pd_device *device, void *pointer, size_t size);
    void *unused_29[5];
    pd_copy copy[PD_DIRECTIONS];
    void *unused_37;
    pd_queued_copy queue_copy[PD_DIRECTIONS];
    void *unused_41[9];
    int (*get_device_count)(size_t *out_count);
    int (*get_device_list)(size_t *out_ids);
    int (*device_memory_stats)(pd_device *device, size_t *out_total, size_t *out_free);
    void *unused_53[3];
    int (*device_extra_padding_size)(pd_device *device, size_t *out_size);
    void *rest[1024]; // a plug-in clears as much as its own Paddle had
} pd_table;

typedef struct pd_parameters {
    size_t size;
    pd_table *table;
    size_t version[3];
    char *type, *subtype; // a plug-in either writes to these, or points them elsewhere
    void *rest[64];
} pd_parameters;

// A plug-in does nothing unless `size` is that of its own Paddle: 2.6, or 3.0 to 3.3.
#define PD_PARAMETER_SIZES 88, 96

#endif

// Devices, and the back ends that provide them. A device handle is valid for the life of the
// process. Finding or describing a device does not start it; its first real use does.
#ifndef HEADRACE_DEVICE_H
#define HEADRACE_DEVICE_H

#include <headrace/status.h>

HR_BEGIN_DECLS

typedef enum hr_capability {
    HR_CAN_HOST_ACCESS = 1 << 0,    // the host may read and write the device's memory
    HR_CAN_HOST_KERNELS = 1 << 1,   // a C function pointer is a kernel
    HR_CAN_MAP_PAGES = 1 << 2,      // addresses and memory are separate, so pools move idle pages
    HR_CAN_PIN_MEMORY = 1 << 3,     // pinned buffers are really page-locked
    HR_CAN_PRIORITIZE = 1 << 4,     // stream priorities have an effect
    HR_CAN_TIME = 1 << 5,           // events are timed by the device, rather than by the host
    HR_CAN_SKIP_WORK = 1 << 6,      // a failed stream skips its kernels and copies
    HR_CAN_COUNT_WORK = 1 << 7,     // the end of every command can be seen without a fence
    HR_CAN_CALL_NATIVE = 1 << 8,    // native calls
    HR_CAN_SHARE_STREAMS = 1 << 9,  // streams pass to and from other libraries
    HR_CAN_COPY_PEER = 1 << 10,     // copies between devices of this type bypass the host
    HR_CAN_LAUNCH_GRID = 1 << 11,   // hr_launch_grid
    HR_CAN_RUN_GRAPHS = 1 << 12,    // a captured graph is replayed by one command
    HR_CAN_BLOCK_CALLS = 1 << 13,   // a host function that blocks holds up no other stream
    HR_CAN_LIMIT_UNITS = 1 << 14,   // compute limits; see limit.h
    HR_CAN_SHARE_PAGES = 1 << 15,   // all other devices of its type can touch its mapped pages
    HR_CAN_PATCH_SIZES = 1 << 16,   // one graph of its own serves any item counts, grids and sizes
    HR_CAN_RUN_ON_CALLER = 1 << 17, // hr_graph_run does the work on the calling thread
    HR_CAN_TAKE_TABLES = 1 << 18,   // kernels follow the addresses in a table of buffers
} hr_capability;

// "host_access", and so on. NULL for anything but one known capability.
HR_API const char *hr_capability_name(uint64_t capability);

// The most that a device may ask for after each buffer, in bytes.
#define HR_MAX_PADDING 1048576

// Owned by the library, which may append fields.
typedef struct hr_device_properties {
    char name[128];        // the product, as its maker names it
    uint64_t capabilities; // hr_capability bits
    uint64_t total_memory;
    uint64_t page_size;    // the least that HR_CAN_MAP_PAGES maps at once, else 0
    int32_t compute_units; // CPU threads, streaming multiprocessors or their like
    int32_t major, minor;  // compute capability or API version; 0 where there is none
    int32_t highest_priority, lowest_priority; // highest <= 0 <= lowest
    int32_t warp_size;
    char pci_address[16]; // "0000:3b:00.0", or empty
    int32_t dlpack_type;  // the DLDeviceType under which its addresses are pointers, or 0
    // Of a kernel or a native call; 0 means HR_MAX_PARAMETERS. It is UINT32_MAX on the built-in
    // devices, though a driver has a limit of its own for the kernels that it compiles.
    uint64_t max_parameters;
    // The bytes after a buffer that its kernels may read and overwrite, up to HR_MAX_PADDING. Each
    // buffer from its pools and each temp of its graphs has them. A slice has only its buffer's.
    uint64_t padding;
    // These are empty where the type says it all. A process has one driver for each type.
    char driver[16];       // whose interface native calls and streams are of: "cuda" or "hip"
    char architecture[48]; // what binary modules must be built for: "sm_90", "gfx942:xnack-"
    // Where matrix work has cores of its own, how many: no more than compute_units, which counts
    // the others. Otherwise 0.
    int32_t matrix_units;
} hr_device_properties;

// Finds "cpu", "gpu:1" or "SIM", in any letter case. "gpu" is NVIDIA's GPUs, or else AMD's; see the
// setting gpu_driver. Unless a plug-in has the name, "cuda" means "gpu", as it does in PyTorch for
// either; "hip", "rocm" and "dcu" mean it only if it is AMD's; and "ascend" means "npu". A bare
// type takes its index from the first entry of the variable FLAGS_selected_<type>s, else 0.
HR_API hr_status hr_device_find(const char *name, hr_device **out_device);

// The name of back end number `index`, or NULL past the last. Those with no devices are included.
HR_API const char *hr_backend_name(size_t index);

// How many devices a type has. If none, `*out_reason` says why and what would change that;
// otherwise it is empty. `out_reason` may be NULL.
HR_API hr_status hr_device_count(const char *type, int *out_count, const char **out_reason);

// Loads a back end from a shared library (see backend.h), or one of Paddle's custom-device
// plug-ins, and gives its type, unless `out_type` is NULL. Loading the same file again changes
// nothing, and neither does a failure.
HR_API hr_status hr_plugin_load(const char *path, const char **out_type);

// Why file number `index` among those refused from plugin_path and CUSTOM_DEVICE_ROOT was refused,
// or NULL past the last.
HR_API const char *hr_plugin_refusal(size_t index);

HR_API const char *hr_device_type(const hr_device *device); // such as "gpu"
HR_API int hr_device_index(const hr_device *device);        // among those of its type
HR_API const char *hr_device_name(const hr_device *device); // such as "gpu:1", or just "cpu"
HR_API bool hr_device_is_started(const hr_device *device);  // whether it holds threads or a context

// What it is and can do.
HR_API const hr_device_properties *hr_device_get_properties(const hr_device *device);

// What the driver says is free of the device's memory, and its total. Starts the device.
HR_API hr_status hr_device_get_memory_info(hr_device *device, uint64_t *out_free,
                                           uint64_t *out_total);

// Sets an option that the device's back end defines, such as a simulator's capacity.
HR_API hr_status hr_device_configure(hr_device *device, const char *option, const char *value);

// The calling thread's own choice, else the process's default: that of hr_set_device, else the
// `device` setting, else the first GPU, else the CPU.
HR_API hr_status hr_current_device(hr_device **out_device);

// Sets the default for all threads. NULL forgets it.
HR_API void hr_set_device(hr_device *device);

// Sets the calling thread's own choice, NULL for none, and returns the previous one to restore.
HR_API hr_device *hr_swap_thread_device(hr_device *device);

// Waits for the work queued so far on all the device's streams, released ones included, and then
// reports the first failure among them.
HR_API hr_status hr_device_synchronize(hr_device *device, uint64_t timeout);

// The sum of hr_stream_supplied_waits over all the streams that the device has ever had.
HR_API uint64_t hr_device_supplied_waits(const hr_device *device);

// Waits for the device, then gives back its queues, threads, memory and driver context, and
// clears its streams' failures, though the exit still reports any that nobody saw. Refused with
// HR_ERROR_STATE while any of its buffers is held. Streams, events, pools, modules and graphs stay
// valid, and the next use starts it again.
HR_API hr_status hr_device_release(hr_device *device);

HR_END_DECLS
#endif

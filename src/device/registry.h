// The back ends that this process knows. They are added and never removed.
#ifndef HR_DEVICE_REGISTRY_H
#define HR_DEVICE_REGISTRY_H

#include "device/device.h"

// A back end and its devices, which are looked for only when someone asks.
typedef struct hr_platform {
    _Atomic(struct hr_platform *) next;
    hr_backend backend; // the table's copy, complete and checked
    char type[HR_TYPE_NAME_SIZE];
    void *library; // NULL if built in

    hr_mutex lock;
    hr_fork_guard guard;
    _Atomic bool is_enumerated; // set under lock; the rest is then fixed
    bool is_lost_by_fork;       // a fork came while another thread was enumerating it
    int counted;                // lock; device_count's answer, which is asked for only once
    hr_device *devices;
    int device_count;
    char *absence; // why there are no devices

    hr_mutex registration_lock;          // held across calls to the back end
    struct hr_registered *registrations; // registration_lock; see memory/register.c
} hr_platform;

// What back ends may call. The stream layer sets it, when the library is loaded.
extern const hr_core *hr_core_services;

// Loads the settings, the built-in back ends and the plug-in path, the first time.
hr_status hr_registry_start(void);

// Has `start` called by hr_registry_start, once the settings are loaded, until it has succeeded.
// It is how a higher layer is switched on by a setting. It must not look for a device.
#define HR_AT_START(start) \
    __attribute__((constructor)) static void register_##start(void) { \
        static hr_starter starter = {start, NULL}; \
        hr_registry_add_starter(&starter); \
    }

typedef struct hr_starter {
    hr_status (*start)(void);
    struct hr_starter *next;
} hr_starter;

void hr_registry_add_starter(hr_starter *starter);

// Checks a table and adds it. If `library` is already registered, gives that platform.
hr_status hr_registry_add(const hr_backend *table, void *library, hr_platform **out_platform);

hr_platform *hr_registry_first(void);
hr_platform *hr_registry_find(const char *type);
hr_platform *hr_registry_find_library(const void *library);

hr_status hr_platform_enumerate(hr_platform *platform);

// Loads what the plugin_path setting names, noting refusals for hr_plugin_refusal. It fails only
// for want of memory, and can then be called again.
hr_status hr_plugins_search(void);

// Loads the plug-in for `type` that is installed beside the library. NULL if there is none.
hr_status hr_plugin_load_bundled(const char *type, hr_platform **out_platform);

// The bundled plug-ins inside a static library, up to one with no type. cmake/Static.cmake defines
// the array, whose address is otherwise NULL.
typedef struct hr_linked_plugin {
    const char *type;
    const hr_backend *(*entry)(const hr_core *core);
} hr_linked_plugin;

extern HR_INTERNAL const hr_linked_plugin hr_linked_plugins[] __attribute__((weak));

#endif

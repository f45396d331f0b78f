// The settings, as the library reads them.
#ifndef HR_BASE_SETTINGS_H
#define HR_BASE_SETTINGS_H

#include "base/sync.h"

#include <headrace/settings.h>

typedef enum hr_setting {
    HR_SETTING_DEVICE,
    HR_SETTING_LAUNCH_BLOCKING,
    HR_SETTING_SPIN_MICROSECONDS,
    HR_SETTING_CPU_THREADS,
    HR_SETTING_CACHE_DIR,
    HR_SETTING_CC,
    HR_SETTING_PLUGIN_PATH,
    HR_SETTING_GRAPH_MEMORY,
    HR_SETTING_GRAPH_DISPATCH,
    HR_SETTING_CAPTURE_LIMIT,
    HR_SETTING_CAPTURE_SKIP,
    HR_SETTING_LAUNCH_THREADS,
    HR_SETTING_LAUNCH_GROUPS,
    HR_SETTING_DISPATCH_THREADS,
    HR_SETTING_COMM_TIMEOUT_SECONDS,
    HR_SETTING_MPI_LIBRARY,
    HR_SETTING_EXIT_TIMEOUT_SECONDS,
    HR_SETTING_RECORD,
    HR_SETTING_RECORD_STACKS,
    HR_SETTING_TIMELINE,
    HR_SETTING_CHECK,
    HR_SETTING_GPU_DRIVER,
    HR_SETTING_COUNT,
} hr_setting;

// The numbers of HR_SETTING_CHECK.
typedef enum hr_check_mode { HR_CHECK_OFF, HR_CHECK_FAILING, HR_CHECK_WARNING } hr_check_mode;

// Reads the environment, the first time. Nothing below is meaningful until this has succeeded,
// which it has wherever there is a device.
hr_status hr_settings_load(void);

extern HR_INTERNAL _Atomic uint64_t hr_setting_numbers[HR_SETTING_COUNT];

static inline uint64_t hr_setting_number(hr_setting setting) {
    return atomic_load_explicit(&hr_setting_numbers[setting], memory_order_relaxed);
}

// The string is never freed.
const char *hr_setting_text(hr_setting setting);

// For a setting that is read only once: from now on a change is refused, rather than ignored.
void hr_setting_freeze(hr_setting setting);

static inline uint64_t hr_spin_time(void) {
    return hr_setting_number(HR_SETTING_SPIN_MICROSECONDS) * HR_MICROSECOND;
}

#endif

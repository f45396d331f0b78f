// Process-wide settings. Each starts from the environment variable HEADRACE_<NAME>, and
// docs/settings.md lists them. A bad variable fails the first call that looks for a device.
#ifndef HEADRACE_SETTINGS_H
#define HEADRACE_SETTINGS_H

#include <headrace/status.h>

HR_BEGIN_DECLS

// Changes one setting, such as "launch_blocking", and no other. NULL restores its default.
HR_API hr_status hr_setting_set(const char *name, const char *value);

// The setting as hr_setting_set would take it. The text stays valid for good.
HR_API hr_status hr_setting_get(const char *name, const char **out_value);

// The name of setting number `index`, or NULL past the last.
HR_API const char *hr_setting_name(size_t index);

// Reads "1048576", "512MiB", "3.5GB" or "80g". Every unit is a power of 1024.
HR_API hr_status hr_parse_size(const char *text, uint64_t *out_bytes);

HR_END_DECLS
#endif

// This machine's topology, as Linux gives it under /sys and /proc.
#ifndef HR_HOST_SYSFS_H
#define HR_HOST_SYSFS_H

#include "host/topology.h"

// Fills in a zeroed topology with the cores of this process's cpuset. The caller frees it, even
// after a failure. Where Linux does not list its CPUs, they are taken to be the `inherited`.
hr_status hr_sysfs_read(const hr_cpu_set *inherited, hr_topology *topology);

// What goes before every such path: "", unless HWLOC_FSROOT names a copy of those folders.
const char *hr_sysfs_root(void);

// The start of the file at such a path. It is empty, and the result false, if that cannot be read.
typedef struct hr_sysfs_text {
    char text[4 * HR_MAX_CPUS]; // a list of every other CPU fits
} hr_sysfs_text;

bool hr_sysfs_text_read(hr_sysfs_text *out_text, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

#endif

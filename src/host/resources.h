// What this process may use of the machine.
#ifndef HR_HOST_RESOURCES_H
#define HR_HOST_RESOURCES_H

#include "base/cpus.h"

// The tightest limits on this process's cgroup and its ancestors, v1 or v2; UINT64_MAX for none.
typedef struct hr_cgroup_limits {
    uint64_t cpus; // the quota, rounded up
    uint64_t memory;
    hr_cpu_set cpuset; // full where there is none
} hr_cgroup_limits;

// `root` goes before every path that is read: "" but in tests.
hr_cgroup_limits hr_cgroup_read_limits(const char *root);

// The smaller of the workers' affinity mask and the cgroup's quota.
int hr_host_cpu_count(const char *root);

// The smaller of the machine's memory and the cgroup's limit.
uint64_t hr_host_memory_size(void);

// The most addresses that the process may have mapped or reserved.
uint64_t hr_host_address_limit(void);

// Copies the first processor's value of a field of /proc/cpuinfo. False if it has none.
bool hr_host_cpu_field(const char *field, char *out_text, size_t capacity);

#endif

// The CPUs and memory that the kernel allows this process.
#include "host/resources.h"

#include "base/cpus.h"
#include "base/text.h"

#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

int hr_host_cpu_count(const char *root) {
    uint64_t quota = hr_cgroup_read_limits(root).cpus;
    return (int)hr_min((uint64_t)hr_cpus_of_roles(HR_ROLE_WORKERS), quota);
}

uint64_t hr_host_memory_size(void) {
    uint64_t installed = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    return hr_min(installed, hr_cgroup_read_limits("").memory);
}

uint64_t hr_host_address_limit(void) {
    struct rlimit limit;
    return getrlimit(RLIMIT_AS, &limit) == 0 ? limit.rlim_cur : UINT64_MAX;
}

bool hr_host_cpu_field(const char *field, char *out_text, size_t capacity) {
    // Line by line, since the kernel takes its time over each further processor.
    FILE *file = fopen("/proc/cpuinfo", "re");
    if (!file) return false;
    char *line = NULL;
    size_t line_capacity = 0, length = strlen(field);
    bool found = false;
    while (!found && getline(&line, &line_capacity, file) > 1) {
        if (strncmp(line, field, length) != 0) continue;
        const char *value = line + length + strspn(line + length, " \t");
        if (*value++ != ':') continue;
        value += strspn(value, " ");
        out_text[0] = '\0';
        hr_append(out_text, capacity, "%.*s", (int)strcspn(value, "\n"), value);
        found = true;
    }
    free(line);
    (void)fclose(file);
    return found;
}

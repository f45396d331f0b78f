// The CPUs and memory that the kernel allows this process.
#include "host/resources.h"

#include "base/file.h"
#include "base/roles.h"
#include "base/text.h"

#include <sys/resource.h>
#include <unistd.h>

// ---- Control groups, v1 and v2 ----

// Reads word number `index` of a file as a number. False for "max", "-1" or a missing file.
static bool read_number(const char *folder, const char *name, int index, uint64_t *out_value) {
    hr_path path;
    hr_bytes file;
    if (hr_path_format(&path, "%s/%s", folder, name) != HR_OK ||
        hr_file_read(path.text, &file) != HR_OK)
        return false;
    const char *word = file.data;
    for (int i = 0; i < index; i++) {
        word += strcspn(word, " ");
        word += strspn(word, " ");
    }
    bool found = hr_parse_natural(word, strcspn(word, " \n"), UINT64_MAX, out_value);
    free(file.data);
    return found && *out_value > 0;
}

static void read_cpuset(const char *folder, const char *name, hr_cgroup_limits *limits) {
    hr_path path;
    hr_bytes file;
    if (hr_path_format(&path, "%s/%s", folder, name) != HR_OK ||
        hr_file_read(path.text, &file) != HR_OK)
        return;
    hr_cpu_set cpus;
    bool is_read = hr_cpu_set_parse(file.data, &cpus) == HR_OK && !hr_cpu_set_is_empty(&cpus);
    free(file.data);
    // Only the innermost counts, since a partition's CPUs are missing from its parent's list.
    if (is_read && hr_cpu_set_count(&limits->cpuset) == HR_MAX_CPUS) limits->cpuset = cpus;
}

static void read_group(const char *folder, hr_cgroup_limits *limits) {
    read_cpuset(folder, "cpuset.cpus.effective", limits);
    read_cpuset(folder, "cpuset.effective_cpus", limits);
    uint64_t quota, period, bytes;
    if ((read_number(folder, "cpu.max", 0, &quota) && read_number(folder, "cpu.max", 1, &period)) ||
        (read_number(folder, "cpu.cfs_quota_us", 0, &quota) &&
         read_number(folder, "cpu.cfs_period_us", 0, &period))) {
        limits->cpus = hr_min(limits->cpus, hr_divide_up(quota, period));
    }
    if (read_number(folder, "memory.max", 0, &bytes) ||
        read_number(folder, "memory.limit_in_bytes", 0, &bytes)) {
        limits->memory = hr_min(limits->memory, bytes);
    }
}

// Reads `group` and each ancestor. In a container the mount often is the group itself, and then
// only the last of these folders exists.
static void read_ancestors(const char *root, const char *controllers, const char *group,
                           hr_cgroup_limits *limits) {
    hr_path folder;
    if (hr_path_format(&folder, "%s/sys/fs/cgroup/%s%s", root, controllers, group) != HR_OK) return;
    char *below_mount = folder.text + strlen(folder.text) - strlen(group);
    for (;;) {
        read_group(folder.text, limits);
        char *slash = strrchr(below_mount, '/');
        if (!slash) return;
        *slash = '\0';
    }
}

hr_cgroup_limits hr_cgroup_read_limits(const char *root) {
    hr_cgroup_limits limits = {.cpus = UINT64_MAX, .memory = UINT64_MAX};
    memset(&limits.cpuset, 0xff, sizeof limits.cpuset);
    hr_path path;
    hr_bytes file;
    if (hr_path_format(&path, "%s/proc/self/cgroup", root) != HR_OK ||
        hr_file_read(path.text, &file) != HR_OK)
        return limits;

    // Each line is "id:controllers:group". Version 2 names no controllers.
    char *rest = file.data;
    for (char *line; (line = strsep(&rest, "\n"));) {
        strsep(&line, ":");
        char *controllers = strsep(&line, ":");
        if (!line) continue;
        read_ancestors(root, controllers, line, &limits);
        // Controllers that are mounted together may be listed in another order than their folder's.
        if (!strchr(controllers, ',')) continue;
        for (char *one; (one = strsep(&controllers, ","));)
            read_ancestors(root, one, line, &limits);
    }
    free(file.data);
    return limits;
}

// ---- The process ----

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

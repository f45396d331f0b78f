// Limits from control groups, v1 and v2.
#include "host/resources.h"

#include "base/file.h"
#include "base/text.h"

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

static void read_group(const char *folder, hr_cgroup_limits *limits) {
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
static void read_lineage(const char *root, const char *controllers, const char *group,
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
    hr_cgroup_limits limits = {UINT64_MAX, UINT64_MAX};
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
        read_lineage(root, controllers, line, &limits);
        // Controllers that are mounted together may be listed in another order than their folder's.
        if (!strchr(controllers, ',')) continue;
        for (char *one; (one = strsep(&controllers, ","));) read_lineage(root, one, line, &limits);
    }
    free(file.data);
    return limits;
}

// A file that is missing, as many are in a sandbox, says that all cores are alike in that respect.
#include "host/sysfs.h"

#include "base/file.h"
#include "base/text.h"
#include "host/resources.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <unistd.h>

#define CPUS "/sys/devices/system/cpu"
#define NODES "/sys/devices/system/node"
#define DEVICES "/sys/bus/pci/devices"

// ---- Files ----

const char *hr_sysfs_root(void) {
    const char *root = secure_getenv("HWLOC_FSROOT");
    return root ? root : "";
}

bool hr_sysfs_text_read(hr_sysfs_text *out_text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(out_text->text, sizeof out_text->text, format, arguments);
    va_end(arguments);
    hr_path path;
    bool fits = hr_path_format(&path, "%s%s", hr_sysfs_root(), out_text->text) == HR_OK;
    int file = fits ? open(path.text, O_RDONLY | O_CLOEXEC) : -1;
    size_t size = 0, room = sizeof out_text->text - 1;
    for (ssize_t count; file >= 0 && (count = read(file, out_text->text + size, room - size)) > 0;)
        size += (size_t)count;
    if (file >= 0) close(file);
    out_text->text[size] = '\0';
    return size > 0;
}

// Where a CPU is. Its node and its cache are named by their lowest CPUs, and so ordered by those.
typedef struct place {
    int package, node, cache, cpu;
    int node_number; // or HR_UNKNOWN
} place;

typedef struct reader {
    hr_topology *topology;
    hr_sysfs_text file;        // the latest that was read
    hr_cpu_set cpus;           // those online
    place places[HR_MAX_CPUS]; // of those
} reader;

// The latest file, as a list of CPUs. Empty if it is none.
static hr_cpu_set as_list(const reader *self) {
    hr_cpu_set set = {0};
    (void)hr_cpu_set_parse(self->file.text, &set);
    return set;
}

// ---- Cores ----

static hr_cpu_set cpus_beside(reader *self, int cpu, const char *name) {
    hr_sysfs_text_read(&self->file, CPUS "/cpu%d/%s", cpu, name);
    return as_list(self);
}

static void place_cpus(reader *self) {
    hr_sysfs_text_read(&self->file, NODES "/online");
    hr_cpu_set nodes = as_list(self), placed = {0};
    HR_CPUS_EACH (cpu, &self->cpus) {
        hr_sysfs_text_read(&self->file, CPUS "/cpu%d/topology/physical_package_id", cpu);
        const char *text = self->file.text;
        uint64_t package;
        bool has_package = hr_parse_natural(text, strcspn(text, "\n"), INT32_MAX - 1, &package);
        hr_cpu_set cache = cpus_beside(self, cpu, "cache/index3/shared_cpu_list");
        self->places[cpu] = (place){.package = has_package ? (int)package : HR_UNKNOWN,
                                    .cache = hr_cpu_set_next(&cache, 0),
                                    .cpu = cpu,
                                    .node_number = hr_cpu_set_is_empty(&nodes) ? 0 : HR_UNKNOWN};
    }
    HR_CPUS_EACH (node, &nodes) {
        hr_sysfs_text_read(&self->file, NODES "/node%d/cpulist", node);
        hr_cpu_set cpus = as_list(self);
        HR_CPUS_EACH (cpu, &cpus) {
            if (hr_cpu_set_has(&placed, cpu)) continue; // memory of another kind comes later
            self->places[cpu].node = hr_cpu_set_next(&cpus, 0);
            self->places[cpu].node_number = node;
        }
        hr_cpu_set_unite(&placed, &cpus);
    }
}

static int by_place(const void *first, const void *second) {
    const place *a = first, *b = second;
    if (a->package != b->package) return a->package - b->package;
    if (a->node != b->node) return a->node - b->node;
    return a->cache != b->cache ? a->cache - b->cache : a->cpu - b->cpu;
}

// This leaves the places in another order.
static hr_status add_cores(reader *self) {
    size_t count = 0;
    HR_CPUS_EACH (cpu, &self->cpus) self->places[count++] = self->places[cpu];
    qsort(self->places, count, sizeof *self->places, by_place);
    hr_cpu_set added = {0};
    for (const place *each = self->places; each < self->places + count; each++) {
        if (hr_cpu_set_has(&added, each->cpu)) continue;
        hr_cpu_core core = {cpus_beside(self, each->cpu, "topology/thread_siblings_list"),
                            each->node_number, each->package};
        hr_cpu_set_add(&core.cpus, each->cpu);
        hr_cpu_set_intersect(&core.cpus, &self->cpus);
        hr_cpu_set_unite(&added, &core.cpus);
        HR_TRY(hr_topology_add_core(self->topology, &core));
    }
    return HR_OK;
}

// ---- Devices ----

static unsigned number_of(reader *self, const char *address, const char *name) {
    hr_sysfs_text_read(&self->file, DEVICES "/%s/%s", address, name);
    return (unsigned)strtoul(self->file.text, NULL, 16);
}

static void read_uuid(reader *self, hr_pci_device *device) {
    const char *text = self->file.text, *address = device->address;
    if (device->vendor == HR_PCI_AMD) {
        hr_sysfs_text_read(&self->file, DEVICES "/%s/unique_id", address);
    } else {
        hr_sysfs_text_read(&self->file, "/proc/driver/nvidia/gpus/%s/information", address);
        if (!(text = strstr(text, "GPU-"))) return;
        text += strlen("GPU-");
    }
    int length = (int)strcspn(text, "\n");
    if (length) hr_append(device->uuid, sizeof device->uuid, "GPU-%.*s", length, text);
}

// Its own node may be one of memory alone, so it is placed by the CPUs that are near it.
static void place_device(reader *self, hr_pci_device *device) {
    hr_sysfs_text_read(&self->file, DEVICES "/%s/local_cpulist", device->address);
    hr_cpu_set near = as_list(self);
    hr_cpu_set_intersect(&near, &self->cpus);
    if (hr_cpu_set_is_empty(&near)) near = self->cpus;
    device->package = self->places[hr_cpu_set_next(&near, 0)].package;
    HR_CPUS_EACH (cpu, &near) {
        int node = self->places[cpu].node_number;
        if (node != HR_UNKNOWN) hr_cpu_set_add(&device->nodes, node);
        if (self->places[cpu].package != device->package) device->package = HR_UNKNOWN;
    }
}

static hr_status add_device(reader *self, const char *address) {
    hr_pci_id id;
    // NOLINTNEXTLINE(cert-err34-c): Linux writes these names
    if (sscanf(address, "%x:%x:%x.%x", &id.domain, &id.bus, &id.slot, &id.function) != 4)
        return HR_OK;
    id.kind = number_of(self, address, "class") >> 8;
    id.vendor = number_of(self, address, "vendor");
    id.model = number_of(self, address, "device");
    hr_pci_device *device;
    HR_TRY(hr_topology_add_device(self->topology, id, false, &device));
    if (device->is_compute_gpu) read_uuid(self, device);
    place_device(self, device);
    return HR_OK;
}

static hr_status add_devices(reader *self) {
    hr_path path;
    HR_TRY(hr_path_format(&path, "%s" DEVICES, hr_sysfs_root()));
    DIR *folder = opendir(path.text);
    if (!folder) {
        bool is_hidden = errno == ENOENT || errno == EACCES || errno == EPERM;
        return is_hidden ? HR_OK : hr_fail_errno(errno, "cannot list %s", path.text);
    }
    hr_status status = HR_OK;
    for (const struct dirent *entry; status == HR_OK && (entry = readdir(folder));)
        status = add_device(self, entry->d_name);
    closedir(folder);
    return status;
}

// ---- The machine ----

hr_status hr_sysfs_read(const hr_cpu_set *inherited, hr_topology *topology) {
    const char *root = hr_sysfs_root();
    if (*root && access(root, X_OK) != 0) return hr_fail_errno(errno, "HWLOC_FSROOT: %s", root);
    reader *self = calloc(1, sizeof *self);
    if (!self) return HR_NO_HOST_MEMORY();
    self->topology = topology;
    hr_sysfs_text_read(&self->file, CPUS "/online");
    self->cpus = as_list(self);
    // LXCFS gives a container's count there, and not the numbers of its CPUs.
    if (!*root || hr_cpu_set_is_empty(&self->cpus)) hr_cpu_set_unite(&self->cpus, inherited);
    place_cpus(self);
    hr_status status = add_devices(self);
    if (status == HR_OK) status = add_cores(self);
    free(self);
    // Only now, so that a GPU beside forbidden cores is not taken to be near the rest.
    hr_cpu_set allowed = hr_cgroup_read_limits(root).cpuset;
    hr_cpu_set_unite(&allowed, inherited);
    hr_topology_restrict(topology, &allowed);
    return status;
}

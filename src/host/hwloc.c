// Reading a topology file with hwloc.
#include "host/hwloc.h"

#include "base/file_type.h"
#include "base/library.h"
#include "base/text.h"
#include "host/hwloc_api.h"

#define LIBRARY "libhwloc.so.15" // all of hwloc 2
#define ABSENCE LIBRARY " cannot be loaded; install hwloc 2 (Debian: libhwloc15)"
#define LARGEST_XML (64 * HR_MIB)

typedef struct reader {
#define DECLARE(name, result, parameters) result(*name) parameters; // NOLINT(bugprone-macro-*)
    HR_HWLOC_FUNCTIONS(DECLARE)
    struct hwloc_topology *source;
    hr_topology *topology;
} reader;

// The library is looked for each time, and never closed.
static bool load(reader *self) {
    void *library;
#define AND_FIND(name, result, parameters) &&hr_library_find(library, "hwloc_" #name, &self->name)
    return hr_library_open(LIBRARY, &library) == HR_OK HR_HWLOC_FUNCTIONS(AND_FIND);
}

const char *hr_affinity_absence(void) { return load(&(reader){0}) ? NULL : ABSENCE; }

static hr_hwloc_object *first_of(const reader *self, hr_hwloc_type type) {
    return self->get_obj_by_depth(self->source, self->get_type_depth(self->source, type), 0);
}

static const hr_hwloc_object *ancestor_of(const hr_hwloc_object *object, hr_hwloc_type type) {
    while (object && object->type != type) object = object->parent;
    return object;
}

static int package_of(const hr_hwloc_object *object) {
    const hr_hwloc_object *package = ancestor_of(object, HR_HWLOC_OBJ_PACKAGE);
    return package ? (int)package->logical_index : HR_UNKNOWN;
}

// ---- Cores ----

// Memory of other kinds, such as HBM, comes after the ordinary node or hangs further up.
static int node_of(const hr_hwloc_object *object) {
    while (object && !object->memory_first_child) object = object->parent;
    while (object && object->type != HR_HWLOC_OBJ_NUMANODE) object = object->memory_first_child;
    return object && object->os_index < HR_MAX_CPUS ? (int)object->os_index : HR_UNKNOWN;
}

static hr_status read_cores(const reader *self) {
    hr_topology *topology = self->topology;
    const struct hwloc_bitmap_s *allowed = self->topology_get_allowed_cpuset(self->source);
    const hr_hwloc_object *previous = NULL;
    for (hr_hwloc_object *cpu = first_of(self, HR_HWLOC_OBJ_PU); cpu; cpu = cpu->next_cousin) {
        if (cpu->os_index >= HR_MAX_CPUS) {
            return HR_ERROR(HR_ERROR_INVALID, "it has a CPU numbered %u", cpu->os_index);
        }
        if (!self->bitmap_isset(allowed, cpu->os_index)) continue;
        const hr_hwloc_object *core = ancestor_of(cpu, HR_HWLOC_OBJ_CORE);
        if (!core || core != previous) {
            hr_cpu_core added = {.node = node_of(cpu), .package = package_of(cpu)};
            HR_TRY(hr_topology_add_core(topology, &added));
        }
        hr_cpu_set_add(&topology->cores[topology->core_count - 1].cpus, (int)cpu->os_index);
        previous = core;
    }
    return HR_OK;
}

// ---- Devices ----

static bool has_compute_driver(const hr_hwloc_object *pci) {
    for (const hr_hwloc_object *child = pci->io_first_child; child; child = child->next_sibling) {
        if (child->type == HR_HWLOC_OBJ_OS_DEVICE &&
            child->attr->osdev.type == HR_HWLOC_OBJ_OSDEV_COPROC)
            return true;
    }
    return false;
}

static void read_uuid(const hr_hwloc_object *pci, hr_pci_device *device) {
    for (const hr_hwloc_object *child = pci->io_first_child; child; child = child->next_sibling) {
        for (unsigned i = 0; i < child->infos_count && !*device->uuid; i++) {
            const hr_hwloc_info *info = &child->infos[i];
            bool is_amds = strcmp(info->name, "AMDUUID") == 0;
            if (!is_amds && strcmp(info->name, "NVIDIAUUID") != 0) continue;
            hr_append(device->uuid, sizeof device->uuid, is_amds ? "GPU-%s" : "%s", info->value);
        }
    }
}

static hr_status read_device(const reader *self, const hr_hwloc_object *pci) {
    const hr_hwloc_pci *bus = &pci->attr->pcidev;
    hr_pci_id id = {bus->domain,   bus->bus,       bus->dev,      bus->func,
                    bus->class_id, bus->vendor_id, bus->device_id};
    hr_pci_device *device;
    HR_TRY(hr_topology_add_device(self->topology, id, has_compute_driver(pci), &device));
    read_uuid(pci, device);

    const hr_hwloc_object *host = pci;
    while (!host->nodeset) host = host->parent;
    device->package = package_of(host);
    for (hr_hwloc_object *node = first_of(self, HR_HWLOC_OBJ_NUMANODE); node;
         node = node->next_cousin) {
        if (node->os_index < HR_MAX_CPUS && self->bitmap_isset(host->nodeset, node->os_index)) {
            hr_cpu_set_add(&device->nodes, (int)node->os_index);
        }
    }
    return HR_OK;
}

// ---- The file ----

// What Windows adds. hwloc's own parser, which it uses where it lacks libxml2, takes neither.
static void remove_mark_and_returns(hr_bytes *xml) {
    const char *from = xml->data;
    hr_skip_prefix(&from, "\xef\xbb\xbf");
    for (xml->size = 0; *from; from++) {
        if (*from == '\r' && from[1] == '\n') continue;
        xml->data[xml->size++] = (char)(*from == '\r' ? '\n' : *from);
    }
    xml->data[xml->size] = '\0';
}

static hr_status explain_refusal(const char *path, const char *xml) {
    const char *version = strstr(xml, "<topology version=\"");
    if (version && hr_skip_prefix(&version, "<topology version=\"") &&
        strncmp(version, "2.", 2) != 0) {
        return HR_ERROR(HR_ERROR_INVALID,
                        "%s is in version %.*s of hwloc's format, which the installed hwloc cannot "
                        "read; `lstopo --of xml --export-xml-flags v2` writes version 2",
                        path, (int)hr_min(strspn(version, HR_DIGITS "."), 16), version);
    }
    return HR_ERROR(HR_ERROR_INVALID,
                    "%s is not a topology that hwloc 2 can read; `lstopo --of xml` writes one",
                    path);
}

static hr_status parse(const reader *self, const char *path, hr_bytes xml) {
    const char *encoding = hr_file_type_of(xml.data, xml.size).encoding;
    if (encoding)
        return HR_ERROR(HR_ERROR_INVALID, "%s is in %s; save it as UTF-8", path, encoding);
    remove_mark_and_returns(&xml);
    // What is not allowed is loaded too, so that a GPU beside it is not taken to be near the rest.
    self->topology_set_flags(self->source, HR_HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
    self->topology_set_io_types_filter(self->source, HR_HWLOC_TYPE_FILTER_KEEP_ALL);
    if (self->topology_set_xmlbuffer(self->source, xml.data, (int)xml.size + 1) != 0 ||
        self->topology_load(self->source) != 0)
        return explain_refusal(path, xml.data);
    HR_TRY(hr_explain(read_cores(self), "%s", path));
    for (hr_hwloc_object *pci = first_of(self, HR_HWLOC_OBJ_PCI_DEVICE); pci;
         pci = pci->next_cousin) {
        HR_TRY(read_device(self, pci));
    }
    return HR_OK;
}

hr_status hr_hwloc_read(const char *path, hr_topology *topology) {
    reader self = {.topology = topology};
    if (!load(&self)) return HR_ERROR(HR_ERROR_UNSUPPORTED, "cannot read %s: " ABSENCE, path);
    hr_bytes xml;
    HR_TRY(hr_file_load(path, LARGEST_XML, &xml.data, &xml.size));
    bool is_made = self.topology_init(&self.source) == 0;
    hr_status status = is_made ? parse(&self, path, xml) : HR_NO_HOST_MEMORY();
    if (is_made) self.topology_destroy(self.source);
    free(xml.data);
    return status;
}

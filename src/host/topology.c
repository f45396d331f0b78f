// Building and narrowing a topology, whatever it is read from.
#include "host/topology.h"

#include "base/text.h"

#include <strings.h>

// ---- Cores ----

hr_status hr_topology_add_core(hr_topology *topology, const hr_cpu_core *core) {
    HR_TRY(HR_RESERVE(topology->cores, topology->core_capacity, topology->core_count + 1));
    topology->cores[topology->core_count++] = *core;
    return HR_OK;
}

void hr_topology_restrict(hr_topology *topology, const hr_cpu_set *cpus) {
    size_t kept = 0;
    for (size_t i = 0; i < topology->core_count; i++) {
        hr_cpu_core core = topology->cores[i];
        hr_cpu_set_intersect(&core.cpus, cpus);
        if (!hr_cpu_set_is_empty(&core.cpus)) topology->cores[kept++] = core;
    }
    topology->core_count = kept;
}

hr_cpu_set hr_topology_cpus(const hr_topology *topology) {
    hr_cpu_set cpus = {0};
    for (size_t i = 0; i < topology->core_count; i++) {
        hr_cpu_set_unite(&cpus, &topology->cores[i].cpus);
    }
    return cpus;
}

// ---- Devices ----

static bool is_compute_gpu(hr_pci_id id, bool has_compute_driver) {
    enum { VGA = 0x0300, CONTROLLER_3D = 0x0302, OTHER_DISPLAY = 0x0380, ACCELERATOR = 0x1200 };
    enum { ATI_ES1000 = 0x515e, ATI_RAGE_XL = 0x4752 }; // management chips with a GPU maker's id
    if (id.kind == CONTROLLER_3D || id.kind == ACCELERATOR) return true;
    if (id.kind != VGA && id.kind != OTHER_DISPLAY) return false;
    if (id.vendor == HR_PCI_INTEL) return id.bus != 0; // bus 0 has the processor's own graphics
    if (id.vendor == HR_PCI_AMD) return id.model != ATI_ES1000 && id.model != ATI_RAGE_XL;
    return id.vendor == HR_PCI_NVIDIA || has_compute_driver;
}

static bool comes_before(const char *a, const char *b) {
    return strlen(a) == strlen(b) ? strcmp(a, b) < 0 : strlen(a) < strlen(b); // a wider domain
}

hr_status hr_topology_add_device(hr_topology *topology, hr_pci_id id, bool has_compute_driver,
                                 hr_pci_device **out_device) {
    HR_TRY(HR_RESERVE(topology->devices, topology->device_capacity, topology->device_count + 1));
    hr_pci_device added = {.vendor = id.vendor,
                           .is_compute_gpu = is_compute_gpu(id, has_compute_driver),
                           .package = HR_UNKNOWN};
    hr_append(added.address, sizeof added.address, HR_PCI_FORMAT, id.domain, id.bus, id.slot,
              id.function);
    hr_pci_device *at = &topology->devices[topology->device_count++];
    for (; at > topology->devices && comes_before(added.address, at[-1].address); at--)
        *at = at[-1];
    *at = added;
    *out_device = at;
    return HR_OK;
}

const hr_pci_device *hr_topology_find_device(const hr_topology *topology, const char *address) {
    for (size_t i = 0; i < topology->device_count; i++) {
        if (strcasecmp(topology->devices[i].address, address) == 0) return &topology->devices[i];
    }
    return NULL;
}

void hr_topology_free(hr_topology *topology) {
    free(topology->cores);
    free(topology->devices);
    *topology = (hr_topology){0};
}

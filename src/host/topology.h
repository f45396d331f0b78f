// A machine's cores and GPUs, and which are near which.
#ifndef HR_HOST_TOPOLOGY_H
#define HR_HOST_TOPOLOGY_H

#include "base/cpus.h"

#define HR_UNKNOWN (-1)
#define HR_PCI_FORMAT "%04x:%02x:%02x.%x" // domain, bus, slot, function

enum { HR_PCI_NVIDIA = 0x10de, HR_PCI_AMD = 0x1002, HR_PCI_HUAWEI = 0x19e5, HR_PCI_INTEL = 0x8086 };

typedef struct hr_cpu_core {
    hr_cpu_set cpus;
    int node, package; // or HR_UNKNOWN
} hr_cpu_core;

// What a device says of itself on the PCI bus, and where it is on that.
typedef struct hr_pci_id {
    unsigned domain, bus, slot, function;
    unsigned kind; // its class and subclass
    unsigned vendor, model;
} hr_pci_id;

typedef struct hr_pci_device {
    char address[16];
    char uuid[48]; // as its driver spells it, "GPU-...", where that is known
    unsigned vendor;
    bool is_compute_gpu;
    hr_cpu_set nodes; // the nearest
    int package;      // or HR_UNKNOWN
} hr_pci_device;

// Neighbouring cores are listed together, and devices are in PCI order.
typedef struct hr_topology {
    hr_cpu_core *cores;
    hr_pci_device *devices;
    size_t core_count, core_capacity, device_count, device_capacity;
} hr_topology;

// For the readers, sysfs.h and hwloc.h.
hr_status hr_topology_add_core(hr_topology *topology, const hr_cpu_core *core);
// The device is near nothing yet, and stays at `*out_device` until the next one is added.
hr_status hr_topology_add_device(hr_topology *topology, hr_pci_id id, bool has_compute_driver,
                                 hr_pci_device **out_device);

// In any letter case. NULL if there is none.
const hr_pci_device *hr_topology_find_device(const hr_topology *topology, const char *address);

// Keeps only those CPUs, and the cores that have any.
void hr_topology_restrict(hr_topology *topology, const hr_cpu_set *cpus);

hr_cpu_set hr_topology_cpus(const hr_topology *topology);

void hr_topology_free(hr_topology *topology);

#endif

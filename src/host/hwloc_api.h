// Our own declarations of the part of hwloc 2 that we use, so that building needs no header of its.
// tests/c/test_hwloc_declarations.c holds them to the real one.
#ifndef HR_HOST_HWLOC_API_H
#define HR_HOST_HWLOC_API_H

#include <stdint.h>

#define HR_HWLOC_CONSTANTS(X) \
    X(HWLOC_OBJ_PACKAGE, 1) \
    X(HWLOC_OBJ_CORE, 2) \
    X(HWLOC_OBJ_PU, 3) \
    X(HWLOC_OBJ_NUMANODE, 13) \
    X(HWLOC_OBJ_PCI_DEVICE, 15) \
    X(HWLOC_OBJ_OS_DEVICE, 16) \
    X(HWLOC_OBJ_OSDEV_COPROC, 5) \
    X(HWLOC_TYPE_FILTER_KEEP_ALL, 0) \
    X(HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED, 1)

#define HR_HWLOC_ENUMERATE(name, value) HR_##name = (value),
enum { HR_HWLOC_CONSTANTS(HR_HWLOC_ENUMERATE) };

typedef unsigned hr_hwloc_type;

struct hwloc_topology;
struct hwloc_bitmap_s;

typedef struct hr_hwloc_info {
    char *name, *value;
} hr_hwloc_info;

// hwloc makes these three, so each is declared only as far as we read it.
typedef struct hr_hwloc_pci {
    unsigned short domain;
    unsigned char bus, dev, func;
    unsigned short class_id, vendor_id, device_id;
} hr_hwloc_pci;

typedef union hr_hwloc_attributes {
    hr_hwloc_pci pcidev;
    struct {
        unsigned type;
    } osdev;
} hr_hwloc_attributes;

typedef struct hr_hwloc_object {
    hr_hwloc_type type;
    char *subtype;
    unsigned os_index;
    char *name;
    uint64_t total_memory;
    hr_hwloc_attributes *attr;
    int depth;
    unsigned logical_index;
    struct hr_hwloc_object *next_cousin, *prev_cousin, *parent;
    unsigned sibling_rank;
    struct hr_hwloc_object *next_sibling, *prev_sibling;
    unsigned arity;
    struct hr_hwloc_object **children, *first_child, *last_child;
    int symmetric_subtree;
    unsigned memory_arity;
    struct hr_hwloc_object *memory_first_child;
    unsigned io_arity;
    struct hr_hwloc_object *io_first_child;
    unsigned misc_arity;
    struct hr_hwloc_object *misc_first_child;
    struct hwloc_bitmap_s *cpuset, *complete_cpuset, *nodeset, *complete_nodeset;
    hr_hwloc_info *infos;
    unsigned infos_count;
} hr_hwloc_object;

// Each name follows "hwloc_".
#define HR_HWLOC_FUNCTIONS(X) \
    X(topology_init, int, (struct hwloc_topology **)) \
    X(topology_set_xmlbuffer, int, (struct hwloc_topology *, const char *, int)) \
    X(topology_set_flags, int, (struct hwloc_topology *, unsigned long)) \
    X(topology_set_io_types_filter, int, (struct hwloc_topology *, unsigned)) \
    X(topology_load, int, (struct hwloc_topology *)) \
    X(topology_destroy, void, (struct hwloc_topology *)) \
    X(topology_get_allowed_cpuset, const struct hwloc_bitmap_s *, (struct hwloc_topology *)) \
    X(get_type_depth, int, (struct hwloc_topology *, hr_hwloc_type)) \
    X(get_obj_by_depth, hr_hwloc_object *, (struct hwloc_topology *, int, unsigned)) \
    X(bitmap_isset, int, (const struct hwloc_bitmap_s *, unsigned))

#endif

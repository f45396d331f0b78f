// Each vendor's rules for selecting devices.
#include "host/gpus.h"

#include "base/text.h"

#define NOTE(gpus, ...) hr_append((gpus)->notes, sizeof(gpus)->notes, __VA_ARGS__)

enum { ANY_VENDOR, STAGES = 2 };

// The first that the machine has any device of is the one that ranks use.
static const struct vendor {
    unsigned id;
    void (*read_order)(hr_gpu_order *order);
    // Each stage selects among what the one before left, by the first of its variables that is set.
    const char *variables[STAGES][2];
    bool keeps_order; // of the devices, whatever that of the variable's entries
} vendors[] = {
    {HR_PCI_NVIDIA, hr_gpu_order_of_nvidia, {{HR_CUDA_VISIBLE_DEVICES}}, false},
    {HR_PCI_HUAWEI, hr_gpu_order_of_ascend, {{"ASCEND_RT_VISIBLE_DEVICES"}}, true},
    {HR_PCI_AMD,
     hr_gpu_order_of_amd,
     {{"ROCR_VISIBLE_DEVICES"}, {"HIP_VISIBLE_DEVICES", HR_CUDA_VISIBLE_DEVICES}},
     false},
    {ANY_VENDOR, NULL, {{HR_CUDA_VISIBLE_DEVICES}}, false},
};

// ---- All of them ----

static const struct vendor *list_in_pci_order(const hr_topology *topology, hr_gpu_list *gpus) {
    for (const struct vendor *vendor = vendors;; vendor++) {
        for (size_t i = 0; i < topology->device_count && gpus->count < HR_MAX_GPUS; i++) {
            const hr_pci_device *device = &topology->devices[i];
            if (device->is_compute_gpu &&
                (vendor->id == ANY_VENDOR || vendor->id == device->vendor))
                gpus->items[gpus->count++] = device;
        }
        if (gpus->count || vendor->id == ANY_VENDOR) return vendor;
    }
}

// False if the order is empty, or has a GPU that the topology lacks.
static bool list_in_order(const hr_topology *topology, const hr_gpu_order *order,
                          hr_gpu_list *gpus) {
    hr_gpu_list listed = {.count = order->count};
    for (size_t i = 0; i < order->count; i++) {
        listed.items[i] = hr_topology_find_device(topology, order->addresses[i]);
        if (!listed.items[i]) return false;
    }
    if (listed.count) *gpus = listed;
    return listed.count > 0;
}

// ---- The visible ones ----

// An entry is an index, or the start of a UUID. Gives the list's count if it names none.
static size_t index_of(const hr_gpu_list *gpus, const char *entry, size_t length) {
    uint64_t index = 0;
    if (hr_parse_natural(entry, length, INT32_MAX, &index)) return hr_min(index, gpus->count);
    if (length <= strlen("GPU-")) return gpus->count;
    for (index = 0; index < gpus->count; index++) {
        if (strncmp(gpus->items[index]->uuid, entry, length) == 0) break;
    }
    return index;
}

// As in CUDA, the list ends at the first entry that names no GPU.
static void apply(const struct vendor *vendor, const char *name, const char *entry,
                  hr_gpu_list *gpus) {
    const hr_gpu_list all = *gpus;
    bool is_named[HR_MAX_GPUS] = {0};
    for (gpus->count = 0; *entry && gpus->count < HR_MAX_GPUS; entry += *entry == ',') {
        entry += strspn(entry, " ");
        size_t index = index_of(&all, entry, strcspn(entry, ", "));
        if (index == all.count) {
            NOTE(gpus, "'%.*s' in %s names no known GPU, and ends the list.\n",
                 (int)hr_min(strcspn(entry, ","), 64), entry, name);
            break;
        }
        is_named[index] = true;
        gpus->items[gpus->count++] = all.items[index];
        entry += strcspn(entry, ",");
    }
    if (!vendor->keeps_order) return;
    gpus->count = 0;
    for (size_t i = 0; i < all.count; i++) {
        if (is_named[i]) gpus->items[gpus->count++] = all.items[i];
    }
}

// By the variables of `launcher`'s own process, or with NULL of this one. False if none is set.
static bool select_visible(const struct vendor *vendor, const hr_launcher *launcher,
                           hr_gpu_list *gpus) {
    bool is_selected = false;
    for (size_t stage = 0; stage < STAGES; stage++) {
        const char *const *names = vendor->variables[stage], *value = NULL;
        for (size_t i = 0; i < HR_COUNT_OF(vendor->variables[0]) && names[i] && !value; i++) {
            char *copy = launcher ? hr_launcher_variable(launcher, names[i]) : NULL;
            if (!(value = launcher ? copy : secure_getenv(names[i]))) continue;
            size_t count = gpus->count;
            apply(vendor, names[i], value, gpus);
            NOTE(gpus, "%s selects %zu of the %zu GPUs.\n", names[i], gpus->count, count);
            is_selected = true;
            free(copy);
        }
    }
    return is_selected;
}

void hr_gpus_find(const hr_topology *topology, bool is_here, const hr_launcher *launcher,
                  hr_gpu_list *out_gpus) {
    hr_gpu_list all = {0};
    const struct vendor *vendor = list_in_pci_order(topology, &all);
    hr_gpu_order order = {0};
    if (is_here && all.count > 1 && vendor->read_order) vendor->read_order(&order);
    *out_gpus = all;
    if (all.count == 0) return;
    bool is_ordered = list_in_order(topology, &order, out_gpus);
    if (is_ordered && order.is_selection) {
        NOTE(out_gpus, "%s selects %zu of the %zu GPUs.\n", vendor->variables[0][0], order.count,
             all.count);
    } else {
        all = *out_gpus;
        if (!select_visible(vendor, NULL, out_gpus)) return;
    }

    // Jobs often show each rank only its own GPU. If this rank's is the one that it would have had
    // from its launcher's list, so are the others', and that is the list to plan with.
    if (out_gpus->count != 1 || !launcher->name) return;
    select_visible(vendor, launcher, &all);
    if (all.count < 2 || all.items[(size_t)launcher->rank % all.count] != out_gpus->items[0])
        return;
    *all.notes = '\0';
    NOTE(&all, "Each rank is taken to see only its own GPU, as this one does.\n");
    *out_gpus = all;
}

// Making an affinity plan: from a machine, a launcher and the visible devices to shares.
#include "base/text.h"
#include "host/division.h"
#include "host/gpus.h"
#include "host/hwloc.h"
#include "host/sysfs.h"

struct hr_affinity_plan {
    char notes[1024];
    int own_rank;
    size_t share_count;
    hr_share *shares;
};

#define NOTE(plan, ...) hr_append((plan)->notes, sizeof(plan)->notes, __VA_ARGS__)

// What a plan is made from.
typedef struct inputs {
    hr_affinity_desc desc;
    hr_launcher launcher;
    hr_topology topology;
    const hr_pci_device **devices; // in the order in which ranks take them
    size_t device_count;
} inputs;

// ---- Devices ----

static hr_status find_given_devices(inputs *in, hr_affinity_plan *plan) {
    for (size_t i = 0; i < in->desc.pci_address_count; i++) {
        const char *address = in->desc.pci_addresses[i];
        HR_REQUIRE(address);
        const hr_pci_device *found = hr_topology_find_device(&in->topology, address);
        if (!found) NOTE(plan, "It is not known which cores are near '%.32s'.\n", address);
        in->devices[in->device_count++] = found;
    }
    return HR_OK;
}

static void find_gpus(inputs *in, hr_affinity_plan *plan) {
    hr_gpu_list gpus;
    hr_gpus_find(&in->topology, !in->desc.topology, &in->launcher, &gpus);
    NOTE(plan, "%s", gpus.notes);
    for (size_t i = 0; i < gpus.count; i++) in->devices[in->device_count++] = gpus.items[i];
}

static hr_status list_devices(inputs *in, hr_affinity_plan *plan) {
    size_t room = hr_max(hr_max(HR_MAX_GPUS, in->desc.pci_address_count), in->topology.core_count);
    in->devices = (const hr_pci_device **)calloc(room, sizeof(void *));
    if (!in->devices) return HR_NO_HOST_MEMORY();
    if (in->desc.pci_address_count) {
        HR_TRY(find_given_devices(in, plan));
    } else if (!(in->desc.flags & HR_AFFINITY_NO_DEVICES)) {
        find_gpus(in, plan);
    }
    return HR_OK;
}

// Leaves a device, or NULL, for each rank.
static void deal_devices(inputs *in, const hr_affinity_plan *plan) {
    for (size_t rank = in->device_count; rank < plan->share_count; rank++) {
        in->devices[rank] = in->device_count ? in->devices[rank % in->device_count] : NULL;
    }
}

// ---- Cores ----

// Sites set hwloc's variable to correct what a machine's firmware says.
static hr_status read_machine(const hr_cpu_set *inherited, inputs *in, hr_affinity_plan *plan) {
    const char *file = secure_getenv("HWLOC_XMLFILE");
    if (file && *file) {
        hr_status status = hr_hwloc_read(file, &in->topology);
        if (status == HR_OK) {
            NOTE(plan, "HWLOC_XMLFILE describes this machine.\n");
            return HR_OK;
        }
        NOTE(plan, "HWLOC_XMLFILE is not used: %.400s.\n", hr_error_message());
        hr_topology_free(&in->topology);
    }
    return hr_sysfs_read(inherited, &in->topology);
}

// Leaves in the topology the cores to divide, and says whether they are already this rank's alone.
static hr_status read_cores(inputs *in, hr_affinity_plan *plan, bool *out_is_confined) {
    const hr_affinity_desc *desc = &in->desc;
    if (desc->topology) {
        HR_TRY(hr_hwloc_read(desc->topology, &in->topology));
    } else {
        hr_cpu_set inherited;
        HR_TRY(hr_affinity_get_inherited(&inherited));
        HR_TRY(read_machine(&inherited, in, plan));
        hr_cpu_set machine = hr_topology_cpus(&in->topology);
        bool is_this_job =
            !desc->rank_count || !in->launcher.count || desc->rank_count == in->launcher.count;
        *out_is_confined = is_this_job && !desc->cpus &&
                           hr_launcher_has_confined(&in->launcher, &inherited, &machine);
        hr_topology_restrict(&in->topology, &inherited);
    }
    if (!desc->cpus) return HR_OK;
    hr_cpu_set allowed = hr_topology_cpus(&in->topology);
    HR_TRY(hr_cpu_set_check(desc->cpus, &allowed));
    hr_topology_restrict(&in->topology, desc->cpus);
    return HR_OK;
}

static hr_status count_ranks(const inputs *in, hr_affinity_plan *plan) {
    const hr_launcher *launcher = &in->launcher;
    size_t count = (size_t)(in->desc.rank_count ? in->desc.rank_count : launcher->count);
    size_t cores = in->topology.core_count;
    if (count == 0 && launcher->most) {
        count = hr_min((size_t)launcher->most, in->device_count ? in->device_count : cores);
        NOTE(plan, "%s does not count this machine's ranks, so they are taken to be %zu.\n",
             launcher->name, count);
    } else if (count == 0) {
        return HR_ERROR(HR_ERROR_INVALID,
                        "%s is set, but %s is not, so the ranks cannot be counted",
                        launcher->rank_variable, launcher->count_variable);
    }
    plan->share_count = hr_max(count, 1);
    if (plan->share_count <= cores) return HR_OK;
    hr_cpu_set cpus = hr_topology_cpus(&in->topology);
    return HR_ERROR(HR_ERROR_STATE, "%zu ranks need a core each, but CPUs %s make only %zu core%s",
                    plan->share_count, HR_CPUS(&cpus), cores, cores == 1 ? "" : "s");
}

// ---- Plans ----

static void note_locality(const inputs *in, hr_affinity_plan *plan) {
    hr_cpu_set nodes = {0};
    for (size_t i = 0; i < in->topology.core_count; i++) {
        if (in->topology.cores[i].node != HR_UNKNOWN)
            hr_cpu_set_add(&nodes, in->topology.cores[i].node);
    }
    hr_cpu_set far_ranks = {0};
    bool is_placed = false;
    for (size_t rank = 0; rank < plan->share_count; rank++) {
        if (!plan->shares[rank].is_local) hr_cpu_set_add(&far_ranks, (int)rank);
        hr_cpu_set near = in->devices[rank] ? in->devices[rank]->nodes : nodes;
        hr_cpu_set_intersect(&near, &nodes);
        is_placed |= !hr_cpu_set_equals(&near, &nodes);
    }
    if (!is_placed && !hr_cpu_set_is_empty(&nodes) && plan->share_count > 1) {
        NOTE(plan, "The cores are split evenly, since %s.\n",
             in->device_count ? "none is known to be nearer a device than another"
                              : "the ranks have no devices");
    }
    if (!hr_cpu_set_is_empty(&far_ranks) && !(in->desc.flags & HR_AFFINITY_USE_REMOTE)) {
        NOTE(plan, "No core was left near the device of rank%s %s.\n",
             hr_cpu_set_count(&far_ranks) > 1 ? "s" : "", HR_CPUS(&far_ranks));
    }
}

static hr_status make_plan(inputs *in, hr_affinity_plan *plan) {
    HR_TRY(hr_launcher_find(&in->launcher));
    plan->own_rank = in->launcher.rank;
    bool is_confined = false;
    HR_TRY(read_cores(in, plan, &is_confined));
    plan->share_count = 1;
    if (!is_confined) {
        HR_TRY(list_devices(in, plan));
        HR_TRY(count_ranks(in, plan));
    }
    plan->shares = calloc(plan->share_count, sizeof *plan->shares);
    if (!plan->shares) return HR_NO_HOST_MEMORY();

    if (is_confined) {
        NOTE(plan, "%s has already confined this rank, so it keeps its CPUs.\n", in->launcher.name);
        *plan->shares = (hr_share){.rank = plan->own_rank, .is_local = true};
        for (size_t i = 0; i < in->topology.core_count; i++) {
            hr_share_add(plan->shares, &in->topology.cores[i]);
        }
        return HR_OK;
    }
    deal_devices(in, plan);
    HR_TRY(hr_cores_divide(&in->topology, in->devices, plan->share_count,
                           in->desc.flags & HR_AFFINITY_USE_REMOTE, plan->shares));
    note_locality(in, plan);
    return HR_OK;
}

static hr_status check_desc(const hr_affinity_desc *desc) {
    if (desc->flags & ~(unsigned)(HR_AFFINITY_USE_REMOTE | HR_AFFINITY_NO_DEVICES)) {
        return HR_ERROR(HR_ERROR_INVALID, "unknown affinity flags: %#x", desc->flags);
    }
    if (desc->rank_count < 0) {
        return HR_ERROR(HR_ERROR_INVALID, "there cannot be %d ranks", desc->rank_count);
    }
    if (desc->pci_address_count == 0) return HR_OK;
    HR_REQUIRE(desc->pci_addresses);
    if (!(desc->flags & HR_AFFINITY_NO_DEVICES)) return HR_OK;
    return HR_ERROR(HR_ERROR_INVALID, "devices were given for ranks that are to use none");
}

hr_status hr_affinity_plan_create(const hr_affinity_desc *desc, hr_affinity_plan **out_plan) {
    HR_REQUIRE(out_plan);
    inputs in = {0};
    if (desc) HR_TRY(hr_struct_read(&in.desc, sizeof in.desc, desc, "hr_affinity_desc"));
    HR_TRY(check_desc(&in.desc));
    hr_affinity_plan *plan = calloc(1, sizeof *plan);
    if (!plan) return HR_NO_HOST_MEMORY();
    hr_status status = make_plan(&in, plan);
    hr_topology_free(&in.topology);
    free((void *)in.devices);
    if (status == HR_OK) {
        *out_plan = plan;
    } else {
        hr_affinity_plan_release(plan);
    }
    return status;
}

void hr_affinity_plan_release(hr_affinity_plan *plan) {
    if (plan) free(plan->shares);
    free(plan);
}

const hr_share *hr_affinity_plan_share(const hr_affinity_plan *plan, size_t index) {
    return index < plan->share_count ? &plan->shares[index] : NULL;
}

const hr_share *hr_affinity_plan_own_share(const hr_affinity_plan *plan) {
    for (size_t i = 0; i < plan->share_count; i++) {
        if (plan->shares[i].rank == plan->own_rank) return &plan->shares[i];
    }
    return NULL;
}

const char *hr_affinity_plan_notes(const hr_affinity_plan *plan) { return plan->notes; }

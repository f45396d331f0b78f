// What is done with a topology, wherever it came from.
#include "host/topology.h"

#include "base/file.h"

hr_status hr_topology_add_core(hr_topology *topology, const hr_cpu_core *core) {
    HR_TRY(HR_RESERVE(topology->cores, topology->core_capacity, topology->core_count + 1));
    topology->cores[topology->core_count++] = *core;
    return HR_OK;
}

// The CPUs that share its core, as far as Linux says.
static hr_cpu_set siblings_of(int cpu) {
    hr_cpu_set siblings = {0};
    hr_path path;
    hr_bytes list;
    if (hr_path_format(&path, "/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", cpu) ==
            HR_OK &&
        hr_file_read(path.text, &list) == HR_OK) {
        (void)hr_cpu_set_parse(list.data, &siblings);
        free(list.data);
    }
    hr_cpu_set_add(&siblings, cpu);
    return siblings;
}

hr_status hr_topology_guess(const hr_cpu_set *cpus, hr_topology *topology) {
    hr_cpu_set seen = {0};
    HR_CPUS_EACH (cpu, cpus) {
        if (hr_cpu_set_has(&seen, cpu)) continue;
        hr_cpu_core core = {siblings_of(cpu), HR_UNKNOWN, HR_UNKNOWN};
        hr_cpu_set_unite(&seen, &core.cpus);
        HR_TRY(hr_topology_add_core(topology, &core));
    }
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

void hr_topology_free(hr_topology *topology) {
    free(topology->cores);
    free(topology->devices);
    *topology = (hr_topology){0};
}

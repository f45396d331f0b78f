// CPU affinity: dividing a machine among the ranks of a job, and binding threads to a share.
// Only the functions under "Binding" change anything, and none starts a device.
#ifndef HEADRACE_AFFINITY_H
#define HEADRACE_AFFINITY_H

#include <headrace/status.h>

HR_BEGIN_DECLS

// ---- Sets of CPUs ----

// A set holds numbers below this.
#define HR_MAX_CPUS 8192

// CPUs, or NUMA nodes, by the operating system's numbers. All zeros is empty.
typedef struct hr_cpu_set {
    uint64_t words[HR_MAX_CPUS / 64];
} hr_cpu_set;

// `cpu` is from 0 to HR_MAX_CPUS - 1.
static inline bool hr_cpu_set_has(const hr_cpu_set *set, int cpu) {
    return set->words[cpu / 64] >> cpu % 64 & 1;
}

// Adds `cpu`, which has the same range.
static inline void hr_cpu_set_add(hr_cpu_set *set, int cpu) {
    set->words[cpu / 64] |= (uint64_t)1 << cpu % 64;
}

// How many it holds.
HR_API int hr_cpu_set_count(const hr_cpu_set *set);

// Reads a list as Linux writes it, "0-3,8", with any spaces around its numbers.
HR_API hr_status hr_cpu_set_parse(const char *text, hr_cpu_set *out_set);

// Writes such a list as snprintf would, and returns its whole length.
HR_API size_t hr_cpu_set_format(const hr_cpu_set *set, char *text, size_t capacity);

// What the calling thread may run on, or could before the first hr_affinity_bind.
HR_API hr_status hr_affinity_get_inherited(hr_cpu_set *out_cpus);

// ---- Planning ----

typedef enum hr_affinity_flag {
    // Also shares out the cores that are near no rank's device, those of its own package first.
    HR_AFFINITY_USE_REMOTE = 1 << 0,
    // The ranks use no device, whatever the machine has.
    HR_AFFINITY_NO_DEVICES = 1 << 1,
} hr_affinity_flag;

typedef struct hr_affinity_desc {
    size_t struct_size;
    const char *topology;   // an hwloc XML file; NULL for this machine and the inherited mask
    const hr_cpu_set *cpus; // the part of those CPUs to divide; NULL for all
    int rank_count;         // on this machine; 0 asks the launcher's variables, and else means 1
    unsigned flags;         // hr_affinity_flag bits

    // Rank i uses device i modulo their count. By default they are the machine's compute GPUs,
    // as their vendor's driver numbers and selects them. Or give their addresses, as
    // "0000:3b:00.0".
    const char *const *pci_addresses;
    size_t pci_address_count;
} hr_affinity_desc;

// Owned by its plan. The library may append fields.
typedef struct hr_share {
    int rank;
    hr_cpu_set cpus;       // whole cores, as far as they are allowed
    hr_cpu_set numa_nodes; // of those cores; empty where that is not known
    int core_count;
    char pci_address[16]; // of the rank's device, or empty
    bool is_local;        // it has no device, or has only cores near it
} hr_share;

// A share of one machine for each of its ranks.
typedef struct hr_affinity_plan hr_affinity_plan;

// Gives each rank cores of its own, near its device; docs/affinity.md has the rules. Every rank
// that makes the same call gets the same plan. `desc` may be NULL. With fewer cores than ranks it
// fails with HR_ERROR_STATE. With several GPUs, it may ask their driver in a child process.
HR_API hr_status hr_affinity_plan_create(const hr_affinity_desc *desc, hr_affinity_plan **out_plan);
HR_API void hr_affinity_plan_release(hr_affinity_plan *plan);

// In rank order, and NULL past the last. If the launcher has already confined this process, the
// only share is its own.
HR_API const hr_share *hr_affinity_plan_share(const hr_affinity_plan *plan, size_t index);

// This process's, by its launcher's variables; with none, rank 0's. NULL if the plan lacks it.
HR_API const hr_share *hr_affinity_plan_own_share(const hr_affinity_plan *plan);

// What a user should know about how the plan was made, a sentence to a line. It may be empty.
HR_API const char *hr_affinity_plan_notes(const hr_affinity_plan *plan);

// Why topology files cannot be read here and what would change that, or NULL if they can. This
// machine's own topology can always be read.
HR_API const char *hr_affinity_absence(void);

// ---- Binding ----

typedef enum hr_thread_role {
    HR_ROLE_MAIN = 1 << 0,    // a thread that binds this role has it from then on
    HR_ROLE_WORKERS = 1 << 1, // the CPU's workers, and the threads that issue launch groups
    HR_ROLE_STREAMS = 1 << 2, // each stream's own thread
    HR_ROLE_DATA = 1 << 3,    // only those that enrol, such as data loaders
    HR_ROLE_ALL = (1 << 4) - 1,
} hr_thread_role;

// Binds the threads of some roles (hr_thread_role bits), present and to come, and reads the result
// back. `cpus` must be among the inherited ones, which NULL restores. A role that has not been
// bound keeps those, even in threads that a bound one starts. On failure nothing changes.
//
// The CPU device counts its workers' CPUs when it is first looked for, so bind before that.
HR_API hr_status hr_affinity_bind(unsigned roles, const hr_cpu_set *cpus);

// Gives the calling thread one role, for as long as it lives.
HR_API hr_status hr_affinity_enrol(hr_thread_role role);

// Has the calling thread, and the threads and programs that it starts, take memory from those NUMA
// nodes while they have any. HR_ERROR_UNSUPPORTED where that is not permitted, as in many
// containers.
HR_API hr_status hr_affinity_prefer_memory(const hr_cpu_set *numa_nodes);

HR_END_DECLS
#endif

// Sets of CPUs, and the threads that are bound to them.
#ifndef HR_BASE_CPUS_H
#define HR_BASE_CPUS_H

#include "base/common.h"

#include <headrace/affinity.h>

#include <pthread.h>

// ---- Sets (cpu_set.c) ----

// The first member that is at least `cpu`, or -1.
int hr_cpu_set_next(const hr_cpu_set *set, int cpu);

// NOLINTBEGIN(bugprone-macro-parentheses)
#define HR_CPUS_EACH(cpu, set) \
    for (int cpu = hr_cpu_set_next(set, 0); cpu >= 0; cpu = hr_cpu_set_next(set, cpu + 1))
// NOLINTEND(bugprone-macro-parentheses)

static inline bool hr_cpu_set_is_empty(const hr_cpu_set *set) {
    return hr_cpu_set_next(set, 0) < 0;
}

static inline bool hr_cpu_set_equals(const hr_cpu_set *a, const hr_cpu_set *b) {
    return memcmp(a, b, sizeof *a) == 0;
}

void hr_cpu_set_unite(hr_cpu_set *set, const hr_cpu_set *other);
void hr_cpu_set_intersect(hr_cpu_set *set, const hr_cpu_set *other);

// Refuses a set that is empty, or has CPUs that are not `allowed`.
hr_status hr_cpu_set_check(const hr_cpu_set *cpus, const hr_cpu_set *allowed);

typedef struct hr_cpu_text {
    char text[160];
} hr_cpu_text;

// For messages. HR_CPUS(set) lasts to the end of the expression that it is in.
hr_cpu_text hr_cpu_set_describe(const hr_cpu_set *set);
#define HR_CPUS(set) (hr_cpu_set_describe(set).text)

// ---- Roles (roles.c) ----

// The mask of a process, or with 0 of the calling thread.
hr_status hr_cpus_of_process(int process, hr_cpu_set *out_cpus);

// How many CPUs the threads of those roles have between them.
int hr_cpus_of_roles(unsigned roles);

// How many the threads that queue and run work had, at the first call or the latest binding. It
// takes no lock.
int hr_cpus_in_use(void);

// pthread_create, for a thread that has the role from its start.
int hr_role_start_thread(pthread_t *out_thread, hr_thread_role role, void *(*run)(void *),
                         void *argument);

#endif

// What a job's launcher says about this process.
#ifndef HR_HOST_LAUNCHER_H
#define HR_HOST_LAUNCHER_H

#include "base/cpus.h"
#include "base/file.h"

// This process among the ranks on this machine, or on all.
typedef struct hr_launcher {
    const char *name; // NULL if there is none, and then this is rank 0 of 1
    const char *rank_variable, *count_variable;
    int rank, count; // on this machine, the count is 0 if it is not given
    int most;        // if the launcher never gives that count, the job's size; else 0
} hr_launcher;

hr_status hr_launcher_find(hr_launcher *out_launcher);
hr_status hr_launcher_find_job(hr_launcher *out_launcher);

typedef enum hr_mpi_family { HR_ANY_MPI, HR_OPEN_MPI, HR_MPICH } hr_mpi_family;

// The MPI whose launcher started this process, and that launcher's program, which may be empty.
hr_mpi_family hr_launcher_find_mpi(hr_path *out_program);

// The value that its own process started with, to free. NULL if there is none, or it is hidden.
char *hr_launcher_variable(const hr_launcher *launcher, const char *name);

// Whether it gave this rank `cpus` for itself, rather than giving them to the whole job. `machine`
// is all that the process could have been given.
bool hr_launcher_has_confined(const hr_launcher *launcher, const hr_cpu_set *cpus,
                              const hr_cpu_set *machine);

#endif

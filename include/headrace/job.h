// This process's place in a job, as its launcher's environment variables give it.
// docs/collectives.md lists the launchers.
#ifndef HEADRACE_JOB_H
#define HEADRACE_JOB_H

#include <headrace/status.h>

HR_BEGIN_DECLS

// With no launcher, the process is rank 0 of 1.
typedef struct hr_job {
    size_t struct_size;
    const char *launcher; // such as "torchrun" or "Open MPI"; empty if there is none
    int rank, size;       // on all machines
    // On this machine. The size is 0 if the launcher does not give it.
    int local_rank, local_size;
} hr_job;

// HR_ERROR_INVALID names a variable that makes no sense. It starts nothing.
HR_API hr_status hr_job_get(hr_job *out_job);

HR_END_DECLS
#endif

// Collectives on MPI, over the host's memory. In a build without MPI, the first two calls say so.
#ifndef HR_COMM_MPI_LINK_H
#define HR_COMM_MPI_LINK_H

#include <headrace/backend.h>

// An MPI communicator of our own. One thread at a time uses it.
typedef struct hr_mpi_link hr_mpi_link;

// Loads the library, and starts nothing.
hr_status hr_mpi_load(void);

// `parent` points to an MPI_Comm, or is NULL for the world. `timeout` bounds this and each run.
hr_status hr_mpi_open(const void *parent, uint64_t timeout, hr_mpi_link **out_link, int *out_rank,
                      int *out_size);

// Whether MPI lets a stream's thread call it, and else whether it lets this one.
bool hr_mpi_takes_any_thread(void);
hr_status hr_mpi_check_thread(void);

// Returns when this rank's part is done. After a failure the link may only be abandoned or closed.
hr_status hr_mpi_run(hr_mpi_link *link, const hr_collective_command *command);

// Both tell the other ranks, whose collectives then fail rather than wait for this one.
void hr_mpi_abandon(hr_mpi_link *link, const char *cause);
void hr_mpi_close(hr_mpi_link *link);

#endif

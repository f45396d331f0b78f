// MPI, as a transport for collectives over the host's memory.
#ifndef HR_COMM_MPI_LINK_H
#define HR_COMM_MPI_LINK_H

#include "comm/host_link.h"

// `parent` points to an MPI_Comm, or is NULL for the world. `timeout` bounds this and each run.
hr_status hr_mpi_open(const void *parent, uint64_t timeout, hr_host_link **out_link);

#endif

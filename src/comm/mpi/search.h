// Choosing among the MPI libraries that are installed.
#ifndef HR_COMM_MPI_SEARCH_H
#define HR_COMM_MPI_SEARCH_H

#include "base/common.h"

// Opens the one that docs/collectives.md says. That may be the whole process, if an MPI is in its
// global scope. Otherwise HR_ERROR_UNSUPPORTED says what to install.
hr_status hr_mpi_search(void **out_library);

#endif

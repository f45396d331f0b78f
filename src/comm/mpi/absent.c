// In place of the other files here, where the build found no MPI.
#include "comm/mpi_link.h"

hr_status hr_mpi_load(void) {
    return hr_fail(HR_ERROR_UNSUPPORTED, "Headrace was built without MPI; install it (Debian: "
                                         "libopenmpi-dev and openmpi-bin) and build again");
}

// No link is ever opened, so the rest are never reached.
// NOLINTBEGIN(misc-unused-parameters, readability-non-const-parameter)
#pragma GCC diagnostic ignored "-Wunused-parameter"
hr_status hr_mpi_open(const void *parent, uint64_t timeout, hr_mpi_link **out_link, int *out_rank,
                      int *out_size) {
    return hr_mpi_load();
}

bool hr_mpi_takes_any_thread(void) { return false; }
hr_status hr_mpi_check_thread(void) { return hr_mpi_load(); }
hr_status hr_mpi_run(hr_mpi_link *link, const hr_collective_command *command) {
    return hr_mpi_load();
}
void hr_mpi_abandon(hr_mpi_link *link, const char *cause) {}
void hr_mpi_close(hr_mpi_link *link) {}
// NOLINTEND(misc-unused-parameters, readability-non-const-parameter)

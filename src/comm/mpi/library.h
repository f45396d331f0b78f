// The MPI library: its functions, which are found at run time, and starting and ending it.
#ifndef HR_COMM_MPI_LIBRARY_H
#define HR_COMM_MPI_LIBRARY_H

#include "base/sync.h"
#include "comm/mpi/api.h"

#include <headrace/comm.h>

// NOLINTBEGIN(bugprone-macro-parentheses)
#define HR_MPI_DECLARE_FUNCTION(name, parameters) int(*name) parameters;
#define HR_MPI_DECLARE_HANDLE(name, ...) hr_mpi_handle name;
#define HR_MPI_DECLARE_NUMBER(name, ...) int name;
// NOLINTEND(bugprone-macro-parentheses)

// Fixed once it is loaded, unless noted.
extern struct hr_mpi {
    hr_mpi_abi abi;
    const char *path;
    HR_MPI_FUNCTIONS(HR_MPI_DECLARE_FUNCTION)
    HR_MPI_HANDLES(HR_MPI_DECLARE_HANDLE)
    HR_MPI_NUMBERS(HR_MPI_DECLARE_NUMBER)
    hr_mpi_datatype dtypes[HR_FLOAT64 + 1]; // but for the narrow floats
    hr_mpi_op reductions[HR_REDUCE_MAX + 1];

    hr_mutex lock; // held over each call, so that none starts once MPI is being finalised
    bool is_over;  // lock; MPI is being finalised
    _Atomic bool has_failure; // some rank may never get to MPI_Finalize
} hr_mpi;

// Loads the library, and starts nothing. After a failure, the next call looks again.
hr_status hr_mpi_load(void);

// Reads one of MPI's variables, such as an MPI_Comm.
static inline hr_mpi_handle hr_mpi_handle_at(const void *variable) {
    hr_mpi_variable copy = {0};
    bool is_number = hr_mpi.abi == HR_ABI_MPICH;
    memcpy(&copy, variable, is_number ? sizeof copy.number : sizeof copy.pointer);
    return is_number ? copy.number : copy.pointer;
}

// Initialises MPI if nobody has. `at_finalize` is called with the lock held, while MPI still works.
hr_status hr_mpi_start(uint64_t timeout, void (*at_finalize)(void));

// Fails if the process has loaded another MPI as well. It starts nothing.
hr_status hr_mpi_check_is_alone(void);

// Fails if MPI, once started, lacks some of the ranks that the launcher started.
hr_status hr_mpi_check_job(void);

// Whether MPI lets a stream's thread call it, and else whether it lets this one.
bool hr_mpi_takes_any_thread(void);
hr_status hr_mpi_check_thread(void);

// Takes the lock, unless MPI is over or this is a forked child.
hr_status hr_mpi_enter(void);

// Releases the lock, and turns the result of the MPI function `name` into a status.
hr_status hr_mpi_leave(int result, const char *name);

#define HR_MPI_CALL(name, ...) \
    (hr_mpi_enter() == HR_OK ? hr_mpi_leave(hr_mpi.name(__VA_ARGS__), "MPI_" #name) \
                             : HR_ERROR_STATE)

#endif

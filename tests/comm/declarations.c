// Holds our own declarations of MPI to the header that this is compiled with. It is a plain
// program, so that test_mpi_libraries.py can build it for each of the other MPIs.
#include "comm/mpi/api.h"

#include <dlfcn.h>
#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>

#if defined(MPI_ABI_VERSION) && MPI_ABI_VERSION > 0
static const hr_mpi_abi abi = HR_ABI_STANDARD;
#elif defined(OPEN_MPI)
static const hr_mpi_abi abi = HR_ABI_OPEN_MPI;
#else
static const hr_mpi_abi abi = HR_ABI_MPICH;
#endif

#define MPI_SOURCE_FIELD (offsetof(MPI_Status, MPI_SOURCE) / sizeof(int))

static int differences;

static void expect(bool holds, const char *what) {
    if (!holds) fprintf(stderr, "%s differs from mpi.h\n", what);
    differences += !holds;
}

// NOLINTBEGIN(bugprone-macro-parentheses, bugprone-sizeof-expression, performance-no-int-to-ptr)
static void check_values(void) {
    size_t handle_size = abi == HR_ABI_MPICH ? sizeof(uint32_t) : sizeof(hr_mpi_handle);
#define SAME_HANDLE(name, variable, mpich, standard) \
    expect(sizeof(MPI_##name) == handle_size && \
               (hr_mpi_handle)MPI_##name == \
                   (hr_mpi_handle[]){(uintptr_t)dlsym(RTLD_DEFAULT, #variable), mpich, \
                                     standard}[abi], \
           "MPI_" #name);
#define SAME_NUMBER(name, ...) \
    expect((intptr_t)MPI_##name == (int[]){__VA_ARGS__}[abi], "MPI_" #name);
    HR_MPI_HANDLES(SAME_HANDLE)
    HR_MPI_NUMBERS(SAME_NUMBER)
    expect((int)MPI_SUCCESS == HR_MPI_SUCCESS, "MPI_SUCCESS");
    expect(MPI_MAX_ERROR_STRING <= HR_MPI_MAX_ERROR_STRING, "MPI_MAX_ERROR_STRING");
    expect(sizeof(MPI_Request) == handle_size, "MPI_Request");
    expect(sizeof(MPI_Status) <= sizeof(hr_mpi_status), "the size of MPI_Status");
    expect(_Alignof(MPI_Status) <= _Alignof(hr_mpi_status), "the alignment of MPI_Status");
}

// The sizes agree, so from here on MPI's types stand for ours.
#define hr_mpi_comm MPI_Comm
#define hr_mpi_comm_variable MPI_Comm
#define hr_mpi_datatype MPI_Datatype
#define hr_mpi_errhandler MPI_Errhandler
#define hr_mpi_op MPI_Op
#define hr_mpi_request MPI_Request
#define hr_mpi_status MPI_Status

int main(void) {
    check_values();
#define SAME_TYPE(name, parameters) \
    expect(__builtin_types_compatible_p(int parameters, __typeof__(MPI_##name)), "MPI_" #name);
    HR_MPI_FUNCTIONS(SAME_TYPE)
    printf("%s\n", (const char *[]){"Open MPI", "MPICH", "standard"}[abi]);
    return differences != 0;
}
// NOLINTEND(bugprone-macro-parentheses, bugprone-sizeof-expression, performance-no-int-to-ptr)

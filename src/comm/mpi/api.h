// Our own declarations of the part of MPI that we use, for each of its three binary interfaces.
// tests/comm/declarations.c holds them to the real headers.
#ifndef HR_COMM_MPI_API_H
#define HR_COMM_MPI_API_H

#include <stdint.h>

// The second is also that of Intel MPI, MVAPICH and Cray MPICH. The third is the standard's, from
// MPI 5.
typedef enum hr_mpi_abi { HR_ABI_OPEN_MPI, HR_ABI_MPICH, HR_ABI_STANDARD } hr_mpi_abi;

// A handle is a pointer or, in MPICH, an int. On Linux both are passed as one word, so one set of
// prototypes serves.
typedef uintptr_t hr_mpi_handle;
typedef hr_mpi_handle hr_mpi_comm, hr_mpi_datatype, hr_mpi_op, hr_mpi_errhandler;

// Where MPI keeps a handle of either size.
typedef union hr_mpi_variable {
    hr_mpi_handle pointer;
    uint32_t number;
} hr_mpi_variable;
typedef hr_mpi_variable hr_mpi_comm_variable, hr_mpi_request;

// As large as any.
typedef struct hr_mpi_status {
    _Alignas(8) int fields[8];
} hr_mpi_status;

enum { HR_MPI_SUCCESS = 0, HR_MPI_MAX_ERROR_STRING = 512 };

// Each has its value in each interface. In Open MPI a handle is the address of a variable.
#define HR_MPI_HANDLES(X) \
    X(COMM_WORLD, ompi_mpi_comm_world, 0x44000000, 0x101) \
    X(COMM_SELF, ompi_mpi_comm_self, 0x44000001, 0x102) \
    X(COMM_NULL, ompi_mpi_comm_null, 0x04000000, 0x100) \
    X(ERRORS_RETURN, ompi_mpi_errors_return, 0x54000001, 0x143) \
    X(UINT8_T, ompi_mpi_uint8_t, 0x4c00013b, 0x241) \
    X(INT8_T, ompi_mpi_int8_t, 0x4c000137, 0x240) \
    X(UINT32_T, ompi_mpi_uint32_t, 0x4c00043d, 0x251) \
    X(INT32_T, ompi_mpi_int32_t, 0x4c000439, 0x250) \
    X(UINT64_T, ompi_mpi_uint64_t, 0x4c00083e, 0x259) \
    X(INT64_T, ompi_mpi_int64_t, 0x4c00083a, 0x258) \
    X(FLOAT, ompi_mpi_float, 0x4c00040a, 0x210) \
    X(DOUBLE, ompi_mpi_double, 0x4c00080b, 0x214) \
    X(SUM, ompi_mpi_op_sum, 0x58000003, 0x21) \
    X(PROD, ompi_mpi_op_prod, 0x58000004, 0x24) \
    X(MIN, ompi_mpi_op_min, 0x58000002, 0x22) \
    X(MAX, ompi_mpi_op_max, 0x58000001, 0x23)

// SOURCE_FIELD is the place of MPI_SOURCE among a status's fields.
#define HR_MPI_NUMBERS(X) \
    X(ANY_SOURCE, -1, -2, -1) \
    X(IN_PLACE, 1, -1, 1) \
    X(THREAD_SERIALIZED, 2, 2, 2048) \
    X(THREAD_MULTIPLE, 3, 3, 4096) \
    X(SOURCE_FIELD, 0, 2, 0)

// Each name follows "MPI_", and each function gives an int. Only the non-blocking forms are used,
// so that waits can time out and be interrupted.
#define HR_MPI_FUNCTIONS(X) \
    X(Init_thread, (int *, char ***, int, int *)) \
    X(Initialized, (int *)) \
    X(Query_thread, (int *)) \
    X(Is_thread_main, (int *)) \
    X(Finalize, (void)) \
    X(Finalized, (int *)) \
    X(Error_string, (int, char *, int *)) \
    X(Comm_create_keyval, (int (*)(hr_mpi_comm, int, void *, void *, void *, int *), \
                           int (*)(hr_mpi_comm, int, void *, void *), int *, void *)) \
    X(Comm_set_attr, (hr_mpi_comm, int, void *)) \
    X(Comm_set_errhandler, (hr_mpi_comm, hr_mpi_errhandler)) \
    X(Comm_test_inter, (hr_mpi_comm, int *)) \
    X(Comm_idup, (hr_mpi_comm, hr_mpi_comm_variable *, hr_mpi_request *)) \
    X(Comm_free, (hr_mpi_comm_variable *)) \
    X(Comm_rank, (hr_mpi_comm, int *)) \
    X(Comm_size, (hr_mpi_comm, int *)) \
    X(Iallreduce, \
      (const void *, void *, int, hr_mpi_datatype, hr_mpi_op, hr_mpi_comm, hr_mpi_request *)) \
    X(Iallgather, (const void *, int, hr_mpi_datatype, void *, int, hr_mpi_datatype, hr_mpi_comm, \
                   hr_mpi_request *)) \
    X(Ireduce_scatter_block, \
      (const void *, void *, int, hr_mpi_datatype, hr_mpi_op, hr_mpi_comm, hr_mpi_request *)) \
    X(Ibcast, (void *, int, hr_mpi_datatype, int, hr_mpi_comm, hr_mpi_request *)) \
    X(Isend, (const void *, int, hr_mpi_datatype, int, int, hr_mpi_comm, hr_mpi_request *)) \
    X(Iprobe, (int, int, hr_mpi_comm, int *, hr_mpi_status *)) \
    X(Irecv, (void *, int, hr_mpi_datatype, int, int, hr_mpi_comm, hr_mpi_request *)) \
    X(Recv, (void *, int, hr_mpi_datatype, int, int, hr_mpi_comm, hr_mpi_status *)) \
    X(Get_count, (const hr_mpi_status *, hr_mpi_datatype, int *)) \
    X(Test, (hr_mpi_request *, int *, hr_mpi_status *)) \
    X(Request_free, (hr_mpi_request *))

#endif

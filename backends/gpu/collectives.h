// NCCL, as far as we use it. tests/cuda/test_nccl_declarations.c holds this to NVIDIA's header.
#ifndef HR_GPU_COLLECTIVES_H
#define HR_GPU_COLLECTIVES_H

#include "device.h"

typedef unsigned nccl_result;
typedef struct ncclComm *nccl_comm;

#define HR_NCCL_CONSTANTS(X) \
    X(ncclSuccess, 0) \
    X(ncclInProgress, 7) \
    X(ncclSum, 0) \
    X(ncclProd, 1) \
    X(ncclMax, 2) \
    X(ncclMin, 3) \
    X(ncclAvg, 4) \
    X(ncclInt8, 0) \
    X(ncclUint8, 1) \
    X(ncclInt32, 2) \
    X(ncclUint32, 3) \
    X(ncclInt64, 4) \
    X(ncclUint64, 5) \
    X(ncclFloat16, 6) \
    X(ncclFloat32, 7) \
    X(ncclFloat64, 8) \
    X(ncclBfloat16, 9)

#define HR_NCCL_ENUMERATOR(name, value) HR_##name = (value),
enum { HR_NCCL_CONSTANTS(HR_NCCL_ENUMERATOR) };

// The first version whose calls can be told not to block, and its form of the configuration, which
// later ones recognise by `version`.
enum { HR_NCCL_OLDEST = 21400 };
#define HR_NCCL_MAGIC 0xcafebeefu

typedef struct nccl_config {
    size_t size;
    unsigned magic, version;
    int blocking;
} nccl_config;

#define HR_NCCL_FUNCTIONS(X) \
    X(GetVersion, nccl_result, (int *)) \
    X(GetErrorString, const char *, (nccl_result)) \
    X(GetLastError, const char *, (nccl_comm)) \
    X(GetUniqueId, nccl_result, (hr_comm_id *)) \
    X(CommInitRankConfig, nccl_result, (nccl_comm *, int, hr_comm_id, int, nccl_config *)) \
    X(CommGetAsyncError, nccl_result, (nccl_comm, nccl_result *)) \
    X(CommFinalize, nccl_result, (nccl_comm)) \
    X(CommDestroy, nccl_result, (nccl_comm)) \
    X(CommAbort, nccl_result, (nccl_comm)) \
    X(GroupStart, nccl_result, (void)) \
    X(GroupEnd, nccl_result, (void)) \
    X(AllReduce, nccl_result, \
      (const void *, void *, size_t, unsigned, unsigned, nccl_comm, cu_stream)) \
    X(ReduceScatter, nccl_result, \
      (const void *, void *, size_t, unsigned, unsigned, nccl_comm, cu_stream)) \
    X(AllGather, nccl_result, (const void *, void *, size_t, unsigned, nccl_comm, cu_stream)) \
    X(Broadcast, nccl_result, (const void *, void *, size_t, unsigned, int, nccl_comm, cu_stream)) \
    X(Send, nccl_result, (const void *, size_t, unsigned, int, nccl_comm, cu_stream)) \
    X(Recv, nccl_result, (void *, size_t, unsigned, int, nccl_comm, cu_stream))

hr_status hr_gpu_comm_find(void);
hr_status hr_gpu_comm_make_id(hr_comm_id *out_id);
hr_status hr_gpu_comm_open(void *device, const hr_comm_id *id, int rank, int size, uint64_t timeout,
                           void **out_comm);
hr_status hr_gpu_comm_queue(void *handle, const hr_collective_command *command, void *stream);
hr_status hr_gpu_comm_check(void *handle);
void hr_gpu_comm_skip(void *handle);
void hr_gpu_comm_abort(void *handle);
void hr_gpu_comm_close(void *handle);

#endif

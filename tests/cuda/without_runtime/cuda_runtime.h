// All that nccl.h needs of the CUDA runtime, whose own headers need a compiler's.
typedef struct CUstream_st *cudaStream_t;
#include <stddef.h>

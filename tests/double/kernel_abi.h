// Between the driver and the host build of a module. It is also C++, and includes nothing.
#ifndef CUDA_DOUBLE_KERNEL_ABI_H
#define CUDA_DOUBLE_KERNEL_ABI_H

// A "cubin" is a shared library whose e_machine is EM_CUDA, whose e_flags is the architecture and
// whose EI_ABIVERSION is this number. Raise it with any change here or in the prelude, since images
// are cached. "PTX" is a few lines of it, then this mark and the cubin in hexadecimal.
#define CUDA_DOUBLE_ABI 104
#define CUDA_DOUBLE_PTX_MARK "// host build: "

#define CUDA_DOUBLE_MAX_PARAMETERS 256

typedef struct cuda_double_index {
    unsigned x, y, z;
} cuda_double_index;

// The block that is running. `thread_index` changes whenever another thread takes a turn.
typedef struct cuda_double_block {
    cuda_double_index thread_index, block_index, block_size, grid_size;
    void (*barrier)(int site);
    unsigned long (*shuffle)(unsigned mask, unsigned long value, unsigned source_lane);
    void (*trap)(void);
} cuda_double_block;

// A module exports one of these for each kernel, as cuda_double_kernel_<name>.
typedef struct cuda_double_kernel {
    void (*run)(const cuda_double_block *block, const char *arguments); // one thread
    unsigned max_threads, count, size;
    struct {
        unsigned offset, size, is_pointer; // the last is 2 for a table, `T *const *`
    } parameters[CUDA_DOUBLE_MAX_PARAMETERS];
} cuda_double_kernel;

#endif

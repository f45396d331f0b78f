// Between the driver and the host build of a module. It is also C++, and includes nothing.
#ifndef DOUBLE_KERNEL_ABI_H
#define DOUBLE_KERNEL_ABI_H

// An image is a shared library whose e_machine is the vendor's, whose e_flags is the architecture
// and whose EI_ABIVERSION is this number. Raise it with any change here or in the prelude, since
// images are cached. "PTX" is a few lines of it, then this mark and the image in hexadecimal.
#define DOUBLE_ABI 106
#define DOUBLE_PTX_MARK "// host build: "

#define DOUBLE_MAX_PARAMETERS 256

typedef struct double_index {
    unsigned x, y, z;
} double_index;

// The block that is running. `thread_index` changes whenever another thread takes a turn.
typedef struct double_block {
    double_index thread_index, block_index, block_size, grid_size;
    void (*barrier)(int site);
    unsigned long (*shuffle)(unsigned long mask, unsigned long value, unsigned source_lane);
    void (*trap)(void);
} double_block;

// A module exports one of these for each kernel, as double_kernel_<name>.
typedef struct double_kernel {
    void (*run)(const double_block *block, const char *arguments); // one thread
    unsigned max_threads, count, size;
    struct {
        unsigned offset, size, is_pointer; // the last is 2 for a table, `T *const *`
    } parameters[DOUBLE_MAX_PARAMETERS];
} double_kernel;

#endif

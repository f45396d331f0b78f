// Calling CUDA's libraries as a peer. Nothing links to them, so the benchmarks start without them.
#ifndef BENCH_CUDA_DRIVER_H
#define BENCH_CUDA_DRIVER_H

#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#define QUOTE(name) #name

// A function of a library, by the name that its header gives it. Ends the program if there is none.
#define FUNCTION(library, name) ((__typeof__(&(name)))find_function(library, QUOTE(name)))

// Calls the driver, and ends the program if that fails. Each place looks its function up once.
#define CUDA(name, ...) \
    do { \
        static __typeof__(&(name)) function; \
        if (!function) function = FUNCTION("libcuda.so.1", name); \
        CUresult result = function(__VA_ARGS__); \
        if (result != CUDA_SUCCESS) die_of(result, #name); \
    } while (0)

static inline void *find_function(const char *library, const char *symbol) {
    void *handle = dlopen(library, RTLD_NOW);
    void *function = handle ? dlsym(handle, symbol) : NULL;
    if (function) return function;
    (void)fprintf(stderr, "%s\n", dlerror());
    exit(EXIT_FAILURE);
}

static inline _Noreturn void die_of(CUresult result, const char *call) {
    const char *text = NULL;
    FUNCTION("libcuda.so.1", cuGetErrorString)(result, &text);
    if (result == CUDA_ERROR_OUT_OF_MEMORY) text = "out of memory"; // bench/pool.py looks for this
    (void)fprintf(stderr, "%s in %s (%d)\n", text ? text : "an unknown error", call, (int)result);
    exit(EXIT_FAILURE);
}

// That of the first GPU, which Headrace uses too.
static inline CUcontext primary_context(CUdevice *out_device) {
    CUcontext context;
    CUDA(cuInit, 0);
    CUDA(cuDeviceGet, out_device, 0);
    CUDA(cuDevicePrimaryCtxRetain, &context, *out_device);
    return context;
}

#endif

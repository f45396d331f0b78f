// What the HIP double's entry points share.
#ifndef HIP_DOUBLE_RUNTIME_H
#define HIP_DOUBLE_RUNTIME_H

#include "engine.h"
#include "hip_double.h"

// The codes are CUDA's. A failure is kept for hipGetLastError.
hipError_t finish(CUresult result);

// The runtime starts itself, and a new thread is on device 0. After a fault it fails.
CUresult start(void);

#define CHECK(call) \
    do { \
        const CUresult checked_ = (call); \
        if (checked_) return finish(checked_); \
    } while (0)

#define ENTER_HIP() \
    ENTER_AS(finish, NOTHING); \
    CHECK(start())

// Defines an entry point that is one operation of the engine.
#define ENTRY(name, operation, ...) \
    hipError_t name(__VA_ARGS__) { \
        ENTER_HIP(); \
        return finish(operation); \
    }

// The engine's handle. It waits until no other thread is in hipStreamSynchronize for the stream.
CUstream use(hipStream_t handle);

bool is_capturing(CUstream handle);
bool is_coherent(const void *pointer);
extern bool has_asked_about_values;

#endif

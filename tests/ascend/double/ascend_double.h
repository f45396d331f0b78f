// What a test can ask of the double, beyond AscendCL's interface. See ../README.md.
#ifndef ASCEND_DOUBLE_H
#define ASCEND_DOUBLE_H

#include "controls.h"
#include "kernel_abi.h"

DECLARE_CONTROLS(ascend_double);

// The only binary that it loads: one kernel, which is a C function of the same process. Each block
// is one thread.
#define ASCEND_DOUBLE_MAGIC 0x6f6e6c7974657374UL
typedef struct ascend_double_image {
    unsigned long magic;
    const char *name;
    const double_kernel *kernel;
} ascend_double_image;

// The entry points that its own tests and its operator call.
#pragma GCC visibility push(default)
int aclInit(const char *configuration);
int aclFinalize(void);
int aclrtSetDevice(int32_t device);
int aclrtResetDevice(int32_t device);
int aclrtGetCurrentContext(void **out_context);
int aclrtMalloc(void **out_pointer, size_t size, unsigned policy);
int aclrtFree(void *pointer);
int aclrtMemsetAsync(void *to, size_t room, int32_t value, size_t size, void *on);
int aclrtMemcpyAsync(void *to, size_t room, const void *from, size_t size, unsigned way, void *on);
int aclrtReserveMemAddress(void **out_pointer, size_t size, size_t alignment, void *wanted,
                           uint64_t flags);
int aclrtMallocPhysical(void **out_handle, size_t size, const void *properties, uint64_t flags);
int aclrtFreePhysical(void *handle);
int aclrtMapMem(void *pointer, size_t size, size_t offset, void *handle, uint64_t flags);
int aclrtCreateStreamWithConfig(void **out_stream, uint32_t priority, uint32_t flags);
int aclrtDestroyStream(void *handle);
int aclrtSynchronizeStream(void *handle);
int aclrtStreamWaitEvent(void *on, void *handle);
int aclrtLaunchHostFunc(void *on, void (*called)(void *), void *user);
int aclrtCreateEventExWithFlag(void **out_event, uint32_t flags);
int aclrtRecordEvent(void *handle, void *on);
int aclrtSynchronizeEvent(void *handle);
int aclrtBinaryLoadFromData(const void *data, size_t size, const void *options, void **out_binary);
int aclrtBinaryGetFunction(void *handle, const char *name, void **out_function);
int aclrtLaunchKernelWithHostArgs(void *called, uint32_t blocks, void *on, void *options,
                                  void *arguments, size_t size, void *placeholders, size_t count);
int aclrtSetStreamResLimit(void *on, unsigned type, uint32_t value);
int aclrtGetResInCurrentThread(unsigned type, uint32_t *out_value);

// For its operator: queues a kernel that is in no binary.
int ascend_double_launch(const double_kernel *kernel, uint32_t blocks, void *on, void *arguments);
#pragma GCC visibility pop

#endif

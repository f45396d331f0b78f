// Starting, devices and their contexts.
#include "acl.h"

DEFINE_CONTROLS(ascend_double)

int code_of(CUresult result) {
    switch (result) {
    case CUDA_SUCCESS:
        return 0;
    case CUDA_ERROR_INVALID_VALUE:
    case CUDA_ERROR_INVALID_HANDLE:
        return INVALID;
    case CUDA_ERROR_INVALID_DEVICE:
        return NO_SUCH_DEVICE;
    case CUDA_ERROR_INVALID_CONTEXT:
    case CUDA_ERROR_CONTEXT_IS_DESTROYED:
        return NO_CONTEXT;
    case CUDA_ERROR_NOT_SUPPORTED:
        return UNSUPPORTED;
    case CUDA_ERROR_OUT_OF_MEMORY:
        return NO_MEMORY;
    case CUDA_ERROR_NO_DEVICE:
        return NO_DEVICES;
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_LAUNCH_FAILED:
        return VECTOR_CORE_FAULT;
    default:
        return INTERNAL;
    }
}

const chip *the_chip(void) {
    static const chip chips[] = {{"Ascend910B2", {24, 48}, 65536, true},
                                 {"Ascend310P3", {8, 7}, 1023, false}};
    const char *name = variable("CHIP");
    if (name && strcmp(name, chips[0].name) != 0 && strcmp(name, chips[1].name) != 0)
        report(true, "there is no chip called %s", name);
    return &chips[name && strcmp(name, chips[1].name) == 0];
}

ENTRY aclInit(const char *configuration) {
    BEGIN(NOTHING);
    (void)configuration;
    if (check_initialised() == CUDA_SUCCESS) return ALREADY_INITIALISED;
    return code_of(cuInit(0));
}

ENTRY aclFinalize(void) {
    BEGIN(NOTHING);
    return code_of(MISUSE(NOT_PERMITTED, "it would end every other library's use too"));
}

DOUBLE_API const char *aclGetRecentErrMsg(void);
const char *aclGetRecentErrMsg(void) { return "EE0000: the double refused it\n  Solution: none"; }

DOUBLE_API const char *aclrtGetSocName(void);
const char *aclrtGetSocName(void) { return the_chip()->name; }

ENTRY aclrtGetDeviceCount(uint32_t *out_count) {
    BEGIN(DRIVER);
    *out_count = (uint32_t)configured()->devices;
    return 0;
}

ENTRY aclrtGetDeviceInfo(uint32_t device, unsigned attribute, int64_t *out_value) {
    BEGIN(DRIVER);
    PASS(check_device((CUdevice)device));
    EXPECT(attribute == 102 || attribute == 201 || attribute == 301);
    *out_value = attribute == 301 ? (int64_t)configured()->memory
                                  : the_chip()->cores[attribute == 102 ? CUBE : VECTOR];
    return 0;
}

// ---- Contexts ----

ENTRY aclrtSetDevice(int32_t device) {
    BEGIN(DRIVER);
    CUcontext taken;
    PASS(cuDevicePrimaryCtxRetain(&taken, device));
    return code_of(cuCtxSetCurrent(taken));
}

// The last reset also ends a failure, and takes with it what could not be given back since.
ENTRY aclrtResetDevice(int32_t device) {
    BEGIN(DRIVER);
    PASS(check_device(device));
    context *self = &contexts[device];
    const bool is_last = self->references == 1;
    PASS(cuDevicePrimaryCtxRelease(device));
    if (!is_last) return 0;
    forget_streams_of(self);
    self->failure = CUDA_SUCCESS;
    return current() == self ? code_of(cuCtxSetCurrent(NULL)) : 0;
}

ENTRY aclrtGetCurrentContext(void **out_context) {
    BEGIN(DRIVER);
    if (!current() || !current()->references) return NO_CONTEXT;
    *out_context = current();
    return 0;
}

ENTRY aclrtSetCurrentContext(void *wanted) {
    BEGIN(DRIVER);
    EXPECT(wanted == &contexts[0] || wanted == &contexts[1]);
    if (!((context *)wanted)->references) return DENY(NO_CONTEXT, "the context has been reset");
    return code_of(cuCtxSetCurrent(wanted));
}

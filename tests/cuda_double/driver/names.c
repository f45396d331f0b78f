// Entry points and errors, by their names.
#include "entries.h"

CUresult cuGetProcAddress(const char *symbol, void **pfn, int cudaVersion, cuuint64_t flags,
                          CUdriverProcAddressQueryResult *symbolStatus) {
    ENTER(NOTHING);
    REQUIRE(symbol && pfn && cudaVersion <= configured()->version);
    if (flags > CU_GET_PROC_ADDRESS_LEGACY_STREAM)
        return MISUSE(NOT_SUPPORTED, "the double lacks the per-thread version of %s", symbol);
    const CUdriverProcAddressQueryResult status = find_entry_point(symbol, cudaVersion, pfn);
    if (status) report(false, "there is no %s in version %d", symbol, cudaVersion);
    if (symbolStatus) *symbolStatus = status;
    return CUDA_SUCCESS;
}

// ---- Errors ----

static CUresult name_result(CUresult result, const char **name) {
#define RESULT(code) \
    case code: \
        *name = #code; \
        return CUDA_SUCCESS;
    switch (result) {
#include "results.inc"
    default:
        *name = NULL;
        return CUDA_ERROR_INVALID_VALUE;
    }
}

CUresult cuGetErrorName(CUresult error, const char **pStr) {
    ENTER(NOTHING);
    return name_result(error, pStr);
}

// The name without its "CUDA_".
CUresult cuGetErrorString(CUresult error, const char **pStr) {
    ENTER(NOTHING);
    TRY(name_result(error, pStr));
    *pStr += strlen("CUDA_");
    return CUDA_SUCCESS;
}

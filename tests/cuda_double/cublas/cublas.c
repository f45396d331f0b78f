// A stand-in for the few calls of cuBLAS that examples/blas.c makes. Like the real one, it loads
// its code when a handle is created, and queues a kernel on the handle's stream.
#include <cuda.h>
#include <nvrtc.h>
#include <stdlib.h>

enum { SUCCESS = 0, NOT_INITIALIZED = 1, INVALID_VALUE = 7, FAILED = 13, NOT_SUPPORTED = 15 };

typedef struct blas {
    CUmodule module;
    CUfunction sgemm;
    CUstream stream;
    void *workspace;
} blas;

#pragma GCC visibility push(default)
int cublasCreate_v2(blas **handle);
int cublasDestroy_v2(blas *handle);
int cublasSetStream_v2(blas *handle, CUstream stream);
int cublasSetWorkspace_v2(blas *handle, void *workspace, size_t size);
int cublasSgemm_v2(blas *handle, int transpose_a, int transpose_b, int m, int n, int k,
                   const float *alpha, const float *a, int lda, const float *b, int ldb,
                   const float *beta, float *c, int ldc);
#pragma GCC visibility pop

static const char source[] =
    "extern \"C\" __global__ void sgemm(int k, float alpha, const float *a, int lda,\n"
    "                                   const float *b, int ldb, float beta, float *c, int ldc) {\n"
    "    int row = blockIdx.x, column = blockIdx.y;\n"
    "    float sum = 0, *out = &c[row + column * ldc];\n"
    "    for (int i = 0; i < k; i++) sum += a[row + i * lda] * b[i + column * ldb];\n"
    "    *out = alpha * sum + (beta == 0 ? 0 : beta * *out);\n"
    "}\n";

int cublasCreate_v2(blas **handle) {
    nvrtcProgram program;
    if (nvrtcCreateProgram(&program, source, "sgemm.cu", 0, NULL, NULL)) return NOT_INITIALIZED;
    blas *self = calloc(1, sizeof *self);
    char *image = NULL;
    size_t size;
    int failed = !self || nvrtcCompileProgram(program, 0, NULL) ||
                 nvrtcGetPTXSize(program, &size) || !(image = malloc(size)) ||
                 nvrtcGetPTX(program, image) || cuModuleLoadData(&self->module, image) ||
                 cuModuleGetFunction(&self->sgemm, self->module, "sgemm");
    free(image);
    nvrtcDestroyProgram(&program);
    if (failed) free(self);
    *handle = failed ? NULL : self;
    return failed ? NOT_INITIALIZED : SUCCESS;
}

// The module goes with its context, which need not be current here.
int cublasDestroy_v2(blas *handle) {
    free(handle);
    return SUCCESS;
}

int cublasSetStream_v2(blas *handle, CUstream stream) {
    handle->stream = stream;
    handle->workspace = NULL; // as documented
    return SUCCESS;
}

int cublasSetWorkspace_v2(blas *handle, void *workspace, size_t size) {
    if ((uintptr_t)workspace % 256 != 0) return INVALID_VALUE;
    handle->workspace = size ? workspace : NULL;
    return SUCCESS;
}

int cublasSgemm_v2(blas *handle, int transpose_a, int transpose_b, int m, int n, int k,
                   const float *alpha, const float *a, int lda, const float *b, int ldb,
                   const float *beta, float *c, int ldc) {
    if (transpose_a || transpose_b) return NOT_SUPPORTED;
    if (m < 1 || n < 1 || k < 1 || lda < m || ldb < k || ldc < m) return INVALID_VALUE;
    // The real one might allocate a workspace, and so put memory nodes in the graph.
    CUstreamCaptureStatus capture;
    if (cuStreamIsCapturing(handle->stream, &capture) || (capture && !handle->workspace)) abort();
    void *arguments[] = {&k, (void *)alpha, &a, &lda, &b, &ldb, (void *)beta, &c, &ldc};
    CUresult result = cuLaunchKernel(handle->sgemm, (unsigned)m, (unsigned)n, 1, 1, 1, 1, 0,
                                     handle->stream, arguments, NULL);
    return result ? FAILED : SUCCESS;
}

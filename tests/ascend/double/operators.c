// A stand-in for libopapi.so, with one operator: aclnnMul of rows of floats. As real ones may, it
// needs a workspace that depends on the limit in force, and writes whole vectors and then one more.
#include "ascend_double.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { VECTOR_SIZE = 32, INVALID = 161002 };

typedef struct tensor {
    int64_t count;
    float *data;
} tensor;

typedef struct work {
    float *y;
    const float *a, *b;
    char *workspace; // a vector for each block
    int64_t count;
} work;

typedef struct executor {
    work work;
    uint32_t blocks;
} executor;

static void multiply(const double_block *block, const char *arguments) {
    const work *self = (const work *)arguments;
    memset(self->workspace + (size_t)block->block_index.x * VECTOR_SIZE, 0, VECTOR_SIZE);
    for (int64_t i = block->block_index.x; i < self->count; i += block->grid_size.x)
        self->y[i] = self->a[i] * self->b[i];
    size_t size = (size_t)self->count * sizeof(float);
    memset(self->y + self->count, 0xff, (0 - size) % VECTOR_SIZE + VECTOR_SIZE);
}

DOUBLE_API tensor *aclCreateTensor(const int64_t *shape, uint64_t rank, int type,
                                   const int64_t *strides, int64_t offset, int format,
                                   const int64_t *stored_shape, uint64_t stored_rank, void *data) {
    if (rank != 1 || stored_rank != 1 || *stored_shape != *shape || *strides != 1 || offset ||
        type != 0 || format != 2)
        return NULL;
    tensor *self = malloc(sizeof *self);
    *self = (tensor){*shape, data};
    return self;
}

DOUBLE_API int aclDestroyTensor(tensor *self) {
    free(self);
    return 0;
}

DOUBLE_API int aclnnMulGetWorkspaceSize(const tensor *a, const tensor *b, tensor *y,
                                        uint64_t *out_size, executor **out_executor) {
    uint32_t blocks;
    int code = aclrtGetResInCurrentThread(1, &blocks);
    if (code || !a || !b || !y || a->count != y->count || b->count != y->count)
        return code ? code : INVALID;
    *out_size = (uint64_t)blocks * VECTOR_SIZE;
    *out_executor = malloc(sizeof **out_executor);
    **out_executor = (executor){{y->data, a->data, b->data, NULL, y->count}, blocks};
    return 0;
}

// It uses the executor up.
DOUBLE_API int aclnnMul(void *workspace, uint64_t size, executor *plan, void *stream) {
    static const double_kernel kernel = {
        multiply, 1, 5, sizeof(work), {{0, 8, 1}, {8, 8, 1}, {16, 8, 1}, {24, 8, 1}, {32, 8, 0}}};
    plan->work.workspace = workspace;
    int code = size < (uint64_t)plan->blocks * VECTOR_SIZE
                   ? INVALID
                   : ascend_double_launch(&kernel, plan->blocks, stream, &plan->work);
    free(plan);
    return code;
}

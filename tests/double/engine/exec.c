// Executable graphs. Launches take turns with a program's two orders, to show up a missing edge.
#include "engine.h"

typedef struct exec {
    object object;
    CUgraph source;
    program *program; // its own
    unsigned launches;
    point last_launch;
} exec;

static void destroy_exec(void *dying) {
    release_program(((exec *)dying)->program);
    free(dying);
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *phGraphExec, CUgraph hGraph,
                                     unsigned long long flags) {
    ENTER(CURRENT);
    REQUIRE(!(flags & ~(CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH |
                        CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY)));
    program *body;
    TRY(new_program(hGraph, &body));
    exec *self = new_object(sizeof *self, EXEC, current(), destroy_exec);
    self->source = hGraph;
    self->program = body;
    *phGraphExec = self->object.handle;
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec hGraphExec) {
    ENTER(DRIVER);
    FIND(exec, self, hGraphExec, EXEC);
    destroy_object(self);
    return CUDA_SUCCESS;
}

CUresult cuGraphUpload(CUgraphExec hGraphExec, CUstream hStream) {
    ENTER(DRIVER);
    FIND(exec, self, hGraphExec, EXEC);
    FIND_STREAM(on, hStream);
    return check_not_capturing(on);
}

CUresult cuGraphLaunch(CUgraphExec hGraphExec, CUstream hStream) {
    ENTER(DRIVER);
    FIND_STREAM(on, hStream);
    TRY(check_not_capturing(on));
    await_room(on);
    FIND(exec, self, hGraphExec, EXEC);
    // Launches of one exec never overlap.
    if (self->last_launch.stream)
        TRY(submit_part(on,
                        new_operation((operation){.action = WAIT, .awaited = self->last_launch})));
    TRY(submit_program(on, self->program, self->launches++ % 2));
    TRY(submit(on, new_operation((operation){.action = EMPTY}))); // the launch's one place
    self->last_launch = tail(on);
    return CUDA_SUCCESS;
}

// ---- Updates ----

CUresult cuGraphExecUpdate(CUgraphExec hGraphExec, CUgraph hGraph,
                           CUgraphExecUpdateResultInfo *resultInfo) {
    ENTER(DRIVER);
    FIND(exec, self, hGraphExec, EXEC);
    REQUIRE(resultInfo);
    program *body;
    TRY(new_program(hGraph, &body));
    *resultInfo = (CUgraphExecUpdateResultInfo){.result = can_update(self->program, body)};
    release_program(resultInfo->result ? body : self->program);
    if (resultInfo->result) return CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE;
    self->program = body;
    return CUDA_SUCCESS;
}

static CUresult find_step(CUgraphExec handle, CUgraphNode of, const operation *work,
                          operation ***step) {
    FIND(exec, self, handle, EXEC);
    FIND(node, original, of, NODE);
    REQUIRE(original->graph->object.handle == self->source &&
            original->index < self->program->count);
    *step = &self->program->steps[original->index];
    return can_replace(**step, work)
               ? REFUSE(INVALID_VALUE,
                        "the node's kind, shape, context or kind of memory would change")
               : CUDA_SUCCESS;
}

// Takes the work.
static CUresult replace(CUgraphExec handle, CUgraphNode of, operation *work) {
    operation **step;
    const CUresult result = find_step(handle, of, work, &step);
    free_operation(result ? work : *step);
    if (!result) *step = work;
    return result;
}

// Defines cuGraphExec<Kind>NodeSetParams, whose last parameters are those that `make` uses.
#define SET_ENTRY(name, make, ...) \
    CUresult name(CUgraphExec handle, CUgraphNode of, __VA_ARGS__) { \
        ENTER(DRIVER); \
        operation *work; \
        TRY(make); \
        return replace(handle, of, work); \
    }

SET_ENTRY(cuGraphExecKernelNodeSetParams, new_launch(p, &work), const CUDA_KERNEL_NODE_PARAMS *p)
SET_ENTRY(cuGraphExecHostNodeSetParams, new_host_call(p, &work), const CUDA_HOST_NODE_PARAMS *p)
SET_ENTRY(cuGraphExecMemcpyNodeSetParams, new_copy(p, ctx, &work), const CUDA_MEMCPY3D *p,
          CUcontext ctx)
SET_ENTRY(cuGraphExecMemsetNodeSetParams, new_fill(p, ctx, &work), const CUDA_MEMSET_NODE_PARAMS *p,
          CUcontext ctx)
SET_ENTRY(cuGraphExecChildGraphNodeSetParams, new_child(child, &work), CUgraph child)

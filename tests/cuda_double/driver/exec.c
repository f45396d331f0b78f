// Executable graphs. A launch queues the nodes on its stream, one after another. Launches take
// turns with two legal orders, latest node first and earliest first, to show up a missing edge.
#include "driver.h"

// Steps are numbered as the graph's nodes were.
typedef struct exec {
    object object;
    CUgraph source;
    size_t count;
    operation **steps;
    list shape; // for each step, its dependencies' numbers plus one, and then NULL
    size_t *orders[2];
    unsigned launches;
    point last_launch;
} exec;

static void destroy_exec(void *dying) {
    exec *self = dying;
    for (size_t i = 0; i < self->count; i++) free(self->steps[i]);
    free(self->steps);
    free(self->orders[0]);
    free(self->orders[1]);
    clear(&self->shape);
    free(self);
}

static list shape_of(const graph *source) {
    list shape = {0};
    EACH (node, each, source->nodes) {
        EACH (void, handle, each->dependencies) append(&shape, (void *)(index_of_node(handle) + 1));
        append(&shape, NULL);
    }
    return shape;
}

typedef struct walk {
    enum { UNVISITED, VISITING, PLACED } * marks;
    size_t *order, placed;
    bool backwards;
} walk;

// Places a node after its dependencies. False if it is on a cycle.
static bool place_node(walk *self, const node *at) {
    if (self->marks[at->index] != UNVISITED) return self->marks[at->index] == PLACED;
    self->marks[at->index] = VISITING;
    const list *earlier = &at->dependencies;
    for (size_t i = 0; i < earlier->count; i++)
        if (!place_node(self,
                        lookup(earlier->items[self->backwards ? earlier->count - 1 - i : i], NODE)))
            return false;
    self->marks[at->index] = PLACED;
    self->order[self->placed++] = at->index;
    return true;
}

static bool sort(const list *nodes, bool backwards, size_t **order) {
    walk self = {.marks = calloc(nodes->count + 1, sizeof *self.marks), .backwards = backwards};
    self.order = *order = calloc(nodes->count + 1, sizeof **order);
    bool is_sorted = true;
    for (size_t i = 0; is_sorted && i < nodes->count; i++)
        is_sorted = place_node(&self, nodes->items[backwards ? nodes->count - 1 - i : i]);
    free(self.marks);
    return is_sorted;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *phGraphExec, CUgraph hGraph,
                                     unsigned long long flags) {
    ENTER(CURRENT);
    FIND(graph, source, hGraph, GRAPH);
    REQUIRE(phGraphExec && !source->is_capturing);
    REQUIRE(!(flags & ~(CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH |
                        CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY)));
    exec *self = new_object(sizeof *self, EXEC, current(), destroy_exec);
    self->source = hGraph;
    self->shape = shape_of(source);
    self->steps = calloc(source->nodes.count + 1, sizeof(operation *));
    EACH (node, each, source->nodes) self->steps[self->count++] = copy_operation(each->work);
    if (!sort(&source->nodes, true, &self->orders[0]) ||
        !sort(&source->nodes, false, &self->orders[1])) {
        destroy_object(self);
        return REFUSE(INVALID_VALUE, "the graph has a cycle");
    }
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

// A node keeps its addresses, so what was CUDA's memory when it was made must still be.
static CUresult check_still_there(const place *at) {
    if (!at->home || region_at(at->address)) return CUDA_SUCCESS;
    return MISUSE(INVALID_VALUE, "a node's memory at %#llx has been freed", at->address);
}

CUresult cuGraphLaunch(CUgraphExec hGraphExec, CUstream hStream) {
    ENTER(DRIVER);
    FIND(exec, self, hGraphExec, EXEC);
    FIND_STREAM(on, hStream);
    TRY(check_not_capturing(on));
    // Launches of one exec never overlap.
    if (self->last_launch.stream)
        TRY(submit(on, new_operation((operation){.action = WAIT, .awaited = self->last_launch})));
    const size_t *order = self->orders[self->launches++ % 2];
    for (size_t i = 0; i < self->count; i++) {
        const operation *step = self->steps[order[i]];
        TRY(check_still_there(&step->to));
        TRY(check_still_there(&step->from));
        TRY(submit(on, copy_operation(step)));
    }
    self->last_launch = tail(on);
    return CUDA_SUCCESS;
}

// ---- Updates ----

static bool same_home(const place *a, const place *b) {
    return a->home == b->home && a->is_pinned == b->is_pinned;
}

static CUgraphExecUpdateResult can_replace(const operation *before, const operation *after) {
    if (before->action != after->action) return CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED;
    if (before->action == KERNEL && before->context != after->context)
        return CU_GRAPH_EXEC_UPDATE_ERROR_UNSUPPORTED_FUNCTION_CHANGE;
    if (before->action != COPY && before->action != FILL) return CU_GRAPH_EXEC_UPDATE_SUCCESS;
    const bool is_same = before->context == after->context && same_home(&before->to, &after->to) &&
                         same_home(&before->from, &after->from);
    return is_same ? CU_GRAPH_EXEC_UPDATE_SUCCESS : CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED;
}

CUresult cuGraphExecUpdate(CUgraphExec hGraphExec, CUgraph hGraph,
                           CUgraphExecUpdateResultInfo *resultInfo) {
    ENTER(DRIVER);
    FIND(exec, self, hGraphExec, EXEC);
    FIND(graph, source, hGraph, GRAPH);
    REQUIRE(resultInfo);
    list shape = shape_of(source);
    const bool is_alike =
        shape.count == self->shape.count &&
        (!shape.count || memcmp(shape.items, self->shape.items, shape.count * sizeof(void *)) == 0);
    clear(&shape);
    *resultInfo = (CUgraphExecUpdateResultInfo){
        .result =
            is_alike ? CU_GRAPH_EXEC_UPDATE_SUCCESS : CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED};
    EACH (node, each, source->nodes) {
        if (resultInfo->result) continue;
        resultInfo->result = can_replace(self->steps[each->index], each->work);
        if (resultInfo->result) resultInfo->errorNode = each->object.handle;
    }
    if (resultInfo->result) return CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE;
    EACH (node, each, source->nodes) {
        free(self->steps[each->index]);
        self->steps[each->index] = copy_operation(each->work);
    }
    return CUDA_SUCCESS;
}

static CUresult find_step(CUgraphExec handle, CUgraphNode of, const operation *work,
                          operation ***step) {
    FIND(exec, self, handle, EXEC);
    FIND(node, original, of, NODE);
    REQUIRE(original->graph->object.handle == self->source && original->index < self->count);
    *step = &self->steps[original->index];
    return can_replace(**step, work)
               ? REFUSE(INVALID_VALUE, "the node's kind, context or kind of memory would change")
               : CUDA_SUCCESS;
}

// Takes the work.
static CUresult replace(CUgraphExec handle, CUgraphNode of, operation *work) {
    operation **step;
    const CUresult result = find_step(handle, of, work, &step);
    free(result ? work : *step);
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

// Graphs, built node by node.
#include "engine.h"

static void destroy_node(void *dying) {
    node *self = dying;
    clear(&self->dependencies);
    free_operation(self->work);
    free(self);
}

static void destroy_graph(void *dying) {
    graph *self = dying;
    EACH (node, each, self->nodes) destroy_object(each);
    clear(&self->nodes);
    free(self);
}

graph *new_graph(void) { return new_object(sizeof(graph), GRAPH, NULL, destroy_graph); }

node *add_node(graph *self, const list *dependencies, operation *work) {
    node *added = new_object(sizeof *added, NODE, NULL, destroy_node);
    added->graph = self;
    added->index = self->nodes.count;
    added->work = work;
    EACH (void, handle, *dependencies) append(&added->dependencies, handle);
    append(&self->nodes, added);
    return added;
}

size_t index_of_node(const void *handle) { return ((const node *)lookup(handle, NODE))->index; }

CUresult new_host_call(const CUDA_HOST_NODE_PARAMS *parameters, operation **work) {
    REQUIRE(parameters && parameters->fn);
    *work = new_operation((operation){
        .action = HOST, .host_function = parameters->fn, .user_data = parameters->userData});
    return CUDA_SUCCESS;
}

CUresult cuGraphCreate(CUgraph *phGraph, unsigned flags) {
    ENTER(DRIVER);
    REQUIRE(phGraph && flags == 0);
    *phGraph = new_graph()->object.handle;
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph hGraph) {
    ENTER(DRIVER);
    FIND(graph, self, hGraph, GRAPH);
    if (self->is_capturing) return MISUSE(ILLEGAL_STATE, "the graph is still being captured");
    destroy_object(self);
    return CUDA_SUCCESS;
}

CUresult cuGraphGetNodes(CUgraph hGraph, CUgraphNode *nodes, size_t *numNodes) {
    ENTER(DRIVER);
    FIND(graph, self, hGraph, GRAPH);
    for (size_t i = 0; nodes && i < *numNodes; i++)
        nodes[i] = i < self->nodes.count ? ((object *)self->nodes.items[i])->handle : NULL;
    if (!nodes || *numNodes > self->nodes.count) *numNodes = self->nodes.count;
    return CUDA_SUCCESS;
}

// ---- Nodes ----

// `earlier` may become a dependency of a node that has `others` already.
static CUresult check_dependency(const graph *self, CUgraphNode earlier, const list *others) {
    FIND(node, found, earlier, NODE);
    REQUIRE(found->graph == self);
    return contains(others, earlier) ? REFUSE(INVALID_VALUE, "a dependency is given twice")
                                     : CUDA_SUCCESS;
}

static CUresult check_new_node(CUgraph handle, const list *dependencies) {
    FIND(graph, self, handle, GRAPH);
    REQUIRE(dependencies->items || !dependencies->count);
    for (size_t i = 0; i < dependencies->count; i++)
        TRY(check_dependency(self, dependencies->items[i], &(list){i, dependencies->items}));
    return CUDA_SUCCESS;
}

// Takes the work.
static CUresult add(CUgraphNode *added, CUgraph handle, const CUgraphNode *after, size_t count,
                    operation *work) {
    const list dependencies = {count, (void **)after};
    const CUresult result = check_new_node(handle, &dependencies);
    if (result)
        free_operation(work);
    else
        *added = add_node(lookup(handle, GRAPH), &dependencies, work)->object.handle;
    return result;
}

CUresult cuGraphAddEmptyNode(CUgraphNode *phGraphNode, CUgraph hGraph,
                             const CUgraphNode *dependencies, size_t numDependencies) {
    ENTER(DRIVER);
    return add(phGraphNode, hGraph, dependencies, numDependencies,
               new_operation((operation){.action = EMPTY}));
}

// Defines cuGraphAdd<Kind>Node, whose last parameters are those that `make` uses.
#define NODE_ENTRY(name, make, ...) \
    CUresult name(CUgraphNode *added, CUgraph to, const CUgraphNode *after, size_t count, \
                  __VA_ARGS__) { \
        ENTER(DRIVER); \
        operation *work; \
        TRY(make); \
        return add(added, to, after, count, work); \
    }

NODE_ENTRY(cuGraphAddKernelNode, new_launch(p, &work), const CUDA_KERNEL_NODE_PARAMS *p)
NODE_ENTRY(cuGraphAddChildGraphNode, new_child(child, &work), CUgraph child)
NODE_ENTRY(cuGraphAddHostNode, new_host_call(p, &work), const CUDA_HOST_NODE_PARAMS *p)
NODE_ENTRY(cuGraphAddMemcpyNode, new_copy(p, ctx, &work), const CUDA_MEMCPY3D *p, CUcontext ctx)
NODE_ENTRY(cuGraphAddMemsetNode, new_fill(p, ctx, &work), const CUDA_MEMSET_NODE_PARAMS *p,
           CUcontext ctx)

CUresult cuGraphAddDependencies(CUgraph hGraph, const CUgraphNode *from, const CUgraphNode *to,
                                const CUgraphEdgeData *edgeData, size_t numDependencies) {
    ENTER(DRIVER);
    FIND(graph, self, hGraph, GRAPH);
    if (edgeData) return MISUSE(NOT_SUPPORTED, "the double lacks edge data");
    for (size_t i = 0; i < numDependencies; i++) {
        FIND(node, later, to[i], NODE);
        REQUIRE(later->graph == self && from[i] != to[i]);
        TRY(check_dependency(self, from[i], &later->dependencies));
        append(&later->dependencies, from[i]);
    }
    return CUDA_SUCCESS;
}

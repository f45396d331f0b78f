// A graph as it was at one moment: the body of an exec or of a child node. It runs by queueing its
// steps one after another, in either of two legal orders: latest node first, or earliest first.
#include "engine.h"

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

CUresult new_program(CUgraph handle, program **made) {
    FIND(graph, source, handle, GRAPH);
    REQUIRE(!source->is_capturing);
    program *self = calloc(1, sizeof *self + source->nodes.count * sizeof(operation *));
    self->references = 1;
    self->shape = shape_of(source);
    EACH (node, each, source->nodes) self->steps[self->count++] = copy_operation(each->work);
    if (!sort(&source->nodes, true, &self->orders[0]) ||
        !sort(&source->nodes, false, &self->orders[1])) {
        release_program(self);
        return REFUSE(INVALID_VALUE, "the graph has a cycle");
    }
    *made = self;
    return CUDA_SUCCESS;
}

void release_program(program *self) {
    if (--self->references) return;
    for (size_t i = 0; i < self->count; i++) free_operation(self->steps[i]);
    free(self->orders[0]);
    free(self->orders[1]);
    clear(&self->shape);
    free(self);
}

CUresult new_child(CUgraph handle, operation **work) {
    program *child;
    TRY(new_program(handle, &child));
    *work = new_operation((operation){.action = CHILD, .child = child});
    return CUDA_SUCCESS;
}

// ---- Running ----

// A node keeps its addresses, so what was CUDA's memory when it was made must still be.
static CUresult check_still_there(const place *at) {
    if (!at->home || region_at(at->address)) return CUDA_SUCCESS;
    return MISUSE(INVALID_VALUE, "a node's memory at %#llx has been freed", at->address);
}

CUresult submit_program(stream *on, const program *self, unsigned order) {
    for (size_t i = 0; i < self->count; i++) {
        const operation *step = self->steps[self->orders[order][i]];
        TRY(check_still_there(&step->to));
        TRY(check_still_there(&step->from));
        TRY(step->child ? submit_program(on, step->child, order)
                        : submit_part(on, copy_operation(step)));
    }
    return CUDA_SUCCESS;
}

// ---- What an update may change ----

static bool same_home(const place *a, const place *b) {
    return a->home == b->home && a->is_pinned == b->is_pinned;
}

CUgraphExecUpdateResult can_replace(const operation *before, const operation *after) {
    if (before->action != after->action) return CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED;
    if (before->action == KERNEL && before->context != after->context)
        return CU_GRAPH_EXEC_UPDATE_ERROR_UNSUPPORTED_FUNCTION_CHANGE;
    if (before->action == CHILD) return can_update(before->child, after->child);
    if (before->action != COPY && before->action != FILL) return CU_GRAPH_EXEC_UPDATE_SUCCESS;
    // cuda.h lets a driver refuse to resize a memset.
    if (before->action == FILL && (before->size != after->size || before->width != after->width))
        return CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED;
    const bool is_same = before->context == after->context && same_home(&before->to, &after->to) &&
                         same_home(&before->from, &after->from);
    return is_same ? CU_GRAPH_EXEC_UPDATE_SUCCESS : CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED;
}

CUgraphExecUpdateResult can_update(const program *before, const program *after) {
    if (before->shape.count != after->shape.count ||
        (before->count && memcmp(before->shape.items, after->shape.items,
                                 before->shape.count * sizeof(void *)) != 0))
        return CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED;
    CUgraphExecUpdateResult result = CU_GRAPH_EXEC_UPDATE_SUCCESS;
    for (size_t i = 0; !result && i < before->count; i++)
        result = can_replace(before->steps[i], after->steps[i]);
    return result;
}

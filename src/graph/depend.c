// Who uses each tensor, and the order that this imposes on nodes.
#include "graph/schedule.h"

// Bytes of a root, and the node that touches them.
typedef struct touch {
    uint64_t from, until;
    uint32_t node;
} touch;

typedef struct touches {
    touch *items;
    size_t count, capacity;
} touches;

// The touches of one root that no later write has covered.
typedef struct history {
    touches reads, writes;
} history;

// As at the largest dimensions. Members move as dimensions change, so any part of their group
// counts as all of it.
static touch touch_of(const hr_operand *operand) {
    const hr_tensor_record *tensor = operand->tensor;
    if (tensor->member_alignment) return (touch){0, tensor->most_size, operand->node};
    uint64_t end = operand->size == HR_TO_END ? tensor->most_size : operand->offset + operand->size;
    return (touch){tensor->most_offset + operand->offset, tensor->most_offset + end, operand->node};
}

// ---- Users ----

static void add_user(hr_source *source, hr_operand *operand) {
    operand->next_user = source->users;
    source->users = operand;
}

static void note_use(hr_operand *operand) {
    hr_tensor_record *root = operand->tensor->root;
    touch bytes = touch_of(operand);
    root->used_from = root->first ? hr_min(root->used_from, bytes.from) : bytes.from;
    root->used_until = hr_max(root->used_until, bytes.until);
    if (!root->first) root->first = operand->node;
    root->last = operand->node;
    add_user(&root->source, operand);
}

hr_status hr_graph_find_users(hr_graph *graph) {
    hr_tensor_record **externals = HR_NEW_ARRAY(hr_tensor_record *, graph->tensor_count);
    if (!externals) return HR_NO_HOST_MEMORY();
    free((void *)graph->externals);
    graph->externals = externals;
    graph->external_count = 0;
    HR_TENSORS_EACH (tensor, graph) {
        if (hr_tensor_is_external(tensor)) externals[graph->external_count++] = tensor;
        tensor->first = tensor->last = 0;
        tensor->used_from = tensor->used_until = 0;
        tensor->source.users = NULL;
    }
    HR_EACH (variable, graph->variables, graph->variable_count) variable->source.users = NULL;
    HR_NODES_EACH (node, graph) {
        for (size_t i = 0; i < node->operand_count; i++) {
            hr_operand *operand = &node->operands[i];
            if (operand->tensor) note_use(operand);
            if (operand->variable) add_user(&operand->variable->source, operand);
        }
    }
    return HR_OK;
}

// ---- Dependencies ----

typedef struct search {
    history *histories; // by tensor id
    uint32_t *found_by; // for each node id, the latest node that was found to depend on it
    hr_node_ids found;
} search;

static hr_status depend(search *state, uint32_t node, uint32_t on) {
    if (on == node || state->found_by[on] == node) return HR_OK;
    state->found_by[on] = node;
    return hr_node_ids_add(&state->found, on);
}

// A write also stands in from now on for the touches that it covers.
static hr_status depend_on_overlaps(search *state, touches *earlier, touch now, bool is_write) {
    size_t kept = 0;
    for (size_t i = 0; i < earlier->count; i++) {
        touch then = earlier->items[i];
        if (then.from < now.until && now.from < then.until) {
            HR_TRY(depend(state, now.node, then.node));
            if (is_write && now.from <= then.from && then.until <= now.until) continue;
        }
        earlier->items[kept++] = then;
    }
    earlier->count = kept;
    return HR_OK;
}

static hr_status find_dependencies(search *state, const hr_node_record *node) {
    state->found.count = 0;
    for (size_t i = 0; i < node->after.count; i++) {
        HR_TRY(depend(state, node->id, node->after.items[i]));
    }
    HR_TENSOR_OPERANDS_EACH (operand, node) {
        history *past = &state->histories[operand->tensor->root->id];
        touch now = touch_of(operand);
        bool is_write = operand->mode & HR_ACCESS_WRITE;
        if (now.from == now.until) continue;
        HR_TRY(depend_on_overlaps(state, &past->writes, now, is_write));
        if (is_write) HR_TRY(depend_on_overlaps(state, &past->reads, now, true));
        touches *list = is_write ? &past->writes : &past->reads;
        HR_TRY(HR_RESERVE(list->items, list->capacity, list->count + 1));
        list->items[list->count++] = now;
    }
    return HR_OK;
}

hr_status hr_graph_visit_dependencies(hr_graph *graph, hr_dependency_visitor visit, void *user) {
    search state = {HR_NEW_ARRAY(history, graph->tensor_count + 1),
                    HR_NEW_ARRAY(uint32_t, graph->node_count + 1),
                    {0}};
    hr_status status = state.histories && state.found_by ? HR_OK : HR_NO_HOST_MEMORY();
    for (size_t i = 0; i < graph->node_count && status == HR_OK; i++) {
        status = find_dependencies(&state, graph->nodes[i]);
        if (status == HR_OK) status = visit(user, graph->nodes[i], &state.found);
    }
    for (size_t i = 0; state.histories && i <= graph->tensor_count; i++) {
        free(state.histories[i].reads.items);
        free(state.histories[i].writes.items);
    }
    free(state.histories);
    free(state.found_by);
    free(state.found.items);
    return status;
}

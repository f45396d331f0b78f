// The public hr_schedule: a copy of a compiled graph, in terms of its definition's nodes.
#include "graph/dependencies.h"
#include "graph/graph.h"

#include <headrace/schedule.h>

// It owns every name and list in its arrays.
struct hr_schedule {
    hr_schedule_summary summary;
    hr_scheduled_node *nodes;
    hr_scheduled_tensor *tensors;
};

// Each item of the list is a position, less `bias`. The compiler's own nodes are left out.
static const hr_graph_node *copy_nodes(const hr_sequence *sequence, hr_lists lists, uint32_t list,
                                       uint32_t bias, size_t *out_count) {
    hr_graph_node *copy = HR_NEW_ARRAY(hr_graph_node, lists.starts[list + 1] - lists.starts[list]);
    if (!copy) return NULL;
    HR_LISTS_EACH (at, lists, list) {
        uint32_t id = hr_node_in(sequence, lists.items[at] + bias)->id;
        if (id) copy[(*out_count)++].id = id;
    }
    return copy;
}

static hr_status describe_nodes(hr_schedule *schedule, const hr_compiled *compiled,
                                hr_lists dependencies) {
    const hr_sequence *sequence = &compiled->sequence;
    uint32_t count = 0;
    HR_POSITIONS_EACH (position, sequence) {
        const hr_node_impl *node = hr_node_in(sequence, position);
        if (!node->id) continue;
        hr_scheduled_node *copy = &schedule->nodes[node->id - 1];
        *copy = (hr_scheduled_node){.node = {node->id},
                                    .name = strdup(node->name),
                                    .stream = compiled->lanes.lane_of[position] + 1u,
                                    .position = ++count};
        copy->dependencies =
            copy_nodes(sequence, dependencies, position - 1, 1, &copy->dependency_count);
        copy->waits = copy_nodes(sequence, compiled->lanes.waits, position, 0, &copy->wait_count);
        if (!copy->name || !copy->dependencies || !copy->waits) return HR_NO_HOST_MEMORY();
    }
    return HR_OK;
}

// With offloading, a node depends on copies in place of the nodes that wrote its operands. So the
// dependencies that are shown are those of the definition's own tensors, in the compiled order.
static hr_status find_dependencies(const hr_sequence *compiled, hr_lists *out_lists) {
    hr_sequence plain = *compiled;
    plain.refs = HR_NEW_ARRAY(hr_ref, (size_t)compiled->ref_count + 1);
    if (!plain.refs) return HR_NO_HOST_MEMORY();
    for (uint32_t i = 1; i <= compiled->ref_count; i++) {
        hr_ref ref = compiled->refs[i];
        if (!hr_node_in(compiled, ref.position)->id) {
            ref.slot = 0;
        } else if (ref.slot && compiled->has_transfers) {
            ref.slot = compiled->slots[ref.slot].tensor->id;
        }
        plain.refs[i] = ref;
    }
    hr_status status = hr_dependencies_find(&plain, hr_dependency_kind_of(&plain), out_lists);
    free(plain.refs);
    return status;
}

static hr_status describe_slot(hr_schedule *schedule, const hr_compiled *compiled, uint32_t id) {
    const hr_sequence *sequence = &compiled->sequence;
    const hr_slot *slot = &sequence->slots[id];
    const hr_tensor_impl *tensor = slot->tensor;
    hr_scheduled_tensor *copy = &schedule->tensors[schedule->summary.tensor_count++];
    *copy = (hr_scheduled_tensor){.tensor = {(tensor->copy_of ? tensor->copy_of : tensor)->id},
                                  .name = strdup(tensor->name),
                                  .offset = compiled->placement.locations[id].offset,
                                  .size = hr_slot_padded_size(sequence, slot)};
    HR_SLOT_REFS_EACH (ref, sequence, id) {
        uint32_t node = hr_node_in(sequence, ref->position)->id;
        if (node) copy->first.id = node;
        if (!copy->last.id) copy->last.id = node;
    }
    return copy->name ? HR_OK : HR_NO_HOST_MEMORY();
}

// By first use.
static hr_status describe_slots(hr_schedule *schedule, const hr_compiled *compiled) {
    const hr_sequence *sequence = &compiled->sequence;
    hr_keyed *slots = HR_NEW_ARRAY(hr_keyed, 2 * (size_t)sequence->slot_count);
    if (!slots) return HR_NO_HOST_MEMORY();
    size_t count = 0;
    HR_SLOTS_EACH (id, sequence) {
        const hr_slot *slot = &sequence->slots[id];
        if (slot->first && slot->kind == HR_SLOT_DEVICE && !compiled->placement.locations[id].owner)
            slots[count++] = (hr_keyed){slot->first, id};
    }
    hr_sort_keyed(slots, count);
    hr_status status = HR_OK;
    for (size_t i = 0; i < count && status == HR_OK; i++) {
        status = describe_slot(schedule, compiled, slots[i].index);
    }
    free(slots);
    return status;
}

// ---- The public calls ----

static hr_status describe(hr_schedule *schedule, hr_graph *graph) {
    hr_instance *planned, *dynamic;
    HR_TRY(hr_graph_get_instance(graph, true, &planned));
    HR_TRY(hr_graph_get_instance(graph, false, &dynamic));
    const hr_compiled *compiled = &planned->compiled;
    schedule->nodes = HR_NEW_ARRAY(hr_scheduled_node, graph->definition.node_count);
    schedule->tensors = HR_NEW_ARRAY(hr_scheduled_tensor, compiled->sequence.slot_count);
    if (!schedule->nodes || !schedule->tensors) return HR_NO_HOST_MEMORY();
    schedule->summary = (hr_schedule_summary){
        .node_count = graph->definition.node_count,
        .stream_count = (uint32_t)__builtin_popcountll(compiled->lanes.used),
        .wait_count = compiled->lanes.waits.starts[compiled->sequence.count + 1],
        .lower_bound_bytes = compiled->placement.lower_bound,
        .planned_bytes = compiled->placement.size,
        .offloaded_bytes = compiled->offloaded_bytes,
        .prefetched_bytes = compiled->prefetched_bytes,
        .pinned_bytes = compiled->placement.host_size};
    HR_TRY(hr_placement_estimate_dynamic(&dynamic->compiled.sequence, &dynamic->compiled.lanes,
                                         &schedule->summary.dynamic_bytes));
    HR_TRY(describe_slots(schedule, compiled));
    hr_lists dependencies = {0};
    hr_status status = find_dependencies(&compiled->sequence, &dependencies);
    if (status == HR_OK) status = describe_nodes(schedule, compiled, dependencies);
    free(dependencies.starts);
    free(dependencies.items);
    return status;
}

hr_status hr_schedule_create(hr_graph *graph, hr_schedule **out_schedule) {
    HR_REQUIRE(out_schedule);
    HR_REQUIRE(graph);
    HR_TRY(hr_graph_enter(graph));
    hr_schedule *schedule = calloc(1, sizeof *schedule);
    hr_status status = schedule ? describe(schedule, graph) : HR_NO_HOST_MEMORY();
    if (status == HR_OK) {
        *out_schedule = schedule;
    } else {
        hr_schedule_release(schedule);
    }
    return hr_graph_leave(graph, status);
}

void hr_schedule_release(hr_schedule *schedule) {
    if (!schedule) return;
    for (size_t i = 0; i < schedule->summary.node_count; i++) {
        free((void *)schedule->nodes[i].name);
        free((void *)schedule->nodes[i].dependencies);
        free((void *)schedule->nodes[i].waits);
    }
    for (size_t i = 0; i < schedule->summary.tensor_count; i++) {
        free((void *)schedule->tensors[i].name);
    }
    free(schedule->nodes);
    free(schedule->tensors);
    free(schedule);
}

const hr_schedule_summary *hr_schedule_get_summary(const hr_schedule *schedule) {
    return &schedule->summary;
}

const hr_scheduled_node *hr_schedule_node(const hr_schedule *schedule, size_t index) {
    return index < schedule->summary.node_count ? &schedule->nodes[index] : NULL;
}

const hr_scheduled_tensor *hr_schedule_tensor(const hr_schedule *schedule, size_t index) {
    return index < schedule->summary.tensor_count ? &schedule->tensors[index] : NULL;
}

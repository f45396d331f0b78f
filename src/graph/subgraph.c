// Nodes that a back end's graph cannot hold split a program, and are queued between its subgraphs.
#include "graph/subgraph.h"

#include "base/text.h"
#include "stream/retire.h"

// The back end's graph, which outlives its subgraph until its runs have ended. It holds the device.
typedef struct driver_graph {
    hr_device *device;
    void *handle;
} driver_graph;

struct hr_subgraph {
    hr_subgraph *next;
    hr_program *program;
    driver_graph *native;
    uint64_t created_at; // the epoch in which `native` was
    uint64_t launches;   // of `native`
    uint32_t last;
    uint32_t step_count, changed_count;
    hr_step *steps;            // each owns its `after`
    const hr_step **step_list; // their addresses, as the back end takes them
    uint32_t *changed;         // the steps to patch at the next launch
};

// ---- Launching ----

void hr_subgraph_note_change(hr_node_command *entry) {
    if (entry->is_changed) return;
    entry->is_changed = true;
    entry->subgraph->changed[entry->subgraph->changed_count++] = entry->step;
}

static hr_node_command *entry_of_step(const hr_step *step) {
    return HR_CONTAINER_OF(step->command, hr_node_command, command);
}

static void destroy_native(void *object) {
    driver_graph *native = object;
    native->device->backend->graph_destroy(native->handle);
    hr_device_drop(native->device);
    free(native);
}

static void retire_native(const hr_subgraph *subgraph) {
    driver_graph *native = subgraph->native;
    if (!native) return;
    hr_retire_after_point(native->device, subgraph->program->instance->last, destroy_native,
                          native);
}

static void clear_changes(hr_subgraph *subgraph) {
    while (subgraph->changed_count > 0) {
        const hr_step *step = &subgraph->steps[subgraph->changed[--subgraph->changed_count]];
        entry_of_step(step)->is_changed = false;
    }
}

// Replaces any that the subgraph has.
static hr_status create_native(hr_subgraph *subgraph) {
    const hr_definition *definition = subgraph->program->instance->definition;
    hr_device *device = definition->device;
    HR_TRY(hr_device_hold(device));
    driver_graph *native = malloc(sizeof *native);
    hr_status status = native ? device->backend->graph_create(device->handle, subgraph->step_list,
                                                              subgraph->step_count, &native->handle)
                              : HR_NO_HOST_MEMORY();
    if (status != HR_OK) {
        hr_device_drop(device);
        free(native);
        return status;
    }
    native->device = device;
    retire_native(subgraph);
    subgraph->native = native;
    subgraph->created_at = definition->epoch;
    subgraph->launches = 0;
    clear_changes(subgraph);
    return HR_OK;
}

static hr_status submit(hr_subgraph *subgraph, hr_stream *stream) {
    hr_operation operation = {
        .command = {.kind = HR_COMMAND_GRAPH,
                    .as.graph = {subgraph->native->handle, subgraph->step_list, subgraph->changed,
                                 subgraph->step_count, subgraph->changed_count}}};
    HR_TRY(hr_stream_submit(stream, &operation));
    subgraph->launches++;
    clear_changes(subgraph);
    return HR_OK;
}

// A driver may refuse to resize a fill, or a native call's work. To build its graph again for each
// shape would be slower than to queue those nodes between subgraphs, as later runs therefore do.
// That is not so if its graph has served many runs.
static void leave_out_changed(hr_subgraph *subgraph) {
    enum { MANY_RUNS = 64 };
    if (subgraph->launches >= MANY_RUNS) return;
    for (uint32_t i = 0; i < subgraph->changed_count; i++) {
        hr_node_command *entry = entry_of_step(&subgraph->steps[subgraph->changed[i]]);
        hr_command_kind kind = entry->command.kind;
        if (kind != HR_COMMAND_FILL && kind != HR_COMMAND_NATIVE) continue;
        entry->is_unpatchable = subgraph->program->has_other_steps = true;
    }
}

hr_status hr_subgraph_launch(hr_subgraph *subgraph, hr_stream *stream, uint32_t *out_last) {
    *out_last = subgraph->last;
    hr_status status = submit(subgraph, stream);
    if (HR_LIKELY(status != HR_ERROR_UNSUPPORTED)) return status;
    // The back end cannot patch it.
    uint64_t sized_at = subgraph->program->instance->definition->sized_at;
    if (sized_at > subgraph->created_at) leave_out_changed(subgraph);
    HR_TRY(create_native(subgraph));
    return submit(subgraph, stream);
}

// ---- Creating ----

typedef struct partition {
    hr_program *program;
    const hr_sequence *sequence;
    const hr_lanes *lanes;
    const char *skip;
    bool allows_native_calls;
    uint32_t *latest_step; // by position: that of the latest step at or before it on its lane
} partition;

// `list` has names separated by commas, in any letter case.
static bool is_listed(const char *list, const char *name) {
    while (*(list += strspn(list, ", "))) {
        size_t length = strcspn(list, ","), end = length, i = 0;
        while (list[end - 1] == ' ') end--;
        while (i < end && hr_lower(list[i]) == hr_lower(name[i])) i++;
        if (i == end && !name[i]) return true;
        list += length;
    }
    return false;
}

// Why the instruction cannot be in a subgraph, or NULL.
static const char *why_left_out(const partition *state, uint32_t position) {
    const hr_node_impl *node = hr_node_in(state->sequence, position);
    const hr_node_command *entry = &state->program->commands[position];
    if (!entry->has_work) return NULL;
    if (entry->is_unpatchable) return "is work that the driver has refused to resize";
    if (node->host) return "is a host function";
    if (node->collective) return "is a collective";
    if (node->id && (is_listed(state->skip, node->name) ||
                     (node->kernel && is_listed(state->skip, node->kernel->info.name)))) {
        return "is named in the capture_skip setting";
    }
    bool is_refused = node->kernel && node->kernel->native && !state->allows_native_calls;
    return is_refused ? "is a native call, and the driver could not put those in a graph" : NULL;
}

// Subgraphs and the nodes between them share one stream. That would hold back any node that is
// meant to overlap with one left out, so such a program runs on its lanes instead.
static bool would_lose_overlap(const partition *state) {
    const hr_lanes *lanes = state->lanes;
    uint32_t latest[HR_MAX_LANES] = {0}, left_out = 0;
    HR_POSITIONS_EACH (position, state->sequence) {
        const uint32_t *clock = hr_clock_at_position(lanes, position);
        latest[lanes->lane_of[position]] = position;
        if (clock[lanes->lane_of[left_out]] < left_out) return true;
        if (!why_left_out(state, position)) continue;
        if (memcmp(clock, latest, lanes->limit * sizeof *clock) != 0) return true;
        left_out = position;
    }
    return false;
}

// Nodes with no work are not steps, so a step's dependencies are derived from its clock.
static hr_status order_step(partition *state, hr_step *step, uint32_t position, uint32_t first,
                            uint32_t previous) {
    const hr_lanes *lanes = state->lanes;
    uint32_t needs[HR_MAX_LANES], after[HR_MAX_LANES], limit = lanes->limit;
    for (uint32_t lane = 0; lane < limit; lane++) {
        uint32_t followed = hr_clock_at_position(lanes, position)[lane];
        needs[lane] = lane != step->lane && followed >= first ? state->latest_step[followed] : 0;
    }
    hr_needs_reduce(lanes, needs, previous);
    for (uint32_t lane = 0; lane < limit; lane++) {
        if (needs[lane]) after[step->after_count++] = state->program->commands[needs[lane]].step;
    }
    if (step->after_count == 0) return HR_OK;
    uint32_t *copy = HR_NEW_ARRAY(uint32_t, step->after_count);
    if (!copy) return HR_NO_HOST_MEMORY();
    step->after = memcpy(copy, after, step->after_count * sizeof *copy);
    return HR_OK;
}

static hr_status add_steps(partition *state, hr_subgraph *subgraph, uint32_t first) {
    uint32_t latest[HR_MAX_LANES] = {0};
    for (uint32_t position = first; position <= subgraph->last; position++) {
        uint32_t lane = state->lanes->lane_of[position];
        hr_node_command *entry = &state->program->commands[position];
        if (entry->has_work) {
            entry->subgraph = subgraph;
            entry->step = subgraph->step_count++;
            hr_step *step = &subgraph->steps[entry->step];
            subgraph->step_list[entry->step] = step;
            *step = (hr_step){.command = &entry->command, .lane = lane};
            HR_TRY(order_step(state, step, position, first, latest[lane]));
            latest[lane] = position;
        }
        if (entry->has_work && entry->command.kind == HR_COMMAND_LAUNCH) {
            hr_symbol *symbol = &hr_node_in(state->sequence, position)->kernel->symbol;
            while (!(entry->command.as.launch.entry = symbol->entry)) {
                HR_TRY(hr_symbol_reload(symbol));
            }
        }
        state->latest_step[position] = latest[lane];
    }
    return HR_OK;
}

static hr_status add_subgraph(partition *state, uint32_t first, uint32_t last,
                              uint32_t step_count) {
    if (step_count < 2) return HR_OK;
    hr_subgraph *subgraph = malloc(sizeof *subgraph);
    if (!subgraph) return HR_NO_HOST_MEMORY();
    *subgraph = (hr_subgraph){.next = state->program->subgraphs,
                              .program = state->program,
                              .last = last,
                              .steps = HR_NEW_ARRAY(hr_step, step_count),
                              .step_list = HR_NEW_ARRAY(const hr_step *, step_count),
                              .changed = HR_NEW_ARRAY(uint32_t, step_count)};
    state->program->subgraphs = subgraph;
    if (!subgraph->steps || !subgraph->step_list || !subgraph->changed) return HR_NO_HOST_MEMORY();
    HR_TRY(add_steps(state, subgraph, first));
    return create_native(subgraph);
}

static hr_status split(partition *state) {
    hr_program *program = state->program;
    bool keeps_lanes = would_lose_overlap(state);
    uint32_t first = 1, step_count = 0;
    HR_POSITIONS_EACH (position, state->sequence) {
        const char *reason = why_left_out(state, position);
        step_count += !reason && program->commands[position].has_work;
        if (!reason) continue;
        if (!program->split_by.text) {
            program->split_by = (hr_run_cause){reason, hr_node_in(state->sequence, position)};
        }
        if (keeps_lanes) return HR_OK;
        HR_TRY(add_subgraph(state, first, position - 1, step_count));
        first = position + 1;
        step_count = 0;
    }
    return add_subgraph(state, first, state->sequence->count, step_count);
}

static hr_status try_to_split(partition *state, bool allows_native_calls) {
    state->allows_native_calls = allows_native_calls;
    hr_status status = split(state);
    if (status != HR_OK) hr_subgraphs_free(state->program);
    return status;
}

hr_status hr_subgraphs_create(hr_program *program, const char *skip) {
    const hr_compiled *compiled = &program->instance->compiled;
    hr_subgraphs_free(program);
    if (hr_device_can(program->instance->definition->device, HR_CAN_RUN_GRAPHS)) {
        partition state = {program,
                           &compiled->sequence,
                           &compiled->lanes,
                           skip,
                           false,
                           HR_NEW_ARRAY(uint32_t, (size_t)compiled->sequence.count + 1)};
        if (!state.latest_step) return HR_NO_HOST_MEMORY();
        hr_status status = try_to_split(&state, true);
        // The back end may be unable to put a native call in a graph.
        if (status == HR_ERROR_UNSUPPORTED) status = try_to_split(&state, false);
        free(state.latest_step);
        if (status == HR_ERROR_UNSUPPORTED) {
            program->split_by.text = "the driver has refused to make a graph of it";
        } else if (status != HR_OK) {
            return hr_explain(status, "capturing it");
        }
    } else {
        program->split_by.text = "the device has no graphs of its own";
    }
    program->instantiated_with = skip;
    return HR_OK;
}

void hr_subgraphs_free(hr_program *program) {
    program->instantiated_with = NULL;
    program->has_other_steps = false;
    program->split_by = (hr_run_cause){0};
    for (hr_subgraph *subgraph; (subgraph = program->subgraphs); free(subgraph)) {
        program->subgraphs = subgraph->next;
        retire_native(subgraph);
        clear_changes(subgraph);
        for (uint32_t i = 0; i < subgraph->step_count; i++) {
            entry_of_step(&subgraph->steps[i])->subgraph = NULL;
            free((void *)subgraph->steps[i].after);
        }
        free(subgraph->steps);
        free((void *)subgraph->step_list);
        free(subgraph->changed);
    }
}

// The public calls that run a graph. A launch brings each stage up to date, and refuses all that it
// can before anything is queued.
#include "base/text.h"
#include "graph/bindings.h"
#include "graph/block.h"
#include "graph/capture.h"
#include "graph/footprint.h"
#include "graph/graph.h"
#include "graph/issue.h"
#include "graph/subgraph.h"
#include "launch/table.h"
#include "memory/room.h"
#include "observe/checker.h"
#include "observe/observer.h"

static bool uses_subgraphs(hr_graph_dispatch dispatch) {
    return dispatch == HR_DISPATCH_CAPTURE || dispatch == HR_DISPATCH_REPLAY;
}

static bool uses_plan(const hr_graph *graph, hr_graph_dispatch dispatch) {
    const hr_definition *definition = &graph->definition;
    return dispatch != HR_DISPATCH_NODES || hr_graph_memory_now(graph) == HR_MEMORY_PLANNED ||
           graph->options[HR_GRAPH_BUDGET] != HR_GRAPH_NO_BUDGET ||
           graph->pool_budget != HR_NO_BUDGET || definition->has_donations ||
           definition->has_planned_output || definition->has_staged;
}

// ---- Queuing one run ----

// Leaves the run's program instantiated only if it is to be replayed.
static hr_status update_subgraphs(hr_run *run, hr_graph_dispatch dispatch) {
    hr_program *program = run->program;
    if (program == run->instance->programs.plain) return HR_OK;
    if (dispatch == HR_DISPATCH_CAPTURE && !program->has_run) return HR_OK;
    const char *skip = hr_setting_text(HR_SETTING_CAPTURE_SKIP);
    if (HR_LIKELY(program->instantiated_with == skip)) return HR_OK;
    HR_TRY(hr_subgraphs_create(program, skip));
    run->graph->stats.captures++;
    return HR_OK;
}

static hr_status issue_reserved(hr_run *run, hr_graph_dispatch dispatch) {
    hr_reservation reservation;
    HR_TRY(hr_run_reserve(run, &reservation));
    run->reservation = &reservation;
    run->has_begun = true;
    hr_status status = hr_run_issue(run, dispatch);
    run->reservation = NULL;
    hr_reservation_end(&reservation, status == HR_OK);
    return status;
}

// Nothing is reserved, since the nodes only run when the capturing graph does.
static hr_status issue_into_capture(hr_run *run) {
    HR_EXTERNALS_EACH (tensor, &run->graph->definition) {
        if (tensor->has_fixed_address)
            HR_TRY(hr_capture_fix_address(run->stream, tensor->bound.buffer));
    }
    run->cause.text = "it was launched into a capture";
    return hr_run_in_order(run);
}

static hr_status follow_earlier(hr_stream *stream, hr_point point) {
    return point.stream ? hr_stream_follow(stream, point, false) : HR_OK;
}

// The caller holds the block's lock.
static hr_status run_planned(hr_run *run, hr_graph_dispatch dispatch) {
    hr_graph *graph = run->graph;
    hr_status status = hr_run_place(run);
    if (HR_UNLIKELY(status != HR_OK)) {
        if (run->lacks_memory) hr_shared_block_clear(graph->block); // for a smaller one
        return status;
    }
    graph->ran_planned = true;
    HR_TRY(hr_program_update(run->program)); // again, if that moved any tensor
    if (graph->definition.has_planned_output) HR_TRY(hr_run_keep_planned_outputs(run));
    HR_TRY(update_subgraphs(run, dispatch));
    HR_TRY(follow_earlier(run->stream, graph->block->last));
    HR_TRY(follow_earlier(run->stream, graph->last)); // in case it has changed blocks
    hr_points *unjoined = &graph->block->unjoined;
    for (size_t i = 0; i < unjoined->count; i++) {
        HR_TRY(follow_earlier(run->stream, unjoined->items[i]));
    }
    unjoined->count = 0;
    status = issue_reserved(run, dispatch);
    run->instance->last = graph->last = graph->block->last = hr_stream_latest(run->stream);
    graph->stats.replays += status == HR_OK && run->is_replay;
    return status;
}

static hr_status run_unplanned(hr_run *run, hr_graph_dispatch dispatch) {
    hr_graph *graph = run->graph;
    graph->ran_planned = false;
    HR_EXTERNALS_EACH (tensor, &graph->definition) hr_tensor_release_owned(tensor);
    // Sharing it takes this graph's lock, so a sole owner needs no other.
    if (!uses_plan(graph, dispatch) && graph->block->references == 1) {
        hr_shared_block_clear(graph->block);
    }
    if (hr_stream_is_captured(run->stream)) return issue_into_capture(run);
    HR_TRY(issue_reserved(run, dispatch));
    return hr_run_note_outputs(run);
}

// A prerequisite is dropped once it has ended, but not before a run has inherited any failure of
// it. Under the checker it is kept, so that the order which that sees does not depend on timing.
static hr_status follow_prerequisites(hr_graph *graph, hr_stream *stream) {
    hr_points *points = &graph->prerequisites;
    bool is_captured = hr_stream_is_captured(stream);
    for (size_t i = points->count; i-- > 0;) {
        if (graph->has_followed_prerequisites && !hr_is_checked() &&
            hr_point_poll(points->items[i])) {
            points->items[i] = points->items[--points->count];
        } else if (is_captured) {
            HR_TRY(
                hr_stream_follow_sync_point(stream, &(hr_sync_point){.point = points->items[i]}));
        } else {
            HR_TRY(hr_stream_follow(stream, points->items[i], true));
        }
    }
    graph->has_followed_prerequisites |= !is_captured;
    return HR_OK;
}

static hr_status run_validated(hr_run *run, hr_graph_dispatch dispatch) {
    hr_graph *graph = run->graph;
    HR_TRY(follow_prerequisites(graph, run->stream));
    if (!run->is_planned) return run_unplanned(run, dispatch);
    HR_TRY(HR_LAUNCH_LOCK(graph->block));
    atomic_store_explicit(&graph->block->launch_stream, run->stream, memory_order_release);
    hr_status status = run_planned(run, dispatch);
    atomic_store_explicit(&graph->block->launch_stream, NULL, memory_order_relaxed);
    hr_mutex_unlock(&graph->block->lock);
    return status;
}

// ---- A pool's room as a budget ----

// What the outputs have yet to take from the pool.
static uint64_t output_bytes(const hr_graph *graph) {
    uint64_t bytes = 0;
    HR_EXTERNALS_EACH (tensor, &graph->definition) {
        if (hr_tensor_is_bound(tensor) || tensor->is_planned_output || tensor->owned.buffer.id)
            continue;
        if (tensor->kind == HR_TENSOR_OUTPUT)
            bytes += hr_padded_by(tensor->size, graph->device->properties.padding);
    }
    return bytes;
}

// An unplanned run that lacks memory would fail midway, so each is judged beforehand.
static hr_status check_room(hr_run *run) {
    const hr_instance *instance = run->instance;
    if (!instance->largest_peak) return HR_OK;
    hr_pool *pool;
    HR_TRY(hr_graph_get_pool(run->graph, &pool));
    HR_EXTERNALS_EACH (tensor, &run->graph->definition) hr_tensor_release_owned(tensor);
    if (hr_pool_has_room(pool, instance->largest_peak + output_bytes(run->graph))) return HR_OK;
    uint64_t present;
    HR_TRY(hr_sequence_find_peak(&instance->compiled.sequence, true, &present, &(uint32_t){0}));
    run->lacks_memory = !hr_pool_has_room(pool, present);
    return run->lacks_memory ? HR_ERROR_OUT_OF_MEMORY : HR_OK;
}

// After a run has lacked memory: lowers the pool's budget, unless no plan could be smaller.
static bool lower_budget(const hr_run *run) {
    enum { STEP_PARTS = 8 }; // a pool that had the room on paper needs a margin, for its pages
    hr_graph *graph = run->graph;
    const hr_instance *instance = run->instance;
    uint64_t size = instance->compiled.placement.size, most = INT64_MAX;
    if (run->is_planned) {
        if (!size || (!instance->options.may_offload && instance->compiled.lanes.used == 1))
            return false;
        most = size - 1 - (graph->pool_budget == HR_NO_BUDGET ? 0 : size / STEP_PARTS);
    }
    hr_pool *pool;
    if (hr_graph_get_pool(graph, &pool) != HR_OK) return false;
    uint64_t beside_block = output_bytes(graph) + hr_padded(pool->space->padding);
    graph->pool_budget = hr_min(hr_subtract_or_zero(hr_pool_room(pool), beside_block), most);
    return true;
}

// Calls `attempt` until it does not lack memory. A budget that has not helped is not kept.
HR_INLINE hr_status within_pool(hr_run model, hr_status (*attempt)(hr_run *run)) {
    hr_graph *graph = model.graph;
    for (uint64_t budget = graph->pool_budget;;) {
        hr_run run = model;
        hr_status status = attempt(&run);
        if (HR_LIKELY(status == HR_OK)) return HR_OK;
        if (run.lacks_memory && lower_budget(&run)) continue;
        if (graph->pool_budget != budget && !run.instance) {
            (void)hr_explain(status, "its pool has too little room, in whole pages");
        }
        graph->pool_budget = budget;
        return status;
    }
}

// ---- The public calls ----

static hr_status find_instance(hr_run *run) {
    hr_graph *graph = run->graph;
    hr_instance *known = hr_graph_find_instance(graph, run->is_planned);
    if (!known || known->assumes_no_aliases) {
        uint64_t edited_at = graph->definition.edited_at;
        HR_TRY(hr_bindings_find_aliases(&graph->definition));
        if (graph->definition.edited_at != edited_at) known = NULL;
    }
    run->instance = known;
    return HR_LIKELY(known) ? HR_OK : hr_graph_get_instance(graph, run->is_planned, &run->instance);
}

static hr_status try_to_launch(hr_run *run) {
    hr_graph *graph = run->graph;
    hr_definition *definition = &graph->definition;
    hr_graph_dispatch dispatch = hr_graph_dispatch_now(graph);
    HR_TRY(hr_bindings_list(definition));
    HR_TRY(hr_bindings_check(definition));
    // A capture takes the nodes one by one, and plans their temps along with its own.
    bool is_captured = hr_stream_is_captured(run->stream);
    if (HR_UNLIKELY(is_captured) && graph->options[HR_GRAPH_BUDGET] != HR_GRAPH_NO_BUDGET) {
        return HR_ERROR(HR_ERROR_STATE,
                        "a capture would not keep its budget: set that on the capturing graph");
    }
    run->is_planned = uses_plan(graph, dispatch) && !is_captured;
    run->is_blocking = hr_setting_number(HR_SETTING_LAUNCH_BLOCKING);
    run->is_tracked = !run->is_planned || hr_is_observed(HR_OBSERVED_COMMAND);
    HR_TRY(find_instance(run));
    size_t limit = uses_subgraphs(dispatch) ? hr_setting_number(HR_SETTING_CAPTURE_LIMIT) : 0;
    HR_TRY(hr_program_find(run->instance, limit, &run->program));
    HR_TRY(hr_program_update(run->program));
    if (!run->is_planned && !is_captured && graph->options[HR_GRAPH_MEMORY] == HR_MEMORY_UNSET) {
        HR_TRY(check_room(run));
    }

    atomic_store_explicit(&graph->launch_stream, run->stream, memory_order_release);
    hr_status status = run_validated(run, dispatch);
    atomic_store_explicit(&graph->launch_stream, NULL, memory_order_relaxed);
    // A run that was cut short may have overwritten its donated inputs too.
    if (HR_UNLIKELY(definition->has_donations) && (status == HR_OK || run->has_begun)) {
        HR_EXTERNALS_EACH (tensor, definition) {
            if (tensor->is_donated) (void)hr_tensor_bind(definition, tensor, (hr_span){0});
        }
    }
    if (HR_UNLIKELY(status != HR_OK)) {
        HR_TENSORS_EACH (tensor, definition) hr_tensor_release_owned(tensor);
        return status;
    }
    run->program->has_run = true;
    graph->latest_cause = run->cause;
    graph->stats.runs++;
    return HR_OK;
}

static hr_status hold_bindings(hr_definition *definition, hr_holds *holds) {
    HR_TRY(hr_bindings_list(definition));
    HR_EXTERNALS_EACH (tensor, definition) {
        const hr_buffer_impl *impl = hr_buffer_impl_of(tensor->bound.buffer);
        if (HR_UNLIKELY(impl && (impl->is_resizable || impl->is_read_only)))
            HR_TRY(hr_hold_with_members(holds, tensor->bound.buffer));
    }
    return HR_OK;
}

static hr_status launch(hr_graph *graph, hr_stream *stream, bool is_on_caller) {
    HR_TRY(hr_stream_resolve(&stream, graph->device));
    hr_holds holds = {0};
    hr_status status = hold_bindings(&graph->definition, &holds);
    if (HR_LIKELY(status == HR_OK)) {
        status = within_pool((hr_run){graph, .stream = stream, .is_on_caller = is_on_caller},
                             try_to_launch);
    }
    if (HR_UNLIKELY(holds.items)) hr_holds_release(&holds);
    return status;
}

hr_status hr_graph_launch(hr_graph *graph, hr_stream *stream) {
    HR_GRAPH_CALL(graph, launch(graph, stream, false));
}

static hr_status launch_on_caller(hr_graph *graph, hr_stream *stream) {
    if (!hr_device_can(graph->device, HR_CAN_RUN_ON_CALLER)) return launch(graph, stream, false);
    hr_stream *outside = hr_stream_borrow(stream);
    hr_status status = launch(graph, stream, true);
    hr_stream_give_back(stream, outside);
    return status;
}

hr_status hr_graph_run(hr_graph *graph, hr_stream *stream) {
    HR_REQUIRE(graph);
    HR_TRY(hr_explain(hr_stream_resolve(&stream, graph->device), "graph '%s'", graph->name));
    HR_TRY(hr_stream_synchronize(stream, HR_FOREVER)); // an earlier failure is not ours to clear
    HR_TRY(hr_graph_enter(graph));
    hr_status status = hr_graph_leave(graph, launch_on_caller(graph, stream));
    if (status == HR_OK) status = hr_stream_synchronize(stream, HR_FOREVER);
    if (HR_UNLIKELY(status == HR_ERROR_EXECUTION)) HR_TRY(hr_stream_clear_error(stream));
    return status;
}

static hr_status try_to_prepare(hr_run *run) {
    hr_graph *graph = run->graph;
    HR_TRY(hr_bindings_list(&graph->definition));
    run->is_planned = uses_plan(graph, hr_graph_dispatch_now(graph));
    HR_TRY(hr_graph_get_instance(graph, run->is_planned, &run->instance));
    if (!run->is_planned) return HR_OK;
    HR_TRY(HR_LAUNCH_LOCK(graph->block));
    hr_status status = hr_run_reserve_blocks(run);
    hr_mutex_unlock(&graph->block->lock);
    return status;
}

static hr_status prepare(hr_graph *graph, hr_stream *stream) {
    HR_TRY(hr_stream_resolve(&stream, graph->device));
    return within_pool((hr_run){graph, .stream = stream}, try_to_prepare);
}

hr_status hr_graph_prepare(hr_graph *graph, hr_stream *stream) {
    HR_GRAPH_CALL(graph, prepare(graph, stream));
}

static hr_status explain_run(const hr_graph *graph, char *text, size_t size) {
    hr_run_cause cause = graph->latest_cause;
    *text = '\0';
    if (cause.node) {
        hr_append(text, size, "node %" PRIu32 " (%s) ", cause.node->id, HR_NAME(cause.node->name));
    }
    if (cause.text) hr_append(text, size, "%s", cause.text);
    return HR_OK;
}

hr_status hr_graph_explain_run(hr_graph *graph, char *out_text, size_t size) {
    HR_REQUIRE(out_text);
    if (size == 0) return HR_ERROR(HR_ERROR_INVALID, "%s: there is no room for the text", __func__);
    HR_GRAPH_CALL(graph, explain_run(graph, out_text, size));
}

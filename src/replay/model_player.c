// The program's side of a model: its allocations, and the frees that other streams' work delays.
#include "replay/model_player.h"

#include "memory/pool.h"
#include "replay/model_mindspore.h"
#include "replay/model_pytorch.h"
#include "stream/clock.h"
#include "trace/trace.h"

// More blocks than any model's allocation makes before it reserves spares itself.
enum { SPARE_BLOCKS = 4 };

// A segment that was there when recording began, by address.
typedef struct initial_segment {
    hr_tree_node node;
    hr_model_block *rest; // past the blocks that have been put in it; NULL if there is none
    bool is_large;
} initial_segment;

typedef struct model_player {
    hr_player player;
    const hr_trace *trace;
    hr_pool_model model;
    hr_model_block **blocks; // by slot; NULL if it has none, or no longer
    uint64_t requested;      // in the blocks that the program holds
    uint64_t peak_allocated;
    uint64_t padding;    // added to each request
    hr_clock *clocks;    // for each stream, by the trace's numbers; NULL if it has no waits
    uint64_t *completed; // likewise

    bool is_as_recorded;
    initial_segment *segments; // by event
    hr_tree_node *segment_tree;
} model_player;

static model_player *self_of(hr_player *player) { return (model_player *)player; }

static hr_status check_host(const model_player *self) {
    return self->model.lacks_host_memory ? HR_NO_HOST_MEMORY() : HR_OK;
}

// ---- Restoring PyTorch's recorded state ----

static hr_status add_recorded_segment(model_player *self, size_t index) {
    const hr_trace_event *event = &self->trace->events[index];
    const hr_trace_range *range = &self->trace->ranges[event->subject];
    hr_pool_model *model = &self->model;
    if (range->size == 0 || range->size > hr_model_room(model) ||
        range->size > UINT64_MAX - range->address)
        return HR_OK;
    model->recorded_address = range->address;
    if (index >= self->trace->initial_event_count) return HR_OK; // for the model to ask for

    hr_free_list *lists = hr_model_free_lists(model, range->pool, event->stream);
    if (!lists || !hr_model_reserve_spares(model, 1)) return check_host(self);
    initial_segment *segment = &self->segments[index];
    segment->is_large = range->flags & HR_TRACE_LARGE || (!(range->flags & HR_TRACE_SMALL) &&
                                                          range->size > HR_PYTORCH_SMALL_SEGMENT);
    segment->rest =
        hr_model_add_segment(model, &lists[segment->is_large], range->size, HR_MODEL_IDLE);
    segment->node.minor = range->address;
    hr_tree_insert(&self->segment_tree, &segment->node);
    return HR_OK;
}

// NULL if no recorded segment has room for the block at its address.
static hr_model_block *place_as_recorded(model_player *self, size_t slot, uint64_t size) {
    const hr_trace *trace = self->trace;
    const hr_trace_block *traced = &trace->blocks[slot];
    initial_segment *segment =
        (initial_segment *)hr_tree_at_most(self->segment_tree, traced->address);
    hr_model_block *block = segment ? segment->rest : NULL;
    if (!block || traced->address < block->address) return NULL;
    hr_address end = hr_model_block_end(block);
    if (slot + 1 < trace->block_count && traced[1].allocated < trace->initial_event_count) {
        end = hr_min(end, traced[1].address);
    }
    uint64_t room = hr_subtract_or_zero(end, traced->address);
    size = hr_max(size, traced->size + traced->padding);
    if (size > room) return NULL;
    if (room - size < hr_pytorch_least_remainder(segment->is_large)) size = room;
    if (traced->address > block->address)
        block = hr_model_split(&self->model, block, traced->address);
    hr_model_use_front(&self->model, block, size, 1);
    segment->rest = block->after;
    return block;
}

// ---- Playing ----

static hr_status allocate(hr_player *player, const hr_trace_block *traced, size_t slot,
                          hr_address *out_address) {
    model_player *self = self_of(player);
    hr_pool_model *model = &self->model;
    *out_address = 0;
    if (traced->size > HR_MAX_SIZE) return HR_DOES_NOT_FIT;
    if (traced->size == 0 && !model->rules->empty_takes_room) return HR_OK;
    uint64_t size = traced->size +
                    (traced->flags & HR_TRACE_PRIVATE && !self->is_as_recorded ? 0 : self->padding);
    hr_model_request request = {.size = hr_round_up(hr_max(size, 1), HR_MODEL_UNIT),
                                .lists = hr_model_free_lists(model, traced->pool, traced->stream),
                                .is_persistent = traced->flags & HR_BUFFER_PERSISTENT};
    if (!request.lists || !hr_model_reserve_spares(model, SPARE_BLOCKS)) return check_host(self);
    hr_model_block *block = NULL;
    if (self->segment_tree && slot < self->trace->block_count &&
        traced->allocated < self->trace->initial_event_count) {
        block = place_as_recorded(self, slot, request.size);
    }
    if (!block) {
        self->segment_tree = NULL; // the model may take the blocks that it points at
        block = model->rules->allocate(model, &request);
    }
    model->recorded_address = 0;
    HR_TRY(check_host(self));
    if (!block) return HR_DOES_NOT_FIT;
    self->blocks[slot] = block;
    self->peak_allocated = hr_max(self->peak_allocated, model->allocated);
    self->requested += traced->size;
    *out_address = block->address;
    return HR_OK;
}

static void forget_request(model_player *self, size_t slot) {
    const hr_trace *trace = self->trace;
    if (!hr_model_block_is(self->blocks[slot], HR_MODEL_LIVE)) return;
    self->requested -= slot < trace->block_count ? trace->blocks[slot].size
                                                 : trace->ranges[slot - trace->block_count].size;
}

static hr_status release(hr_player *player, size_t slot) {
    model_player *self = self_of(player);
    self->segment_tree = NULL;
    forget_request(self, slot);
    hr_model_free(&self->model, &self->blocks[slot]);
    return HR_OK;
}

// A use holds a block unless the block's own stream is known to follow it. That is when a PyTorch
// program needs record_stream, and when MindSpore keeps an event.
static void note_use(model_player *self, const hr_trace_event *event) {
    hr_model_block *block = self->blocks[event->subject];
    if (!block || block->list->stream == event->stream) return;
    uint64_t passed = hr_max(self->completed[event->stream],
                             hr_clock_at(&self->clocks[block->list->stream], event->stream));
    if (event->value > passed) hr_model_hold(&self->model, block, event->stream, event->value);
}

static hr_status play_work(model_player *self, const hr_trace_event *event) {
    hr_pool_model *model = &self->model;
    if (event->kind == HR_TRACE_USE) note_use(self, event);
    if (event->kind == HR_TRACE_HOST_WAIT || event->kind == HR_TRACE_COMPLETED) {
        self->completed[event->stream] = hr_max(self->completed[event->stream], event->value);
        hr_model_end_holds(model, event->stream, event->value, HR_ANY_STREAM);
    }
    if (event->kind != HR_TRACE_WAIT) return HR_OK;
    if (model->rules->waits_end_holds) {
        hr_model_end_holds(model, event->subject, event->value, event->stream);
    }
    return hr_clock_raise(&self->clocks[event->stream], event->subject, event->value);
}

static hr_status play(hr_player *player, size_t index) {
    model_player *self = self_of(player);
    const hr_trace_event *event = &self->trace->events[index];
    if (event->kind == HR_TRACE_FREE_REQUESTED && self->blocks[event->subject]) {
        forget_request(self, event->subject);
        hr_model_defer(&self->model, &self->blocks[event->subject]);
    } else if (event->kind == HR_TRACE_SEGMENT_ALLOCATE && self->is_as_recorded) {
        HR_TRY(add_recorded_segment(self, index));
    } else if (event->kind == HR_TRACE_TRIM ||
               (event->kind == HR_TRACE_SEGMENT_FREE && self->is_as_recorded)) {
        self->segment_tree = NULL;
        self->model.rules->empty_cache(&self->model);
    } else if (self->clocks) {
        HR_TRY(play_work(self, event));
    }
    return check_host(self);
}

// ---- Figures ----

static uint64_t reserved(hr_player *player) { return self_of(player)->model.reserved; }

static hr_status get_result(hr_player *player, hr_replay_result *result) {
    model_player *self = self_of(player);
    hr_pool_model *model = &self->model;
    result->peak_allocated_bytes = self->peak_allocated;
    result->peak_reserved_bytes = model->peak_reserved;
    result->driver_calls = model->driver_calls;
    result->page_operations = model->page_operations;
    result->retries = model->retries;
    result->host_waits = model->host_waits;
    if (result->fits) return HR_OK;
    result->at_failure = (hr_memory_usage){
        .requested = self->requested,
        .allocated = model->allocated,
        .pending = model->pending,
        .idle = model->reserved - model->allocated - model->pending,
        .reserved = model->reserved,
    };
    result->largest_idle_bytes = hr_model_largest_idle(model);
    return HR_OK;
}

// ---- Setting up ----

static void destroy(hr_player *player) {
    model_player *self = self_of(player);
    hr_model_close(&self->model);
    for (size_t i = 0; self->clocks && i < self->trace->stream_count; i++) {
        hr_clock_free(&self->clocks[i]);
    }
    free(self->clocks);
    free(self->completed);
    free(self->segments);
    free((void *)self->blocks);
    free(self);
}

hr_status hr_model_player_create(const hr_trace *trace, const hr_replay_options *options,
                                 hr_player **out_player) {
    static const hr_model_rules *const rules[] = {
        [HR_REPLAY_PYTORCH] = &hr_pytorch_rules,
        [HR_REPLAY_PYTORCH_EXPANDABLE] = &hr_pytorch_expandable_rules,
        [HR_REPLAY_MINDSPORE] = &hr_mindspore_rules,
        [HR_REPLAY_MINDSPORE_VMM] = &hr_mindspore_vmm_rules,
    };
    model_player *self = malloc(sizeof *self);
    if (!self) return HR_NO_HOST_MEMORY();
    *self = (model_player){.player = {allocate, release, play, reserved, get_result, destroy},
                           .trace = trace,
                           .is_as_recorded = options->flags & HR_REPLAY_AS_RECORDED};
    *out_player = &self->player;
    uint64_t limit = options->limit ? hr_min(options->limit, HR_MAX_SIZE) : HR_MAX_SIZE;
    HR_TRY(hr_model_open(&self->model, rules[options->allocator], limit,
                         hr_trace_has_waits(trace) ? trace->stream_count : 0));
    self->padding = hr_trace_padding(trace);
    self->model.sorts_by_age = options->flags & HR_REPLAY_OLDEST_FIRST;
    self->blocks = HR_NEW_ARRAY(hr_model_block *, hr_trace_slot_count(trace));
    self->segments =
        HR_NEW_ARRAY(initial_segment, self->is_as_recorded ? trace->initial_event_count : 0);
    if (!self->blocks || !self->segments) return HR_NO_HOST_MEMORY();
    if (!hr_trace_has_waits(trace)) return HR_OK;
    self->clocks = HR_NEW_ARRAY(hr_clock, trace->stream_count);
    self->completed = HR_NEW_ARRAY(uint64_t, trace->stream_count);
    return self->clocks && self->completed ? HR_OK : HR_NO_HOST_MEMORY();
}

// The loop that feeds a trace's events to a player.
#include "replay/replay.h"

#include "base/thread.h"

enum { EVENTS_PER_REPORT = 1 << 13 };

const char *hr_replay_allocator_name(hr_replay_allocator allocator) {
    static const char *const names[] = {"headrace", "pytorch", "pytorch-expandable", "mindspore",
                                        "mindspore-vmm"};
    return (size_t)allocator < HR_COUNT_OF(names) ? names[allocator] : NULL;
}

hr_status hr_replay_read_options(const hr_replay_options *theirs, hr_replay_options *out_options) {
    hr_replay_options *options = out_options;
    *options = (hr_replay_options){.struct_size = sizeof *options};
    if (theirs) HR_TRY(hr_struct_read(options, sizeof *options, theirs, "hr_replay_options"));
    options->struct_size = sizeof *options;
    if (!hr_replay_allocator_name(options->allocator)) {
        return HR_ERROR(HR_ERROR_INVALID, "%d is not an allocator", (int)options->allocator);
    }
    unsigned known = HR_REPLAY_REFUSED_TOO | HR_REPLAY_AS_RECORDED | HR_REPLAY_OLDEST_FIRST;
    if (options->flags & ~known) {
        return HR_ERROR(HR_ERROR_INVALID, "unknown replay flags: %#x", options->flags);
    }
    if (options->pool && (options->allocator != HR_REPLAY_HEADRACE || options->limit)) {
        return HR_ERROR(HR_ERROR_INVALID,
                        "a replay on a real pool takes no model, and no limit but the pool's own");
    }
    if (options->flags & HR_REPLAY_AS_RECORDED &&
        (options->allocator != HR_REPLAY_PYTORCH || options->limit)) {
        return HR_ERROR(HR_ERROR_INVALID,
                        "only the pytorch model replays as recorded, and with no limit");
    }
    return HR_OK;
}

typedef struct replay {
    const hr_trace *trace;
    hr_replay_options options;
    hr_player *player;
    size_t refusal; // the event to ask again for, or SIZE_MAX
    uint64_t live;
    hr_replay_result result;
} replay;

static hr_status allocate(replay *self, const hr_trace_block *block, size_t slot,
                          hr_address *out_address) {
    hr_status status = self->player->allocate(self->player, block, slot, out_address);
    if (status == HR_DOES_NOT_FIT) self->result.failed_size = block->size;
    HR_TRY(status);
    self->live += block->size;
    self->result.peak_live_bytes = hr_max(self->result.peak_live_bytes, self->live);
    return HR_OK;
}

static hr_status release(replay *self, const hr_trace_block *block, size_t slot) {
    self->live -= block->size;
    return self->player->release(self->player, slot);
}

static hr_status ask_again(replay *self, const hr_trace_event *event) {
    const hr_trace_range *range = &self->trace->ranges[event->subject];
    hr_trace_block block = {
        .size = range->size, .stream = event->stream, .pool = range->pool, .flags = range->flags};
    hr_address unused;
    HR_TRY(allocate(self, &block, self->trace->block_count, &unused));
    return release(self, &block, self->trace->block_count);
}

static hr_status play(replay *self, size_t index) {
    const hr_trace *trace = self->trace;
    const hr_trace_event *event = &trace->events[index];
    if (event->kind == HR_TRACE_FREE) {
        return release(self, &trace->blocks[event->subject], event->subject);
    }
    if (index == self->refusal) return ask_again(self, event);
    if (event->kind != HR_TRACE_ALLOCATE) return self->player->play(self->player, index);

    const hr_trace_block *block = &trace->blocks[event->subject];
    hr_address address;
    HR_TRY(allocate(self, block, event->subject, &address));
    if (self->options.addresses) self->options.addresses[event->subject] = address;
    self->result.matching_addresses += address == block->address &&
                                       index >= trace->initial_event_count &&
                                       trace->features & HR_TRACE_HAS_ADDRESSES;
    return HR_OK;
}

// Observers hear what the caller's function does.
static hr_status report(const replay *self, size_t index, bool was_unobserved) {
    bool is_unobserved = hr_this_thread.is_unobserved;
    hr_this_thread.is_unobserved = was_unobserved;
    bool goes_on = self->options.progress(self->options.user,
                                          (double)index / (double)self->trace->event_count);
    hr_this_thread.is_unobserved = is_unobserved;
    return goes_on ? HR_OK : HR_ERROR(HR_ERROR_INTERRUPTED, "the replay was interrupted");
}

static hr_status play_all(replay *self, bool was_unobserved) {
    hr_status status = HR_OK;
    for (size_t i = 0; i < self->trace->event_count && status == HR_OK; i++) {
        if (i % EVENTS_PER_REPORT == 0 && self->options.progress) {
            HR_TRY(report(self, i, was_unobserved));
        }
        status = play(self, i);
        if (status == HR_DOES_NOT_FIT) self->result.failed_event = i;
        if (status == HR_OK && self->options.reserved) {
            self->options.reserved[i] = self->player->reserved(self->player);
        }
    }
    if (status != HR_DOES_NOT_FIT) HR_TRY(status);
    self->result.fits = status == HR_OK;
    return self->player->conclude(self->player, &self->result);
}

static size_t last_refusal(const hr_trace *trace) {
    size_t index = trace->out_of_memory_count ? trace->event_count : 0;
    while (index-- > 0 && trace->events[index].kind != HR_TRACE_OUT_OF_MEMORY) continue;
    return index;
}

hr_status hr_replay(const hr_trace *trace, const hr_replay_options *options,
                    hr_replay_result *result) {
    HR_REQUIRE(trace);
    HR_REQUIRE(result);
    replay self = {.trace = trace};
    HR_TRY(hr_replay_read_options(options, &self.options));
    if (hr_trace_has_waits(trace) && trace->stream_count > HR_MOST_WAITING_STREAMS) {
        return HR_ERROR(HR_ERROR_UNSUPPORTED,
                        "the trace has %zu streams, and the waits of at most %d can be replayed",
                        trace->stream_count, HR_MOST_WAITING_STREAMS);
    }
    self.refusal = self.options.flags & HR_REPLAY_REFUSED_TOO ? last_refusal(trace) : SIZE_MAX;
    bool was_unobserved = hr_this_thread.is_unobserved;
    hr_this_thread.is_unobserved |= !self.options.pool;
    hr_status status = self.options.allocator == HR_REPLAY_HEADRACE
                           ? hr_pool_player_create(trace, &self.options, &self.player)
                           : hr_model_player_create(trace, &self.options, &self.player);
    if (status == HR_OK) status = play_all(&self, was_unobserved);
    if (self.player) self.player->destroy(self.player);
    hr_this_thread.is_unobserved = was_unobserved;
    HR_TRY(status);
    return hr_struct_write(result, &self.result, sizeof self.result, "hr_replay_result");
}

// Searching for the least memory in which a trace fits. Limits are counted in steps here.
#include "memory/pool.h"
#include "replay/replay.h"

#define DEFAULT_EFFORT 10000000

// What starting a replay costs, in events.
enum { EVENTS_PER_START = 256 };

typedef struct search {
    const hr_trace *trace;
    hr_replay_options options; // of each replay
    bool (*progress)(void *user, double fraction);
    void *user;
    uint64_t replays, expected_replays;
    hr_replay_result result; // of the latest
} search;

static bool report(void *user, double fraction) {
    const search *self = user;
    double expected = (double)hr_max(self->expected_replays, self->replays + 1);
    return self->progress(self->user, ((double)self->replays + fraction) / expected);
}

static hr_status try_limit(search *self, uint64_t steps) {
    self->options.limit = steps * HR_REPLAY_LIMIT_STEP;
    self->result.struct_size = sizeof self->result;
    HR_TRY(hr_replay(self->trace, &self->options, &self->result));
    self->replays++;
    return HR_OK;
}

// Lowers `*fitting` to an edge above `failing`.
static hr_status halve(search *self, uint64_t failing, uint64_t *fitting) {
    while (*fitting - failing > 1) {
        uint64_t middle = failing + (*fitting - failing) / 2;
        HR_TRY(try_limit(self, middle));
        *(self->result.fits ? fitting : &failing) = middle;
    }
    return HR_OK;
}

// No allocator can hold less than the program does. Our pool also keeps the blocks that the
// program has let go of until their FREE, but a model may wait for those.
static uint64_t least_bytes(const hr_trace *trace, hr_replay_allocator allocator) {
    if (allocator == HR_REPLAY_HEADRACE) return trace->peak_live_bytes;
    uint64_t held = 0, peak = 0;
    for (size_t i = 0; i < trace->event_count; i++) {
        const hr_trace_event *event = &trace->events[i];
        if (event->kind > HR_TRACE_FREE_REQUESTED) continue;
        const hr_trace_block *block = &trace->blocks[event->subject];
        if (event->kind == HR_TRACE_ALLOCATE) {
            peak = hr_max(peak, held += block->size);
        } else if (i == hr_min(block->requested, block->freed)) {
            held -= block->size;
        }
    }
    return peak;
}

// 0 if nothing fits.
static hr_status find_fitting(search *self, uint64_t *out_steps) {
    const uint64_t most = HR_MOST_SIZE / HR_REPLAY_LIMIT_STEP;
    *out_steps = 0;
    HR_TRY(try_limit(self, most));
    if (!self->result.fits) return HR_OK;
    uint64_t steps =
        hr_divide_up(hr_max(self->result.peak_reserved_bytes, 1), HR_REPLAY_LIMIT_STEP);
    for (; steps < most; steps *= 2) {
        HR_TRY(try_limit(self, steps));
        if (self->result.fits) break;
    }
    *out_steps = hr_min(steps, most);
    return HR_OK;
}

static hr_status find(search *self, uint64_t effort, hr_replay_limit *found) {
    enum { USUAL_HALVINGS = 12 };
    uint64_t samples = effort / (self->trace->event_count + EVENTS_PER_START), fitting;
    self->expected_replays = samples + USUAL_HALVINGS;
    HR_TRY(find_fitting(self, &fitting));
    if (!fitting) return HR_OK;
    uint64_t least = hr_max(least_bytes(self->trace, self->options.allocator), 1);
    uint64_t failing = (least - 1) / HR_REPLAY_LIMIT_STEP;
    HR_TRY(halve(self, failing, &fitting));

    uint64_t unknown = hr_subtract_or_zero(fitting - 1, failing + 1);
    uint64_t stride = unknown / (samples + 1) + 1;
    self->expected_replays = hr_min(self->expected_replays, self->replays + unknown / stride);
    for (; failing + stride < fitting - 1; failing += stride) {
        HR_TRY(try_limit(self, failing + stride));
        if (!self->result.fits) continue;
        fitting = failing + stride;
        HR_TRY(halve(self, failing, &fitting));
    }
    found->limit = fitting * HR_REPLAY_LIMIT_STEP;
    found->is_least = stride == 1;
    return HR_OK;
}

hr_status hr_replay_find_limit(const hr_trace *trace, const hr_replay_options *options,
                               uint64_t effort, hr_replay_limit *result) {
    HR_REQUIRE(trace);
    HR_REQUIRE(result);
    search self = {.trace = trace};
    hr_replay_options *own = &self.options;
    HR_TRY(hr_replay_read_options(options, own));
    if (own->limit || own->pool || own->addresses || own->reserved) {
        return HR_ERROR(HR_ERROR_INVALID, "a search for the limit takes no limit, pool or columns");
    }
    self.progress = own->progress;
    self.user = own->user;
    own->progress = own->progress ? report : NULL;
    own->user = &self;
    hr_replay_limit found = {0};
    HR_TRY(find(&self, effort ? effort : DEFAULT_EFFORT, &found));
    found.replays = self.replays;
    return hr_struct_write(result, &found, sizeof found, "hr_replay_limit");
}

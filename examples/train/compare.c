// The modes take turns in short rounds, so that whatever else the machine does slows them alike.
#include "compare.h"

#include <headrace/pool.h>
#include <stdlib.h>

// A round's launches fit in a stream's queue, so that queuing them never waits for the device.
enum { ROUND_STEPS = 5, MOST_ROUNDS = 40 };

typedef struct contender {
    trainer trainer;
    uint64_t first_allocations;
    int rounds;
    double step_seconds[MOST_ROUNDS], queue_seconds[MOST_ROUNDS]; // means, by round
} contender;

static hr_status start(contender *c, hr_module *module, const step *s, mode m) {
    trainer *t = &c->trainer;
    TRY(trainer_open(t, module, s, m, NULL));
    TRY(trainer_queue_batch(t));
    TRY(trainer_queue_step(t));
    TRY(hr_stream_synchronize(t->stream, HR_FOREVER));

    hr_memory_stats memory = {.struct_size = sizeof memory};
    TRY(hr_pool_get_stats(t->pool, &memory));
    c->first_allocations = memory.allocations;
    return hr_pool_reset_peaks(t->pool, HR_PEAK_ALL);
}

static hr_status run_round(contender *c, int64_t steps) {
    trainer *t = &c->trainer;
    const double round_start = seconds_now();
    double queuing = 0;
    for (int64_t i = 0; i < steps; i++) {
        TRY(trainer_queue_batch(t));
        const double step_start = seconds_now();
        TRY(trainer_queue_step(t));
        queuing += seconds_now() - step_start;
    }
    TRY(hr_stream_synchronize(t->stream, HR_FOREVER));
    c->step_seconds[c->rounds] = (seconds_now() - round_start) / (double)steps;
    c->queue_seconds[c->rounds++] = queuing / (double)steps;
    return HR_OK;
}

static int ascending(const void *left, const void *right) {
    const double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static double median(double *values, int count) {
    qsort(values, (size_t)count, sizeof *values, ascending);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

// FNV-1a.
static hr_status add_to_checksum(const trainer *t, hr_tensor tensor, uint64_t *checksum) {
    const size_t size = (size_t)t->step->tensors[tensor.id].bytes;
    unsigned char *bytes = malloc(size);
    if (!bytes) return hr_fail(HR_ERROR_OUT_OF_MEMORY, "no host memory for a checksum");
    const hr_status status = trainer_read(t, tensor, bytes);
    for (size_t i = 0; status == HR_OK && i < size; i++)
        *checksum = (*checksum ^ bytes[i]) * 0x100000001b3u;
    free(bytes);
    return status;
}

static hr_status summarize(contender *c, mode_figures *out_figures) {
    const trainer *t = &c->trainer;
    hr_memory_stats memory = {.struct_size = sizeof memory};
    TRY(hr_pool_get_stats(t->pool, &memory));
    *out_figures = (mode_figures){
        .step_seconds = median(c->step_seconds, c->rounds),
        .queue_seconds = median(c->queue_seconds, c->rounds),
        .allocations =
            (double)(memory.allocations - c->first_allocations) / (double)(t->steps_queued - 1),
        .peak_bytes = memory.peak.allocated,
        .checksum = 0xcbf29ce484222325u,
    };
    for (hr_tensor tensor = {0}; tensor.id < t->step->tensor_count; tensor.id++) {
        const hr_tensor_kind kind = t->step->tensors[tensor.id].kind;
        if (kind == HR_TENSOR_WEIGHT || kind == HR_TENSOR_OUTPUT)
            TRY(add_to_checksum(t, tensor, &out_figures->checksum));
    }
    return trainer_read(t, t->step->result, &out_figures->result);
}

static hr_status race(contender *contenders, hr_module *module, const step *s, comparison *result) {
    for (mode m = 0; m < MODES; m++) TRY(start(&contenders[m], module, s, m));
    for (int64_t left = result->steps - 1; left > 0; left -= ROUND_STEPS) {
        for (mode m = 0; m < MODES; m++)
            TRY(run_round(&contenders[m], left < ROUND_STEPS ? left : ROUND_STEPS));
    }
    for (mode m = 0; m < MODES; m++) {
        TRY(summarize(&contenders[m], &result->modes[m]));
        if (result->modes[m].checksum != result->modes[0].checksum) result->identical = false;
    }
    return HR_OK;
}

hr_status compare_modes(hr_module *module, const step *s, int64_t steps, comparison *out_result) {
    const int64_t least = 2, most = (int64_t)MOST_ROUNDS * ROUND_STEPS;
    *out_result = (comparison){.steps = steps < least ? least : steps, .identical = true};
    if (steps > most) out_result->steps = most;

    contender contenders[MODES] = {0};
    const hr_status status = race(contenders, module, s, out_result);
    for (mode m = 0; m < MODES; m++) trainer_close(&contenders[m].trainer);
    return status;
}

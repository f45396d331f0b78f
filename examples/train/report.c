// Prints a training run.
#include "report.h"

#include "data.h"

#include <headrace/device.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

enum { BAR_WIDTH = 30 };

static const struct {
    const char *name, *description;
} mode_texts[MODES] = {
    [MODE_EAGER] = {"eager", "launch by launch; buffers live until the step ends"},
    [MODE_DYNAMIC] = {"O0", "a graph that frees each tensor after its last use"},
    [MODE_PLANNED] = {"O1", "that graph with its tensors planned into one block, as used above"},
    [MODE_CAPTURED] = {"captured", "the eager step, recorded once and replayed"},
};

static const sample *latest(const run *r) { return &r->samples[r->sample_count - 1]; }

static double mebibytes(uint64_t bytes) { return (double)bytes / (1024 * 1024); }

// The mean time of the steps after sample number `since`, or of all if that is the latest.
static double milliseconds_per_step(const run *r, int since) {
    const sample *last = latest(r), start = {0};
    const sample *first = since >= 0 && since < r->sample_count - 1 ? &r->samples[since] : &start;
    return 1e3 * (last->seconds - first->seconds) / (double)(last->steps - first->steps);
}

void print_heading(const run *r) {
    printf("Learning which of %d spiral arms a point is on\n\n", CLASSES);
    printf("  device   %s (%s)\n", hr_device_name(r->device),
           hr_device_get_properties(r->device)->name);
    if (r->step->ranks > 1)
        printf("  ranks    %d on %s, each with %" PRId64 " of the points\n", r->step->ranks,
               r->transport == HR_TRANSPORT_MPI ? "MPI" : "the device's own library",
               r->step->rows);
    printf("  network  %d", layer_widths[0]);
    for (int i = 1; i <= LAYERS; i++) printf("-%d", layer_widths[i]);
    printf(", %" PRId64 " parameters\n", r->step->parameter_count);
    printf("  step     one graph of %" PRIu32 " %s and %" PRIu32 " tensors, on %d new points\n\n",
           r->step->node_count, r->step->ranks > 1 ? "nodes" : "kernels", r->step->tensor_count,
           BATCH_SIZE);
    printf("  %7s  %8s  %8s  %8s  %7s\n", "step", "ms/step", "peak MiB", "accuracy", "loss");
}

void print_latest_sample(const run *r) {
    const sample *now = latest(r);
    printf("  %7" PRId64 "  %8.3f  %8.2f  %7.1f%%  %7.4f  ", now->steps,
           milliseconds_per_step(r, r->sample_count - 2), mebibytes(now->memory.peak.allocated),
           100.0 * now->result.accuracy, now->result.loss);
    const float share = now->result.loss / r->samples[0].result.loss;
    for (int i = 0; i < BAR_WIDTH && (float)i < share * BAR_WIDTH; i++) putchar('#');
    putchar('\n');
    fflush(stdout);
}

void print_summary(const run *r) {
    const sample *last = latest(r);
    printf("\n  loss     %.4f at first, %.4f at the end\n", r->samples[0].result.loss,
           last->result.loss);
    printf("  time     %.3f ms a step, %.2f s in all\n", milliseconds_per_step(r, 0),
           last->seconds);
    printf("  memory   %.2f MiB allocated at the peak, %.2f MiB reserved\n",
           mebibytes(last->memory.peak.allocated), mebibytes(last->memory.peak.reserved));
    printf("  pool     %" PRIu64 " allocations, %" PRIu64 " calls to the driver\n",
           last->memory.allocations, last->memory.driver_calls);
}

void print_comparison(const run *r) {
    const comparison *c = &r->comparison;
    printf("\nThe first %" PRId64 " steps again, in four ways\n\n", c->steps);
    for (mode m = 0; m < MODES; m++)
        printf("  %-8s  %s\n", mode_texts[m].name, mode_texts[m].description);

    printf("\n  %-8s  %8s  %11s  %11s  %8s  %9s  %s\n", "mode", "ms/step", "us to queue",
           "allocs/step", "peak MiB", "loss", "checksum");
    for (mode m = 0; m < MODES; m++) {
        const mode_figures *f = &c->modes[m];
        printf("  %-8s  %8.3f  %11.1f  %11g  %8.2f  %9.6f  %016" PRIx64 "\n", mode_texts[m].name,
               1e3 * f->step_seconds, 1e6 * f->queue_seconds, f->allocations,
               mebibytes(f->peak_bytes), f->result.loss, f->checksum);
    }
    printf("\n  The weights and the losses are %s.\n", c->identical ? "identical" : "DIFFERENT");
}

void print_overlap(const run *r) {
    printf("\nEach step's all-reduces, and the kernels that its schedule runs beside each\n\n");
    printf("  %8s  %7s  %s\n", "bytes", "kernels", "of");
    for (const exchange_figures *e = r->overlap.exchanges;
         e < r->overlap.exchanges + r->overlap.count; e++) {
        printf("  %8" PRId64 "  %7d  %s%s\n", e->bytes, e->kernels_beside, e->name,
               e->is_fused ? ", fused with its bias's" : "");
    }
}

// JSON has no way to write a number that is not finite.
static void print_loss(const char *key, float loss) {
    printf(isfinite(loss) ? "\"%s\": %.9g, " : "\"%s\": null, ", key, loss);
}

static void print_modes_json(const comparison *c) {
    printf("\"compared_steps\": %" PRId64 ", \"identical\": %s, \"modes\": {", c->steps,
           c->identical ? "true" : "false");
    for (mode m = 0; m < MODES; m++) {
        const mode_figures *f = &c->modes[m];
        printf("\"%s\": {\"ms_per_step\": %.6g, \"us_to_queue\": %.6g, ", mode_texts[m].name,
               1e3 * f->step_seconds, 1e6 * f->queue_seconds);
        printf("\"allocations_per_step\": %g, \"peak_allocated_bytes\": %" PRIu64 ", ",
               f->allocations, f->peak_bytes);
        print_loss("loss", f->result.loss);
        printf("\"checksum\": \"%016" PRIx64 "\"}%s", f->checksum, m + 1 < MODES ? ", " : "}, ");
    }
}

static void print_overlap_json(const overlap *o) {
    printf("\"exchanges\": [");
    for (int i = 0; i < o->count; i++) {
        const exchange_figures *e = &o->exchanges[i];
        printf("{\"name\": \"%s\", \"bytes\": %" PRId64 ", \"kernels_beside\": %d}%s", e->name,
               e->bytes, e->kernels_beside, i + 1 < o->count ? ", " : "], ");
    }
}

void print_json(const run *r) {
    const sample *last = latest(r);
    printf("{\"device\": \"%s\", \"steps\": %" PRId64 ", ", hr_device_name(r->device), last->steps);
    print_loss("first_loss", r->samples[0].result.loss);
    print_loss("final_loss", last->result.loss);
    printf("\"accuracy\": %.9g, \"ms_per_step\": %.6g, ", last->result.accuracy,
           milliseconds_per_step(r, 0));
    printf("\"peak_allocated_bytes\": %" PRIu64 ", \"peak_reserved_bytes\": %" PRIu64 ", ",
           last->memory.peak.allocated, last->memory.peak.reserved);
    printf("\"ranks\": %d, ", r->step->ranks);
    if (r->step->ranks > 1) {
        printf("\"transport\": \"%s\", ", r->transport == HR_TRANSPORT_MPI ? "mpi" : "device");
        print_overlap_json(&r->overlap);
    } else {
        print_modes_json(&r->comparison);
    }
    printf("\"history\": [");
    for (const sample *s = r->samples; s <= last; s++) {
        printf("{\"step\": %" PRId64 ", ", s->steps);
        print_loss("loss", s->result.loss);
        printf("\"accuracy\": %.9g}%s", s->result.accuracy, s < last ? ", " : "]}\n");
    }
}

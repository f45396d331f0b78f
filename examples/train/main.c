// headrace-train: trains a small network through the graph executor, on data that it generates.
#include "compare.h"
#include "report.h"
#include "trainer.h"

#include <getopt.h>
#include <headrace/headrace.h>
#include <stdio.h>
#include <stdlib.h>

extern const char train_kernels[]; // kernels.c, embedded by the build

enum { EXIT_USAGE = 2, DEFAULT_STEPS = 500, MOST_STEPS = 1000000000 };

typedef struct options {
    hr_device *device;
    int64_t steps;
    bool json, help;
} options;

static void print_usage(void) {
    printf("usage: headrace-train [--device NAME] [--steps N] [--json]\n\n"
           "Trains a small network through Headrace's graph executor, and then compares\n"
           "four ways to run its step.\n\n"
           "  --device NAME  such as cpu or gpu:1 (default: the first GPU, else the CPU)\n"
           "  --steps N      how many batches to train on (default: %d)\n"
           "  --json         print one JSON object instead of the tables\n",
           DEFAULT_STEPS);
}

static hr_status parse_steps(const char *text, int64_t *out_steps) {
    char *end;
    *out_steps = strtoll(text, &end, 10);
    if (!*end && *out_steps >= 1 && *out_steps <= MOST_STEPS) return HR_OK;
    return hr_fail(HR_ERROR_INVALID, "--steps needs a whole number from 1 to %d, not '%s'",
                   MOST_STEPS, text);
}

static hr_status parse_options(int argc, char **argv, options *o) {
    static const struct option known[] = {{"device", required_argument, NULL, 'd'},
                                          {"steps", required_argument, NULL, 's'},
                                          {"json", no_argument, NULL, 'j'},
                                          {"help", no_argument, NULL, 'h'},
                                          {0}};
    *o = (options){.steps = DEFAULT_STEPS};
    for (;;) {
        const char *word = argv[optind];
        hr_status status = HR_OK;
        switch (getopt_long(argc, argv, "-:h", known, NULL)) {
        case 'd':
            status = hr_device_find(optarg, &o->device);
            break;
        case 's':
            status = parse_steps(optarg, &o->steps);
            break;
        case 'j':
            o->json = true;
            break;
        case 'h':
            o->help = true;
            return HR_OK;
        case ':':
            return hr_fail(HR_ERROR_INVALID, "%s needs a value", word);
        case -1:
            if (optind == argc) return o->device ? HR_OK : hr_current_device(&o->device);
            // fall through
        default:
            return hr_fail(HR_ERROR_INVALID, "unknown argument '%s'; try --help", word);
        }
        if (status != HR_OK) return status;
    }
}

// Queues steps without waiting until there have been `steps`, and then looks at the last.
static hr_status train_until(trainer *t, int64_t steps, double start, sample *out_sample) {
    *out_sample = (sample){.steps = steps, .memory.struct_size = sizeof(hr_memory_stats)};
    while (t->steps_queued < steps) {
        TRY(trainer_queue_batch(t));
        TRY(trainer_queue_step(t));
    }
    TRY(trainer_read(t, t->step->result, &out_sample->result));
    out_sample->seconds = seconds_now() - start;
    return hr_pool_get_stats(t->pool, &out_sample->memory);
}

static hr_status train(trainer *t, const options *o, run *r) {
    const double start = seconds_now();
    for (int i = 0; i < MOST_SAMPLES; i++) {
        const int64_t steps = i == 0 ? 1 : o->steps * i / (MOST_SAMPLES - 1);
        if (steps <= t->steps_queued) continue;
        TRY(train_until(t, steps, start, &r->samples[r->sample_count++]));
        if (!o->json) print_latest_sample(r);
    }
    if (!o->json) print_summary(r);
    return HR_OK;
}

static hr_status train_and_compare(hr_module *module, const options *o) {
    step description;
    describe_step(&description);
    run r = {.device = o->device, .step = &description};
    if (!o->json) print_heading(&r);

    trainer t;
    hr_status status = trainer_open(&t, module, &description, MODE_PLANNED);
    if (status == HR_OK) status = train(&t, o, &r);
    trainer_close(&t);
    if (status != HR_OK) return status;

    TRY(compare_modes(module, &description, o->steps, &r.comparison));
    (o->json ? print_json : print_comparison)(&r);
    if (r.comparison.identical) return HR_OK;
    return hr_fail(HR_ERROR_EXECUTION, "the modes gave different results");
}

static int complain(int exit_status) {
    fprintf(stderr, "headrace-train: %s\n", hr_error_message());
    return exit_status;
}

int main(int argc, char **argv) {
    options o;
    if (parse_options(argc, argv, &o) != HR_OK) return complain(EXIT_USAGE);
    if (o.help) {
        print_usage();
        return EXIT_SUCCESS;
    }

    const hr_module_desc kernels = {
        .struct_size = sizeof kernels, .name = "train/kernels.c", .data = train_kernels};
    hr_module *module;
    if (hr_module_create(o.device, &kernels, &module) != HR_OK) return complain(EXIT_FAILURE);
    const int exit_status =
        train_and_compare(module, &o) == HR_OK ? EXIT_SUCCESS : complain(EXIT_FAILURE);
    hr_module_release(module);
    return exit_status;
}

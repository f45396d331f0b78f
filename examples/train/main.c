// headrace-train: trains a small network through the graph executor, on data that it generates.
#include "report.h"
#include "trainer.h"

#include <getopt.h>
#include <headrace/headrace.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { EXIT_USAGE = 2, DEFAULT_STEPS = 500, MOST_STEPS = 1000000000 };

typedef struct options {
    hr_device *device;
    int64_t steps;
    bool json, help;
} options;

static void print_usage(void) {
    printf("usage: headrace-train [--device NAME] [--steps N] [--json]\n\n"
           "Trains a small network through Headrace's graph executor.\n\n"
           "  --device NAME  such as cpu or gpu:1 (default: the first GPU, else the CPU)\n"
           "  --steps N      how many batches to train on (default: %d)\n"
           "  --json         print one JSON object instead of a table\n",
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

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

// Queues steps without waiting until there have been `steps`, and then looks at the last.
static hr_status train_until(trainer *t, int64_t steps, double start, sample *out_sample) {
    *out_sample = (sample){.steps = steps, .memory.struct_size = sizeof(hr_memory_stats)};
    while (t->steps_queued < steps) TRY(trainer_queue_step(t));
    TRY(trainer_read_result(t, &out_sample->result));
    out_sample->seconds = now() - start;
    return hr_device_get_memory_stats(hr_stream_device(t->stream), &out_sample->memory);
}

static hr_status train(trainer *t, const options *o) {
    run r = {.device = o->device, .step = t->step};
    if (!o->json) print_heading(&r);
    const double start = now();
    for (int i = 0; i < MOST_SAMPLES; i++) {
        const int64_t steps = i == 0 ? 1 : o->steps * i / (MOST_SAMPLES - 1);
        if (steps <= t->steps_queued) continue;
        TRY(train_until(t, steps, start, &r.samples[r.sample_count++]));
        if (!o->json) print_latest_sample(&r);
    }
    (o->json ? print_json : print_summary)(&r);
    return HR_OK;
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

    step description;
    describe_step(&description);
    trainer t;
    const bool trained =
        trainer_open(&t, o.device, &description) == HR_OK && train(&t, &o) == HR_OK;
    const int exit_status = trained ? EXIT_SUCCESS : complain(EXIT_FAILURE);
    trainer_close(&t);
    return exit_status;
}

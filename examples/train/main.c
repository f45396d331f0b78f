// headrace-train: trains a small network through the graph executor, on data that it generates.
// Under mpirun, the ranks share each batch and average their gradients.
#include "compare.h"
#include "ranks.h"
#include "report.h"
#include "trainer.h"

#include <getopt.h>
#include <headrace/headrace.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

extern const char train_kernels[]; // kernels.c, embedded by the build

enum { EXIT_USAGE = 2, DEFAULT_STEPS = 500, MOST_STEPS = 1000000000 };

typedef struct options {
    hr_device *device;
    int64_t steps;
    const char *weights_path;
    bool json, help;
} options;

static void print_usage(void) {
    printf("usage: headrace-train [--device NAME] [--steps N] [--save FILE] [--json]\n\n"
           "Trains a small network through Headrace's graph executor, and then compares\n"
           "four ways to run its step. Under mpirun, the ranks share each batch instead.\n\n"
           "  --device NAME  such as cpu or gpu:1 (default: the first GPU, else the CPU)\n"
           "  --steps N      how many batches to train on (default: %d)\n"
           "  --save FILE    write the trained weights there, as plain floats\n"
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
    static const struct option known[] = {
        {"device", required_argument, NULL, 'd'}, {"steps", required_argument, NULL, 's'},
        {"save", required_argument, NULL, 'w'},   {"json", no_argument, NULL, 'j'},
        {"help", no_argument, NULL, 'h'},         {0}};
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
        case 'w':
            o->weights_path = optarg;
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
            if (optind == argc) return o->device ? HR_OK : choose_device(&o->device);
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
        // Only a wait reports a failure, such as that of another rank.
        if (t->steps_queued % 1000 == 0) TRY(hr_stream_synchronize(t->stream, HR_FOREVER));
    }
    TRY(trainer_read(t, t->step->result, &out_sample->result));
    out_sample->seconds = seconds_now() - start;
    return hr_pool_get_stats(t->pool, &out_sample->memory);
}

static size_t saved_size(const trainer *t, hr_tensor tensor) {
    const bool is_parameter = t->step->tensors[tensor.id].initial_bound > 0;
    return is_parameter ? (size_t)t->step->tensors[tensor.id].bytes : 0;
}

static hr_status save_weights(const trainer *t, const char *path) {
    size_t total = 0;
    for (hr_tensor tensor = {0}; tensor.id < t->step->tensor_count; tensor.id++) {
        total += saved_size(t, tensor);
    }
    char *values = malloc(total + 1), *next = values;
    if (!values) return hr_fail(HR_ERROR_OUT_OF_MEMORY, "no host memory for the weights");
    hr_status status = HR_OK;
    for (hr_tensor tensor = {0}; status == HR_OK && tensor.id < t->step->tensor_count;
         tensor.id++) {
        if (saved_size(t, tensor)) status = trainer_read(t, tensor, next);
        next += saved_size(t, tensor);
    }
    if (status == HR_OK) status = hr_file_save(path, values, total);
    free(values);
    return status;
}

static hr_status train(trainer *t, const options *o, run *r, bool prints) {
    const double start = seconds_now();
    for (int i = 0; i < MOST_SAMPLES; i++) {
        const int64_t steps = i == 0 ? 1 : o->steps * i / (MOST_SAMPLES - 1);
        if (steps <= t->steps_queued) continue;
        TRY(train_until(t, steps, start, &r->samples[r->sample_count++]));
        if (prints) print_latest_sample(r);
    }
    if (prints) print_summary(r);
    return HR_OK;
}

static hr_status train_and_compare(hr_module *module, hr_comm *comm, const options *o) {
    step description;
    describe_step(&description, comm ? hr_comm_size(comm) : 1);
    run r = {.device = o->device, .step = &description};
    if (comm) r.transport = hr_comm_transport(comm);
    const bool leads = !comm || hr_comm_rank(comm) == 0, prints = leads && !o->json;
    if (prints) print_heading(&r);

    trainer t;
    hr_status status = trainer_open(&t, module, &description, MODE_PLANNED, comm);
    if (status == HR_OK) status = train(&t, o, &r, prints);
    if (status == HR_OK) status = find_overlap(&t, &r.overlap);
    if (status == HR_OK && leads && o->weights_path) status = save_weights(&t, o->weights_path);
    trainer_close(&t);
    if (status != HR_OK || !leads) return status;
    if (comm) {
        (o->json ? print_json : print_overlap)(&r);
        return HR_OK;
    }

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
    hr_comm *comm = NULL;
    hr_status status = join_ranks(o.device, &comm);
    if (status == HR_OK) status = train_and_compare(module, comm, &o);
    const int exit_status = status == HR_OK ? EXIT_SUCCESS : complain(EXIT_FAILURE);
    hr_comm_release(comm);
    hr_module_release(module);
    return exit_status;
}

// Shows a training run, as tables for people or as JSON.
#ifndef TRAIN_REPORT_H
#define TRAIN_REPORT_H

#include "compare.h"
#include "ranks.h"

#include <headrace/pool.h>

enum { MOST_SAMPLES = 11 };

// The state of a run after `steps` steps.
typedef struct sample {
    int64_t steps;
    step_result result;
    double seconds; // since the first step was queued
    hr_memory_stats memory;
} sample;

// The first sample is of step 1.
typedef struct run {
    hr_device *device;
    const step *step;
    hr_transport transport; // of several ranks
    sample samples[MOST_SAMPLES];
    int sample_count;
    comparison comparison; // of one rank
    overlap overlap;       // of several
} run;

void print_heading(const run *r);
void print_latest_sample(const run *r);
void print_summary(const run *r);
void print_comparison(const run *r);
void print_overlap(const run *r);

void print_json(const run *r);

#endif

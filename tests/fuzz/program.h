// A program of calls that the input chooses, and a model of what they must bring about.
//
// Each buffer has one window of bytes that work touches, all of one value, which the model knows.
// The program orders the uses of each buffer and nothing else, and releases whatever it likes at
// once. So a wrong value is the library's fault: a wait that it dropped, or memory reused too soon.
#ifndef HEADRACE_TESTS_FUZZ_PROGRAM_H
#define HEADRACE_TESTS_FUZZ_PROGRAM_H

#include "fuzz.h"

enum { STREAMS = 4, EVENTS = 4, POOLS = 3, SLOTS = 8, GRAPHS = 2 };
enum { WINDOW = 16, MOST_STEPS = 64, MOST_NODES = 8 };

typedef struct cell {
    hr_buffer buffer;
    hr_span window;
    hr_address address;
    size_t size;
    size_t stream; // which follows all its uses
    uint8_t value;
    bool is_released;
    bool may_be_kept; // by a graph, so its handle can outlive the release
} cell;

typedef enum effect_kind { FILL, INCREASE, COPY, COPY_THROUGH_TEMP, EFFECT_KINDS } effect_kind;

typedef struct effect {
    effect_kind kind;
    cell *target, *source; // they are the same unless it is a copy
    uint8_t number;
} effect;

typedef struct modelled_graph {
    hr_graph *graph;
    effect effects[MOST_NODES];
    size_t effect_count;
} modelled_graph;

typedef struct program {
    input *in;
    hr_device *device;
    hr_kernel *increase;
    hr_stream *streams[STREAMS]; // the first of these and of the pools is the default one
    hr_pool *pools[POOLS];
    hr_event *events[EVENTS];
    cell cells[SLOTS + MOST_STEPS], *slots[SLOTS];
    size_t cell_count;
    modelled_graph graphs[GRAPHS];
    _Atomic int calls_pending; // host functions whose release is still to come
} program;

static inline size_t choose(program *self, size_t count) { return take_byte(self->in) % count; }

// ---- fuzz_calls.c ----

// Has a stream follow the cell's uses, in any of the ways that there are.
void bring(program *self, cell *each, size_t stream);

effect choose_effect(program *self);
void queue_effect(program *self, hr_stream *stream, effect work);
void apply_effect(effect work);

// ---- graph_calls.c: steps ----

void capture_graph(program *self);
void build_graph(program *self);
void launch_graph(program *self);
void adjust_graph(program *self);

#endif

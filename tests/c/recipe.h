// Seeded random programs of checksum kernels, and what plain serial C makes of them.
#ifndef HEADRACE_TESTS_RECIPE_H
#define HEADRACE_TESTS_RECIPE_H

#include "graphs.h"

enum {
    STEPS = 60,
    INPUTS = 2,
    WEIGHTS = 3,
    EXTERNALS = INPUTS + WEIGHTS + 1, // the last is the output
    OUTPUT = EXTERNALS - 1,
    WORKSPACE = EXTERNALS,
    MOST_TENSORS = WORKSPACE + 1 + 3 * STEPS,
    MOST_STEPS = STEPS + 4,
    MOST_UNITS = 96, // a tensor has `units` times `scale` words
    MOST_SCALE = 4,
    MOST_WORDS = 2 * MOST_UNITS * MOST_SCALE,
};

// ---- Kernels ----

HR_FUNCTION uint32_t scramble(uint32_t a, uint32_t b) {
    uint32_t mixed = (a ^ 0x9e3779b9u) * 0x85ebca6bu + b;
    return (mixed ^ mixed >> 15) * 0xc2b2ae35u + 1;
}

// An operand has `units * scale` words.
#define SOURCE(name) HR_IN(uint32_t, name), HR_U32(name##_units), HR_U32(name##_scale)
#define WORD(name, i) name[(i) % (name##_units * name##_scale)]

HR_KERNEL(mix, HR_OUT(uint32_t, y), HR_U32(salt), SOURCE(a), SOURCE(b)) {
    HR_FOR (i) y[i] = scramble(scramble(WORD(a, i), WORD(b, i + salt)), salt);
}

HR_KERNEL(stir, HR_INOUT(uint32_t, y), HR_U32(salt), SOURCE(a)) {
    HR_FOR (i) y[i] = scramble(y[i] + salt, WORD(a, i));
}

HR_KERNEL(relay, HR_OUT(uint32_t, y), HR_U32(salt), SOURCE(a), HR_OUT(uint32_t, scratch)) {
    HR_FOR (i) scratch[i] = scramble(WORD(a, i), salt);
    HR_FOR (i) y[i] = scramble(scratch[i], (uint32_t)i);
}

static hr_status mix_natively(const hr_native_call *call) {
    hr_entry_mix(call->arguments, &(hr_tile){0, call->items, call->items, NULL});
    return HR_OK;
}

// ---- Recipes ----

typedef enum action {
    MIX,
    STIR,
    RELAY,
    NATIVE,
    KERNEL_COUNT,
    COPY = KERNEL_COUNT,
    FILL,
    HOST
} action;

// All of a tensor, or `words` of its words from `from`.
typedef struct part {
    int tensor;
    uint32_t from, words;
} part;

typedef struct step {
    action action;
    part target, sources[2];
    int source_count;
    uint32_t salt;    // 0 for the run's own
    bool is_optional; // it has items only in some runs
} step;

typedef struct shape {
    uint32_t units;
    int root;            // a group follows its two members
    uint32_t units_into; // its root
} shape;

typedef struct recipe {
    uint32_t seed;
    shape shapes[MOST_TENSORS];
    step steps[MOST_STEPS];
    int tensor_count, step_count;
    int readable[MOST_TENSORS], readable_count;
} recipe;

// What differs from run to run.
typedef struct occasion {
    uint32_t scale, has_options, salt;
} occasion;

static uint32_t draw(recipe *self, uint32_t bound) {
    self->seed = self->seed * 1664525u + 1013904223u;
    return (self->seed >> 8) % bound;
}

static int new_tensor(recipe *self, uint32_t units) {
    self->shapes[self->tensor_count] = (shape){units, self->tensor_count, 0};
    return self->tensor_count++;
}

static part draw_part(recipe *self, int tensor) {
    uint32_t units = self->shapes[tensor].units, from = draw(self, units);
    return draw(self, 3) ? (part){tensor, 0, 0}
                         : (part){tensor, from, 1 + draw(self, units - from)};
}

// Mostly a recent tensor, which keeps lives short and memory reused. Never in the target's root.
static part draw_source(recipe *self, int target) {
    for (;;) {
        uint32_t count = (uint32_t)self->readable_count;
        int tensor = self->readable[count - 1 - draw(self, draw(self, 4) && count > 5 ? 5 : count)];
        if (self->shapes[tensor].root != self->shapes[target].root) return draw_part(self, tensor);
    }
}

static step *add_to_recipe(recipe *self, action what, part target) {
    step *added = &self->steps[self->step_count++];
    *added = (step){.action = what, .target = target, .salt = draw(self, 3) * draw(self, 1000)};
    added->source_count = what == MIX || what == NATIVE ? 2 : what < FILL;
    for (int i = 0; i < added->source_count; i++) {
        added->sources[i] = draw_source(self, target.tensor);
    }
    return added;
}

static void produce(recipe *self, int tensor) {
    static const action producers[] = {MIX, MIX, RELAY, NATIVE};
    add_to_recipe(self, producers[draw(self, COUNT(producers))], (part){tensor, 0, 0});
    self->readable[self->readable_count++] = tensor;
}

static void produce_group(recipe *self) {
    int first = new_tensor(self, 1 + draw(self, MOST_UNITS));
    int second = new_tensor(self, 1 + draw(self, MOST_UNITS));
    int group = new_tensor(self, self->shapes[first].units + self->shapes[second].units);
    self->shapes[first].root = self->shapes[second].root = group;
    self->shapes[second].units_into = self->shapes[first].units;
    produce(self, second);
    produce(self, first);
    add_to_recipe(self, STIR, (part){group, 0, 0});
    self->readable[self->readable_count++] = group;
}

static void update(recipe *self, int tensor) {
    static const action updates[] = {STIR, STIR, STIR, COPY, FILL};
    step *added = add_to_recipe(self, updates[draw(self, COUNT(updates))], draw_part(self, tensor));
    added->is_optional = added->action == STIR && draw(self, 3) == 0;
    if (added->action == STIR) return;
    // One word, so that little of what came before is lost.
    added->target.words = added->sources[0].words = 1;
}

static void draw_recipe(recipe *self, uint32_t seed) {
    *self = (recipe){.seed = seed};
    for (int i = 0; i < EXTERNALS; i++) new_tensor(self, 1 + draw(self, MOST_UNITS));
    new_tensor(self, MOST_UNITS);
    while (self->readable_count < OUTPUT) {
        self->readable[self->readable_count] = self->readable_count;
        self->readable_count++;
    }
    while (self->step_count < STEPS) {
        uint32_t choice = draw(self, 20);
        int recent = self->readable[self->readable_count - 1 - (int)draw(self, 3)];
        if (choice < 9) {
            produce(self, new_tensor(self, 1 + draw(self, MOST_UNITS)));
        } else if (choice < 10) {
            produce_group(self);
        } else if (choice < 11 && seed % 2) {
            add_to_recipe(self, HOST, (part){0, 0, 0});
        } else {
            update(self,
                   choice < 15 && recent >= INPUTS ? recent : INPUTS + (int)draw(self, WEIGHTS));
        }
    }
    produce(self, OUTPUT);
}

// ---- Running one on the host ----

typedef uint32_t words[MOST_WORDS];

static uint32_t words_in(const recipe *self, part which, occasion when) {
    return which.words ? which.words : self->shapes[which.tensor].units * when.scale;
}

// Within its root.
static uint32_t start_of(const recipe *self, part which, occasion when) {
    return self->shapes[which.tensor].units_into * when.scale + which.from;
}

static hr_value find_on_host(const recipe *self, words *memory, part which, occasion when) {
    uint32_t *root = memory[self->shapes[which.tensor].root];
    return (hr_value){.pointer = root + start_of(self, which, when)};
}

// `memory` has an entry for each tensor.
static void run_on_host(const recipe *self, words *memory, occasion when) {
    static const hr_kernel_function entries[] = {hr_entry_mix, hr_entry_stir, hr_entry_relay,
                                                 hr_entry_mix};
    for (const step *now = self->steps; now < self->steps + self->step_count; now++) {
        hr_value values[9] = {find_on_host(self, memory, now->target, when),
                              {.u32 = now->salt ? now->salt : when.salt}};
        hr_value *next = &values[2];
        for (int i = 0; i < now->source_count; i++) {
            *next++ = find_on_host(self, memory, now->sources[i], when);
            *next++ = (hr_value){.u32 = words_in(self, now->sources[i], when)};
            *next++ = (hr_value){.u32 = 1};
        }
        next->pointer = memory[WORKSPACE];
        int64_t items = words_in(self, now->target, when);
        if (now->action == COPY) memcpy(values[0].pointer, values[2].pointer, sizeof(uint32_t));
        if (now->action == FILL) memset(values[0].pointer, (uint8_t)now->salt, sizeof(uint32_t));
        if (now->action >= KERNEL_COUNT || (now->is_optional && !when.has_options)) continue;
        entries[now->action](values, &(hr_tile){0, items, items, NULL});
    }
}

// ---- Making a graph of one ----

typedef struct built {
    hr_graph *graph;
    hr_kernel *kernels[KERNEL_COUNT];
    hr_tensor tensors[MOST_TENSORS];
    hr_variable scale, has_options, salt;
    atomic_int host_calls;
} built;

static hr_arg arg_of_part(const built *made, part which) {
    return hr_arg_tensor_slice(made->tensors[which.tensor], 4 * which.from,
                               which.words ? 4 * which.words : HR_TO_END);
}

static void build_step(built *made, const recipe *self, const step *now) {
    hr_graph *graph = made->graph;
    hr_arg args[9] = {arg_of_part(made, now->target),
                      now->salt ? hr_arg_uint(now->salt) : hr_arg_variable(made->salt)};
    size_t count = 2;
    for (const part *source = now->sources; source < now->sources + now->source_count; source++) {
        args[count++] = arg_of_part(made, *source);
        args[count++] = hr_arg_uint(words_in(self, *source, (occasion){.scale = 1}));
        args[count++] = source->words ? hr_arg_uint(1) : hr_arg_variable(made->scale);
    }
    if (now->action == RELAY) args[count++] = hr_arg_tensor(made->tensors[WORKSPACE]);
    hr_extent items = hr_fixed(words_in(self, now->target, (occasion){.scale = 1}));
    if (!now->target.words) items.dimensions[0] = made->scale;
    if (now->is_optional) items.dimensions[1] = made->has_options;

    if (now->action == HOST) {
        assert_ok(
            add_node(graph, (hr_node_desc){.function = count_call, .user = &made->host_calls}));
    } else if (now->action == COPY) {
        assert_ok(hr_graph_add_copy(graph, args[0], args[2]));
    } else if (now->action == FILL) {
        assert_ok(hr_graph_add_fill(graph, args[0], (uint8_t)now->salt));
    } else {
        assert_ok(hr_graph_add_launch(graph, made->kernels[now->action], items, args, count));
    }
}

static void build_tensor(built *made, const recipe *self, int index) {
    hr_tensor *tensor = &made->tensors[index];
    if (index > WORKSPACE && self->shapes[index - 1].root == index) {
        assert_ok(hr_graph_add_group(made->graph, "group", tensor - 2, 2, 4, tensor));
        return;
    }
    hr_tensor_kind kind = index < INPUTS       ? HR_TENSOR_INPUT
                          : index < OUTPUT     ? HR_TENSOR_WEIGHT
                          : index == OUTPUT    ? HR_TENSOR_OUTPUT
                          : index == WORKSPACE ? HR_TENSOR_WORKSPACE
                                               : HR_TENSOR_TEMP;
    hr_extent bytes = hr_times(4 * self->shapes[index].units, made->scale);
    assert_ok(hr_graph_add_tensor(made->graph, kind, NULL, bytes, tensor));
}

// On the current device.
static void build(built *made, const recipe *self) {
    const hr_kernel_desc descs[] = {
        HR_KERNEL_DESC(mix),
        HR_KERNEL_DESC(stir),
        HR_KERNEL_DESC(relay),
        {.struct_size = sizeof(hr_kernel_desc),
         .name = "native",
         .signature = strchr(hr_signature_mix, ',') + 1, // its parameters
         .native = mix_natively}};
    for (int i = 0; i < KERNEL_COUNT; i++) {
        assert_ok(hr_kernel_create(NULL, &descs[i], &made->kernels[i]));
    }
    assert_ok(hr_graph_create(NULL, "random", &made->graph));
    made->scale = add_dimension(made->graph, "scale", MOST_SCALE);
    made->has_options = add_dimension(made->graph, "has_options", 1);
    assert_ok(hr_graph_add_scalar(made->graph, "salt", &made->salt));
    made->host_calls = 0;
    for (int i = 0; i < self->tensor_count; i++) build_tensor(made, self, i);
    for (int i = 0; i < self->step_count; i++) build_step(made, self, &self->steps[i]);
}

static void dismantle(built *made) {
    hr_graph_release(made->graph);
    for (int i = 0; i < KERNEL_COUNT; i++) hr_kernel_release(made->kernels[i]);
}

#endif

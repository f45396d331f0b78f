// Fuzz targets. Each takes any bytes, and asserts what must hold whatever they are.
//
//     FUZZ_TARGET(cpu_list, SEED("0-3,8"), SEED(" 1 - 2 ")) {
//         hr_cpu_set set;
//         if (accepts(hr_cpu_set_parse(text_of(in), &set))) require(...);
//     }
//
// headrace-fuzz gives them to libFuzzer. In every other build, test_fuzz_seeds runs each on its
// seeds, so an input that once failed is kept as one.
#ifndef HEADRACE_TESTS_FUZZ_H
#define HEADRACE_TESTS_FUZZ_H

#include "support.h"

#include <inttypes.h>

typedef struct input {
    const char *bytes;
    size_t size;
} input;

typedef struct fuzz_target {
    const char *name;
    void (*run)(input *in);
    const input *seeds;
    size_t seed_count;
    struct fuzz_target *next;
} fuzz_target;

extern fuzz_target *fuzz_targets;

#define SEED(literal) \
    { literal, sizeof(literal) - 1 }

#define FUZZ_TARGET(name, ...) \
    static void fuzz_##name(input *in); \
    static const input name##_seeds[] = {__VA_ARGS__}; \
    static fuzz_target name##_target = {#name, fuzz_##name, name##_seeds, COUNT(name##_seeds), \
                                        NULL}; \
    __attribute__((constructor)) static void enlist_##name(void) { \
        name##_target.next = fuzz_targets; \
        fuzz_targets = &name##_target; \
    } \
    SEEDS_AS_A_TEST(name) \
    static void fuzz_##name(input *in)

#ifdef HEADRACE_LIBFUZZER
#define SEEDS_AS_A_TEST(name)
#else
#define SEEDS_AS_A_TEST(name) \
    TEST(seeds_of_##name) { run_seeds(&name##_target); }
#endif

// ---- Running ----

// Once in a process. It leaves the library no real driver to find, and only `folder` to write in.
void prepare_to_fuzz(const char *folder);
void run_input(const fuzz_target *target, input in);
void run_seeds(const fuzz_target *target);

// ---- Taking the input apart ----
// Past its end it reads as zeros. Copies last until the target returns, and have no spare bytes.

uint8_t take_byte(input *in);
char *take_line(input *in);
char *text_of(input *in); // all the rest

// Frees it when the target returns.
void *temporary(void *allocation);
#define NEW(type, count) ((type *)temporary(calloc((count) + 1, sizeof(type))))

// A path in the folder. Writing makes any folders above the file, and returns its path too.
const char *path_of(const char *name);
const char *write_file(const char *name, const void *bytes, size_t size);

// ---- Properties ----

#define require(condition) ((condition) ? (void)0 : fail_because("not true: %s", #condition))

#define require_equal(left, right) \
    check_equal((uint64_t)(left), (uint64_t)(right), #left " == " #right, __FILE__, __LINE__)

// Whether the call succeeds. If not, it must blame its input, in a message of its own.
#define accepts(call) (forget_message(), check_verdict((call), #call, __FILE__, __LINE__))

void check_equal(uint64_t left, uint64_t right, const char *claim, const char *file, int line);
void forget_message(void);
bool check_verdict(hr_status status, const char *call, const char *file, int line);

#endif

// Usage: bench-plan FOLDER [SECONDS]
//
// Plans each problem in FOLDER for at most SECONDS (10), checks the plan, and prints a Markdown
// table. A name such as A.1048576.csv gives a capacity, at which the search may stop.
#include <headrace/plan.h>

#include <dirent.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

typedef struct block {
    hr_plan_buffer buffer;
    uint64_t offset;
} block;

static _Noreturn void die(const char *subject, const char *problem) {
    (void)fprintf(stderr, "bench-plan: %s: %s\n", subject, problem);
    exit(EXIT_FAILURE);
}

static void *allocate(size_t count, size_t size) {
    void *memory = calloc(count + 1, size);
    if (!memory) die("the host", "out of memory");
    return memory;
}

static double cpu_seconds(void) { return (double)clock() / CLOCKS_PER_SEC; }

static uint64_t top_of(const block *self) { return self->offset + self->buffer.size; }

static bool live_together(const hr_plan_buffer *a, const hr_plan_buffer *b) {
    return (a->lower > b->lower ? a->lower : b->lower) <
           (a->upper < b->upper ? a->upper : b->upper);
}

static int by_start(const void *left, const void *right) {
    const hr_plan_buffer *a = left, *b = right;
    return (a->lower > b->lower) - (a->lower < b->lower);
}

static int largest_first(const void *left, const void *right) {
    const hr_plan_buffer *a = left, *b = right;
    if (a->size != b->size) return a->size > b->size ? -1 : 1;
    uint64_t a_life = (uint64_t)a->upper - (uint64_t)a->lower;
    uint64_t b_life = (uint64_t)b->upper - (uint64_t)b->lower;
    return a_life == b_life ? by_start(a, b) : a_life > b_life ? -1 : 1;
}

// Compares every two blocks that are live together.
static bool is_sound(block *blocks, size_t count, uint64_t height) {
    qsort(blocks, count, sizeof *blocks, by_start);
    for (const block *a = blocks, *end = blocks + count; a < end; a++) {
        if (top_of(a) > height) return false;
        for (const block *b = a + 1; b < end && b->buffer.lower < a->buffer.upper; b++) {
            if (a->offset < top_of(b) && b->offset < top_of(a) && a->buffer.size &&
                b->buffer.size && live_together(&a->buffer, &b->buffer))
                return false;
        }
    }
    return true;
}

// The peer: largest first, longest first among equals, each into the smallest gap that holds it.
// The blocks before `next` are placed, and kept in the order of their offsets.
static uint64_t greedy_height(block *blocks, size_t count) {
    uint64_t height = 0;
    qsort(blocks, count, sizeof *blocks, largest_first);
    for (size_t next = 0; next < count; next++) {
        block added = blocks[next];
        uint64_t free_from = 0, smallest = UINT64_MAX;
        for (const block *other = blocks; other < blocks + next; other++) {
            if (!live_together(&added.buffer, &other->buffer)) continue;
            uint64_t gap = other->offset > free_from ? other->offset - free_from : 0;
            if (gap >= added.buffer.size && gap < smallest) {
                smallest = gap;
                added.offset = free_from;
            }
            if (top_of(other) > free_from) free_from = top_of(other);
        }
        if (smallest == UINT64_MAX) added.offset = free_from;
        size_t at = next;
        for (; at > 0 && blocks[at - 1].offset > added.offset; at--) blocks[at] = blocks[at - 1];
        blocks[at] = added;
        if (top_of(&added) > height) height = top_of(&added);
    }
    return height;
}

static uint64_t capacity_in(const char *name) {
    const char *dot = strchr(name, '.');
    char *end;
    uint64_t capacity = strtoull(dot + 1, &end, 10);
    return strcmp(end, ".csv") == 0 ? capacity : 0;
}

static double percent_over(uint64_t height, uint64_t bound) {
    return bound ? 100 * (double)(height - bound) / (double)bound : 0;
}

static void measure(const char *folder, const char *name, double seconds) {
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/%s", folder, name);
    hr_plan_file *file;
    if (hr_plan_file_create(path, &file) != HR_OK) die(name, hr_error_message());
    const hr_plan_problem *problem = hr_plan_file_problem(file);
    size_t count = problem->buffer_count;
    uint64_t *offsets = allocate(count, sizeof *offsets);
    block *blocks = allocate(count, sizeof *blocks);

    hr_plan_options options = {.struct_size = sizeof options,
                               .capacity = capacity_in(name),
                               .time_limit = (uint64_t)(seconds * 1e9) + 1};
    hr_plan_result result = {.struct_size = sizeof result};
    double start = cpu_seconds();
    if (hr_plan_solve(problem, &options, offsets, &result) != HR_OK) die(name, hr_error_message());
    double ours = cpu_seconds() - start;
    for (size_t i = 0; i < count; i++) blocks[i] = (block){problem->buffers[i], offsets[i]};
    if (!is_sound(blocks, count, result.height)) die(name, "the plan is wrong");

    start = cpu_seconds();
    uint64_t greedy = greedy_height(blocks, count);
    double theirs = cpu_seconds() - start;
    const char *outcome = result.optimal                      ? "optimal"
                          : !options.capacity                 ? "time limit"
                          : result.height <= options.capacity ? "fits"
                                                              : "DOES NOT FIT";
    printf("| %s | %zu | %" PRIu64 " | %.2f%% | %.3f | %.2f%% | %.3f | %s |\n", name, count,
           result.lower_bound, percent_over(greedy, result.lower_bound), theirs,
           percent_over(result.height, result.lower_bound), ours, outcome);
    (void)fflush(stdout);
    free(blocks);
    free(offsets);
    hr_plan_file_release(file);
}

static int is_table(const struct dirent *entry) {
    const char *suffix = strrchr(entry->d_name, '.');
    return suffix && strcmp(suffix, ".csv") == 0;
}

int main(int argc, char **argv) {
    char *end = "";
    double seconds = argc == 3 ? strtod(argv[2], &end) : 10;
    if (argc < 2 || argc > 3 || *end || !(seconds >= 0 && seconds < 1e9))
        die("usage", "bench-plan FOLDER [SECONDS]");
    struct dirent **entries;
    int count = scandir(argv[1], &entries, is_table, alphasort);
    if (count <= 0) die(argv[1], "not a folder that holds .csv files");

    puts("| problem | buffers | lower bound | greedy | CPU s | Headrace | CPU s | outcome |");
    puts("| --- | --: | --: | --: | --: | --: | --: | --- |");
    for (int i = 0; i < count; i++) {
        measure(argv[1], entries[i]->d_name, seconds);
        free(entries[i]);
    }
    free(entries);
    return EXIT_SUCCESS;
}

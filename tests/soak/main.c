// Usage: headrace-soak [OPERATIONS [buffer|event|stream|descriptor]]
//
// Runs workers on the CPU and on sim, and samples the gauges all the while. Each gauge must keep
// under a ceiling that depends only on the number of workers, and memory must also be flat
// over the second half. The second argument has the workers leak, so that this fails.
#include "soak.h"

#include <inttypes.h>
#include <sys/prctl.h>

enum { WORKERS = 8, SIM_WORKERS = WORKERS / 2, PARTS = 10, SHORT_LIFE = 5000 };

#define SAMPLE_PERIOD 10000000

// Streams and graphs that were released live on until their work ends, so there is room for several
// times those that are held.
static const struct {
    const char *name;
    int64_t ceiling;
} gauges[GAUGE_COUNT] = {
    [RESIDENT_KIB] = {"resident KiB", INT64_MAX},
    [HEAP_KIB] = {"heap KiB", INT64_MAX},
    [THREADS] = {"threads", 4 * WORKERS *WORKER_STREAMS},
    [DESCRIPTORS] = {"descriptors", 32},
    [QUEUES] = {"queues", 4 * SIM_WORKERS *WORKER_STREAMS},
    [FENCES] = {"fences", 1024 * SIM_WORKERS},
    [STAMPS] = {"stamps", 8 * SIM_WORKERS *WORKER_EVENTS},
    [DEVICE_KIB] = {"device KiB", 2048 * SIM_WORKERS *WORKER_BUFFERS},
};

static workload loads[2];
static _Atomic uint64_t next_seed;

// ---- Threads ----

static void *live_long(void *load) {
    work(load, next_seed++, UINT64_MAX);
    return NULL;
}

static void *live_briefly(void *load) {
    work(load, next_seed++, SHORT_LIFE);
    return NULL;
}

// Each life has a new thread, since the library keeps state for each.
static void *live_often(void *load) {
    while (operations_done < operations_wanted) join_thread(start_thread(live_briefly, load));
    return NULL;
}

// ---- The verdict ----

static int64_t peaks[PARTS][GAUGE_COUNT];

// The workers wait at the end of each part, so that it is sampled however seldom this thread runs.
static void watch(size_t part) {
    uint64_t end = operations_wanted * (part + 1) / PARTS;
    operations_allowed = end;
    for (bool is_over = false; !is_over;) {
        sleep_for(SAMPLE_PERIOD);
        is_over = operations_done >= end;
        int64_t values[GAUGE_COUNT];
        read_gauges(values);
        for (size_t i = 0; i < GAUGE_COUNT; i++)
            if (values[i] > peaks[part][i]) peaks[part][i] = values[i];
    }
    printf("%12" PRIu64, (uint64_t)operations_done);
    for (size_t i = 0; i < GAUGE_COUNT; i++) printf("%13" PRId64, peaks[part][i]);
    putchar('\n');
}

static int64_t peak_of(gauge which, size_t parts) {
    int64_t peak = 0;
    for (size_t part = 0; part < parts; part++)
        if (peaks[part][which] > peak) peak = peaks[part][which];
    return peak;
}

static bool is_bounded(gauge which) {
    if (peak_of(which, PARTS) <= gauges[which].ceiling) return true;
    printf("FAILED: %s passed %" PRId64 "\n", gauges[which].name, gauges[which].ceiling);
    return false;
}

static bool is_flat(gauge which, int64_t slack) {
    int64_t growth = peak_of(which, PARTS) - peak_of(which, PARTS / 2);
    printf("The second half raised the peak of %s by %" PRId64 ".\n", gauges[which].name, growth);
    if (growth > slack)
        printf("FAILED: %s rose by more than %" PRId64 "\n", gauges[which].name, slack);
    return growth <= slack;
}

static bool memory_is_flat(void) {
#ifdef HEADRACE_SANITIZED
    puts("skipped: the soak's memory is not judged under a sanitizer, which holds on to freed "
         "memory");
    return true;
#endif
    bool passes = is_flat(RESIDENT_KIB, 4096);
    return is_flat(HEAP_KIB, 1024) && passes;
}

static bool gives_all_back(void) {
    for (size_t i = 0; i < COUNT(loads); i++) {
        hr_kernel_release(loads[i].increase);
        assert_ok(hr_device_release(loads[i].device));
    }
    int64_t values[GAUGE_COUNT], left = 0;
    read_gauges(values);
    for (gauge i = QUEUES; i < GAUGE_COUNT; i++) left |= values[i];
    if (left) printf("FAILED: sim was released, and did not get all its objects back\n");
    return !left;
}

// ---- The program ----

static bool read_arguments(int count, char **arguments, leak *out_leak) {
    static const char *const leaks[] = {"", "buffer", "event", "stream", "descriptor"};
    char *rest = "";
    double number = count > 1 ? strtod(arguments[1], &rest) : (double)operations_wanted;
    if (count > 3 || *rest || !(number >= 1e4 && number <= 1e15)) return false;
    operations_wanted = (uint64_t)number;
    for (*out_leak = NO_LEAK; *out_leak < COUNT(leaks); ++*out_leak)
        if (strcmp(count > 2 ? arguments[2] : "", leaks[*out_leak]) == 0) return true;
    return false;
}

int main(int count, char **arguments) {
    leak mistake;
    if (!read_arguments(count, arguments, &mistake)) {
        fputs("Usage: headrace-soak [OPERATIONS, from 1e4 [buffer|event|stream|descriptor]]\n",
              stderr);
        return 2;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0); // or touching one more byte may make 2 MiB resident
    register_counted_sim();
    loads[0] = workload_on("cpu", mistake);
    loads[1] = workload_on("sim", mistake);
    printf("The peaks of each tenth of the run:\n%12s", "operations");
    for (size_t i = 0; i < GAUGE_COUNT; i++) printf("%13s", gauges[i].name);
    putchar('\n');

    uint64_t began = now();
    pthread_t threads[WORKERS];
    for (size_t i = 0; i < WORKERS; i++)
        threads[i] =
            start_thread(i % SIM_WORKERS ? live_long : live_often, &loads[i < SIM_WORKERS]);
    for (size_t part = 0; part < PARTS; part++) watch(part);
    operations_allowed = UINT64_MAX;
    for (size_t i = 0; i < WORKERS; i++) join_thread(threads[i]);
    printf("%" PRIu64 " operations by %" PRIu64 " workers took %.1f s.\n",
           (uint64_t)operations_done, (uint64_t)next_seed, (double)(now() - began) / 1e9);

    bool passes = memory_is_flat();
    for (gauge i = 0; i < GAUGE_COUNT; i++) passes &= is_bounded(i);
    fflush(stdout);
    if (!passes) _Exit(EXIT_FAILURE); // past a sanitizer's own report of the leak
    return gives_all_back() ? EXIT_SUCCESS : EXIT_FAILURE;
}

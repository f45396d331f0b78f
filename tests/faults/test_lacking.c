// Optional libraries that are too old or cut down: each function that is looked up is missing in
// turn, alone and with all that follow. The feature must then work without it, or say why not.
#include "support.h"

#include "host/symbols.h"

#include <dlfcn.h>
#include <unistd.h>

enum { NONE_WAS_HIDDEN = 3 };

static struct {
    const char *prefix;
    void (*use)(void);
    int first, last; // of the lookups with that prefix, which count from 1
} plan;

static int lookups;
static char hidden[128]; // the first

// NOLINTBEGIN(bugprone-reserved-identifier)
void *__real_dlsym(void *library, const char *symbol);
void *__wrap_dlsym(void *library, const char *symbol);

void *__wrap_dlsym(void *library, const char *symbol) {
    bool counts = plan.prefix && strncmp(symbol, plan.prefix, strlen(plan.prefix)) == 0;
    if (!counts || ++lookups < plan.first || lookups > plan.last) {
        return __real_dlsym(library, symbol);
    }
    if (!*hidden) snprintf(hidden, sizeof hidden, "%s", symbol);
    return NULL;
}
// NOLINTEND(bugprone-reserved-identifier)

static void try_plan(const void *unused) {
    (void)unused;
    plan.use();
    if (!*hidden) _exit(NONE_WAS_HIDDEN);
}

static void hide_each(const char *prefix, void (*use)(void)) {
    plan.prefix = prefix;
    plan.use = use;
    for (plan.first = 1;; plan.first++) {
        plan.last = plan.first;
        int status = run_in_subprocess(try_plan, NULL);
        if (status == NONE_WAS_HIDDEN) break;
        plan.last = INT32_MAX;
        if (status != 0 || run_in_subprocess(try_plan, NULL) != 0) {
            fail_because("without lookup %d of %s*", plan.first, prefix);
        }
    }
    assert_true(plan.first > 2);
}

// ---- The host's ----

static void plan_affinity(void) {
    const char *absence = hr_affinity_absence();
    assert_contains(absence ? absence : "whole", *hidden ? "install hwloc" : "whole");
    hr_affinity_desc desc = {.struct_size = sizeof desc, .flags = HR_AFFINITY_NO_DEVICES};
    hr_affinity_plan *made;
    assert_ok(hr_affinity_plan_create(&desc, &made));
    assert_true(hr_cpu_set_count(&hr_affinity_plan_own_share(made)->cpus) > 0);
    hr_affinity_plan_release(made);
    lookups = 0;
    desc.topology = STORED_TRACE;
    assert_fails(hr_affinity_plan_create(&desc, &made),
                 *hidden ? HR_ERROR_UNSUPPORTED : HR_ERROR_INVALID,
                 *hidden ? "install hwloc" : "not a topology");
}

TEST(hwloc) { hide_each("hwloc_", plan_affinity); }

static void find_own_line(void) {
    hr_code_place place;
    hr_symbols_prepare();
    hr_symbols_find(__builtin_return_address(0), true, &place);
    assert_contains(place.file.text, *hidden ? "test_lacking+0x" : "test_lacking.c");
}

TEST(libdw) { hide_each("dwarf_", find_own_line); }

static void read_gzipped_trace(void) {
    const hr_trace *trace = NULL;
    hr_status status = hr_trace_create_from_file(GZIPPED_TRACE, NULL, &trace);
    assert_fails(status, *hidden ? HR_ERROR_UNSUPPORTED : HR_OK, *hidden ? "install zlib" : NULL);
    hr_trace_release(trace);
}

TEST(zlib) { hide_each("gz", read_gzipped_trace); }

// ---- NVIDIA's, on their doubles ----

#ifdef HAS_CUDA_DOUBLE
static hr_device *gpu_or_null(const char **out_reason) {
    int count;
    hr_device *device = NULL;
    assert_ok(hr_device_count("gpu", &count, out_reason));
    if (count > 0) assert_ok(hr_device_find("gpu", &device));
    return device;
}

static void time_a_fill(void) {
    const char *reason;
    hr_device *device = gpu_or_null(&reason);
    if (!device) {
        assert_contains(reason, "libcuda.so.1 lacks cu");
        if (plan.first == plan.last) assert_contains(reason, hidden);
        return;
    }
    hr_set_device(device);
    hr_buffer buffer;
    hr_event *start = new_event(HR_EVENT_TIMING), *end = new_event(HR_EVENT_TIMING);
    uint8_t byte = 0;
    assert_ok(hr_buffer_allocate(NULL, 1, &buffer));
    assert_ok(hr_event_record(start, NULL));
    assert_ok(hr_fill(NULL, hr_whole(buffer), 7));
    assert_ok(hr_event_record(end, NULL));
    assert_ok(hr_copy_to_host(NULL, &byte, hr_whole(buffer), 1, PATIENCE));
    assert_ok(hr_event_elapsed(start, end, &(double){0}));
    assert_ok(hr_buffer_release(buffer));
    assert_int_equal(byte, 7);
}

TEST(the_driver) { hide_each("cu", time_a_fill); }

static void find_nccl(void) {
    hr_status status = hr_transport_check(gpu_or_null(NULL), HR_TRANSPORT_DEVICE);
    assert_fails(status, *hidden ? HR_ERROR_UNSUPPORTED : HR_OK, *hidden ? "older than" : NULL);
}

TEST(nccl) { hide_each("nccl", find_nccl); }
#endif

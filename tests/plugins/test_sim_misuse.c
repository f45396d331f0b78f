// sim's table, called as a faulty core would: each mistake must lose the device and name itself.
#include "support.h"

#include <headrace/backend.h>

#include <dlfcn.h>

#define PAGE (2 * MIB)

static const hr_backend *sim;
static void *device, *queue;
static hr_address range; // of 8 pages, with a double page mapped at pages 2 and 3

static bool never_failed(const hr_stream *stream) {
    (void)stream;
    return false;
}

static void destroy_queue(void *unused) {
    (void)unused;
    if (queue) sim->queue_destroy(queue);
    queue = NULL;
}

static void start(void) {
    static const hr_core core = {
        .fail = hr_fail, .error_message = hr_error_message, .stream_has_failed = never_failed};
    const hr_backend *(*entry)(const hr_core *);
    *(void **)&entry = dlsym(dlopen(SIM_PATH, RTLD_NOW), "hr_plugin_entry");
    sim = entry(&core);
    int count;
    assert_ok(sim->device_count(&count));
    assert_ok(sim->device_open(0, &device));
    assert_ok(sim->queue_create(device, &(hr_queue_desc){0}, &queue));
    defer(destroy_queue, NULL);
    assert_ok(sim->range_reserve(device, 8 * PAGE, &range));
    assert_ok(sim->pages_map(device, range + 2 * PAGE, 2 * PAGE, 1));
}

static hr_status drain(void) {
    hr_fence fence;
    assert_ok(sim->fence_record(queue, &fence));
    hr_status status = sim->fence_wait(fence, 0, PATIENCE);
    sim->fence_release(fence);
    return status;
}

static void fill(hr_address address, uint64_t size) {
    hr_command command = {.kind = HR_COMMAND_FILL, .as.fill = {address, size, 1}};
    assert_ok(sim->queue_fill(queue, &command));
}

static gate *hold_queue(void) {
    gate *held = new_gate();
    assert_ok(sim->queue_call(
        queue, &(hr_command){.kind = HR_COMMAND_CALL, .as.call = {pass_gate_callback, held}}));
    return held;
}

#define assert_lost(...) assert_fails(drain(), HR_ERROR_DEVICE_LOST, __VA_ARGS__)

TEST(right_use_is_silent) {
    start();
    assert_ok(sim->pages_map(device, range + 4 * PAGE, PAGE, 3));
    gate *held = hold_queue();
    fill(range + 4 * PAGE - 1, PAGE + 1);
    sim->pages_unmap(device, range + 5 * PAGE, PAGE, 2);
    gate_open(held);
    assert_ok(drain());
    sim->pages_unmap(device, range + 4 * PAGE, PAGE, 1);
    sim->pages_unmap(device, range + 2 * PAGE, 2 * PAGE, 1);
    sim->range_free(device, range, 8 * PAGE);
    destroy_queue(NULL);
    sim->device_close(device);
    assert_ok(sim->device_open(0, &device));
    assert_ok(sim->queue_create(device, &(hr_queue_desc){0}, &queue));
    assert_ok(drain());
}

TEST(touching_an_unmapped_page) {
    start();
    fill(range + 4 * PAGE - 1, 2);
    assert_lost("'fill' used the address");
}

TEST(overrunning_a_segment) {
    start();
    hr_address segment;
    assert_ok(sim->memory_allocate(device, 512, &segment));
    fill(segment + 1, 512);
    assert_lost("not the device's memory");
}

TEST(copying_from_memory_that_is_not_pinned) {
    start();
    hr_command command = {.kind = HR_COMMAND_COPY,
                          .as.copy = {range + 2 * PAGE, (uintptr_t) "text", device, NULL, 4}};
    assert_ok(sim->queue_copy(queue, &command));
    assert_lost("not pinned memory");
}

TEST(unmapping_what_queued_work_uses) {
    start();
    gate *held = hold_queue();
    fill(range + 3 * PAGE, 1);
    sim->pages_unmap(device, range + 2 * PAGE, 2 * PAGE, 1);
    gate_open(held);
    assert_lost("pages_unmap", "still uses");
}

TEST(freeing_what_queued_work_uses) {
    start();
    hr_address segment;
    assert_ok(sim->memory_allocate(device, 512, &segment));
    gate *held = hold_queue();
    fill(segment + 511, 1);
    sim->memory_free(device, segment, 512);
    gate_open(held);
    assert_lost("memory_free", "still uses");
}

TEST(unmapping_the_first_half_of_a_page) {
    start();
    sim->pages_unmap(device, range + 2 * PAGE, PAGE, 1);
    assert_lost("not whole pages");
}

TEST(unmapping_the_second_half_of_a_page) {
    start();
    sim->pages_unmap(device, range + 3 * PAGE, PAGE, 1);
    assert_lost("not whole pages");
}

TEST(mapping_over_a_page) {
    start();
    assert_fails(sim->pages_map(device, range, PAGE, 3), HR_ERROR_DEVICE_LOST, "pages_map");
}

TEST(mapping_off_the_granularity) {
    start();
    assert_fails(sim->pages_map(device, range + 4096, PAGE, 1), HR_ERROR_DEVICE_LOST, "aligned");
}

TEST(mapping_past_the_range) {
    start();
    assert_fails(sim->pages_map(device, range + 7 * PAGE, PAGE, 2), HR_ERROR_DEVICE_LOST, "range");
}

TEST(freeing_a_range_that_has_pages) {
    start();
    sim->range_free(device, range, 8 * PAGE);
    assert_lost("range_free", "still has pages");
}

TEST(freeing_twice) {
    start();
    void *pinned;
    assert_ok(sim->host_allocate(device, 512, &pinned));
    sim->host_free(device, pinned, 512);
    assert_ok(drain());
    sim->host_free(device, pinned, 512);
    assert_lost("host_free", "no such address");
}

TEST(closing_with_memory_left_is_never_forgotten) {
    start();
    destroy_queue(NULL);
    sim->device_close(device);
    assert_ok(sim->device_open(0, &device));
    assert_fails(sim->queue_create(device, &(hr_queue_desc){0}, &queue), HR_ERROR_DEVICE_LOST,
                 "device_close was misused");
}

// The core on back ends that none of ours resembles. Each is the CPU's table with a change.
#include "device/registry.h"
#include "support.h"

#include <sys/wait.h>
#include <unistd.h>

static const hr_backend *cpu_table(void) { return cpu()->backend; }

static hr_device *add_backend(hr_backend table) {
    hr_platform *platform;
    hr_device *device;
    table.type = "odd";
    assert_ok(hr_registry_add(&table, NULL, &platform));
    assert_ok(hr_device_find("odd:0", &device));
    hr_set_device(device);
    return device;
}

// As when the registry starts again, after a shortage of memory or a fork.
TEST(a_built_in_type_that_a_plugin_took_may_be_added_again) {
    hr_backend table = *cpu_table();
    table.type = "npu";
    static char library;
    hr_platform *plugin, *again;
    assert_ok(hr_registry_add(&table, &library, &plugin));
    assert_ok(hr_registry_add(&table, NULL, &again));
    assert_ptr_equal(again, plugin);
}

// ---- One that both counts work and has a clock ----

static int stamps_held;

static hr_status describe_with_clock(int index, hr_device_properties *properties) {
    hr_status status = cpu_table()->device_describe(index, properties);
    properties->capabilities |= HR_CAN_TIME;
    return status;
}

static hr_status record_stamp(void *queue, void **out_stamp) {
    stamps_held++;
    *out_stamp = queue;
    return HR_OK;
}

static hr_status elapse(void *start, void *end, double *out_milliseconds) {
    (void)start, (void)end;
    *out_milliseconds = 7;
    return HR_OK;
}

static void release_stamp(void *stamp) {
    (void)stamp;
    stamps_held--;
}

TEST(timed_events_end_on_a_device_that_counts_its_work) {
    hr_backend table = *cpu_table();
    table.device_describe = describe_with_clock;
    table.stamp_record = record_stamp;
    table.stamp_elapsed = elapse;
    table.stamp_release = release_stamp;
    hr_device *device = add_backend(table);
    hr_event *start = new_event(HR_EVENT_TIMING), *end = new_event(HR_EVENT_TIMING);
    assert_ok(hr_event_record(start, NULL));
    assert_ok(hr_event_record(end, NULL));
    assert_ok(hr_event_synchronize(end, PATIENCE));
    double milliseconds;
    assert_ok(hr_event_elapsed(start, end, &milliseconds));
    assert_true(milliseconds == 7);
    assert_ok(hr_device_release(device));
    assert_int_equal(stamps_held, 0);
}

// ---- One that knows its addresses, and does not survive a fork ----

static hr_status locate_by_number(hr_address address, int *out_index) {
    *out_index = (int)address;
    return HR_OK;
}

static hr_device *add_locating_backend(void) {
    hr_backend table = *cpu_table();
    table.memory_locate = locate_by_number;
    table.device_inherit = NULL;
    return add_backend(table);
}

TEST(locating_an_address_needs_no_selected_device) {
    hr_device *device = add_locating_backend(), *found;
    setenv("FLAGS_selected_odds", "5", 1);
    assert_ok(hr_device_locate("odd", 0, &found));
    assert_ptr_equal(found, device);
    assert_fails(hr_device_locate("odd", 1, &found), HR_ERROR_NOT_FOUND, "no odd:1");
}

TEST(a_driver_that_was_left_behind_is_not_asked_to_locate) {
    hr_device *device = add_locating_backend(), *found;
    uint64_t free_size, total;
    assert_ok(hr_device_get_memory_info(device, &free_size, &total)); // which starts it
    pid_t child = fork();
    if (child == 0) _exit((int)hr_device_locate("odd", 0, &found));
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(WEXITSTATUS(status), HR_ERROR_DEVICE_LOST);
    assert_ok(hr_device_release(device));
}

// ---- One whose copies wait at a gate, and move nothing ----

static gate *copies;

static void pass(void *held) { gate_pass(held); }

static hr_status queue_held_copy(void *queue, const hr_command *command) {
    hr_command call = {HR_COMMAND_CALL, command->number, .as.call = {pass, copies}};
    return cpu_table()->queue_call(queue, &call);
}

static bool interrupt_once(void) {
    hr_set_interrupt_check(NULL);
    gate_open(copies);
    return true;
}

TEST(an_upload_that_waits_for_its_stages_can_be_interrupted) {
    hr_backend table = *cpu_table();
    table.queue_copy = queue_held_copy;
    hr_device *device = add_backend(table);
    copies = new_gate();
    static const char bytes[4 * KIB];
    hr_buffer target;
    hr_pool *pinned;
    assert_ok(hr_buffer_allocate(NULL, sizeof bytes, &target));
    assert_ok(hr_pinned_pool(device, &pinned));
    assert_ok(hr_pool_set_option(pinned, HR_POOL_LIMIT, 2 * KIB)); // two stages of four
    hr_set_interrupt_check(interrupt_once);
    assert_fails(hr_copy_from_host(NULL, hr_whole(target), bytes, sizeof bytes),
                 HR_ERROR_INTERRUPTED, "interrupted");
    assert_ok(hr_buffer_release(target));
    assert_ok(hr_device_release(device));
}

// Finding and configuring devices, and their memory.
#include "pocl.h"

#include <unistd.h>

static const char *reason_for_absence(void) {
    int count = -1;
    const char *reason;
    assert_ok(hr_device_count("opencl", &count, &reason));
    assert_int_equal(count, 0);
    return reason;
}

TEST(no_driver_means_no_devices_and_advice) {
    scratch_file("vendors/none", "");
    setenv("OCL_ICD_VENDORS", scratch_path("vendors"), 1);
    assert_contains(reason_for_absence(), "pocl-opencl-icd");
}

TEST(a_driver_with_no_device_is_told_apart) {
    setenv("POCL_DEVICES", "none", 1);
    assert_contains(reason_for_absence(), "no installed OpenCL driver found a device");
}

TEST(a_bad_memory_variable_is_named) {
    setenv("HEADRACE_OPENCL_MEMORY", "paper", 1);
    assert_contains(reason_for_absence(), "HEADRACE_OPENCL_MEMORY: 'paper' is not auto, svm or");
}

TEST(describing_a_device_does_not_start_it) {
    const hr_device_properties *properties = hr_device_get_properties(opencl());
    assert_contains(properties->name, "-"); // PoCL's are "<driver>-<processor>"
    assert_true(properties->major >= 2 && properties->compute_units > 0);
    assert_true(properties->total_memory >= 256 * MIB);
    assert_false(hr_device_is_started(opencl()));
}

// PoCL's SVM is the host's own memory, which an invented address is not.
static bool allocates_svm(void) {
    hr_buffer buffer;
    int ends[2];
    assert_ok(hr_buffer_allocate(NULL, 1, &buffer));
    assert_int_equal(info_of(buffer).address % HR_BUFFER_ALIGNMENT, 0);
    assert_ok(hr_fill(NULL, hr_whole(buffer), 0));
    finish(NULL);
    assert_int_equal(pipe(ends), 0);
    bool is_readable = write(ends[1], (void *)(uintptr_t)info_of(buffer).address, 1) == 1;
    close(ends[0]);
    close(ends[1]);
    assert_ok(hr_buffer_release(buffer));
    return is_readable;
}

TEST_BOTH(the_variable_chooses_the_memory) {
    opencl();
    assert_int_equal(allocates_svm(), uses_svm());
}

TEST(the_option_chooses_the_memory_until_the_device_starts) {
    assert_ok(hr_device_configure(opencl(), "memory", "Buffers"));
    assert_false(allocates_svm());
    assert_ok(hr_device_configure(opencl(), "memory", "buffers"));
    assert_fails(hr_device_configure(opencl(), "memory", "auto"), HR_ERROR_STATE,
                 "started with buffers", "release it");
    assert_ok(hr_device_release(opencl()));
    assert_ok(hr_device_configure(opencl(), "memory", "auto"));
    assert_true(allocates_svm());
}

TEST(bad_options_are_refused) {
    assert_fails(hr_device_configure(opencl(), "colour", "red"), HR_ERROR_NOT_FOUND, "'colour'");
    assert_fails(hr_device_configure(opencl(), "memory", ""), HR_ERROR_INVALID, "svm or buffers");
    assert_fails(hr_device_configure(opencl(), "lanes", "0"), HR_ERROR_INVALID, "1 to 128");
    assert_fails(hr_device_configure(opencl(), "lanes", "129"), HR_ERROR_INVALID, "'129'");
}

TEST_BOTH(the_limits_on_memory_hold) {
    setenv("POCL_MEMORY_LIMIT", "1", 1); // 1 GiB, in pieces of at most a quarter
    opencl();
    hr_buffer buffers[6];
    assert_fails(hr_buffer_allocate(NULL, 300 * MIB, &buffers[0]), HR_ERROR_OUT_OF_MEMORY,
                 "in one piece");
    for (int i = 0; i < 5; i++) assert_ok(hr_buffer_allocate(NULL, 200 * MIB, &buffers[i]));
    assert_fails(hr_buffer_allocate(NULL, 200 * MIB, &buffers[5]), HR_ERROR_OUT_OF_MEMORY,
                 "1.00 GiB");
    for (int i = 0; i < 5; i++) assert_ok(hr_buffer_release(buffers[i]));
    assert_ok(hr_device_release(opencl()));
    assert_ok(hr_buffer_allocate(NULL, 200 * MIB, &buffers[0]));
    assert_ok(hr_buffer_release(buffers[0]));
}

TEST_BOTH(copies_and_fills_take_any_offset) {
    char text[] = "0123456789abcdef";
    hr_buffer from = upload(text, sizeof text), to = zeros(sizeof text);
    assert_ok(hr_fill(NULL, hr_slice(to, 0, 15), '.'));
    assert_ok(hr_copy(NULL, hr_slice(to, 1, 3), hr_slice(from, 9, 3)));
    assert_ok(hr_copy(NULL, hr_slice(to, 5, 2), hr_slice(to, 2, 2)));
    assert_ok(hr_fill(NULL, hr_slice(to, 9, 3), '#'));
    assert_ok(hr_copy_from_host(NULL, hr_slice(to, 13, 1), "!", 1));
    assert_ok(hr_copy_to_host(NULL, text, hr_slice(to, 1, 15), 15, PATIENCE));
    assert_string_equal(text, "9ab.ab..###.!.");
}

TEST(an_address_of_no_buffer_is_refused_without_svm) {
    assert_ok(hr_device_configure(opencl(), "memory", "buffers"));
    zeros(1);
    static char elsewhere[8];
    hr_buffer wrapped;
    assert_ok(
        hr_buffer_wrap(opencl(), (uintptr_t)elsewhere, sizeof elsewhere, NULL, NULL, &wrapped));
    assert_fails(hr_fill(NULL, hr_whole(wrapped), 1), HR_ERROR_INVALID, "not in any of");
    assert_ok(hr_buffer_release(wrapped));
}

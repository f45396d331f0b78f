// Loading Paddle's plug-ins, and what the conformance suite cannot try on them.
#include "plugin.h"
#include "pools.h"

static hr_device *use_double(void) {
    setenv("CUSTOM_DEVICE_ROOT", ROOT "/good", 1);
    hr_device *device = device_named("Newer:1");
    hr_set_device(device);
    defer(release_device, device);
    return device;
}

// ---- Loading ----

TEST(each_plugin_of_the_folder_is_a_type) {
    const hr_device_properties *facts = hr_device_get_properties(use_double());
    assert_string_equal(facts->name, "Newer");
    assert_true(facts->total_memory == GIB && facts->padding == 32);
    assert_string_equal(hr_device_name(device_named("older:1")), "older:1");
    assert_null(hr_plugin_refusal(0));
    assert_fails(hr_module_create_from_source(NULL, "", &(hr_module *){0}), HR_ERROR_UNSUPPORTED,
                 "newer:1 cannot load kernels", "native calls");
}

TEST(one_that_is_refused_says_why_and_spoils_nothing) {
    setenv("CUSTOM_DEVICE_ROOT", ROOT "/bad", 1);
    assert_contains(hr_plugin_refusal(0), "'cpu' already belongs to a built-in");
    assert_contains(hr_plugin_refusal(1), "its own back end for 'npu'");
    assert_contains(hr_plugin_refusal(2), "Paddle 2.6 to 3.3");
    for (int i = 0; i < 10; i++) {
        assert_fails(hr_plugin_load(ROOT "/bad/npu.so", NULL), HR_ERROR_STATE, "its own back end");
    }
    setenv("PADDLE_DOUBLE", "incomplete", 1);
    assert_fails(hr_plugin_load(ROOT "/good/older.so", NULL), HR_ERROR_INVALID, "memory_copy_d2h");
    unsetenv("PADDLE_DOUBLE");
    const char *type;
    for (int i = 0; i < 10; i++) assert_ok(hr_plugin_load(ROOT "/good/older.so", &type));
    assert_string_equal(type, "older");
}

TEST(a_folder_that_is_absent_is_named) {
    setenv("CUSTOM_DEVICE_ROOT", ROOT "/absent", 1);
    assert_contains(hr_plugin_refusal(0), "CUSTOM_DEVICE_ROOT: " ROOT "/absent");
}

TEST(the_threads_device_is_left_as_it_was) {
    const int before = 3;
    paddle_double_set_current(before);
    use_double(); // which starts the devices 3 and 4
    assert_int_equal(paddle_double_current(), before);
    for (int i = 0; i < 2; i++) {
        hr_device *device = device_named(i ? "newer:1" : "newer:0");
        assert_ok(hr_device_get_memory_info(device, &(uint64_t){0}, &(uint64_t){0}));
        assert_int_equal(paddle_double_current(), before);
    }
}

TEST(the_plugin_is_never_asked_for_more_than_it_has_left) {
    use_double();
    hr_buffer held = take(NULL, 60 * MIB);
    paddle_double_occupy(4, GIB - 100 * MIB);
    assert_fails(hr_buffer_allocate(NULL, 60 * MIB, &(hr_buffer){0}), HR_ERROR_OUT_OF_MEMORY,
                 "newer:1");
    drop(held);
    drop(take(NULL, 70 * MIB)); // for which the pool gives its idle segment back
}

// ---- Native calls ----

static hr_status copy_by_library(const hr_native_call *call) {
    const hr_value *given = call->arguments;
    paddle_double_copy(call->stream, given[0].pointer, given[2].i32 ? NULL : given[1].pointer,
                       (size_t)call->items);
    return HR_OK;
}

static void library_copy(hr_stream *stream, hr_buffer y, hr_buffer x, bool fails) {
    hr_kernel *kernel = new_kernel_on(NULL, (hr_kernel_desc){.name = "their_copy",
                                                             .signature = "out y, in x, i32 fails",
                                                             .native = copy_by_library});
    assert_ok(hr_launch(stream, kernel, 100,
                        HR_ARGS(hr_arg_buffer(y), hr_arg_buffer(x), hr_arg_int(fails))));
}

TEST(what_a_native_call_queues_is_in_order_with_other_streams) {
    use_double();
    hr_stream *first = side_stream(), *second = side_stream();
    hr_buffer a = take(first, 100), b = take(first, 100), c = take(second, 100);
    fill(first, a, 7);
    library_copy(first, b, a, false);
    library_copy(second, c, b, false);
    fill(first, b, 8);
    assert_holds(first, c, 7);
    DROP(a, b, c);
}

TEST(work_that_fails_later_poisons_its_stream_and_readers) {
    use_double();
    hr_stream *stream = side_stream(), *reader = side_stream();
    hr_buffer a = take(stream, 100), b = take(stream, 100);
    fill(stream, a, 7);
    finish(stream);
    library_copy(stream, b, a, true);
    library_copy(reader, a, b, false);
    assert_fails(hr_stream_synchronize(reader, PATIENCE), HR_ERROR_EXECUTION, "'their_copy' failed",
                 "synchronize_stream failed with status 2");
    assert_ok(hr_stream_clear_error(reader));
    assert_ok(hr_stream_clear_error(stream));
    library_copy(stream, b, a, false);
    DROP(a, b);
    finish(stream);
}

// Finding, describing, choosing, releasing and restarting devices.
#include "kernels.h"

#include <unistd.h>

TEST(kunlun_and_graphcore_are_refused_with_what_would_work) {
    hr_device *device;
    assert_fails(hr_device_find("xpu:1", &device), HR_ERROR_NOT_FOUND, "Kunlun", "plug-in",
                 "opencl");
    assert_fails(hr_device_find("IPU", &device), HR_ERROR_NOT_FOUND, "Graphcore", "Use Poplar");
}

TEST(the_cpu_answers_to_each_spelling) {
    const char *names[] = {"cpu", "CPU", "Cpu:0"};
    for (size_t i = 0; i < COUNT(names); i++) {
        hr_device *device;
        assert_ok(hr_device_find(names[i], &device));
        assert_ptr_equal(device, cpu());
    }
    assert_string_equal(hr_device_type(cpu()), "cpu");
    assert_string_equal(hr_device_name(cpu()), "cpu");
    assert_int_equal(hr_device_index(cpu()), 0);
}

TEST(a_missing_device_is_named_with_what_exists) {
    hr_device *device;
    int count;
    assert_fails(hr_device_find("abacus", &device), HR_ERROR_NOT_FOUND, "abacus", "cpu");
    assert_fails(hr_device_find("cpu:7", &device), HR_ERROR_NOT_FOUND, "cpu:7");
    assert_fails(hr_device_find("ascend", &device), HR_ERROR_NOT_FOUND, "npu");
    assert_fails(hr_device_count("abacus", &count, NULL), HR_ERROR_NOT_FOUND, "abacus");
}

TEST(a_malformed_name_is_quoted) {
    const char *names[] = {"", ":0", "cpu:", "cpu:-1", "cpu:x", "cpu:0:0", "cpu:99999999999"};
    hr_device *device;
    for (size_t i = 0; i < COUNT(names); i++)
        assert_fails(hr_device_find(names[i], &device), HR_ERROR_INVALID, names[i]);
}

TEST(a_bare_type_takes_its_index_from_the_environment) {
    hr_device *device;
    setenv("FLAGS_selected_cpus", "3,0", 1);
    assert_fails(hr_device_find("cpu", &device), HR_ERROR_NOT_FOUND, "FLAGS_selected_cpus", "3");
    assert_ok(hr_device_find("cpu:0", &device));
    setenv("FLAGS_selected_cpus", "first", 1);
    assert_fails(hr_device_find("cpu", &device), HR_ERROR_INVALID, "FLAGS_selected_cpus", "first");
    setenv("FLAGS_selected_cpus", "0,3", 1);
    assert_ok(hr_device_find("cpu", &device));
}

TEST(each_back_end_has_devices_or_a_reason) {
    int cpus = 0;
    const char *type;
    for (size_t i = 0; (type = hr_backend_name(i)); i++) {
        int count;
        const char *reason;
        assert_ok(hr_device_count(type, &count, &reason));
        assert_int_equal(count == 0, *reason != '\0');
        if (strcmp(type, "cpu") == 0) cpus += count;
    }
    assert_int_equal(cpus, 1);
}

TEST(capabilities_have_names) {
    assert_string_equal(hr_capability_name(HR_CAN_HOST_ACCESS), "host_access");
    for (uint64_t bit = 1; bit <= HR_CAN_LAUNCH_GRID; bit *= 2)
        assert_non_null(hr_capability_name(bit));
    assert_null(hr_capability_name(0));
    assert_null(hr_capability_name(HR_CAN_HOST_ACCESS | HR_CAN_TIME));
    assert_null(hr_capability_name(UINT64_C(1) << 63));
}

TEST(the_cpu_describes_itself) {
    const hr_device_properties *properties = hr_device_get_properties(cpu());
    uint64_t needed = HR_CAN_HOST_ACCESS | HR_CAN_HOST_KERNELS | HR_CAN_MAP_PAGES |
                      HR_CAN_PRIORITIZE | HR_CAN_SKIP_WORK | HR_CAN_CALL_NATIVE;
    assert_int_equal(properties->capabilities & needed, needed);
    assert_true(properties->name[0] && properties->page_size && properties->compute_units > 0);
    assert_true(properties->highest_priority < 0 && properties->lowest_priority >= 0);

    uint64_t available, total;
    assert_ok(hr_device_get_memory_info(cpu(), &available, &total));
    assert_int_equal(total, properties->total_memory);
    assert_in_range(available, 1, total);
    assert_true(hr_device_is_started(cpu()));
}

TEST(an_option_that_the_device_lacks_is_refused) {
    assert_fails(hr_device_configure(cpu(), "colour", "red"), HR_ERROR_NOT_FOUND, "cpu", "colour");
}

TEST(questions_start_nothing) {
    int threads = thread_count(), count;
    hr_device *device;
    hr_stream *stream;
    hr_pool *pool;
    assert_non_null(hr_backend_name(0));
    assert_ok(hr_device_count("cpu", &count, NULL));
    assert_ok(hr_current_device(&device));
    assert_non_null(hr_device_get_properties(device));
    assert_ok(hr_current_stream(device, &stream));
    assert_ok(hr_current_pool(device, &pool));
    assert_true(is_done(stream));
    finish(stream);
    assert_ok(hr_device_synchronize(device, 0));
    assert_ok(hr_device_empty_cache(device, NULL));
    assert_int_equal(memory_stats().current.reserved, 0);
    assert_false(hr_device_is_started(device));
    assert_int_equal(thread_count(), threads);

    gate_await(hold(stream), 1);
    assert_true(hr_device_is_started(device));
    assert_true(thread_count() > threads);
}

// With one device, a `device` setting that names none shows which choice was consulted.
static void *find_current_device(void *out_status) {
    hr_device *device;
    *(hr_status *)out_status = hr_current_device(&device);
    return NULL;
}

static hr_status current_device_on_another_thread(void) {
    hr_status status;
    join_thread(start_thread(find_current_device, &status));
    return status;
}

TEST(a_threads_choice_comes_before_the_default_and_that_before_the_setting) {
    setenv("HEADRACE_DEVICE", "cpu:9", 1);
    hr_device *device;
    assert_fails(hr_current_device(&device), HR_ERROR_NOT_FOUND, "cpu:9");

    assert_null(hr_swap_thread_device(cpu()));
    assert_ok(hr_current_device(&device));
    assert_ptr_equal(device, cpu());
    assert_int_equal(current_device_on_another_thread(), HR_ERROR_NOT_FOUND);
    assert_ptr_equal(hr_swap_thread_device(NULL), cpu());
    assert_fails(hr_current_device(&device), HR_ERROR_NOT_FOUND, "cpu:9");

    hr_set_device(cpu());
    assert_int_equal(current_device_on_another_thread(), HR_OK);
    hr_set_device(NULL);
    assert_int_equal(current_device_on_another_thread(), HR_ERROR_NOT_FOUND);

    assert_ok(hr_setting_set("device", "cpu"));
    assert_int_equal(current_device_on_another_thread(), HR_OK);
}

TEST(with_no_choice_the_first_gpu_or_else_the_cpu_is_current) {
    unsetenv("HEADRACE_DEVICE");
    hr_device *expected, *device;
    if (hr_device_find("gpu:0", &expected) != HR_OK) expected = cpu();
    assert_ok(hr_current_device(&device));
    assert_ptr_equal(device, expected);
}

TEST(synchronize_covers_released_streams) {
    hr_stream *stream;
    atomic_int calls = 0;
    assert_ok(hr_stream_create(NULL, 0, &stream));
    gate *held = hold(stream);
    assert_ok(hr_stream_launch_host(stream, count_call, &calls, NULL));
    poison(stream, "orphaned");
    hr_stream_release(stream);
    assert_times_out(hr_device_synchronize(NULL, MOMENT));
    gate_open(held);
    assert_fails(hr_device_synchronize(NULL, PATIENCE), HR_ERROR_EXECUTION, "orphaned");
    assert_int_equal(calls, 1);
}

TEST(synchronize_waits_for_every_stream_before_it_reports_a_failure) {
    hr_stream *before = new_stream(), *failed = new_stream(), *after = new_stream();
    poison(failed, "early");
    gate *held[] = {hold(before), hold(after)};
    for (size_t i = 0; i < COUNT(held); i++) {
        assert_times_out(hr_device_synchronize(cpu(), MOMENT));
        gate_open(held[i]);
    }
    assert_fails(hr_device_synchronize(cpu(), PATIENCE), HR_ERROR_EXECUTION, "early");
}

TEST(release_is_refused_while_a_buffer_is_held) {
    hr_buffer buffer = new_buffer(KIB);
    launch_over(NULL, KERNEL(set), buffer, 5);
    assert_fails(hr_device_release(cpu()), HR_ERROR_STATE, "1 buffer");
    assert_true(hr_device_is_started(cpu()));
    finish(NULL);
    assert_int_equal(value_in(buffer), 5);
}

static void *do_nothing(void *unused) { return unused; }

TEST(release_waits_and_then_gives_back_threads_and_memory) {
    setenv("HEADRACE_CPU_THREADS", "4", 1);
    join_thread(start_thread(do_nothing, NULL)); // a sanitizer starts its own with the first
    int threads = thread_count();
    hr_stream *stream = new_stream();
    hr_buffer buffer;
    atomic_int calls = 0;
    assert_ok(hr_buffer_allocate(stream, 8 * MIB, &buffer));
    launch_over(stream, KERNEL(set), buffer, 1);
    assert_ok(hr_stream_launch_host(stream, count_call, &calls, NULL));
    assert_ok(hr_buffer_release(buffer));

    assert_ok(hr_device_release(cpu()));
    assert_int_equal(calls, 1);
    assert_false(hr_device_is_started(cpu()));
    assert_int_equal(memory_stats().current.reserved, 0);
    assert_eventually(thread_count() <= threads);
    assert_ok(hr_device_release(cpu()));
}

TEST(release_forgets_failures) {
    hr_stream *stream = new_stream();
    atomic_int calls = 0;
    poison(stream, "old news");
    assert_ok(hr_device_release(cpu()));
    finish(stream);
    assert_ok(hr_stream_launch_host(stream, count_call, &calls, NULL));
    finish(stream);
    assert_int_equal(calls, 1);
}

TEST(objects_survive_a_restart) {
    hr_stream *stream = new_stream(), *other = new_stream();
    hr_event *event = new_event(HR_EVENT_TIMING);
    hr_pool *pool;
    hr_module *module;
    assert_ok(hr_pool_create(cpu(), NULL, &pool));
    assert_ok(hr_module_create_from_source(
        cpu(),
        "#include <headrace/kernel.h>\n"
        "HR_KERNEL(seven, HR_OUT(int32_t, y)) { HR_FOR(i) y[i] = 7; }\n",
        &module));
    hr_kernel *seven = new_kernel((hr_kernel_desc){.name = "seven", .module = module});
    hr_graph *graph = new_graph();
    hr_tensor y;
    assert_ok(hr_graph_add_tensor(graph, HR_TENSOR_OUTPUT, "y", hr_fixed(400), &y));
    assert_ok(hr_graph_add_launch(graph, seven, hr_fixed(100), HR_ARGS(hr_arg_tensor(y))));
    assert_ok(hr_set_current_pool(pool));

    for (int round = 0; round < 3; round++) {
        hr_buffer result;
        assert_ok(hr_stream_wait_event(stream, event)); // recorded before the restart
        assert_ok(hr_graph_launch(graph, stream));
        assert_ok(hr_graph_take_output(graph, y, &result));
        assert_ok(hr_event_record(event, stream));
        assert_ok(hr_stream_wait_event(other, event));
        finish(other);
        assert_int_equal(value_in(result), 7);
        assert_ptr_equal(info_of(result).pool, pool);
        assert_ok(hr_buffer_release(result));

        assert_ok(hr_device_release(cpu()));
        assert_ok(hr_event_synchronize(event, 0));
        assert_false(hr_device_is_started(cpu()));
    }
    hr_module_release(module);
    hr_pool_release(pool);
}

TEST(a_forked_child_can_release_its_parents_streams) {
    hr_stream *streams[8];
    atomic_int calls = 0;
    for (size_t i = 0; i < COUNT(streams); i++) {
        assert_ok(hr_stream_create(cpu(), 0, &streams[i]));
        assert_ok(hr_stream_launch_host(streams[i], count_call, &calls, NULL));
        finish(streams[i]);
    }
    IN_A_CHILD {
        for (size_t i = 0; i < COUNT(streams); i++) hr_stream_release(streams[i]);
    }
    for (size_t i = 0; i < COUNT(streams); i++) hr_stream_release(streams[i]);
}

// Objects that release themselves when the case ends, and calls that most cases make.
#include "support.h"

#include <dirent.h>

hr_device *cpu(void) {
    hr_device *device;
    assert_ok(hr_device_find("cpu", &device));
    return device;
}

static void release_stream(void *stream) { hr_stream_release(stream); }
static void release_event(void *event) { hr_event_release(event); }
static void release_graph(void *graph) { hr_graph_release(graph); }
static void release_kernel(void *kernel) { hr_kernel_release(kernel); }
static void release_buffer(void *id) { assert_ok(hr_buffer_release((hr_buffer){(uintptr_t)id})); }

hr_stream *new_stream(void) {
    hr_stream *stream;
    assert_ok(hr_stream_create(cpu(), 0, &stream));
    defer(release_stream, stream);
    return stream;
}

hr_event *new_event(unsigned flags) {
    hr_event *event;
    assert_ok(hr_event_create(flags, &event));
    defer(release_event, event);
    return event;
}

hr_graph *new_graph(void) {
    hr_graph *graph;
    assert_ok(hr_graph_create(cpu(), "sample", &graph));
    defer(release_graph, graph);
    return graph;
}

hr_kernel *new_kernel(hr_kernel_desc desc) {
    desc.struct_size = sizeof desc;
    hr_kernel *kernel;
    assert_ok(hr_kernel_create(cpu(), &desc, &kernel));
    defer(release_kernel, kernel);
    return kernel;
}

hr_buffer new_buffer(size_t size) {
    hr_buffer_desc desc = {.struct_size = sizeof desc, .flags = HR_BUFFER_HOST_ORDERED};
    hr_buffer buffer;
    assert_ok(hr_buffer_allocate_with(&desc, size, &buffer));
    defer(release_buffer, (void *)(uintptr_t)buffer.id);
    if (size) memset(contents(buffer), 0, size);
    return buffer;
}

hr_buffer_info info_of(hr_buffer buffer) {
    hr_buffer_info info = {.struct_size = sizeof info};
    assert_ok(hr_buffer_get_info(buffer, &info));
    return info;
}

void *contents(hr_buffer buffer) { return info_of(buffer).host_pointer; }

hr_memory_stats memory_stats(void) {
    hr_memory_stats stats = {.struct_size = sizeof stats};
    assert_ok(hr_device_get_memory_stats(cpu(), &stats));
    return stats;
}

bool is_done(hr_stream *stream) {
    bool done;
    assert_ok(hr_stream_query(stream, &done));
    return done;
}

void finish(hr_stream *stream) { assert_ok(hr_stream_synchronize(stream, PATIENCE)); }

static hr_status fail_with(void *cause) {
    return hr_fail(HR_ERROR_INVALID, "%s", (const char *)cause);
}

void poison(hr_stream *stream, const char *cause) {
    assert_ok(hr_stream_launch_host(stream, fail_with, (void *)cause, NULL));
}

void count_release(void *counter) { ++*(atomic_int *)counter; }

hr_status count_call(void *counter) {
    count_release(counter);
    return HR_OK;
}

pthread_t start_thread(void *(*function)(void *), void *argument) {
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, function, argument), 0);
    return thread;
}

void *join_thread(pthread_t thread) {
    void *result;
    assert_int_equal(pthread_join(thread, &result), 0);
    return result;
}

int thread_count(void) {
    DIR *tasks = opendir("/proc/self/task");
    if (!tasks) skip_because("/proc is not mounted");
    int count = 0;
    for (struct dirent *task; (task = readdir(tasks));) count += task->d_name[0] != '.';
    closedir(tasks);
    return count;
}

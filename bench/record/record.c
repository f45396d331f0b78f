// What a recording and a timeline add to the calls of a C program. bench/record.py runs this.
// Usage: bench-record FILE
#include "../native/race.h"

#include <headrace/kernel.h>

enum { CALLS = 20000 };

typedef enum mode { OFF, RECORDING, STACKS, TIMELINE } mode;

static const char *path;
static hr_stream *stream;
static hr_kernel *kernel;
static hr_recording *recording;

HR_KERNEL(nothing, HR_I32(unused)) { (void)unused; }

static void allocate_and_free(void *state) {
    (void)state;
    for (size_t i = 0; i < CALLS; i++) {
        hr_buffer buffer;
        check(hr_buffer_allocate(stream, 4096, &buffer));
        check(hr_buffer_release(buffer));
    }
}

static void launch(void *state) {
    (void)state;
    for (size_t i = 0; i < CALLS; i++) check(hr_launch(stream, kernel, 1, HR_ARGS(hr_arg_int(0))));
    check(hr_stream_synchronize(stream, HR_FOREVER));
}

static void switch_on(void *state) {
    mode wanted = *(mode *)state;
    hr_recording_options options = {sizeof options, wanted == STACKS};
    if (wanted == TIMELINE) check(hr_timeline_start(path, NULL));
    if (wanted == RECORDING || wanted == STACKS)
        check(hr_recording_start(path, &options, &recording));
}

static void switch_off(void *state) {
    if (*(mode *)state == TIMELINE) check(hr_timeline_stop(HR_FOREVER, NULL));
    check(hr_recording_stop(recording));
    recording = NULL;
}

static void compare(const char *name, void (*run)(void *)) {
    static mode modes[] = {OFF, RECORDING, STACKS, TIMELINE};
    static const char *const names[] = {"off", "recording", "with stacks", "timeline"};
    race self = {.name = name, .units = CALLS, .runs = 1};
    for (size_t i = 0; i < COUNT(modes); i++) {
        enter(&self, (contender){names[i], ASIDE, &modes[i], run, NULL, switch_on, switch_off});
    }
    run_race(&self);
}

int main(int count, char **arguments) {
    if (count != 2) check(hr_fail(HR_ERROR_INVALID, "usage: bench-record FILE"));
    path = arguments[1];
    hr_device *cpu;
    check(hr_device_find("cpu", &cpu));
    check(hr_stream_create(cpu, 0, &stream));
    hr_kernel_desc desc = HR_KERNEL_DESC(nothing);
    check(hr_kernel_create(cpu, &desc, &kernel));
    compare("allocate and free, C", allocate_and_free);
    compare("launch and run, C", launch);
    return 0;
}

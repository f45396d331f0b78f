// The races that are written in C. bench/run.py runs them, and says what each one is.
#include "work.h"

#include <stdio.h>
#include <string.h>

static const struct {
    const char *name, *device;
    void (*prepare)(race *self);
} races[] = {
    {"launch", "cpu", race_launch},
    {"round_trip", "cpu", race_round_trip},
    {"replay_chain", "cpu", race_chain},
    {"replay_stencil", "cpu", race_stencil},
    {"parallel_for", "cpu", race_parallel_for},
    {"parallel_empty", "cpu", race_parallel_empty},
    {"opencl_launch", "opencl", race_opencl},
    {"gpu_launch", "gpu:0", race_cuda_launch},
    {"gpu_replay", "gpu:0", race_cuda_replay},
    {"event_hop", "cpu", race_event_hop},
    {"wake", "cpu", race_wake},
    {"idle", "cpu", race_idle},
    {"crowd", "cpu", race_crowd},
    {"two_streams", "cpu", race_streams},
    {"launch_groups", "sim", race_groups},
};

int main(int argc, char **argv) {
    for (size_t i = 0; argc == 2 && i < COUNT(races); i++) {
        if (strcmp(argv[1], races[i].name) != 0) continue;
        race chosen = {.name = races[i].name, .units = 1, .runs = 1};
        hr_device *device;
        if (hr_device_find(races[i].device, &device) != HR_OK) {
            name_as_absent(&chosen, races[i].device);
            return 0;
        }
        hr_set_device(device);
        races[i].prepare(&chosen);
        run_race(&chosen);
        return 0;
    }
    fputs("usage: bench-native RACE, which is one of:", stderr);
    for (size_t i = 0; i < COUNT(races); i++) fprintf(stderr, " %s", races[i].name);
    fputs("\n", stderr);
    return 2;
}

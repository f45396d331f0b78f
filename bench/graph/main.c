// The graph executor's benchmarks. docs/graphs.md has the figures.
#include "bench.h"

static void use_device(const char *name) {
    hr_device *device;
    check(hr_device_find(name, &device));
    hr_set_device(device);
}

int main(void) {
    use_device("cpu");
    bench_replay("a chain", 1);
    bench_replay("a stencil 8 wide", 8);
    bench_streams();
    use_device("sim");
    bench_groups();
    return 0;
}

// The graph executor's benchmarks. docs/graphs.md has the figures.
#include "bench.h"

#include <stdio.h>
#include <string.h>

static void use_device(const char *name) {
    hr_device *device;
    check(hr_device_find(name, &device));
    hr_set_device(device);
}

static void bench_chain(void) { bench_replay("a chain", 1); }
static void bench_stencil(void) { bench_replay("a stencil 8 wide", 8); }

int main(int argc, char **argv) {
    static const struct {
        const char *name, *device;
        void (*run)(void);
    } benchmarks[] = {{"chain", "cpu", bench_chain},
                      {"stencil", "cpu", bench_stencil},
                      {"streams", "cpu", bench_streams},
                      {"groups", "sim", bench_groups}};
    bool has_run = false;
    for (size_t i = 0; i < COUNT(benchmarks) && argc <= 2; i++) {
        if (argc == 2 && strcmp(argv[1], benchmarks[i].name) != 0) continue;
        use_device(benchmarks[i].device);
        benchmarks[i].run();
        has_run = true;
    }
    if (!has_run) fputs("usage: bench-graph [chain | stencil | streams | groups]\n", stderr);
    return has_run ? 0 : 2;
}

// What the conformance suite does not ask of a C library. tools/test-platforms.sh runs this with
// the path of libheadrace.so, and expects "large stack", a report of the failure and a status of 1.
#include <headrace/headrace.h>

#include <dlfcn.h>
#include <stdio.h>

static hr_status use_a_large_stack_and_fail(void *unused) {
    (void)unused;
    volatile char bytes[1 << 20];
    for (size_t i = sizeof bytes; i-- > 0;) bytes[i] = 1;
    puts("large stack");
    return HR_ERROR_EXECUTION;
}

int main(int argc, char **argv) {
    void *library = argc == 2 ? dlopen(argv[1], RTLD_NOW) : NULL; // as Python loads it
    if (!library) return fprintf(stderr, "%s\n", dlerror()), 2;
    __typeof__(hr_stream_launch_host) *launch = dlsym(library, "hr_stream_launch_host");
    return launch(NULL, use_a_large_stack_and_fail, NULL, NULL) == HR_OK ? 0 : 2;
}

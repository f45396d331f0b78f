#include "harness.h"

static _Atomic int items_written;

static void write_ones(const hr_value *arguments, hr_tile *tile) {
    float *y = arguments[0].pointer;
    for (int64_t i = tile->begin; i < tile->end; i++, items_written++) y[i] = 1;
}

static void exceed_limit(hr_device *device, hr_stream *stream) {
    hr_buffer weights, more;
#include "limit.inc"
    EXPECT(status == HR_ERROR_OUT_OF_MEMORY && stats.current.allocated == 40 << 20);
}

int main(void) {
    hr_stream *stream = stream_on(NULL);
    hr_kernel_desc desc = {sizeof desc, "write_ones", "out float y", .function = write_ones};
    hr_kernel *kernel;
    OK(hr_kernel_create(NULL, &desc, &kernel));
    hr_buffer buffer;
    int64_t items = COUNT;
    size_t size = COUNT * sizeof(float);
#include "release.inc"
    OK(hr_stream_synchronize(stream, HR_FOREVER));
    hr_memory_stats stats = {.struct_size = sizeof stats};
    OK(hr_device_get_memory_stats(NULL, &stats));
    EXPECT(items_written == COUNT && stats.allocations == 1 && stats.live_buffers == 0);
    exceed_limit(NULL, stream);
}

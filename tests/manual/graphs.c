#include "harness.h"

HR_KERNEL(times, HR_OUT(float, y), HR_IN(float, x), HR_F32(position)) {
    HR_FOR (i) y[i] = position * x[i];
}

static hr_kernel *scale;
static hr_buffer input, output;

static void run_built(hr_device *device, hr_stream *stream) {
#include "build.inc"
    EXPECT(item(stream, output, 299) == 6);
}

static void run_model(hr_stream *stream) {
    OK(hr_launch(stream, scale, 300,
                 HR_ARGS(hr_arg_buffer(output), hr_arg_buffer(input), hr_arg_float(4))));
}

static void run_captured(hr_device *device, hr_stream *stream) {
    hr_graph *graph;
    hr_variable position;
    hr_tensor x;
    OK(hr_graph_create(device, NULL, &graph));
#include "capture.inc"
    EXPECT(item(stream, output, 299) == 12);
    OK(hr_graph_bind(graph, x, hr_whole(all_of(stream, 5))));
    OK(hr_graph_set(graph, position, hr_arg_float(7)));
    OK(hr_graph_launch(graph, stream));
    EXPECT(item(stream, output, 299) == 35);
}

int main(void) {
    hr_device *device = device_named("cpu");
    hr_stream *stream = stream_on(device);
    hr_kernel_desc desc = HR_KERNEL_DESC(times);
    OK(hr_kernel_create(device, &desc, &scale));
    input = all_of(stream, 3);
    run_built(device, stream);
    run_captured(device, stream);
}

// Each step is one node, so a change costs one call, however large the graph. A launch is a kernel
// node. Any other step goes to a stream that is being captured, and becomes a child graph.
//
// A kernel node takes any new grid, and a copy any new size. The driver may refuse to resize a
// fill, and does refuse a child graph of another shape, as a native call can record for another
// item count. It alone can tell, so each change is tried, and a refusal has the graph made again.
#include "graph.h"

#include "module.h"
#include "queue.h"

typedef struct graph {
    hr_gpu_device *device;
    hr_gpu_queue *capture_queue; // NULL until a step is captured
    cu_graph source;             // kept, since changes name its nodes
    cu_exec exec;
    uint64_t changes; // that `exec` has had
    bool may_fail;
    cu_address record; // the failure record that all the nodes which may fail have, or 0
    cu_node nodes[];
} graph;

// Whatever a graph cannot hold or change, the core can do in another way.
static hr_status or_unsupported(hr_status status) {
    return status == HR_OK || status == HR_ERROR_DEVICE_LOST ? status : HR_ERROR_UNSUPPORTED;
}

static hr_status capture(graph *self, const hr_command *command, cu_graph *out_child) {
    if (!self->capture_queue) {
        HR_TRY(
            hr_gpu_queue_create(self->device, &(hr_queue_desc){0}, (void **)&self->capture_queue));
    }
    cu_stream stream = hr_gpu_queue_stream(self->capture_queue);
    HR_TRY(
        HR_GPU_CALL(self->device, StreamBeginCapture, stream, HR_CU_STREAM_CAPTURE_MODE_RELAXED));
    hr_status status = hr_gpu_queue_submit(self->capture_queue, command);
    cu_result result = hr_gpu.StreamEndCapture(stream, out_child);
    if (status == HR_OK) return hr_gpu_check(self->device, result, "cuStreamEndCapture");
    if (result == HR_CUDA_SUCCESS) hr_gpu.GraphDestroy(*out_child);
    return status;
}

// ---- Building ----

static hr_status add_node(graph *self, const hr_command *command, const cu_node *after,
                          size_t after_count, cu_node *out_node) {
    hr_gpu_device *device = self->device;
    if (command->kind == HR_COMMAND_LAUNCH) {
        HR_TRY_SCRATCH(void *, arguments, hr_gpu_argument_count(&command->as.launch));
        hr_gpu_launch launch;
        HR_TRY(hr_gpu_launch_prepare(device, &command->as.launch, arguments, &launch));
        self->may_fail |= hr_gpu_launch_may_fail(&command->as.launch);
        hr_status status = HR_GPU_CALL(device, GraphAddKernelNode, out_node, self->source, after,
                                       after_count, &launch.driver);
        return hr_gpu_launch_explain(status, &command->as.launch, &launch);
    }
    cu_graph child;
    HR_TRY(or_unsupported(capture(self, command, &child)));
    hr_status status = HR_GPU_CALL(device, GraphAddChildGraphNode, out_node, self->source, after,
                                   after_count, child);
    hr_gpu.GraphDestroy(child);
    return or_unsupported(status);
}

static hr_status build(graph *self, const hr_step *const *steps, uint32_t step_count) {
    HR_GPU_TRY_GUARD(self->device);
    cu_graph source;
    HR_TRY(HR_GPU_CALL(self->device, GraphCreate, &source, 0));
    self->source = source;
    cu_node latest[HR_MAX_GRAPH_STREAMS] = {0};
    for (uint32_t i = 0; i < step_count; i++) {
        const hr_step *step = steps[i];
        cu_node after[HR_MAX_GRAPH_STREAMS]; // none implies another, so one a lane at most
        size_t count = 0;
        if (latest[step->lane]) after[count++] = latest[step->lane];
        for (uint32_t k = 0; k < step->after_count; k++)
            after[count++] = self->nodes[step->after[k]];
        HR_TRY(add_node(self, step->command, count ? after : NULL, count, &self->nodes[i]));
        latest[step->lane] = self->nodes[i];
    }
    cu_exec exec;
    HR_TRY(or_unsupported(HR_GPU_CALL(self->device, GraphInstantiateWithFlags, &exec, source, 0)));
    self->exec = exec;
    return HR_OK;
}

hr_status hr_gpu_graph_create(void *device, const hr_step *const *steps, uint32_t step_count,
                              void **out_graph) {
    HR_TRY(hr_gpu_check_may_wait("build a graph in the driver"));
    graph *self = calloc(1, sizeof *self + step_count * sizeof(cu_node));
    if (!self) return HR_NO_HOST_MEMORY();
    self->device = device;
    hr_status status = build(self, steps, step_count);
    if (status == HR_OK) {
        *out_graph = self;
    } else {
        hr_gpu_graph_destroy(self);
    }
    return status;
}

void hr_gpu_graph_destroy(void *handle) {
    graph *self = handle;
    HR_GPU_GUARD(guard, self->device);
    if (guard.status == HR_OK && self->exec) hr_gpu.GraphExecDestroy(self->exec);
    if (guard.status == HR_OK && self->source) hr_gpu.GraphDestroy(self->source);
    if (self->capture_queue) hr_gpu_queue_destroy(self->capture_queue);
    free(self);
}

// ---- Running ----

// Runs that are already queued keep what they had.
static hr_status change_node(graph *self, const hr_command *command, cu_node node,
                             cu_address record) {
    hr_gpu_device *device = self->device;
    self->changes++;
    if (command->kind == HR_COMMAND_LAUNCH) {
        HR_TRY_SCRATCH(void *, arguments, hr_gpu_argument_count(&command->as.launch));
        hr_gpu_launch launch;
        HR_TRY(hr_gpu_launch_prepare(device, &command->as.launch, arguments, &launch));
        launch.record = record;
        return HR_GPU_CALL(device, GraphExecKernelNodeSetParams, self->exec, node, &launch.driver);
    }
    cu_graph child;
    HR_TRY(capture(self, command, &child));
    hr_status status =
        HR_GPU_CALL(device, GraphExecChildGraphNodeSetParams, self->exec, node, child);
    hr_gpu.GraphDestroy(child);
    return status;
}

// The nodes change only when the graph goes to another queue.
static hr_status expect_failure(hr_gpu_queue *queue, const hr_graph_command *command) {
    graph *self = command->graph;
    cu_address record = hr_gpu_failure_expect(queue);
    if (self->record != record) {
        self->record = 0;
        for (uint32_t i = 0; i < command->step_count; i++) {
            const hr_command *step = command->steps[i]->command;
            if (step->kind == HR_COMMAND_LAUNCH && hr_gpu_launch_may_fail(&step->as.launch))
                HR_TRY(or_unsupported(change_node(self, step, self->nodes[i], record)));
        }
        self->record = record;
    }
    return hr_gpu_enqueue_running_number(queue);
}

// Where changes leak, this bounds the memory, and leaves a new graph a small part of their cost. A
// host function could not build one.
static bool is_due_for_renewal(const graph *self, uint64_t step_count) {
    enum { CHANGES_PER_STEP = 128, LEAST_CHANGES = 4096 };
    return hr_gpu.vendor->graph_changes_leak &&
           self->changes >= hr_max(step_count * CHANGES_PER_STEP, LEAST_CHANGES) &&
           !hr_gpu_core->awaits_caller("gpu");
}

static hr_status enqueue_graph(hr_gpu_queue *queue, void *argument) {
    const hr_graph_command *command = &((const hr_command *)argument)->as.graph;
    graph *self = command->graph;
    if (is_due_for_renewal(self, command->step_count))
        return HR_ERROR(HR_ERROR_UNSUPPORTED, "the driver's graph has had too many changes");
    for (uint32_t i = 0; i < command->changed_count; i++) {
        uint32_t index = command->changed[i];
        HR_TRY(or_unsupported(
            change_node(self, command->steps[index]->command, self->nodes[index], self->record)));
    }
    if (!hr_gpu_queue_is_limited(queue)) {
        if (self->may_fail) HR_TRY(expect_failure(queue, command));
        return HR_GPU_CALL(self->device, GraphLaunch, self->exec, hr_gpu_queue_stream(queue));
    }

    // A graph's nodes run in the context that they were made in, whatever stream launches it.
    for (uint32_t i = 0; i < command->step_count; i++) {
        HR_TRY(hr_gpu_enqueue_command(queue, (void *)command->steps[i]->command));
    }
    return HR_OK;
}

hr_status hr_gpu_queue_graph(void *queue, const hr_command *command) {
    return hr_gpu_queue_submit_with(queue, enqueue_graph, command);
}

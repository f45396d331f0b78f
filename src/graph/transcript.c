// From operations to nodes, and from short-lived buffers to temps.
#include "graph/transcript.h"

// ---- Temps ----

// Whether nothing can have been put in the buffer but by the nodes.
static bool is_untouched(hr_buffer_record *record) {
    HR_USES_EACH (use, &record->uses) {
        if (use->number != 0) return false;
    }
    return record->pool && record->is_born_recorded;
}

// A buffer that is read before it is written keeps its contents from run to run, so it stays.
static void note_candidates(hr_transcript *self, const hr_node_record *node, size_t first_tensor) {
    // A host function may reach any live buffer by its address, which therefore must not move.
    if (node->host) self->candidate_count = 0;
    for (size_t i = first_tensor; i < self->graph->tensor_count && !node->host; i++) {
        hr_tensor_record *tensor = self->graph->tensors[i];
        bool is_read = false;
        HR_TENSOR_OPERANDS_EACH (operand, node) {
            is_read |= operand->tensor == tensor && (operand->mode & HR_ACCESS_READ);
        }
        if (is_read || !is_untouched(hr_record_at(tensor->bound.buffer))) continue;
        self->candidates[self->candidate_count++] = tensor;
    }
}

void hr_transcript_collect(hr_transcript *self) {
    size_t kept = 0;
    HR_EACH (tensor, self->candidates, self->candidate_count) {
        hr_buffer_record *record = hr_record_at(tensor->bound.buffer);
        hr_mutex_lock(&record->space->lock);
        bool is_shared = record->references > 1;
        hr_mutex_unlock(&record->space->lock);
        if (is_shared) {
            self->candidates[kept++] = tensor;
        } else if (is_untouched(record)) {
            if (!self->graph->pool) hr_pool_retain(self->graph->pool = record->pool);
            hr_constant_dissolve(self->graph, tensor);
        }
    }
    self->candidate_count = kept;
}

// ---- Nodes ----

static hr_arg arg_of_access(const hr_access *access) {
    uint64_t offset = access->address - hr_record_at(access->buffer)->address;
    return hr_arg_span(hr_slice(access->buffer, offset, access->size));
}

// Returns how many of the operation's accesses were arguments.
static size_t describe_launch(hr_node_desc *desc, const hr_operation *operation, hr_arg *args) {
    const hr_command *command = &operation->command;
    bool is_native = command->kind == HR_COMMAND_NATIVE;
    const hr_kernel_info *info = is_native ? command->as.native.info : command->as.launch.info;
    const hr_value *values =
        is_native ? command->as.native.arguments : command->as.launch.arguments;
    desc->kernel = HR_CONTAINER_OF(info, hr_kernel, info);
    desc->items = hr_fixed(is_native ? command->as.native.items : command->as.launch.items);
    desc->grid = is_native ? NULL : command->as.launch.grid;
    desc->args = args;
    desc->arg_count = info->parameter_count;
    size_t taken = 0;
    for (size_t i = 0; i < info->parameter_count; i++) {
        hr_parameter_kind kind = info->parameters[i].kind;
        args[i] = hr_parameter_is_buffer(kind) ? arg_of_access(&operation->accesses[taken++])
                                               : hr_arg_of_value(kind, values[i]);
    }
    return taken;
}

// The accesses that are not arguments are a node's `writes` and then its `reads`.
static void describe_others(hr_node_desc *desc, const hr_access *accesses, size_t count,
                            hr_arg *args) {
    for (size_t i = 0; i < count; i++) {
        args[i] = arg_of_access(&accesses[i]);
        desc->write_count += accesses[i].mode == HR_ACCESS_WRITE;
    }
    desc->writes = args;
    desc->reads = args + desc->write_count;
    desc->read_count = count - desc->write_count;
}

hr_status hr_transcript_add(hr_transcript *self, hr_node_request request,
                            const hr_operation *operation) {
    hr_graph *graph = self->graph;
    size_t count = operation->access_count, first_tensor = graph->tensor_count;
    hr_transcript_collect(self);
    HR_TRY(HR_RESERVE(self->candidates, self->candidate_capacity, self->candidate_count + count));
    hr_arg *args = HR_NEW_ARRAY(hr_arg, HR_MAX_PARAMETERS + count);
    if (!args) return HR_NO_HOST_MEMORY();

    hr_node_desc *desc = &request.desc;
    size_t taken = request.kind == HR_NODE_KERNEL ? describe_launch(desc, operation, args) : 0;
    if (count > taken) {
        describe_others(desc, operation->accesses + taken, count - taken, args + desc->arg_count);
    }
    hr_status status = hr_node_add(graph, &request);
    if (status == HR_OK) note_candidates(self, graph->nodes[graph->node_count - 1], first_tensor);
    free(args);
    return status;
}

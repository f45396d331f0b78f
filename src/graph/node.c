// Adding nodes, and refusing those that could never run.
#include "graph/node.h"

// ---- Operands ----

static hr_status check_slice(const hr_operand *operand, uint64_t tensor_size) {
    uint64_t rest = hr_subtract_or_zero(tensor_size, operand->offset);
    uint64_t size = operand->size == HR_TO_END ? rest : operand->size;
    if (operand->offset <= tensor_size && size <= rest) return HR_OK;
    return HR_ERROR(HR_ERROR_INVALID,
                    "%" PRIu64 " bytes from offset %zu lie outside '%s', which has %" PRIu64, size,
                    operand->offset, operand->tensor->name, tensor_size);
}

hr_status hr_operand_check(const hr_operand *operand) {
    const hr_tensor_impl *tensor = operand->tensor;
    if (operand->is_clipped) return HR_OK;
    if (HR_LIKELY(!operand->is_range)) return check_slice(operand, tensor->size);
    if (operand->start) HR_TRY(hr_variable_require_value(operand->start));
    if (operand->stop) HR_TRY(hr_variable_require_value(operand->stop));
    hr_byte_range bytes = hr_operand_bytes(operand); // where a negative bound is very large
    if (bytes.from <= bytes.until && bytes.until <= tensor->size) return HR_OK;
    return HR_ERROR(HR_ERROR_INVALID,
                    "[%" PRId64 ":%" PRId64 "] is not a slice of '%s', which has %" PRIu64 " bytes",
                    (int64_t)bytes.from, (int64_t)bytes.until, tensor->name, tensor->size);
}

// Its bounds may pass the tensor's end at some dimensions, so only a run can check them.
static hr_status describe_range(const hr_definition *definition, const hr_arg *arg,
                                hr_operand *operand) {
    hr_variable_impl *start = NULL, *stop = NULL;
    size_t start_id = arg->as.node.offset, stop_id = arg->as.node.size;
    if (start_id) HR_TRY(hr_dimension_find(definition, (uint32_t)start_id, &start));
    if (stop_id) HR_TRY(hr_dimension_find(definition, (uint32_t)stop_id, &stop));
    uint64_t end = operand->tensor->max_size;
    if (stop) end = stop->max > 0 ? hr_min((uint64_t)stop->max, end) : 0;
    operand->offset = start && start->min > 0 ? hr_min((uint64_t)start->min, end) : 0;
    operand->size = end - operand->offset;
    operand->is_range = true;
    operand->start = start;
    operand->stop = stop;
    return HR_OK;
}

void hr_operand_link(hr_operand *operand) {
    hr_tensor_impl *tensor = operand->tensor;
    if (!tensor && !operand->variable) return;
    hr_operand **list = tensor ? &tensor->operands : &operand->variable->users;
    if (tensor) {
        tensor->is_table |= operand->is_table;
        hr_byte_range bytes = hr_operand_bounds(operand), used = *list ? tensor->used : bytes;
        tensor->used =
            (hr_byte_range){hr_min(used.from, bytes.from), hr_max(used.until, bytes.until)};
    }
    operand->next = *list;
    *list = operand;
}

hr_arg hr_arg_of_value(hr_parameter_kind kind, hr_value value) {
    switch (kind) {
    case HR_PARAMETER_I32:
        return hr_arg_int(value.i32);
    case HR_PARAMETER_I64:
        return hr_arg_int(value.i64);
    case HR_PARAMETER_U32:
        return hr_arg_uint(value.u32);
    case HR_PARAMETER_U64:
        return hr_arg_uint(value.u64);
    default:
        return hr_arg_float(kind == HR_PARAMETER_F32 ? value.f32 : value.f64);
    }
}

// Gives the node its own copy, so that nodes which name one workspace do not depend on each other.
static hr_status copy_workspace(hr_definition *definition, hr_node_impl *node,
                                hr_tensor_impl **tensor) {
    hr_tensor_impl *workspace = *tensor;
    HR_TENSOR_OPERANDS_EACH (operand, node) {
        if (operand->tensor->copy_of != workspace) continue;
        *tensor = operand->tensor;
        return HR_OK;
    }
    HR_TRY(hr_tensor_add(definition, workspace->kind, workspace->name, workspace->bytes, tensor));
    (*tensor)->copy_of = workspace;
    return HR_OK;
}

static hr_status add_memory(hr_definition *definition, hr_node_impl *node, const hr_arg *arg,
                            unsigned mode) {
    hr_operand operand = {.mode = mode, .node = node->id};
    if (arg->kind == HR_ARG_BUFFER) {
        HR_TRY(hr_constant_add_operand(definition, arg->as.span, &operand));
    } else if (arg->kind == HR_ARG_TENSOR) {
        HR_TRY(hr_tensor_find(definition, arg->as.node.id, &operand.tensor));
        operand.offset = arg->as.node.offset;
        operand.size = arg->as.node.size;
    } else if (arg->kind == HR_ARG_TENSOR_RANGE) {
        HR_TRY(hr_tensor_find(definition, arg->as.node.id, &operand.tensor));
        HR_TRY(describe_range(definition, arg, &operand));
    } else {
        return HR_ERROR(HR_ERROR_SIGNATURE, "expected a tensor or a buffer");
    }
    HR_TRY(check_slice(&operand, operand.tensor->max_size));
    if (operand.tensor->kind == HR_TENSOR_WORKSPACE) {
        HR_TRY(copy_workspace(definition, node, &operand.tensor));
    }
    node->operands[node->operand_count++] = operand;
    return HR_OK;
}

static hr_status make_table(hr_operand *operand) {
    operand->is_table = true;
    if (operand->tensor->kind <= HR_TENSOR_WEIGHT) return HR_OK;
    return HR_ERROR(HR_ERROR_INVALID, "a table is bound, so '%s' must be an input or a weight",
                    operand->tensor->name);
}

static hr_status add_argument(hr_definition *definition, hr_node_impl *node, const hr_arg *arg) {
    const hr_kernel *kernel = node->kernel;
    size_t index = node->operand_count;
    hr_parameter_kind kind = kernel->info.parameters[index].kind;
    if (hr_parameter_is_buffer(kind)) {
        bool is_table = kernel->info.is_table[index];
        hr_resolved_span resolved;
        if (arg->kind != HR_ARG_TENSOR && arg->kind != HR_ARG_TENSOR_RANGE)
            HR_TRY(hr_kernel_resolve(kernel, index, is_table ? 0 : kind, arg, &resolved));
        hr_status status = add_memory(definition, node, arg, kind);
        if (status == HR_OK && is_table) status = make_table(&node->operands[index]);
        return hr_kernel_explain(status, kernel, index);
    }
    hr_operand *operand = &node->operands[node->operand_count++];
    operand->node = node->id;
    if (arg->kind != HR_ARG_VARIABLE)
        return hr_kernel_convert(kernel, index, arg, &operand->number);
    return hr_kernel_explain(hr_variable_find(definition, arg->as.node.id, &operand->variable),
                             kernel, index);
}

// ---- Reads of unwritten bytes ----
//
// A kernel need not access all of an operand, and a group's members move as dimensions change. So a
// read is refused only if no earlier node can have written any of its bytes.

static bool is_empty(hr_byte_range range) { return range.from >= range.until; }

static bool is_whole(const hr_operand *operand) {
    return !operand->is_range && operand->offset == 0 &&
           (operand->size == HR_TO_END || operand->size == operand->tensor->max_size);
}

// The bytes that an operand can cover of a plain tensor, or of one member of a group.
typedef struct part {
    hr_tensor_impl *tensor; // NULL after the last
    hr_byte_range bytes;
    uint64_t min_offset; // in the group, at the smallest dimensions
} part;

static part part_in(const hr_operand *operand, hr_tensor_impl *tensor, uint64_t min_offset) {
    if (!tensor) return (part){0};
    uint64_t max_offset = tensor == operand->tensor ? 0 : tensor->max_offset;
    uint64_t end = operand->size == HR_TO_END ? UINT64_MAX : operand->offset + operand->size;
    hr_byte_range bytes = {hr_subtract_or_zero(operand->offset, max_offset),
                           hr_min(hr_subtract_or_zero(end, min_offset), tensor->max_size)};
    return (part){tensor, bytes, min_offset};
}

// Inputs and weights have none, since the caller has written them.
static part first_part(const hr_operand *operand) {
    hr_tensor_impl *tensor = operand->tensor;
    if (tensor->kind != HR_TENSOR_TEMP && tensor->kind != HR_TENSOR_OUTPUT) return (part){0};
    return part_in(operand, tensor->member_alignment ? tensor->next_member : tensor, 0);
}

static part next_part(const hr_operand *operand, part previous) {
    const hr_tensor_impl *member = previous.tensor;
    if (member == operand->tensor) return (part){0};
    uint64_t min_size = hr_extent_is_fixed(member->bytes) ? member->max_size : 0;
    return part_in(operand, member->next_member,
                   previous.min_offset + hr_member_span(operand->tensor, min_size));
}

#define PARTS_EACH(each, operand) \
    for (part each = first_part(operand); (each).tensor; (each) = next_part(operand, each))

// The index of the first range that ends at or after that byte.
static size_t lower_bound(const hr_byte_ranges *ranges, uint64_t byte) {
    size_t low = 0, high = ranges->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (ranges->items[middle].until < byte) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

static bool has_written_byte(part read) {
    const hr_byte_ranges *written = &read.tensor->written;
    size_t index = lower_bound(written, read.bytes.from + 1);
    return index < written->count && written->items[index].from < read.bytes.until;
}

// The caller has made room for one more.
static void add_range(hr_byte_ranges *ranges, hr_byte_range range) {
    size_t first = lower_bound(ranges, range.from), end = first;
    for (; end < ranges->count && ranges->items[end].from <= range.until; end++) {
        range.from = hr_min(range.from, ranges->items[end].from);
        range.until = hr_max(range.until, ranges->items[end].until);
    }
    memmove(ranges->items + first + 1, ranges->items + end, (ranges->count - end) * sizeof range);
    ranges->items[first] = range;
    ranges->count = first + 1 + ranges->count - end;
}

// Reading all of a group reads each of its members. NULL if the read is allowed.
static const hr_tensor_impl *find_unwritten(const hr_operand *operand) {
    const hr_tensor_impl *unwritten = NULL;
    PARTS_EACH (each, operand) {
        if (is_whole(operand)) {
            if (!each.tensor->is_written) return each.tensor;
        } else if (!is_empty(each.bytes)) {
            if (has_written_byte(each)) return NULL;
            if (!unwritten) unwritten = each.tensor;
        }
    }
    return unwritten;
}

static bool writes_to(const hr_node_impl *node, const hr_tensor_impl *tensor) {
    HR_TENSOR_OPERANDS_EACH (operand, node) {
        if (operand->tensor == tensor && (operand->mode & HR_ACCESS_WRITE)) return true;
    }
    return false;
}

static hr_status check_read(const hr_node_impl *node, const hr_operand *operand) {
    const hr_tensor_impl *tensor = operand->tensor;
    if (tensor->kind == HR_TENSOR_WORKSPACE && !writes_to(node, tensor)) {
        return HR_ERROR(HR_ERROR_INVALID,
                        "it only reads the workspace '%s', which holds nothing between nodes",
                        tensor->name);
    }
    if (!(tensor = find_unwritten(operand))) return HR_OK;
    return HR_ERROR(HR_ERROR_INVALID,
                    "it reads %s'%s', which no earlier node writes (nor can a later one "
                    "feed it: that would be a cycle)",
                    tensor->is_written ? "a part of " : "", tensor->name);
}

static hr_status prepare_write(const hr_operand *operand, size_t write_count) {
    if (operand->tensor->kind == HR_TENSOR_INPUT) {
        return HR_ERROR(HR_ERROR_INVALID, "it writes '%s', which is an input",
                        operand->tensor->name);
    }
    PARTS_EACH (each, operand) {
        hr_byte_ranges *written = &each.tensor->written;
        HR_TRY(HR_RESERVE(written->items, written->capacity, written->count + write_count));
    }
    return HR_OK;
}

// Also makes room for note_writes, which must not fail once the node is accepted.
static hr_status check_accesses(const hr_node_impl *node) {
    size_t write_count = 0; // so far, and each may add a range to any tensor
    HR_TENSOR_OPERANDS_EACH (operand, node) {
        if (operand->mode & HR_ACCESS_WRITE) HR_TRY(prepare_write(operand, ++write_count));
        if (operand->mode & HR_ACCESS_READ) HR_TRY(check_read(node, operand));
    }
    return HR_OK;
}

static void note_writes(const hr_node_impl *node) {
    HR_TENSOR_OPERANDS_EACH (operand, node) {
        if (!(operand->mode & HR_ACCESS_WRITE)) continue;
        operand->tensor->is_written = true;
        PARTS_EACH (each, operand) {
            each.tensor->is_written |= is_whole(operand) || !is_empty(each.bytes);
            if (!is_empty(each.bytes)) add_range(&each.tensor->written, each.bytes);
        }
    }
}

// ---- Collectives ----

// Several targets or sources must be adjacent, which the graph's own tensors are only in a group.
hr_status hr_node_check_fusable(const hr_node_impl *node) {
    for (size_t i = 1; i < node->operand_count; i++) {
        const hr_operand *pair = &node->operands[i - 1];
        if (pair[0].mode != pair[1].mode) continue;
        if (hr_tensor_is_bound(pair[0].tensor) && hr_tensor_is_bound(pair[1].tensor)) continue;
        return HR_ERROR(HR_ERROR_INVALID, "to fuse '%s' and '%s', put them in a group",
                        pair[0].tensor->name, pair[1].tensor->name);
    }
    return HR_OK;
}

static hr_status describe_collective(hr_definition *definition, hr_node_impl *node,
                                     const hr_comm_call *call) {
    if (call->comm->device != definition->device) {
        return HR_ERROR(HR_ERROR_INVALID, "the communicator is for %s, but the graph runs on %s",
                        call->comm->device->name, definition->device->name);
    }
    HR_TRY(hr_node_check_fusable(node));
    if (!(node->collective = malloc(sizeof *call))) return HR_NO_HOST_MEMORY();
    *node->collective = *call;
    hr_collective_command *command = &node->collective->command;
    command->target = command->source = command->target_size = command->source_size = 0;
    hr_comm_retain(call->comm);
    return HR_OK;
}

// ---- Nodes ----

void hr_host_work_release(void *work) {
    hr_host_work *host = work;
    if (!host || !hr_refcount_release(&host->references)) return;
    if (host->release) host->release(host->user);
    free(host);
}

void hr_node_free(hr_node_impl *node) {
    hr_kernel_release(node->kernel);
    hr_host_work_release(node->host);
    if (node->collective) hr_comm_release(node->collective->comm);
    free(node->collective);
    free(node->after.items);
    free(node->captured_after.items);
    free(node->in_place.items);
    free((void *)node->name);
    free(node);
}

// An address can be passed as a large number, or in a buffer of anything but small or real numbers.
static bool may_hold_address(const hr_parameter *parameter, const hr_operand *operand) {
    if (parameter->kind == HR_PARAMETER_I64 || parameter->kind == HR_PARAMETER_U64) {
        return operand->number.i64 > UINT32_MAX;
    }
    if (!(parameter->kind & HR_ACCESS_READ) || !operand->tensor) return false;
    const char *type = parameter->element_type;
    uint8_t size = hr_element_size(type);
    return size == 0 || (size == sizeof(hr_address) && !strstr("double float64 complex64", type));
}

bool hr_node_may_use_addresses(const hr_node_impl *node) {
    if (!node->kernel) return node->host;
    const hr_kernel_info *info = &node->kernel->info;
    for (size_t i = 0; i < info->parameter_count; i++) {
        if (may_hold_address(&info->parameters[i], &node->operands[i])) return true;
    }
    return node->kernel->native;
}

static hr_status describe_grid(const hr_definition *definition, hr_node_impl *node,
                               const hr_node_desc *desc) {
    HR_TRY(hr_kernel_check_grid(node->kernel, desc->grid, &(int64_t){0}));
    node->items = hr_fixed(1);
    node->grid = *desc->grid;
    node->has_grid = true;
    for (size_t axis = 0; axis < HR_COUNT_OF(node->groups); axis++) {
        node->groups[axis] = desc->groups ? desc->groups[axis] : hr_fixed(desc->grid->groups[axis]);
        uint64_t max = 0;
        HR_TRY(hr_explain(hr_extent_check(definition, node->groups[axis], &max), "its grid"));
        if (max <= UINT32_MAX) continue;
        return HR_ERROR(HR_ERROR_INVALID, "its grid could have %" PRIu64 " groups on axis %zu", max,
                        axis);
    }
    return HR_OK;
}

static hr_status describe_launch(hr_definition *definition, hr_node_impl *node,
                                 const hr_node_desc *desc) {
    hr_kernel *kernel = desc->kernel;
    if (kernel->device != definition->device) {
        return HR_ERROR(HR_ERROR_INVALID, "kernel '%s' is for %s, but the graph runs on %s",
                        kernel->info.name, kernel->device->name, definition->device->name);
    }
    hr_kernel_retain(node->kernel = kernel);
    node->items = desc->items;
    if (desc->grid) {
        HR_TRY(describe_grid(definition, node, desc));
    } else if (desc->groups) {
        return HR_ERROR(HR_ERROR_INVALID, "it has `groups`, but no grid to give the lanes");
    }
    uint64_t max_items;
    HR_TRY(hr_explain(hr_extent_check(definition, node->items, &max_items), "its count of items"));
    for (size_t i = 0; i < desc->arg_count; i++)
        HR_TRY(add_argument(definition, node, &desc->args[i]));
    return HR_OK;
}

static hr_status add_in_place(const hr_definition *definition, hr_node_impl *node, hr_tensor handle,
                              hr_access_mode mode) {
    hr_tensor_impl *tensor;
    HR_TRY(hr_tensor_find(definition, handle.id, &tensor));
    HR_TENSOR_OPERANDS_EACH (operand, node) {
        if (operand->tensor == tensor && (operand->mode & mode))
            return hr_ids_add(&node->in_place, tensor->id);
    }
    return HR_ERROR(HR_ERROR_INVALID, "it does not %s '%s', which its `in_place` names as an %s",
                    mode == HR_ACCESS_READ ? "read" : "write", tensor->name,
                    mode == HR_ACCESS_READ ? "input" : "output");
}

// Each kind of effect keeps the order of adding. A capture's streams order its host functions.
static hr_status order_effects(const hr_definition *definition, hr_node_impl *node,
                               const hr_node_desc *desc) {
    uint32_t earlier[] = {desc->function && !node->is_captured ? definition->last_host_node : 0,
                          node->kind == HR_NODE_COLLECTIVE ? definition->last_collective : 0,
                          node->is_random ? definition->last_random_node : 0};
    for (size_t i = 0; i < HR_COUNT_OF(earlier); i++) {
        if (earlier[i]) HR_TRY(hr_ids_add(&node->after, earlier[i]));
    }
    return HR_OK;
}

static hr_status describe(hr_definition *definition, hr_node_impl *node,
                          const hr_node_request *request) {
    const hr_node_desc *desc = &request->desc;
    if (desc->kernel) HR_TRY(describe_launch(definition, node, desc));
    for (size_t i = 0; i < desc->write_count; i++) {
        HR_TRY(add_memory(definition, node, &desc->writes[i], HR_ACCESS_WRITE));
    }
    for (size_t i = 0; i < desc->read_count; i++) {
        HR_TRY(add_memory(definition, node, &desc->reads[i], HR_ACCESS_READ));
    }
    HR_TRY(check_accesses(node));
    for (size_t i = 0; i < desc->after_count; i++) {
        uint32_t id = desc->after[i].id;
        if (id == 0 || id >= node->id) {
            return HR_ERROR(HR_ERROR_INVALID,
                            "it cannot follow node %" PRIu32 ", which is not an earlier one", id);
        }
        HR_TRY(hr_ids_add(node->is_captured ? &node->captured_after : &node->after, id));
    }
    HR_TRY(order_effects(definition, node, desc));
    for (size_t i = 0; i < desc->in_place_count; i++) {
        HR_TRY(add_in_place(definition, node, desc->in_place[i].output, HR_ACCESS_WRITE));
        HR_TRY(add_in_place(definition, node, desc->in_place[i].input, HR_ACCESS_READ));
    }
    if (request->collective) HR_TRY(describe_collective(definition, node, request->collective));

    // Last, so that a refusal does not release the user's data.
    if (!desc->function) return HR_OK;
    if (!(node->host = malloc(sizeof *node->host))) return HR_NO_HOST_MEMORY();
    *node->host = (hr_host_work){1, desc->function, desc->user, desc->release};
    return HR_OK;
}

static const char *name_of(const hr_node_request *request) {
    static const char *const names[] = {[HR_NODE_EMPTY] = "empty",
                                        [HR_NODE_COPY] = "copy",
                                        [HR_NODE_FILL] = "fill",
                                        [HR_NODE_HOST] = "host function"};
    if (request->desc.name) return request->desc.name;
    return request->desc.kernel ? request->desc.kernel->info.name : names[request->kind];
}

hr_status hr_node_add(hr_definition *definition, const hr_node_request *request) {
    const hr_node_desc *desc = &request->desc;
    if (desc->kernel) HR_TRY(hr_kernel_check_count(desc->kernel, desc->args, desc->arg_count));
    HR_TRY(HR_RESERVE(definition->nodes, definition->node_capacity, definition->node_count + 1));
    if (desc->read_count > UINT32_MAX || desc->write_count > UINT32_MAX) return HR_NO_HOST_MEMORY();
    size_t operand_count = desc->arg_count + desc->write_count + desc->read_count;
    hr_node_impl *node = calloc(1, sizeof *node + operand_count * sizeof(hr_operand));
    if (!node) return HR_NO_HOST_MEMORY();
    *node = (hr_node_impl){.id = (uint32_t)definition->node_count + 1,
                           .kind = request->kind,
                           .name = strdup(name_of(request)),
                           .byte = request->byte,
                           .stream_hint = desc->stream,
                           .cost_hint = desc->nanoseconds,
                           .is_captured = request->is_captured,
                           .is_random = desc->flags & HR_NODE_RANDOM};

    size_t tensor_count = definition->tensor_count;
    hr_status status = node->name ? describe(definition, node, request) : HR_NO_HOST_MEMORY();
    if (status != HR_OK) {
        (void)hr_explain(status, "node %" PRIu32 " (%s)", node->id, name_of(request));
        hr_node_free(node);
        hr_tensors_truncate(definition, tensor_count);
        return status;
    }
    note_writes(node);
    for (size_t i = 0; i < operand_count; i++) hr_operand_link(&node->operands[i]);
    definition->nodes[definition->node_count++] = node;
    definition->operand_count += operand_count;
    if (node->host) definition->last_host_node = node->id;
    if (node->collective) definition->last_collective = node->id;
    if (node->is_random) definition->last_random_node = node->id;
    definition->wants_comm_lane |= node->collective && !node->stream_hint;
    return HR_OK;
}

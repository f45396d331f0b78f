// Adding and finding tensors, groups and constants.
#include "graph/tensor.h"

// ---- Tensors ----

hr_status hr_tensor_add(hr_definition *definition, hr_tensor_kind kind, const char *name,
                        hr_extent bytes, hr_tensor_impl **out_tensor) {
    uint64_t max_size = 0;
    HR_TRY(hr_explain(hr_extent_check(definition, bytes, &max_size), "the size of tensor '%s'",
                      name ? name : "unnamed"));
    HR_TRY(
        HR_RESERVE(definition->tensors, definition->tensor_capacity, definition->tensor_count + 1));
    hr_tensor_impl *tensor = hr_new_named(offsetof(hr_tensor_impl, name), name);
    if (!tensor) return HR_NO_HOST_MEMORY();
    definition->tensors[definition->tensor_count++] = tensor;
    tensor->id = (uint32_t)definition->tensor_count;
    tensor->kind = kind;
    tensor->bytes = bytes;
    tensor->max_size = max_size;
    tensor->root = tensor;
    *out_tensor = tensor;
    return HR_OK;
}

hr_status hr_tensor_find(const hr_definition *definition, uint32_t id,
                         hr_tensor_impl **out_tensor) {
    if (id == 0 || id > definition->tensor_count || definition->tensors[id - 1]->is_constant) {
        return HR_ERROR(HR_ERROR_INVALID, "it has no tensor %" PRIu32, id);
    }
    *out_tensor = definition->tensors[id - 1];
    return HR_OK;
}

// A graph can use its device's memory and pinned memory. On the CPU it can use any host memory.
static hr_status check_accessible(const hr_definition *definition, const hr_buffer_impl *buffer) {
    const hr_device *owner = buffer->space->device;
    if (owner == definition->device ||
        (hr_device_can(definition->device, HR_CAN_HOST_ACCESS) && hr_buffer_is_on_host(buffer)))
        return HR_OK;
    return HR_ERROR(HR_ERROR_INVALID, "the buffer is on %s, but the graph runs on %s", owner->name,
                    definition->device->name);
}

bool hr_operand_needs_device(const hr_node_impl *node, const hr_operand *operand) {
    if (!node->kernel) return node->kind == HR_NODE_FILL || node->collective;
    return operand < node->operands + node->kernel->info.parameter_count;
}

bool hr_tensor_is_staged(const hr_definition *definition, const hr_tensor_impl *tensor) {
    if (!tensor->is_on_host || tensor->kind == HR_TENSOR_OUTPUT || tensor->may_alias) return false;
    bool needs_device = false, needs_host = false;
    for (const hr_operand *each = tensor->operands; each; each = each->next) {
        bool needs = hr_operand_needs_device(hr_node_at(definition, each->node), each);
        needs_device |= needs;
        needs_host |= !needs;
    }
    return needs_device && !(needs_host && tensor->is_written);
}

// Temps are put in donated memory only if it is as aligned as kernels have reason to expect.
static bool is_reusable(const hr_definition *definition, hr_resolved_span span) {
    bool is_host = hr_device_can(definition->device, HR_CAN_HOST_ACCESS);
    return !hr_buffer_is_read_only(span.impl) && (is_host || !span.impl->space->is_pinned) &&
           span.access.address % (is_host ? HR_CACHE_LINE : HR_BUFFER_ALIGNMENT) == 0;
}

void hr_definition_forget_bindings(hr_definition *definition) {
    HR_TENSORS_EACH (tensor, definition) {
        bool cannot_be_reused = tensor->cannot_be_reused && hr_tensor_is_bound(tensor);
        if (!tensor->may_alias && cannot_be_reused == tensor->cannot_be_reused) continue;
        tensor->may_alias = false;
        tensor->cannot_be_reused = cannot_be_reused;
        hr_definition_note_edit(definition);
    }
}

static void note_binding(hr_definition *definition, hr_tensor_impl *tensor, hr_resolved_span span) {
    bool is_on_host =
        span.impl->space->is_pinned && !hr_device_can(definition->device, HR_CAN_HOST_ACCESS);
    // An overlap is remembered to save compiling again, but it would keep this from being staged.
    if (HR_UNLIKELY(tensor->may_alias) && (is_on_host || tensor->is_on_host))
        hr_definition_forget_bindings(definition);
    if (HR_UNLIKELY(is_on_host != tensor->is_on_host)) {
        bool was_staged = hr_tensor_is_staged(definition, tensor);
        tensor->is_on_host = is_on_host;
        tensor->changed_at = ++definition->epoch;
        if (was_staged != hr_tensor_is_staged(definition, tensor))
            hr_definition_note_edit(definition);
    }
    if (tensor->is_donated && !tensor->cannot_be_reused && !is_reusable(definition, span)) {
        tensor->cannot_be_reused = true;
        hr_definition_note_edit(definition);
    }
}

hr_status hr_tensor_bind(hr_definition *definition, hr_tensor_impl *tensor, hr_span span) {
    if (span.buffer.id) {
        hr_resolved_span resolved;
        HR_TRY(hr_span_resolve(span, 0, &resolved));
        HR_TRY(check_accessible(definition, resolved.impl));
        HR_TRY(hr_buffer_retain(span.buffer));
        note_binding(definition, tensor, resolved);
        if (span.buffer.id != tensor->bound.buffer.id || span.offset != tensor->bound.offset) {
            definition->rebound_at = ++definition->epoch;
        }
    }
    if (hr_tensor_is_bound(tensor)) (void)hr_buffer_release(tensor->bound.buffer);
    tensor->bound = span;
    tensor->is_bound_by_address = false;
    return HR_OK;
}

void hr_tensor_release_owned(hr_tensor_impl *tensor) {
    if (tensor->owned.buffer.id) (void)hr_buffer_release(tensor->owned.buffer);
    tensor->owned.buffer.id = 0;
}

void hr_tensors_truncate(hr_definition *definition, size_t count) {
    while (definition->tensor_count > count) {
        hr_tensor_impl *tensor = definition->tensors[--definition->tensor_count];
        if (tensor->is_constant) hr_tree_remove(&definition->constants, &tensor->in_constants);
        (void)hr_tensor_bind(definition, tensor, (hr_span){0});
        hr_tensor_release_owned(tensor);
        free(tensor->written.items);
        free(tensor);
    }
}

hr_status hr_tensor_add_bound(hr_definition *definition, hr_tensor_kind kind, const char *name,
                              hr_span span, hr_tensor_impl **out_tensor) {
    HR_TRY(hr_tensor_add(definition, kind, name, hr_fixed((int64_t)span.size), out_tensor));
    hr_status status = hr_tensor_bind(definition, *out_tensor, span);
    if (status != HR_OK) hr_tensors_truncate(definition, definition->tensor_count - 1);
    return status;
}

// ---- Groups ----

static hr_status add_members(hr_definition *definition, hr_tensor_impl *group,
                             const hr_tensor *members, size_t count) {
    hr_tensor_impl *last = group, *member;
    for (size_t i = 0; i < count; i++) {
        HR_TRY(hr_tensor_find(definition, members[i].id, &member));
        if (member->kind != HR_TENSOR_TEMP || member->member_alignment) {
            return HR_ERROR(HR_ERROR_INVALID, "'%s' is not a plain temp", member->name);
        }
        if (member->root != member) {
            return HR_ERROR(HR_ERROR_INVALID, "'%s' is already in group '%s'", member->name,
                            member->root->name);
        }
        member->root = group;
        member->max_offset = group->max_size;
        last = last->next_member = member;
        group->max_size += hr_member_span(group, member->max_size);
        if (group->max_size > (uint64_t)HR_MAX_EXTENT)
            return HR_ERROR(HR_ERROR_INVALID, "its size could exceed 2^62");
    }
    return HR_OK;
}

hr_status hr_tensor_add_group(hr_definition *definition, const char *name, const hr_tensor *members,
                              size_t count, size_t alignment, hr_tensor *out_tensor) {
    if (alignment > HR_BUFFER_ALIGNMENT || (alignment & (alignment - 1))) {
        return HR_ERROR(HR_ERROR_INVALID, "a group's alignment is a power of two up to %d, not %zu",
                        HR_BUFFER_ALIGNMENT, alignment);
    }
    hr_tensor_impl *group;
    HR_TRY(hr_tensor_add(definition, HR_TENSOR_TEMP, name, hr_fixed(0), &group));
    group->member_alignment = alignment ? alignment : HR_BUFFER_ALIGNMENT;
    group->member_padding = alignment ? 0 : definition->device->properties.padding;
    hr_status status = add_members(definition, group, members, count);
    if (status == HR_OK) {
        out_tensor->id = group->id;
        return HR_OK;
    }
    for (hr_tensor_impl *member = group->next_member, *next; member; member = next) {
        next = member->next_member;
        member->root = member;
        member->next_member = NULL;
        member->max_offset = 0;
    }
    (void)hr_explain(status, "group '%s'", group->name);
    hr_tensors_truncate(definition, group->id - 1);
    return status;
}

// ---- Constants ----

hr_tensor_impl *hr_constant_find(const hr_definition *definition, hr_buffer buffer) {
    hr_tree_node *found = hr_tree_at_most(definition->constants, buffer.id);
    return found && found->minor == buffer.id ? HR_CONTAINER_OF(found, hr_tensor_impl, in_constants)
                                              : NULL;
}

hr_status hr_constant_get(hr_definition *definition, hr_buffer buffer,
                          hr_tensor_impl **out_tensor) {
    if ((*out_tensor = hr_constant_find(definition, buffer))) return HR_OK;
    hr_buffer_impl *impl;
    hr_tensor_impl *tensor;
    HR_TRY(hr_buffer_resolve(buffer, &impl));
    const char *tag = hr_buffer_tag(impl);
    HR_TRY(hr_tensor_add_bound(definition, HR_TENSOR_WEIGHT, *tag ? tag : "buffer",
                               hr_slice(buffer, 0, impl->max_size ? 0 : impl->size), &tensor));
    tensor->is_constant = true;
    tensor->in_constants.minor = buffer.id;
    hr_tree_insert(&definition->constants, &tensor->in_constants);
    *out_tensor = tensor;
    return HR_OK;
}

hr_status hr_constant_add_operand(hr_definition *definition, hr_span span, hr_operand *operand) {
    HR_TRY(hr_constant_get(definition, span.buffer, &operand->tensor));
    operand->offset = span.offset;
    operand->size = span.size;
    if (!hr_buffer_impl_of(span.buffer)->max_size) return HR_OK;
    hr_resolved_span resolved;
    HR_TRY(hr_span_resolve(span, 0, &resolved));
    operand->size = resolved.access.size;
    hr_tensor_impl *tensor = operand->tensor;
    tensor->bound.size = tensor->max_size = hr_max(tensor->max_size, span.offset + operand->size);
    tensor->bytes = hr_fixed((int64_t)tensor->max_size);
    return HR_OK;
}

void hr_constant_make_temp(hr_definition *definition, hr_tensor_impl *tensor) {
    hr_tree_remove(&definition->constants, &tensor->in_constants);
    tensor->is_constant = false;
    tensor->kind = HR_TENSOR_TEMP;
    (void)hr_tensor_bind(definition, tensor, (hr_span){0});
}

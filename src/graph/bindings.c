// Sizes, addresses and overlaps, each found again only after what it depends on has changed.
#include "graph/bindings.h"

hr_status hr_bindings_list(hr_definition *definition) {
    if (HR_LIKELY(definition->listed_at >= definition->edited_at)) return HR_OK;
    HR_TRY(
        HR_RESERVE(definition->externals, definition->external_capacity, definition->tensor_count));
    definition->external_count = 0;
    definition->has_staged = false;
    HR_TENSORS_EACH (tensor, definition) {
        if (!hr_tensor_is_external(tensor)) continue;
        definition->externals[definition->external_count++] = tensor;
        definition->has_staged |= hr_tensor_is_staged(definition, tensor);
    }
    definition->listed_at = definition->epoch;
    return HR_OK;
}

static hr_status resize_tensors(hr_definition *definition) {
    // A group comes after its members.
    HR_TENSORS_EACH (tensor, definition) {
        hr_status status = hr_extent_evaluate(definition, tensor->bytes, &tensor->size);
        if (status != HR_OK) return hr_explain(status, "the size of tensor '%s'", tensor->name);
        if (!tensor->member_alignment) continue;
        for (hr_tensor_impl *member = tensor->next_member; member; member = member->next_member) {
            member->offset = tensor->size;
            tensor->size += hr_member_span(tensor, member->size);
        }
    }
    return HR_OK;
}

hr_status hr_tensor_resolve(hr_definition *definition, hr_tensor_impl *tensor, hr_span span,
                            unsigned mode) {
    hr_address before = tensor->resolved.access.address;
    HR_TRY(hr_span_resolve(span, mode, &tensor->resolved));
    if (tensor->resolved.access.address != before) tensor->changed_at = ++definition->epoch;
    return HR_OK;
}

// On every run, since its members may have changed, and another table may have the same address.
static hr_status check_table(const hr_definition *definition, const hr_tensor_impl *tensor) {
    for (const hr_operand *use = tensor->operands; use; use = use->next) {
        const hr_node_impl *node = hr_node_at(definition, use->node);
        if (use->is_table) {
            hr_byte_range bytes = hr_operand_bytes(use);
            hr_access entries = tensor->resolved.access;
            entries.address += bytes.from, entries.size = bytes.until - bytes.from;
            HR_TRY(hr_kernel_check_table(node->kernel, (size_t)(use - node->operands), entries));
        } else if (use->mode & HR_ACCESS_WRITE) {
            return HR_ERROR(HR_ERROR_INVALID, "it is a table, and node %" PRIu32 " (%s) writes it",
                            node->id, node->name);
        }
    }
    return hr_members_check(hr_tensor_members(tensor), tensor->is_written ? HR_ACCESS_WRITE : 0);
}

static hr_status check_external(hr_definition *definition, hr_tensor_impl *tensor) {
    if (tensor->kind == HR_TENSOR_OUTPUT && !tensor->is_written) {
        return HR_ERROR(HR_ERROR_STATE, "no node writes the output '%s'", tensor->name);
    }
    if (!hr_tensor_is_bound(tensor)) {
        if (tensor->kind == HR_TENSOR_OUTPUT) return HR_OK;
        return HR_ERROR(HR_ERROR_STATE, "the %s '%s' is not bound%s",
                        tensor->kind == HR_TENSOR_INPUT ? "input" : "weight", tensor->name,
                        tensor->is_donated ? " (it is donated, so each run unbinds it)" : "");
    }
    unsigned mode = tensor->is_written && !tensor->is_table ? HR_ACCESS_WRITE : HR_ACCESS_READ;
    hr_status status = hr_tensor_resolve(definition, tensor, tensor->bound, mode);
    if (HR_UNLIKELY(status != HR_OK)) return hr_explain(status, "'%s'", tensor->name);
    if (HR_LIKELY(tensor->resolved.access.size >= tensor->size)) {
        if (HR_LIKELY(!tensor->is_table)) return HR_OK;
        return hr_explain(check_table(definition, tensor), "'%s'", tensor->name);
    }
    return HR_ERROR(HR_ERROR_INVALID, "'%s' needs %" PRIu64 " bytes, but is bound to %" PRIu64,
                    tensor->name, tensor->size, tensor->resolved.access.size);
}

hr_status hr_bindings_check(hr_definition *definition) {
    if (definition->sized_at < definition->reshaped_at) {
        HR_TRY(hr_variables_evaluate(definition));
        HR_TRY(resize_tensors(definition));
        definition->sized_at = ++definition->epoch;
    }
    HR_EXTERNALS_EACH (tensor, definition) HR_TRY(check_external(definition, tensor));
    return HR_OK;
}

// ---- Aliases ----

typedef struct bound_range {
    hr_address from, until;
    hr_tensor_impl *tensor;
    bool is_written;
} bound_range;

// The highest end among some ranges, its tensor, and the highest end among the other tensors.
typedef struct max_end {
    const hr_tensor_impl *tensor;
    hr_address until, others_until;
} max_end;

static hr_address end_without(max_end self, const hr_tensor_impl *tensor) {
    return tensor == self.tensor ? self.others_until : self.until;
}

static void extend(max_end *self, const bound_range *range) {
    if (range->until > self->until) {
        *self = (max_end){range->tensor, range->until, end_without(*self, range->tensor)};
    } else if (range->tensor != self->tensor) {
        self->others_until = hr_max(self->others_until, range->until);
    }
}

static int by_start(const void *left, const void *right) {
    return hr_compare(((const bound_range *)left)->from, ((const bound_range *)right)->from);
}

// Looks in each run of overlapping ranges for two tensors that conflict. Returns whether any has
// them and, if `marks`, marks all the tensors of each that does.
static bool find_conflicts(hr_definition *definition, bound_range *ranges, const bound_range *end,
                           bool marks) {
    qsort(ranges, (size_t)(end - ranges), sizeof *ranges, by_start);
    for (const bound_range *range = ranges, *first; (first = range) < end;) {
        max_end used = {0}, written = {0};
        bool conflicts = false;
        do {
            conflicts |=
                range->from < end_without(range->is_written ? used : written, range->tensor);
            extend(&used, range);
            if (range->is_written) extend(&written, range);
        } while (++range < end && range->from < used.until);
        if (conflicts && !marks) return true;
        for (; conflicts && first < range; first++) {
            if (!first->tensor->may_alias) hr_definition_note_edit(definition);
            first->tensor->may_alias = true;
        }
    }
    return false;
}

static bound_range *list_members(hr_tensor_impl *tensor, bound_range *end) {
    hr_members members = hr_tensor_members(tensor);
    for (size_t i = 0; i < members.count; i++) {
        hr_access bytes = members.items[i].resolved.access;
        if (bytes.size == 0) continue;
        *end++ =
            (bound_range){bytes.address, bytes.address + bytes.size, tensor, tensor->is_written};
    }
    return end;
}

// One range for each bound tensor, from its first used byte to its last. Returns their end.
static bound_range *list_bounds(const hr_definition *definition, bound_range *end) {
    HR_EXTERNALS_EACH (tensor, definition) {
        end = list_members(tensor, end);
        hr_byte_range used = tensor->is_donated ? (hr_byte_range){0, UINT64_MAX} : tensor->used;
        used.until = hr_min(used.until, tensor->size);
        if (!hr_tensor_is_bound(tensor) || used.from >= used.until) continue;
        hr_address start = tensor->resolved.access.address;
        *end++ = (bound_range){start + used.from, start + used.until, tensor,
                               tensor->is_written || tensor->is_donated};
    }
    return end;
}

// One for each use. All of a donated input may be written, and a staged tensor is copied in parts
// that are as large as its operands can ever be.
static bound_range *list_uses(const hr_definition *definition, bound_range *end) {
    HR_EXTERNALS_EACH (tensor, definition) {
        if (!hr_tensor_is_bound(tensor) || tensor->size == 0) continue;
        end = list_members(tensor, end);
        hr_address start = tensor->resolved.access.address;
        if (tensor->is_donated) *end++ = (bound_range){start, start + tensor->size, tensor, true};
        for (const hr_operand *use = tensor->operands; use; use = use->next) {
            hr_byte_range bytes =
                tensor->is_on_host ? hr_operand_bounds(use) : hr_operand_bytes(use);
            bytes.until = hr_min(bytes.until, tensor->size);
            if (bytes.from >= bytes.until) continue;
            bool is_written = tensor->is_on_host ? tensor->is_written : use->mode & HR_ACCESS_WRITE;
            *end++ = (bound_range){start + bytes.from, start + bytes.until, tensor, is_written};
        }
    }
    return end;
}

// The bounds are fewer than the uses, and usually show that nothing overlaps.
hr_status hr_bindings_find_aliases(hr_definition *definition) {
    if (definition->aliases_found_at >= hr_max(definition->rebound_at, definition->sized_at))
        return HR_OK;
    size_t most = definition->operand_count + 1;
    HR_EXTERNALS_EACH (tensor, definition) most += 1 + hr_tensor_members(tensor).count;
    bound_range *ranges = malloc(most * sizeof *ranges);
    if (!ranges) return HR_NO_HOST_MEMORY();
    if (find_conflicts(definition, ranges, list_bounds(definition, ranges), false)) {
        find_conflicts(definition, ranges, list_uses(definition, ranges), true);
    }
    free(ranges);
    definition->aliases_found_at = definition->epoch;
    return HR_OK;
}

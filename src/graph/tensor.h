// The definition of tensors.
#ifndef HR_GRAPH_TENSOR_H
#define HR_GRAPH_TENSOR_H

#include "graph/variable.h"

hr_status hr_tensor_add(hr_definition *definition, hr_tensor_kind kind, const char *name,
                        hr_extent bytes, hr_tensor_impl **out_tensor);
hr_status hr_tensor_add_bound(hr_definition *definition, hr_tensor_kind kind, const char *name,
                              hr_span span, hr_tensor_impl **out_tensor);
hr_status hr_tensor_add_group(hr_definition *definition, const char *name, const hr_tensor *members,
                              size_t count, size_t alignment, hr_tensor *out_tensor);
hr_status hr_tensor_find(const hr_definition *definition, uint32_t id, hr_tensor_impl **out_tensor);

// Removes all but the first `count`. No node may use those that are removed.
void hr_tensors_truncate(hr_definition *definition, size_t count);

// Retains the span's buffer, if it has one, and releases the one before.
hr_status hr_tensor_bind(hr_definition *definition, hr_tensor_impl *tensor, hr_span span);
void hr_tensor_release_owned(hr_tensor_impl *tensor);

// Whether the node needs the operand's bytes to be in the device's memory.
bool hr_operand_needs_device(const hr_node_impl *node, const hr_operand *operand);

// Whether it is bound to host memory, and is to be copied to the device for the nodes that need it
// there. One that is written is not, if other nodes or tensors use the same bytes on the host.
bool hr_tensor_is_staged(const hr_definition *definition, const hr_tensor_impl *tensor);

// The constant for a buffer. If there is none, the first returns NULL and the second adds it.
hr_tensor_impl *hr_constant_find(const hr_definition *definition, hr_buffer buffer);
hr_status hr_constant_get(hr_definition *definition, hr_buffer buffer, hr_tensor_impl **out_tensor);

// Has the operand name that span of its buffer's constant. The constant of a resizable buffer ends
// at the last byte that nodes use, so the buffer may have any size that leaves them theirs.
hr_status hr_constant_add_operand(hr_definition *definition, hr_span span, hr_operand *operand);

// Releases its buffer and makes it a temp.
void hr_constant_make_temp(hr_definition *definition, hr_tensor_impl *tensor);

// Forgets what earlier bindings have shown, where the present ones may not.
void hr_definition_forget_bindings(hr_definition *definition);

// What a member of `size` bytes takes of its group.
static inline uint64_t hr_member_span(const hr_tensor_impl *group, uint64_t size) {
    return size ? hr_round_up(size + group->member_padding, group->member_alignment) : 0;
}

#endif

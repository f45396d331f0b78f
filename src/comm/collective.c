// A collective is checked in two steps, since a graph has its description before its memory.
#include "comm/collective.h"

#include "comm/elements.h"

static const struct kind {
    const char *name;
    bool has_target, has_source, reduces, has_to, has_from;
} kinds[] = {
    [HR_ALL_REDUCE] = {"all_reduce", true, true, .reduces = true},
    [HR_ALL_GATHER] = {"all_gather", true, true, .reduces = false},
    [HR_REDUCE_SCATTER] = {"reduce_scatter", true, true, .reduces = true},
    [HR_BROADCAST] = {"broadcast", true, true, .has_from = true},
    [HR_SEND] = {"send", false, true, .has_to = true},
    [HR_RECEIVE] = {"receive", true, false, .has_from = true},
    [HR_SEND_RECEIVE] = {"send_receive", true, true, .has_to = true, .has_from = true},
};

const char *hr_collective_name(hr_collective_kind kind) { return kinds[kind].name; }

// ---- The description ----

static hr_status check_rank(const hr_comm *comm, const char *role, int rank, bool is_used) {
    if (!is_used && rank != 0) return HR_ERROR(HR_ERROR_INVALID, "it takes no `%s`", role);
    if (rank >= 0 && rank < comm->size) return HR_OK;
    return HR_ERROR(HR_ERROR_INVALID, "`%s` is %d, but the ranks are 0 to %d", role, rank,
                    comm->size - 1);
}

static hr_status check_list(const char *role, const hr_arg *list, size_t count, bool is_used) {
    if (is_used && (!count || !list)) return HR_ERROR(HR_ERROR_INVALID, "it needs a %s", role);
    return is_used || !count ? HR_OK : HR_ERROR(HR_ERROR_INVALID, "it takes no %s", role);
}

static hr_status check_arithmetic(const hr_collective *asked) {
    if ((unsigned)asked->dtype > HR_FLOAT64) {
        return HR_ERROR(HR_ERROR_INVALID, "there is no dtype %d", (int)asked->dtype);
    }
    if ((unsigned)asked->reduction > HR_REDUCE_MEAN) {
        return HR_ERROR(HR_ERROR_INVALID, "there is no reduction %d", (int)asked->reduction);
    }
    if (asked->reduction && !kinds[asked->kind].reduces) {
        return HR_ERROR(HR_ERROR_INVALID, "it takes no reduction");
    }
    if (asked->reduction != HR_REDUCE_MEAN || asked->dtype >= HR_FLOAT16) return HR_OK;
    return HR_ERROR(HR_ERROR_INVALID, "a mean needs floats, not %s", hr_dtype_name(asked->dtype));
}

static hr_status complete(const hr_comm *comm, hr_collective *asked) {
    const struct kind *kind = &kinds[asked->kind];
    HR_TRY(check_arithmetic(asked));
    HR_TRY(check_rank(comm, "to", asked->to, kind->has_to));
    HR_TRY(check_rank(comm, "from", asked->from, kind->has_from));
    bool to_self = kind->has_to && asked->to == comm->rank;
    bool from_self = kind->has_from && asked->from == comm->rank;
    if (to_self != from_self && asked->kind != HR_BROADCAST) {
        return HR_ERROR(HR_ERROR_INVALID, "rank %d would wait for itself", comm->rank);
    }
    if (!asked->source_count && (asked->kind == HR_ALL_REDUCE || asked->kind == HR_BROADCAST)) {
        asked->sources = asked->targets;
        asked->source_count = asked->target_count;
    }
    HR_TRY(check_list("target", asked->targets, asked->target_count, kind->has_target));
    HR_TRY(check_list("source", asked->sources, asked->source_count, kind->has_source));
    if (asked->kind == HR_BROADCAST && !from_self) asked->source_count = 0;
    return HR_OK;
}

hr_status hr_collective_read(hr_comm *comm, const hr_collective *given,
                             hr_collective *out_collective, hr_comm_call *out_call) {
    hr_collective *asked = out_collective;
    HR_TRY(hr_struct_read(asked, sizeof *asked, given, "hr_collective"));
    if ((unsigned)asked->kind >= HR_COUNT_OF(kinds)) {
        return HR_ERROR(HR_ERROR_INVALID, "there is no kind of collective %d", (int)asked->kind);
    }
    *out_call = (hr_comm_call){comm,
                               {.kind = asked->kind,
                                .dtype = asked->dtype,
                                .reduction = asked->reduction,
                                .to = asked->to,
                                .from = asked->from,
                                .is_unchecked = comm->is_unchecked,
                                .shape_hash = asked->shape_hash}};
    return hr_explain(complete(comm, asked), "%s", kinds[asked->kind].name);
}

// ---- The memory ----

// Padding is written too, so it must be the piece's own.
static bool comes_next(hr_access previous, hr_address address) {
    hr_address end = previous.address + previous.size;
    const hr_buffer_impl *impl = hr_buffer_impl_of(previous.buffer);
    return address == end ||
           (impl->pool && end == impl->address + impl->size &&
            address == impl->address + hr_padded_by(impl->size, impl->space->padding));
}

hr_status hr_collective_extend(hr_comm_call *call, hr_access piece, hr_access *previous) {
    hr_collective_command *command = &call->command;
    bool is_target = piece.mode == HR_ACCESS_WRITE;
    hr_address *start = is_target ? &command->target : &command->source;
    uint64_t *size = is_target ? &command->target_size : &command->source_size;
    size_t element = hr_dtype_size(command->dtype);
    if (piece.address % element || piece.size % element) {
        return HR_ERROR(HR_ERROR_INVALID,
                        "a %s of %" PRIu64 " bytes is not whole, aligned elements of %s",
                        is_target ? "target" : "source", piece.size, hr_dtype_name(command->dtype));
    }
    if (piece.size == 0) return HR_OK;
    if (*size == 0) {
        *start = piece.address;
    } else if (!comes_next(*previous, piece.address)) {
        return HR_ERROR(HR_ERROR_INVALID,
                        "the %s do not lie back to back; allocate them contiguously, in this order",
                        is_target ? "targets" : "sources");
    }
    *size = piece.address + piece.size - *start;
    *previous = piece;
    return HR_OK;
}

hr_status hr_collective_check(const hr_comm_call *call, bool can_compare) {
    const hr_collective_command *c = &call->command;
    uint64_t ranks = (uint64_t)call->comm->size, rank = (uint64_t)call->comm->rank;
    bool gathers = c->kind == HR_ALL_GATHER, scatters = c->kind == HR_REDUCE_SCATTER;
    bool is_one_way = c->kind >= HR_SEND || (c->kind == HR_BROADCAST && c->from != (int)rank);
    if (is_one_way
            ? c->kind == HR_SEND_RECEIVE && c->to == (int)rank && c->target_size != c->source_size
            : c->target_size * (scatters ? ranks : 1) != c->source_size * (gathers ? ranks : 1)) {
        return HR_ERROR(HR_ERROR_INVALID,
                        "a target of %" PRIu64 " bytes does not go with a source of %" PRIu64
                        " on %" PRIu64 " ranks",
                        c->target_size, c->source_size, ranks);
    }
    bool overlaps = can_compare && c->target < c->source + c->source_size &&
                    c->source < c->target + c->target_size;
    bool is_in_place = c->target + (gathers ? rank * c->source_size : 0) ==
                       c->source + (scatters ? rank * c->target_size : 0);
    if (!overlaps || (is_in_place && !is_one_way)) return HR_OK;
    return HR_ERROR(HR_ERROR_INVALID, "the target and the source overlap, other than in place");
}

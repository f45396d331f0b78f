// Checking that the ranks agree, and cutting a collective into pieces for its transport.
#include "comm/host_link.h"

#include "comm/collective.h"
#include "comm/elements.h"

// Smaller stages slow long transfers down.
enum { STAGE_SIZE = 1 << 20, MIN_STAGE_PER_RANK = 4096 };

hr_status hr_host_link_init(hr_host_link *link, hr_host_transport transport, int rank, int size) {
    size_t stage_size = hr_max(STAGE_SIZE, (size_t)size * MIN_STAGE_PER_RANK);
    char *stages = malloc(2 * (stage_size + HR_STAGE_TRAILER));
    if (!stages) return HR_NO_HOST_MEMORY();
    *link = (hr_host_link){.transport = transport,
                           .rank = rank,
                           .size = size,
                           .out_stage = stages,
                           .in_stage = stages + stage_size + HR_STAGE_TRAILER,
                           .stage_size = stage_size};
    return HR_OK;
}

// ---- Running ----

static hr_status run(hr_host_link *link, const hr_collective_command *command) {
    hr_thread_message = NULL;
    hr_status status = link->transport.run(link->transport.user, command);
    return status == HR_OK || hr_thread_message ? status : HR_ERROR(status, "the transport failed");
}

// Ranks that differ would get garbage from the transport, or hang.
static hr_status check_agreement(hr_host_link *link, const hr_collective_command *c) {
    uint64_t form = (uint64_t)c->from << 24 | c->reduction << 16 | c->dtype << 8 | c->kind;
    // The maxima of x and ~x give the maximum and the minimum of x. A rank with no hash gives 0
    // for both, which affects neither.
    uint32_t hash = c->shape_hash;
    const uint64_t mine[] = {form, ~form, c->target_size, ~c->target_size, hash, hash ? ~hash : 0};
    memcpy(link->agreement, mine, sizeof mine);
    hr_address all = hr_address_of(link->agreement);
    HR_TRY(run(link, &(hr_collective_command){HR_ALL_REDUCE, HR_INT64, HR_REDUCE_MAX, .target = all,
                                              .source = all, sizeof mine, sizeof mine}));
    if (memcmp(link->agreement, mine, 4 * sizeof *mine) == 0) {
        uint32_t most = (uint32_t)link->agreement[4], least = ~(uint32_t)link->agreement[5];
        if (most <= least) return HR_OK;
        return HR_ERROR(HR_ERROR_INVALID,
                        "the ranks disagree on the shape, dtype, layout or pieces of their data");
    }
    return HR_ERROR(
        HR_ERROR_INVALID,
        "the ranks disagree on %s of this collective: rank %d has %s of %s, to %" PRIu64 " bytes",
        link->agreement[0] == ~link->agreement[1] ? "the size"
                                                  : "the kind, dtype, reduction or root",
        link->rank, hr_collective_name(c->kind), hr_dtype_name(c->dtype), c->target_size);
}

// How a collective is cut up. A piece has the same elements of each part of the source and target.
typedef struct layout {
    hr_encoding elements;
    size_t source_parts, target_parts;
    uint64_t part_size;
} layout;

static void load(const layout *how, char *stage, hr_address source, size_t count) {
    size_t size = count * hr_dtype_size(how->elements.sent);
    for (size_t part = 0; part < how->source_parts; part++, stage += size) {
        hr_elements_encode(&how->elements, stage, hr_pointer_of(source + part * how->part_size),
                           count);
    }
}

static void unload(const layout *how, hr_address target, char *stage, size_t count) {
    size_t size = count * hr_dtype_size(how->elements.sent);
    for (size_t part = 0; part < how->target_parts; part++, stage += size) {
        hr_elements_decode(&how->elements, hr_pointer_of(target + part * how->part_size), stage,
                           count);
    }
}

static hr_status transfer(hr_host_link *link, const hr_collective_command *c) {
    if (!c->is_unchecked) HR_TRY(check_agreement(link, c));
    bool broadcasts = c->kind == HR_BROADCAST, gathers = c->kind == HR_ALL_GATHER;
    size_t ranks = (size_t)link->size, parts = gathers || c->kind == HR_REDUCE_SCATTER ? ranks : 1;
    layout how = {.elements = broadcasts || gathers
                                  ? (hr_encoding){.given = HR_UINT8, .sent = HR_UINT8}
                                  : hr_encoding_for(c->dtype, c->reduction),
                  .source_parts = gathers ? 1 : parts,
                  .target_parts = gathers ? parts : 1};
    hr_dtype sent = how.elements.sent;
    how.part_size = c->target_size / how.target_parts;
    if (broadcasts && c->from != link->rank) how.source_parts = 0;
    if (broadcasts && c->from == link->rank && c->target == c->source) how.target_parts = 0;

    hr_collective_command piece = {
        .kind = c->kind,
        .dtype = sent,
        .reduction = c->reduction == HR_REDUCE_MEAN ? HR_REDUCE_SUM : c->reduction,
        .from = c->from,
        .target = hr_address_of(link->in_stage),
        .source = hr_address_of(broadcasts ? link->in_stage : link->out_stage)};
    size_t size = hr_dtype_size(how.elements.given), row = parts * hr_dtype_size(sent);
    for (uint64_t done = 0; done < how.part_size;) {
        size_t count = hr_min((how.part_size - done) / size, link->stage_size / row);
        piece.source_size = count * hr_dtype_size(sent) * (gathers ? 1 : parts);
        piece.target_size = count * hr_dtype_size(sent) * (gathers ? parts : 1);
        load(&how, hr_pointer_of(piece.source), c->source + done, count);
        HR_TRY(run(link, &piece));
        if (c->reduction == HR_REDUCE_MEAN) {
            hr_elements_divide(sent, link->in_stage, count, link->size);
        }
        unload(&how, c->target + done, link->in_stage, count);
        done += count * size;
    }
    return HR_OK;
}

hr_status hr_host_link_run(hr_host_link *link, const hr_collective_command *command) {
    hr_collective_command message = *command;
    if (message.is_unchecked) message.shape_hash = 0;
    return command->kind >= HR_SEND ? run(link, &message) : transfer(link, command);
}

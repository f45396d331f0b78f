// Each collective, in MPI's terms.
#include "comm/mpi/link.h"

#include "comm/comm.h"
#include "comm/elements.h"

#include <limits.h>

// The elements of an all-reduce or a broadcast that go at once. It bounds MPI's memory and ours.
#define PIECE ((size_t)1 << 22)

// A rank that sleeps holds up those whose data pass through it, so it stays awake for about as long
// as the data should take.
#define BUSY_LEAST (200 * HR_MICROSECOND)
#define BUSY_PER_BYTE 2

// NOLINTNEXTLINE(performance-no-int-to-ptr)
static void *const in_place = MPI_IN_PLACE;

static hr_mpi_wait begin_wait(uint64_t bytes) {
    uint64_t now = hr_now(), busy = BUSY_LEAST + bytes * BUSY_PER_BYTE;
    return (hr_mpi_wait){true, HR_NO_RANK, HR_NO_RANK, now, now + busy};
}

static hr_status await_transfer(hr_mpi_link *link, uint64_t bytes, MPI_Request *request) {
    hr_mpi_wait wait = begin_wait(bytes);
    return hr_mpi_await(link, &wait, request);
}

static hr_status count_one(uint64_t *tally) {
    HR_TRY(hr_mpi_enter());
    ++*tally;
    hr_mutex_unlock(&hr_mpi.lock);
    return HR_OK;
}

static hr_status check_count(uint64_t count) {
    if (count <= INT_MAX) return HR_OK;
    return HR_ERROR(HR_ERROR_UNSUPPORTED, "MPI cannot move %" PRIu64 " elements at once", count);
}

// ---- With all ranks ----

// Ranks that differ would get garbage from MPI, or hang. This also means that a rank that never
// comes leaves no request behind that names the user's memory.
static hr_status agree(hr_mpi_link *link, const hr_collective_command *c) {
    uint64_t form = (uint64_t)c->from << 24 | c->reduction << 16 | c->dtype << 8 | c->kind;
    const uint64_t mine[] = {form, ~form, c->target_size, ~c->target_size};
    memcpy(link->agreement, mine, sizeof mine);
    MPI_Request request;
    HR_TRY(HR_MPI_CALL(Iallreduce, in_place, link->agreement, HR_COUNT_OF(mine),
                       hr_mpi.dtypes[HR_INT64], hr_mpi.reductions[HR_REDUCE_MAX], link->comm,
                       &request));
    HR_TRY(await_transfer(link, 0, &request));
    if (memcmp(link->agreement, mine, sizeof mine) == 0) return HR_OK;
    return HR_ERROR(
        HR_ERROR_INVALID,
        "the ranks disagree on %s of this collective: rank %d has %s of %s, to %" PRIu64 " bytes",
        link->agreement[0] == ~link->agreement[1] ? "the size"
                                                  : "the kind, dtype, reduction or root",
        link->rank, hr_collective_name(c->kind), hr_dtype_name(c->dtype), c->target_size);
}

static hr_status reserve_scratch(hr_mpi_link *link, size_t size) {
    if (size <= link->scratch_size) return HR_OK;
    free(link->scratch);
    link->scratch = malloc(size);
    link->scratch_size = link->scratch ? size : 0;
    return link->scratch ? HR_OK : HR_NO_HOST_MEMORY();
}

// Narrow floats are reduced as wide ones, and so rounded only once. MPI's own reduce-scatter in
// place would overwrite the other ranks' parts, so that too goes through the scratch.
static hr_status reduce(hr_mpi_link *link, const hr_collective_command *c, void *target,
                        const void *source, size_t count) {
    bool scatters = c->kind == HR_REDUCE_SCATTER, is_narrow = hr_dtype_is_narrow(c->dtype);
    hr_dtype dtype = is_narrow ? HR_FLOAT32 : c->dtype;
    size_t size = hr_dtype_size(dtype), inputs = scatters ? count * (size_t)link->size : count;
    void *result = target;
    if (is_narrow) {
        HR_TRY(reserve_scratch(link, inputs * size));
        hr_elements_widen(c->dtype, result = link->scratch, source, inputs);
        source = result;
    } else if (scatters && c->target - c->source < c->source_size) {
        HR_TRY(reserve_scratch(link, count * size));
        result = link->scratch;
    }
    if (source == result) source = in_place;

    MPI_Request request;
    MPI_Datatype type = hr_mpi.dtypes[dtype];
    MPI_Op op = hr_mpi.reductions[c->reduction];
    HR_TRY(scatters ? HR_MPI_CALL(Ireduce_scatter_block, source, result, (int)count, type, op,
                                  link->comm, &request)
                    : HR_MPI_CALL(Iallreduce, source, result, (int)count, type, op, link->comm,
                                  &request));
    HR_TRY(await_transfer(link, inputs * size, &request));
    if (c->reduction == HR_REDUCE_MEAN) hr_elements_divide(dtype, result, count, link->size);
    if (is_narrow) {
        hr_elements_narrow(c->dtype, target, result, count);
    } else if (result != target) {
        memcpy(target, result, count * size);
    }
    return HR_OK;
}

static hr_status broadcast(hr_mpi_link *link, const hr_collective_command *c, void *target,
                           const void *source, size_t count) {
    size_t bytes = count * hr_dtype_size(c->dtype);
    if (c->from == link->rank && target != source) memcpy(target, source, bytes);
    MPI_Request request;
    HR_TRY(HR_MPI_CALL(Ibcast, target, (int)count, hr_mpi.dtypes[c->dtype], c->from, link->comm,
                       &request));
    return await_transfer(link, bytes, &request);
}

static hr_status gather(hr_mpi_link *link, const hr_collective_command *c) {
    uint64_t count = c->source_size / hr_dtype_size(c->dtype);
    HR_TRY(check_count(count));
    const void *source =
        c->source - c->target < c->target_size ? in_place : hr_pointer_of(c->source);
    MPI_Request request;
    MPI_Datatype type = hr_mpi.dtypes[c->dtype];
    HR_TRY(HR_MPI_CALL(Iallgather, source, (int)count, type, hr_pointer_of(c->target), (int)count,
                       type, link->comm, &request));
    return await_transfer(link, c->target_size, &request);
}

static hr_status transfer(hr_mpi_link *link, const hr_collective_command *c) {
    size_t size = hr_dtype_size(c->dtype), count = c->target_size / size;
    if (count == 0) return HR_OK;
    if (c->kind == HR_ALL_GATHER) return gather(link, c);
    if (c->kind == HR_REDUCE_SCATTER) {
        HR_TRY(check_count(c->source_size / size));
        return reduce(link, c, hr_pointer_of(c->target), hr_pointer_of(c->source), count);
    }
    for (size_t done = 0; done < count; done += PIECE) {
        HR_TRY((c->kind == HR_BROADCAST ? broadcast : reduce)(
            link, c, hr_pointer_of(c->target + done * size), hr_pointer_of(c->source + done * size),
            hr_min(count - done, PIECE)));
    }
    return HR_OK;
}

// ---- Between two ----

// It names the target to MPI only once a message of the right size has come.
static hr_status receive(hr_mpi_link *link, const hr_collective_command *c, hr_mpi_wait *wait) {
    MPI_Status status;
    for (int has_come = 0;;) {
        HR_TRY(HR_MPI_CALL(Iprobe, c->from, HR_TAG_DATA, link->comm, &has_come, &status));
        if (has_come) break;
        HR_TRY(hr_mpi_pause(link, wait));
    }
    int count = 0;
    MPI_Datatype type = hr_mpi.dtypes[c->dtype];
    HR_TRY(HR_MPI_CALL(Get_count, &status, type, &count));
    if (count < 0 || (uint64_t)count * hr_dtype_size(c->dtype) != c->target_size) {
        return HR_ERROR(HR_ERROR_INVALID,
                        "rank %d expects %" PRIu64 " bytes, but rank %d sends another size",
                        link->rank, c->target_size, c->from);
    }
    MPI_Request request;
    HR_TRY(HR_MPI_CALL(Irecv, hr_pointer_of(c->target), count, type, c->from, HR_TAG_DATA,
                       link->comm, &request));
    wait->busy_until = begin_wait(c->target_size).busy_until;
    HR_TRY(hr_mpi_await(link, wait, &request));
    return count_one(&link->peers[c->from].received);
}

static hr_status exchange(hr_mpi_link *link, const hr_collective_command *c) {
    hr_mpi_wait wait = begin_wait(c->source_size);
    wait.is_with_all = false;
    MPI_Request request;
    if (c->kind != HR_RECEIVE) {
        uint64_t count = c->source_size / hr_dtype_size(c->dtype);
        HR_TRY(check_count(count));
        HR_TRY(HR_MPI_CALL(Isend, hr_pointer_of(c->source), (int)count, hr_mpi.dtypes[c->dtype],
                           c->to, HR_TAG_DATA, link->comm, &request));
        wait.to = c->to;
    }
    if (c->kind != HR_SEND) {
        wait.from = c->from;
        HR_TRY(receive(link, c, &wait));
        wait.from = HR_NO_RANK;
    }
    if (c->kind == HR_RECEIVE) return HR_OK;
    HR_TRY(hr_mpi_await(link, &wait, &request));
    return count_one(&link->peers[c->to].sent);
}

static hr_status run(hr_mpi_link *link, const hr_collective_command *command) {
    if (command->kind >= HR_SEND) return exchange(link, command);
    HR_TRY(agree(link, command));
    HR_TRY(transfer(link, command));
    return count_one(&link->collectives);
}

hr_status hr_mpi_run(hr_mpi_link *link, const hr_collective_command *command) {
    hr_status status = run(link, command);
    if (status != HR_OK) hr_mpi_abandon(link, hr_error_message());
    return status;
}

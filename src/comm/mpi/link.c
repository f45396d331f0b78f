// Collectives over MPI. Messages too go in pieces, through the link's two stages.
//
// A rank that leaves, for whatever reason, sends each other rank one notice of how far it got. A
// rank that waits for more than that fails at once, so only a silent rank costs the full timeout.
#include "comm/mpi/link.h"

#include "base/list.h"
#include "base/thread.h"
#include "comm/elements.h"
#include "comm/mpi/library.h"

#include <sched.h>
#include <stdio.h>

// A rank that sleeps holds up those whose data pass through it, so it stays awake for about as long
// as the data should take.
#define MIN_BUSY_TIME (200 * HR_MICROSECOND)
#define BUSY_PER_BYTE 2

enum { TAG_DATA, TAG_NOTICE, NO_RANK = -1 };

// What one rank has finished: pieces of collectives with all, and messages to and from one other.
typedef struct progress {
    uint64_t collectives, sent, received;
} progress;

typedef struct exit_notice {
    progress done;
    char cause[232]; // empty if it simply left
} exit_notice;

typedef struct peer_state {
    uint64_t sent, received; // by us; written under hr_mpi.lock
    bool has_left;
    exit_notice incoming, outgoing; // the second stays, since MPI may send it later
} peer_state;

// MPI may still be using the memory of a link that has failed, so that is never freed. Nor is any
// other while a notice is on its way, which MPI would deliver to the next communicator.
typedef struct hr_mpi_link {
    hr_link link; // hr_mpi.lock; among all links
    hr_host_link host;
    hr_mpi_comm comm;
    hr_mpi_comm_variable made; // where MPI keeps that, and may still write after a timeout
    uint64_t timeout;
    uint64_t checked_at;      // when a wait last ran the interrupt check
    uint64_t collectives;     // written under hr_mpi.lock
    bool has_left, is_closed; // hr_mpi.lock
    bool has_failed;
    int peers_left;
    peer_state peers[];
} hr_mpi_link;

typedef struct wait_state {
    bool is_with_all;
    int to, from; // the ranks that it waits for otherwise, or NO_RANK
    uint64_t start;
    uint64_t busy_until; // polls only yield until then, and sleep afterwards
} wait_state;

static hr_link links = {&links, &links}; // hr_mpi.lock

// ---- Notices, with hr_mpi.lock held ----

static void send_notices(hr_mpi_link *link, const char *cause) {
    for (int rank = 0; rank < link->host.size && !link->has_left; rank++) {
        peer_state *peer = &link->peers[rank];
        peer->outgoing.done = (progress){link->collectives, peer->sent, peer->received};
        snprintf(peer->outgoing.cause, sizeof peer->outgoing.cause, "%s", cause);
        hr_mpi_request request;
        if (rank != link->host.rank &&
            hr_mpi.Isend(&peer->outgoing, sizeof peer->outgoing, hr_mpi.dtypes[HR_UINT8], rank,
                         TAG_NOTICE, link->comm, &request) == HR_MPI_SUCCESS)
            hr_mpi.Request_free(&request);
    }
    link->has_left = true;
}

static int receive_notices(hr_mpi_link *link) {
    for (;;) {
        int has_come = 0;
        hr_mpi_status status;
        int result = hr_mpi.Iprobe(hr_mpi.ANY_SOURCE, TAG_NOTICE, link->comm, &has_come, &status);
        if (result != HR_MPI_SUCCESS || !has_come) return result;
        int source = status.fields[hr_mpi.SOURCE_FIELD];
        peer_state *peer = &link->peers[source];
        result = hr_mpi.Recv(&peer->incoming, sizeof peer->incoming, hr_mpi.dtypes[HR_UINT8],
                             source, TAG_NOTICE, link->comm, &status);
        if (result != HR_MPI_SUCCESS) return result;
        peer->has_left = true;
        link->peers_left++;
    }
}

static bool awaits_notices(hr_mpi_link *link) {
    return link->comm != hr_mpi.COMM_NULL && receive_notices(link) == HR_MPI_SUCCESS &&
           link->peers_left < link->host.size - 1;
}

// MPI must not be finalised with a message unreceived. After a failure some may never come.
static void leave_all(void) {
    HR_LIST_EACH (hr_mpi_link, link, &links, link) send_notices(link, "");
    uint64_t start = hr_now();
    HR_LIST_EACH (hr_mpi_link, link, &links, link) {
        while (awaits_notices(link) && !link->has_failed && hr_now() - start < link->timeout) {
            hr_sleep(hr_poll_gap(hr_now() - start));
        }
    }
}

static void free_finished(void) {
    HR_LIST_EACH (hr_mpi_link, link, &links, link) {
        if (!link->is_closed || link->has_failed || receive_notices(link) != HR_MPI_SUCCESS ||
            link->peers_left < link->host.size - 1)
            continue;
        hr_list_remove(&link->link);
        hr_mpi.Comm_free(&link->made);
        free(link);
    }
}

// ---- Waiting ----

static hr_status check_peers(hr_mpi_link *link, const wait_state *wait) {
    HR_TRY(hr_mpi_enter());
    HR_TRY(hr_mpi_leave(receive_notices(link), "MPI_Iprobe"));
    for (int rank = 0; link->peers_left && rank < link->host.size; rank++) {
        const peer_state *peer = &link->peers[rank];
        progress theirs = peer->incoming.done;
        bool is_needed = (wait->is_with_all && theirs.collectives <= link->collectives) ||
                         (rank == wait->to && theirs.received <= peer->sent) ||
                         (rank == wait->from && theirs.sent <= peer->received);
        if (!peer->has_left || !is_needed) continue;
        if (*peer->incoming.cause) return HR_ERROR(HR_ERROR_EXECUTION, "%s", peer->incoming.cause);
        return HR_ERROR(HR_ERROR_EXECUTION,
                        "rank %d has exited or released the communicator, and rank %d needs it",
                        rank, link->host.rank);
    }
    return HR_OK;
}

// For between two polls. Fails if the wait cannot succeed any more.
static hr_status back_off(hr_mpi_link *link, const wait_state *wait) {
    uint64_t now = hr_now(), waited = now - wait->start;
    if (now < wait->busy_until) {
        sched_yield();
        return HR_OK;
    }
    if (link->comm != hr_mpi.COMM_NULL) HR_TRY(check_peers(link, wait));
    if (waited >= link->timeout) {
        char whom[32] = "other ranks";
        int rank = wait->from == NO_RANK ? wait->to : wait->from;
        if (!wait->is_with_all) snprintf(whom, sizeof whom, "rank %d", rank);
        return HR_ERROR(HR_ERROR_TIMEOUT, "rank %d timed out after %g s, waiting for %s",
                        link->host.rank, (double)link->timeout / HR_SECOND, whom);
    }
    if (hr_wait_poll_interrupt(now, &link->checked_at)) {
        return HR_ERROR(HR_ERROR_INTERRUPTED, "rank %d was interrupted, waiting for other ranks",
                        link->host.rank);
    }
    hr_sleep(hr_poll_gap(waited));
    return HR_OK;
}

static hr_status await(hr_mpi_link *link, const wait_state *wait, hr_mpi_request *request) {
    for (;;) {
        int is_done = 0;
        HR_TRY(HR_MPI_CALL(Test, request, &is_done, &(hr_mpi_status){0}));
        if (is_done) return HR_OK;
        HR_TRY(back_off(link, wait));
    }
}

static void restart(wait_state *wait, uint64_t bytes) {
    wait->start = hr_now();
    wait->busy_until = wait->start + MIN_BUSY_TIME + bytes * BUSY_PER_BYTE;
}

// ---- Leaving ----

static void abandon(void *user, const char *cause) {
    hr_mpi_link *link = user;
    if (hr_mpi_enter() != HR_OK) return;
    hr_mpi.has_failure = link->has_failed = true;
    send_notices(link, cause);
    hr_mutex_unlock(&hr_mpi.lock);
}

// This may be any thread, at any time. If MPI does not allow that, the notice waits for its end.
static void close_link(void *user) {
    hr_mpi_link *link = user;
    if (!link->has_failed) {
        free(link->host.out_stage);
        link->host.out_stage = link->host.in_stage = NULL;
    }
    if (!hr_mpi_takes_any_thread() || hr_mpi_enter() != HR_OK) return;
    send_notices(link, "");
    link->is_closed = true;
    free_finished();
    hr_mutex_unlock(&hr_mpi.lock);
}

// ---- Collectives of all ranks ----

static hr_status increment(uint64_t *count) {
    HR_TRY(hr_mpi_enter());
    ++*count;
    hr_mutex_unlock(&hr_mpi.lock);
    return HR_OK;
}

static hr_status start_piece(hr_mpi_link *link, const hr_collective_command *c,
                             hr_mpi_request *out_request) {
    hr_mpi_datatype type = hr_mpi.dtypes[c->dtype];
    hr_mpi_op op = hr_mpi.reductions[c->reduction];
    int count = (int)(hr_min(c->source_size, c->target_size) / hr_dtype_size(c->dtype));
    void *in = hr_pointer_of(c->target);
    void *out = hr_pointer_of(c->source == c->target ? (hr_address)hr_mpi.IN_PLACE : c->source);
    switch (c->kind) {
    case HR_ALL_REDUCE:
        return HR_MPI_CALL(Iallreduce, out, in, count, type, op, link->comm, out_request);
    case HR_ALL_GATHER:
        return HR_MPI_CALL(Iallgather, out, count, type, in, count, type, link->comm, out_request);
    case HR_REDUCE_SCATTER:
        return HR_MPI_CALL(Ireduce_scatter_block, out, in, count, type, op, link->comm,
                           out_request);
    default:
        return HR_MPI_CALL(Ibcast, in, count, type, c->from, link->comm, out_request);
    }
}

static hr_status run_piece(hr_mpi_link *link, const hr_collective_command *c) {
    hr_mpi_request request;
    HR_TRY(start_piece(link, c, &request));
    wait_state wait = {.is_with_all = true, .to = NO_RANK, .from = NO_RANK};
    restart(&wait, hr_max(c->source_size, c->target_size));
    HR_TRY(await(link, &wait, &request));
    return increment(&link->collectives);
}

// ---- Sends and receives ----

// One direction of an exchange. A message ends with its first piece that does not fill a stage.
// Each piece is followed by the sender's shape_hash.
typedef struct direction {
    int *rank; // in the wait; NO_RANK once the message has ended
    uint64_t size, done;
    hr_mpi_request request;
    bool is_under_way;
} direction;

static size_t next_piece(const hr_mpi_link *link, const direction *way) {
    return hr_min(way->size - way->done, link->host.stage_size);
}

static hr_status end_piece(const hr_mpi_link *link, direction *way, uint64_t *messages) {
    size_t size = next_piece(link, way);
    way->done += size;
    way->is_under_way = false;
    if (size == link->host.stage_size) return HR_OK;
    *way->rank = NO_RANK;
    return increment(messages);
}

static hr_status send_more(hr_mpi_link *link, const hr_collective_command *c, direction *way) {
    size_t size = next_piece(link, way);
    if (!way->is_under_way) {
        if (size) memcpy(link->host.out_stage, hr_pointer_of(c->source + way->done), size);
        memcpy(link->host.out_stage + size, &c->shape_hash, sizeof c->shape_hash);
        HR_TRY(HR_MPI_CALL(Isend, link->host.out_stage, (int)(size + sizeof c->shape_hash),
                           hr_mpi.dtypes[HR_UINT8], c->to, TAG_DATA, link->comm, &way->request));
        way->is_under_way = true;
    }
    int is_done = 0;
    HR_TRY(HR_MPI_CALL(Test, &way->request, &is_done, &(hr_mpi_status){0}));
    return is_done ? end_piece(link, way, &link->peers[c->to].sent) : HR_OK;
}

static hr_status receive_more(hr_mpi_link *link, const hr_collective_command *c, direction *way) {
    hr_mpi_datatype bytes = hr_mpi.dtypes[HR_UINT8];
    if (!way->is_under_way) {
        HR_TRY(HR_MPI_CALL(Irecv, link->host.in_stage,
                           (int)(link->host.stage_size + HR_STAGE_TRAILER), bytes, c->from,
                           TAG_DATA, link->comm, &way->request));
        way->is_under_way = true;
    }
    int is_done = 0, size = 0;
    hr_mpi_status status;
    HR_TRY(HR_MPI_CALL(Test, &way->request, &is_done, &status));
    if (!is_done) return HR_OK;
    HR_TRY(HR_MPI_CALL(Get_count, &status, bytes, &size));
    uint32_t hash;
    size -= (int)sizeof hash;
    if ((size_t)size != next_piece(link, way)) {
        return HR_ERROR(HR_ERROR_INVALID,
                        "rank %d expects %" PRIu64 " bytes, but rank %d sends another size",
                        link->host.rank, c->target_size, c->from);
    }
    memcpy(&hash, link->host.in_stage + size, sizeof hash);
    if (hash && c->shape_hash && hash != c->shape_hash) {
        return HR_ERROR(HR_ERROR_INVALID,
                        "the ranks disagree on the shape, dtype, layout or pieces of their data");
    }
    if (size) memcpy(hr_pointer_of(c->target + way->done), link->host.in_stage, (size_t)size);
    return end_piece(link, way, &link->peers[c->from].received);
}

// Neither direction waits for the other, since the other rank may take them in either order.
static hr_status exchange(hr_mpi_link *link, const hr_collective_command *c) {
    wait_state wait = {.to = c->kind == HR_RECEIVE ? NO_RANK : c->to,
                       .from = c->kind == HR_SEND ? NO_RANK : c->from};
    direction out = {.rank = &wait.to, .size = c->source_size};
    direction in = {.rank = &wait.from, .size = c->target_size};
    restart(&wait, next_piece(link, &out) + next_piece(link, &in));
    for (;;) {
        uint64_t moved = out.done + in.done;
        if (wait.to != NO_RANK) HR_TRY(send_more(link, c, &out));
        if (wait.from != NO_RANK) HR_TRY(receive_more(link, c, &in));
        if (wait.to == NO_RANK && wait.from == NO_RANK) return HR_OK;
        if (out.done + in.done == moved) {
            HR_TRY(back_off(link, &wait));
        } else {
            restart(&wait, next_piece(link, &out) + next_piece(link, &in));
        }
    }
}

static hr_status run(void *link, const hr_collective_command *command) {
    return command->kind >= HR_SEND ? exchange(link, command) : run_piece(link, command);
}

// ---- Opening ----

static hr_status duplicate(hr_mpi_link *link, hr_mpi_comm parent) {
    hr_mpi_request request;
    HR_TRY(HR_MPI_CALL(Comm_idup, parent, &link->made, &request));
    HR_TRY(await(link, &(wait_state){.is_with_all = true, .start = hr_now()}, &request));
    link->comm = hr_mpi_handle_at(&link->made);
    return HR_MPI_CALL(Comm_set_errhandler, link->comm, hr_mpi.ERRORS_RETURN);
}

hr_status hr_mpi_open(const void *parent, uint64_t timeout, hr_host_link **out_link) {
    if (parent) HR_TRY(hr_mpi_check_is_alone());
    HR_TRY(hr_mpi_start(timeout, leave_all));
    hr_mpi_comm ranks = parent ? hr_mpi_handle_at(parent) : hr_mpi.COMM_WORLD;
    if (ranks != hr_mpi.COMM_SELF) HR_TRY(hr_mpi_check_job());
    int is_unfit = ranks == hr_mpi.COMM_NULL, rank = 0, size = 0;
    if (!is_unfit) HR_TRY(HR_MPI_CALL(Comm_test_inter, ranks, &is_unfit));
    if (is_unfit) return HR_ERROR(HR_ERROR_INVALID, "the MPI_Comm is null, or joins two groups");
    HR_TRY(HR_MPI_CALL(Comm_rank, ranks, &rank));
    HR_TRY(HR_MPI_CALL(Comm_size, ranks, &size));
    hr_mpi_link *link = calloc(1, sizeof *link + (size_t)size * sizeof(peer_state));
    hr_host_transport transport = {sizeof transport, link, run, abandon, close_link};
    if (!link || hr_host_link_init(&link->host, transport, rank, size) != HR_OK) {
        free(link);
        return HR_NO_HOST_MEMORY();
    }
    link->comm = hr_mpi.COMM_NULL;
    link->timeout = timeout;

    hr_status status = duplicate(link, ranks);
    if (status == HR_OK) {
        *out_link = &link->host;
    } else {
        hr_mpi.has_failure = link->has_failed = link->has_left = true;
    }
    hr_mutex_lock(&hr_mpi.lock);
    hr_list_insert_before(&links, &link->link);
    hr_mutex_unlock(&hr_mpi.lock);
    return status;
}

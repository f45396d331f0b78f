// A communicator's state.
#include "comm/communicator.h"

#include "stream/stream.h"

static const char unexplained[] = "it failed, and no memory was left to say why";

const char *hr_comm_break(hr_comm *comm) {
    char *copy = strdup(hr_error_message());
    const char *none = NULL;
    if (!atomic_compare_exchange_strong(&comm->failure, &none, copy ? copy : unexplained)) {
        free(copy);
    }
    return comm->failure;
}

hr_device *hr_comm_device(const hr_comm *comm) { return comm->device; }
int hr_comm_rank(const hr_comm *comm) { return comm->rank; }
int hr_comm_size(const hr_comm *comm) { return comm->size; }
hr_transport hr_comm_transport(const hr_comm *comm) { return comm->transport; }

// ---- Exit: other ranks depend on the queued collectives, so a clean exit waits for them ----

static hr_mutex lock;
static hr_link unfinished = {&unfinished, &unfinished}; // lock; those that an exit would wait for

// A child never touches its parent's communicators, so their links may dangle.
static void forget_all(hr_fork_guard *guard) {
    (void)guard;
    hr_list_init(&unfinished);
}

HR_FORK_GUARD(communicators, .lock = &lock, .in_child = forget_all)

void hr_comms_finish(void) {
    hr_mutex_lock(&lock);
    while (!hr_list_is_empty(&unfinished)) {
        hr_comm *comm = HR_CONTAINER_OF(unfinished.next, hr_comm, link);
        hr_list_remove(&comm->link);
        hr_list_init(&comm->link);
        hr_point last = comm->failure ? (hr_point){0} : comm->last;
        uint64_t timeout = comm->timeout;
        hr_mutex_unlock(&lock);
        if (last.stream) (void)hr_point_wait(last, timeout);
        hr_mutex_lock(&lock);
    }
    hr_mutex_unlock(&lock);
}

static void finish_at_exit(int status, void *unused) {
    (void)unused;
    if (status == 0) hr_comms_finish();
}

hr_status hr_comm_register(hr_comm *comm) {
    static bool has_handler; // lock
    hr_mutex_lock(&lock);
    bool is_ready = has_handler = has_handler || hr_on_exit(finish_at_exit, NULL);
    if (is_ready) hr_list_insert_before(&unfinished, &comm->link);
    hr_mutex_unlock(&lock);
    return is_ready ? HR_OK : HR_NO_HOST_MEMORY();
}

void hr_comm_free(hr_comm *comm) {
    hr_mutex_lock(&lock);
    hr_list_remove(&comm->link);
    hr_mutex_unlock(&lock);
    if (comm->failure != unexplained) free((void *)comm->failure);
    free(comm);
}

void hr_comm_set_last(hr_comm *comm, hr_point last) {
    hr_mutex_lock(&lock);
    comm->last = last;
    hr_mutex_unlock(&lock);
}

// Creating and destroying a communicator, and choosing its transport.
#include "base/settings.h"
#include "comm/mpi/library.h"
#include "comm/mpi/link.h"
#include "comm/watchdog.h"
#include "stream/retire.h"

// ---- Transports ----

static hr_status find_device_library(const hr_device *device) {
    const hr_backend *own = device->backend;
    if (!own->comm_find) {
        return HR_ERROR(HR_ERROR_UNSUPPORTED, "%s has no collectives of its own", device->name);
    }
    if (!own->comm_make_id || !own->comm_open || !own->comm_close || !own->comm_queue ||
        !own->comm_check || !own->comm_abort) {
        return HR_ERROR(HR_ERROR_UNSUPPORTED,
                        "the back end of %s has only some of the functions for collectives",
                        device->name);
    }
    HR_TRY(hr_device_require(device, HR_CAN_CALL_NATIVE, "run its own collectives"));
    return own->comm_find();
}

static hr_status check_known(hr_transport transport) {
    if ((unsigned)transport <= HR_TRANSPORT_HOST) return HR_OK;
    return HR_ERROR(HR_ERROR_INVALID, "there is no transport %d", (int)transport);
}

hr_status hr_transport_check(hr_device *device, hr_transport transport) {
    HR_TRY(check_known(transport));
    if (transport == HR_TRANSPORT_MPI) return hr_mpi_load();
    if (transport == HR_TRANSPORT_HOST) return HR_OK;
    HR_TRY(hr_device_resolve(&device));
    hr_status status = find_device_library(device);
    return status == HR_OK || transport == HR_TRANSPORT_DEVICE ? status : hr_mpi_load();
}

hr_status hr_comm_make_id(hr_device *device, hr_comm_id *out_id) {
    HR_REQUIRE(out_id);
    HR_TRY(hr_device_resolve(&device));
    HR_TRY(find_device_library(device));
    return device->backend->comm_make_id(out_id);
}

// ---- Creation ----

static hr_status take_rank(hr_comm *comm, int rank, int size) {
    if (rank < 0 || rank >= size) {
        return HR_ERROR(HR_ERROR_INVALID, "there is no rank %d among %d", rank, size);
    }
    comm->rank = rank;
    comm->size = size;
    return HR_OK;
}

static hr_status join_by_id(hr_comm *comm, const hr_comm_id *id) {
    HR_TRY(find_device_library(comm->device));
    comm->transport = HR_TRANSPORT_DEVICE;
    return hr_watchdog_open(comm, id);
}

static void close_host_link(hr_comm *comm) {
    hr_host_link_close(comm->host);
    if (comm->transport == HR_TRANSPORT_HOST) { // MPI's frees itself, when it can
        free(comm->host->out_stage);
        free(comm->host);
    }
    comm->host = NULL;
}

// The ranks agree on a transport by an all-reduce that takes the maximum of each byte.
typedef struct handshake {
    uint8_t cannot_use_own, needs_own, is_checked, is_unchecked;
    hr_comm_id id; // zeros, but from rank 0
} handshake;

// If every rank has the device's own library, the host link only hands out the id and is closed.
static hr_status join_by_host_link(hr_comm *comm, const hr_comm_desc *desc) {
    handshake all = {.needs_own = desc->transport == HR_TRANSPORT_DEVICE,
                     .is_checked = !comm->is_unchecked,
                     .is_unchecked = comm->is_unchecked};
    hr_status own =
        desc->transport == comm->transport
            ? HR_ERROR(HR_ERROR_INVALID, "this rank asks for the host's transport, but not all do")
            : find_device_library(comm->device);
    if (own == HR_OK && comm->rank == 0) own = comm->device->backend->comm_make_id(&all.id);
    all.cannot_use_own = own != HR_OK;
    hr_collective_command command = {.kind = HR_ALL_REDUCE,
                                     .dtype = HR_UINT8,
                                     .reduction = HR_REDUCE_MAX,
                                     .target = hr_address_of(&all),
                                     .source = hr_address_of(&all),
                                     .target_size = sizeof all,
                                     .source_size = sizeof all};
    hr_status status = hr_host_link_run(comm->host, &command);
    if (status != HR_OK) {
        hr_host_link_abandon(comm->host, hr_comm_break(comm));
        return HR_ERROR(status, "%s", comm->failure);
    }
    if (all.is_checked && all.is_unchecked) {
        return HR_ERROR(HR_ERROR_INVALID, "some ranks ask for unchecked collectives, but not all");
    }
    if (all.cannot_use_own) {
        if (!all.needs_own) return HR_OK;
        if (own != HR_OK) return own;
        return HR_ERROR(HR_ERROR_UNSUPPORTED, "another rank cannot use its device's own library");
    }
    close_host_link(comm);
    return join_by_id(comm, &all.id);
}

// The link takes over the transport, which leaves nothing there to close.
static hr_status open_host_link(hr_comm *comm, hr_host_transport *transport) {
    hr_host_link *link = malloc(sizeof *link);
    if (!link || hr_host_link_init(link, *transport, comm->rank, comm->size) != HR_OK) {
        free(link);
        return HR_NO_HOST_MEMORY();
    }
    transport->close = NULL;
    comm->host = link;
    return HR_OK;
}

static hr_status join(hr_comm *comm, const hr_comm_desc *desc, hr_host_transport *transport) {
    if (desc->id) {
        if (desc->mpi_comm || desc->host_transport ||
            (desc->transport != HR_TRANSPORT_BEST && desc->transport != HR_TRANSPORT_DEVICE)) {
            return HR_ERROR(HR_ERROR_INVALID,
                            "an id is for the device's own library, not for MPI or its like");
        }
        HR_TRY(take_rank(comm, desc->rank, desc->size));
        return join_by_id(comm, desc->id);
    }
    if (desc->host_transport) {
        if (desc->mpi_comm || desc->transport == HR_TRANSPORT_MPI) {
            return HR_ERROR(HR_ERROR_INVALID, "a host_transport takes the place of MPI");
        }
        HR_TRY(take_rank(comm, desc->rank, desc->size));
        comm->transport = HR_TRANSPORT_HOST;
        HR_TRY(open_host_link(comm, transport));
    } else if (desc->transport == HR_TRANSPORT_HOST) {
        return HR_ERROR(HR_ERROR_INVALID, "HR_TRANSPORT_HOST needs a host_transport");
    } else if (desc->rank || desc->size) {
        return HR_ERROR(HR_ERROR_INVALID, "without an id, it is MPI that gives the rank and size");
    } else {
        comm->transport = HR_TRANSPORT_MPI;
        HR_TRY(hr_mpi_open(desc->mpi_comm, comm->timeout, &comm->host));
        HR_TRY(take_rank(comm, comm->host->rank, comm->host->size));
    }
    return join_by_host_link(comm, desc);
}

static void close_and_free(hr_comm *comm) {
    if (comm->host) close_host_link(comm);
    if (comm->watchdog) hr_watchdog_close(comm);
    if (comm->stage.impl) (void)hr_buffer_release(comm->stage.access.buffer);
    hr_comm_free(comm);
}

// In a forked child, its threads and connections are the parent's.
static void destroy(void *comm) {
    if (((hr_comm *)comm)->forks == hr_fork_count()) close_and_free(comm);
}

static hr_status create(hr_device *device, hr_comm_desc asked, hr_host_transport *transport,
                        hr_comm **out_comm) {
    HR_TRY(check_known(asked.transport));
    if (asked.flags & ~(unsigned)HR_COMM_UNCHECKED) {
        return HR_ERROR(HR_ERROR_INVALID, "unknown flags for a communicator: %#x", asked.flags);
    }
    HR_TRY(hr_device_resolve(&device));
    hr_comm *comm = malloc(sizeof *comm);
    if (!comm) return HR_NO_HOST_MEMORY();
    uint64_t usual = hr_setting_number(HR_SETTING_COMM_TIMEOUT_SECONDS) * HR_SECOND;
    *comm = (hr_comm){.references = 1,
                      .device = device,
                      .timeout = asked.timeout ? asked.timeout : usual,
                      .is_unchecked = asked.flags & HR_COMM_UNCHECKED,
                      .forks = hr_fork_count()};
    hr_list_init(&comm->link);
    hr_status status = join(comm, &asked, transport);
    if (status == HR_OK) status = hr_comm_register(comm);
    if (status != HR_OK) {
        close_and_free(comm);
        return hr_explain(status, "cannot make a communicator");
    }
    if (comm->host && comm->size > 1) hr_spin_enable_yield();
    *out_comm = comm;
    return HR_OK;
}

hr_status hr_comm_create(hr_device *device, const hr_comm_desc *desc, hr_comm **out_comm) {
    HR_REQUIRE(out_comm);
    hr_comm_desc asked = {0};
    hr_host_transport transport = {0};
    if (desc) HR_TRY(hr_struct_read(&asked, sizeof asked, desc, "hr_comm_desc"));
    if (asked.host_transport) {
        HR_TRY(hr_struct_read(&transport, sizeof transport, asked.host_transport,
                              "hr_host_transport"));
        HR_REQUIRE(transport.run);
        HR_REQUIRE(transport.abandon);
        HR_REQUIRE(transport.close);
    }
    hr_status status = create(device, asked, &transport, out_comm);
    if (transport.close) transport.close(transport.user);
    return status;
}

void hr_comm_retain(hr_comm *comm) {
    if (comm) hr_refcount_retain(&comm->references);
}

void hr_comm_release(hr_comm *comm) {
    if (!comm || !hr_refcount_release(&comm->references)) return;
    hr_retire_after_point(comm->device, comm->last, destroy, comm);
}

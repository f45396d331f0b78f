// A collective is queued as a native call of the device's own library, or as a host function that
// runs a host link, between two copies if the host cannot touch the memory. One that fails breaks
// the communicator, since the ranks are then out of step; each later one fails with the first
// cause.
#include "comm/comm.h"

#include "comm/host_link.h"
#include "comm/mpi/library.h"
#include "comm/watchdog.h"
#include "memory/allocate.h"

typedef struct host_collective {
    hr_call call;
    hr_comm_call work;
    bool is_done; // by the thread that queued it, so only a failure is left to report
    bool has_failed;
} host_collective;

static bool run_on_host(const hr_comm_call *call, hr_point after) {
    hr_comm *comm = call->comm;
    if (comm->failure) return false;
    hr_status status = hr_explain(hr_failure_report(after), "rank %d skipped its %s", comm->rank,
                                  hr_collective_name(call->command.kind));
    if (status == HR_OK) status = hr_host_link_run(comm->host, &call->command);
    if (status != HR_OK) hr_host_link_abandon(comm->host, hr_comm_break(comm));
    return status == HR_OK;
}

static void run_call(hr_call *call) {
    const host_collective *self = (const host_collective *)call;
    if (self->is_done ? !self->has_failed : run_on_host(&self->work, call->point)) return;
    hr_stream_fail(call->point.stream, call->point.number,
                   hr_collective_name(self->work.command.kind), self->work.comm->failure);
}

// The call's addresses are the host's, unless the communicator is broken.
static hr_status submit_to_host(hr_stream *stream, const hr_comm_call *call,
                                hr_operation *operation) {
    host_collective host = {{.run = run_call}, *call, false, false};
    // Without MPI_THREAD_MULTIPLE the stream's thread may not call MPI, so the caller does.
    if (call->comm->transport == HR_TRANSPORT_MPI && !hr_mpi_takes_any_thread()) {
        HR_TRY(hr_mpi_check_thread());
        hr_point before = hr_stream_latest(stream);
        HR_TRY(hr_point_wait(before, HR_FOREVER));
        host.is_done = true;
        host.has_failed = !run_on_host(call, before);
    }
    operation->may_fail = true;
    return hr_stream_call(stream, operation, &host.call, sizeof host);
}

// ---- Staging ----

// The stream follows every use of the old stage.
static hr_status reserve_stage(hr_comm *comm, hr_stream *stream, uint64_t size) {
    if (size <= comm->stage.access.size) return HR_OK;
    if (comm->stage.impl) {
        HR_TRY(hr_buffer_record_stream(comm->stage.access.buffer, stream));
        (void)hr_buffer_release(comm->stage.access.buffer);
        comm->stage = (hr_resolved_span){0};
    }
    hr_pool *pinned;
    hr_buffer buffer;
    HR_TRY(hr_pinned_pool(comm->device, &pinned));
    HR_TRY(hr_pool_allocate_raw(pinned, size, "staging for collectives", true, &buffer));
    return hr_span_resolve(hr_whole(buffer), 0, &comm->stage);
}

// The copy has those of the operation's accesses that are in `mode`.
static hr_status submit_copy(hr_stream *stream, const hr_operation *whole, unsigned mode,
                             hr_copy_command copy) {
    if (copy.size == 0) return HR_OK;
    hr_operation part = {.command = {.kind = HR_COMMAND_COPY, .as.copy = copy},
                         .name = whole->name,
                         .is_reserved = true};
    for (size_t i = whole->access_count; i-- > 0;) {
        if (whole->accesses[i].mode != mode) continue;
        part.accesses = &whole->accesses[i];
        part.uses = &whole->uses[i];
        part.access_count++;
    }
    return hr_stream_submit(stream, &part);
}

static hr_status submit_staged(hr_stream *stream, const hr_comm_call *call,
                               const hr_operation *operation) {
    const hr_collective_command *real = &call->command;
    bool is_shared = real->target == real->source && real->target_size == real->source_size;
    uint64_t offset = is_shared ? 0 : hr_padded(real->source_size);
    HR_TRY(reserve_stage(call->comm, stream, offset + real->target_size));
    hr_comm_call staged = *call;
    hr_address source = staged.command.source = call->comm->stage.access.address;
    hr_address target = staged.command.target = source + offset;

    void *device = hr_device_of(stream)->handle;
    HR_TRY(submit_copy(stream, operation, HR_ACCESS_READ,
                       (hr_copy_command){source, real->source, NULL, device, real->source_size}));
    HR_TRY(submit_to_host(stream, &staged, &(hr_operation){.name = operation->name}));
    return submit_copy(stream, operation, HR_ACCESS_WRITE,
                       (hr_copy_command){real->target, target, device, NULL, real->target_size});
}

// ---- Any transport ----

static hr_status submit_after_last(hr_stream *stream, const hr_comm_call *call,
                                   hr_operation *operation) {
    hr_comm *comm = call->comm;
    if (comm->last.stream) HR_TRY(hr_stream_follow(stream, comm->last, false));
    if (comm->watchdog && !comm->failure) return hr_watchdog_submit(stream, call, operation);
    if (comm->watchdog || hr_device_can(comm->device, HR_CAN_HOST_ACCESS)) {
        return submit_to_host(stream, call, operation);
    }
    HR_TRY(hr_device_hold(comm->device));
    hr_status status = submit_staged(stream, call, operation);
    hr_device_drop(comm->device);
    return status;
}

hr_status hr_collective_submit(hr_stream *stream, const hr_comm_call *call,
                               hr_operation *operation) {
    operation->name = hr_collective_name(call->command.kind);
    const hr_capture_ops *capture = hr_stream_capture(stream);
    if (capture) return capture->add_collective(stream, operation, call);

    hr_comm *comm = call->comm;
    if (comm->forks != hr_fork_count()) {
        return HR_ERROR(HR_ERROR_STATE, "a forked child cannot use its parent's communicator");
    }
    hr_mutex_lock(&comm->lock);
    uint64_t start = hr_stream_latest(stream).number;
    hr_status status = submit_after_last(stream, call, operation);
    // Even after a failure, since a part may have been queued.
    hr_point end = hr_stream_latest(stream);
    if (end.number > start && (!comm->last.stream || hr_stream_follows(stream, comm->last))) {
        hr_comm_set_last(comm, end);
        (void)hr_point_ensure_fence(end); // without a fence, its successor only waits longer
    }
    hr_mutex_unlock(&comm->lock);
    return status;
}

// ---- The communication stream ----

hr_status hr_communication_stream(hr_device *device, hr_stream **out_stream) {
    HR_REQUIRE(out_stream);
    HR_TRY(hr_device_resolve(&device));
    if (!device->communication_stream) {
        hr_stream *made, *none = NULL;
        HR_TRY(hr_stream_create(device, 0, &made));
        if (!atomic_compare_exchange_strong(&device->communication_stream, &none, made)) {
            hr_stream_release(made);
        }
    }
    *out_stream = device->communication_stream;
    return HR_OK;
}

hr_status hr_comm_wait(hr_comm *comm, hr_stream *stream) {
    HR_REQUIRE(comm);
    hr_stream *communication;
    HR_TRY(hr_communication_stream(comm->device, &communication));
    if (!stream) HR_TRY(hr_current_stream(comm->device, &stream));
    return hr_stream_wait_stream(stream, communication);
}

// ---- Launching ----

static hr_status resolve(const hr_device *device, const hr_arg *arg, unsigned mode,
                         hr_access *out_access) {
    if (arg->kind != HR_ARG_BUFFER) return HR_ERROR(HR_ERROR_SIGNATURE, "expected a buffer");
    hr_resolved_span resolved;
    HR_TRY(hr_span_resolve(arg->as.span, mode, &resolved));
    const hr_space *space = resolved.impl->space;
    if (space->device != device ||
        (space->is_pinned && !hr_device_can(device, HR_CAN_HOST_ACCESS))) {
        return HR_ERROR(HR_ERROR_INVALID, "a buffer is %s of %s, but the communicator is for %s",
                        space->is_pinned ? "pinned host memory" : "memory", space->device->name,
                        device->name);
    }
    *out_access = resolved.access;
    return HR_OK;
}

static hr_status choose_stream(hr_device *device, hr_stream **stream) {
    if (*stream) return hr_stream_resolve(stream, device);
    hr_stream *current;
    HR_TRY(hr_current_stream(device, &current));
    HR_TRY(hr_communication_stream(device, stream));
    return hr_stream_wait_stream(*stream, current);
}

static hr_status launch(hr_stream *stream, const hr_collective *asked, hr_comm_call *call,
                        hr_access *accesses, hr_uses **uses) {
    hr_device *device = call->comm->device;
    size_t count = asked->target_count + asked->source_count;
    hr_access previous = {0};
    for (size_t i = 0; i < count; i++) {
        HR_TRY(i < asked->target_count
                   ? resolve(device, &asked->targets[i], HR_ACCESS_WRITE, &accesses[i])
                   : resolve(device, &asked->sources[i - asked->target_count], HR_ACCESS_READ,
                             &accesses[i]));
        HR_TRY(hr_collective_extend(call, accesses[i], &previous));
    }
    HR_TRY(hr_collective_check(call, true));

    HR_TRY(choose_stream(device, &stream));
    for (size_t i = 0; i < count; i++) uses[i] = &hr_buffer_impl_of(accesses[i].buffer)->uses;
    hr_operation operation = {
        .access_count = count, .accesses = accesses, .uses = uses, .is_reserved = true};
    if (hr_stream_is_captured(stream)) return hr_collective_submit(stream, call, &operation);
    // Before the communicator's lock, which a graph takes inside its own reservation.
    hr_reservation reservation = {
        .stream = stream, .access_count = count, .accesses = accesses, .uses = uses};
    HR_TRY(hr_reservation_begin(&reservation));
    hr_status status = hr_collective_submit(stream, call, &operation);
    hr_reservation_end(&reservation, status == HR_OK);
    HR_TRY(status);
    return hr_stream_after_launch(stream);
}

hr_status hr_comm_launch(hr_comm *comm, hr_stream *stream, const hr_collective *collective) {
    HR_REQUIRE(comm);
    HR_REQUIRE(collective);
    hr_collective asked;
    hr_comm_call call;
    HR_TRY(hr_collective_read(comm, collective, &asked, &call));
    if (asked.target_count > UINT32_MAX || asked.source_count > UINT32_MAX) {
        return HR_NO_HOST_MEMORY();
    }
    hr_access *accesses = HR_NEW_ARRAY(hr_access, asked.target_count + asked.source_count);
    hr_uses **uses = HR_NEW_ARRAY(hr_uses *, asked.target_count + asked.source_count);
    hr_status status =
        accesses && uses ? launch(stream, &asked, &call, accesses, uses) : HR_NO_HOST_MEMORY();
    free(accesses);
    free((void *)uses);
    return hr_explain(status, "%s", hr_collective_name(asked.kind));
}

static hr_status launch_spans(hr_comm *comm, hr_stream *stream, hr_span target, hr_span source,
                              hr_collective collective) {
    hr_arg written = hr_arg_span(target), read = hr_arg_span(source);
    collective.struct_size = sizeof collective;
    collective.targets = &written;
    collective.sources = &read;
    collective.target_count = collective.kind != HR_SEND;
    collective.source_count = collective.kind != HR_RECEIVE;
    return hr_comm_launch(comm, stream, &collective);
}

hr_status hr_all_reduce(hr_comm *comm, hr_stream *stream, hr_span target, hr_span source,
                        hr_dtype dtype, hr_reduction reduction) {
    hr_collective how = {.kind = HR_ALL_REDUCE, .dtype = dtype, .reduction = reduction};
    return launch_spans(comm, stream, target, source, how);
}

hr_status hr_all_gather(hr_comm *comm, hr_stream *stream, hr_span target, hr_span source) {
    return launch_spans(comm, stream, target, source, (hr_collective){.kind = HR_ALL_GATHER});
}

hr_status hr_reduce_scatter(hr_comm *comm, hr_stream *stream, hr_span target, hr_span source,
                            hr_dtype dtype, hr_reduction reduction) {
    hr_collective how = {.kind = HR_REDUCE_SCATTER, .dtype = dtype, .reduction = reduction};
    return launch_spans(comm, stream, target, source, how);
}

hr_status hr_broadcast(hr_comm *comm, hr_stream *stream, hr_span data, int from) {
    return launch_spans(comm, stream, data, data,
                        (hr_collective){.kind = HR_BROADCAST, .from = from});
}

hr_status hr_send(hr_comm *comm, hr_stream *stream, hr_span source, int to) {
    return launch_spans(comm, stream, source, source, (hr_collective){.kind = HR_SEND, .to = to});
}

hr_status hr_receive(hr_comm *comm, hr_stream *stream, hr_span target, int from) {
    return launch_spans(comm, stream, target, target,
                        (hr_collective){.kind = HR_RECEIVE, .from = from});
}

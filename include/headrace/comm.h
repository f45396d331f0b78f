// Collectives: work that the processes of a job, its ranks, do together. They run on MPI, on the
// device's own library, which on a GPU is NCCL, or on a transport of your own. docs/collectives.md
// is the guide.
//
// A communicator runs its collectives one at a time, in the order in which they were queued, on
// whichever streams. Every rank must queue the same ones in the same order; one that they disagree
// on fails.
//
// If a collective fails or times out, or is skipped on a poisoned stream, the ranks are no longer
// in step. The communicator is then broken: that collective and all later ones poison their
// streams with the first cause, and leave their targets undefined.
#ifndef HEADRACE_COMM_H
#define HEADRACE_COMM_H

#include <headrace/graph.h>

HR_BEGIN_DECLS

// A communicator: this process's place among the ranks.
typedef struct hr_comm hr_comm;

// ---- Communicators ----

typedef enum hr_transport {
    HR_TRANSPORT_BEST = 0,   // the device's own library if all ranks have one, else MPI or yours
    HR_TRANSPORT_MPI = 1,    // through the host, where the device's memory is apart
    HR_TRANSPORT_DEVICE = 2, // the device's own library
    HR_TRANSPORT_HOST = 3,   // as MPI, but on an hr_host_transport
} hr_transport;

// HR_OK if the device's collectives can run that way here. Otherwise the message says what is
// missing and how to get it. It loads libraries, but starts neither MPI nor the device.
HR_API hr_status hr_transport_check(hr_device *device, hr_transport transport);

// Names a communicator that is made without MPI. Plain bytes, to pass round in any way.
typedef struct hr_comm_id {
    char bytes[128];
} hr_comm_id;

// For one rank to call. Needs the device's own library.
HR_API hr_status hr_comm_make_id(hr_device *device, hr_comm_id *out_id);

struct hr_collective_command; // in backend.h

// Takes the place of MPI, as Gloo does under torchrun. Its functions are called one at a time, from
// any thread, and must not call Headrace.
typedef struct hr_host_transport {
    size_t struct_size;
    void *user;

    // Does this rank's part of a collective over the host's memory, which it must not touch after
    // it returns. It fails with hr_fail, in time, if it cannot.
    //
    // The library has already checked that the ranks agree on a collective of them all. It gives
    // none that is empty, has a mean or has 16-bit floats, and a broadcast is in place. But it is
    // for this to refuse a message whose size is not the sender's or, if both ranks give one, whose
    // shape_hash is not.
    hr_status (*run)(void *user, const struct hr_collective_command *command);
    // No more will be run, so ranks that wait for this one should fail with that cause. It may be
    // called again.
    void (*abandon)(void *user, const char *cause);
    // The last call. Given a table that is whole, hr_comm_create makes it if it fails.
    void (*close)(void *user);
} hr_host_transport;

typedef enum hr_comm_flag {
    // Saves the small exchange with which each collective checks that the ranks agree on it. Ranks
    // that do not then get garbage, or hang. Every rank must set it, or none.
    HR_COMM_UNCHECKED = 1 << 0,
} hr_comm_flag;

typedef struct hr_comm_desc {
    size_t struct_size;
    hr_transport transport;
    // How long to wait for the other ranks, both now and from the start of each collective. 0 is
    // the comm_timeout_seconds setting.
    uint64_t timeout;

    // The ranks are those of MPI_COMM_WORLD, unless one of these or `host_transport` is given.
    const void *mpi_comm; // points to an MPI_Comm, which is duplicated
    const hr_comm_id *id;
    int rank, size; // with `id` or `host_transport` only

    unsigned flags; // hr_comm_flag bits

    const hr_host_transport *host_transport; // copied
} hr_comm_desc;

// Every rank calls this, and it waits for them all. `desc` may be NULL. An exit with status 0, or
// MPI_Finalize, waits for its queued collectives, for up to the timeout.
//
// It fails with HR_ERROR_UNSUPPORTED if MPI has fewer ranks than the job's launcher started, unless
// `mpi_comm` is MPI_COMM_SELF, or if `mpi_comm` is given while the process holds another MPI.
//
// It initialises MPI, and finalises it at exit, unless the program has done so first. If that was
// with less than MPI_THREAD_MULTIPLE, each collective on MPI waits for its stream and runs inside
// the call that queues it, on a thread that may call MPI.
HR_API hr_status hr_comm_create(hr_device *device, const hr_comm_desc *desc, hr_comm **out_comm);

// The last release must come before hr_device_release. Other ranks that still need this one fail.
HR_API void hr_comm_retain(hr_comm *comm);
HR_API void hr_comm_release(hr_comm *comm);

HR_API hr_device *hr_comm_device(const hr_comm *comm);
HR_API int hr_comm_rank(const hr_comm *comm);               // this process's, from 0
HR_API int hr_comm_size(const hr_comm *comm);               // how many ranks there are
HR_API hr_transport hr_comm_transport(const hr_comm *comm); // never HR_TRANSPORT_BEST

// The device's one stream for communication.
HR_API hr_status hr_communication_stream(hr_device *device, hr_stream **out_stream);

// Later work on `stream` follows the work queued so far on the communication stream. The host
// does not wait.
HR_API hr_status hr_comm_wait(hr_comm *comm, hr_stream *stream);

// ---- Collectives ----

typedef enum hr_collective_kind {
    HR_ALL_REDUCE = 0,     // each target is the reduction of all the sources
    HR_ALL_GATHER = 1,     // each target is all the sources, in the order of their ranks
    HR_REDUCE_SCATTER = 2, // the target of rank r is part r of the reduction of all the sources
    HR_BROADCAST = 3,      // each target is the source of rank `from`; other sources go unread
    HR_SEND = 4,           // the source goes to rank `to`, and may wait until that receives it
    HR_RECEIVE = 5,        // the target comes from rank `from`
    HR_SEND_RECEIVE = 6,   // both at once, so that a ring of ranks cannot deadlock
} hr_collective_kind;

typedef enum hr_dtype {
    HR_UINT8 = 0,
    HR_INT8 = 1,
    HR_UINT32 = 2,
    HR_INT32 = 3,
    HR_UINT64 = 4,
    HR_INT64 = 5,
    HR_FLOAT16 = 6,
    HR_BFLOAT16 = 7,
    HR_FLOAT32 = 8,
    HR_FLOAT64 = 9,
} hr_dtype;

// Integers wrap. In a minimum or a maximum, a NaN loses to any number.
typedef enum hr_reduction {
    HR_REDUCE_SUM = 0,
    HR_REDUCE_PRODUCT = 1,
    HR_REDUCE_MIN = 2,
    HR_REDUCE_MAX = 3,
    HR_REDUCE_MEAN = 4, // of floats only
} hr_reduction;

// The sizes of the target and the source give the count of elements. The two may overlap only in
// place: as the same bytes or, for an all-gather or a reduce-scatter, with the smaller as this
// rank's part of the larger. An all-reduce or a broadcast with no source is in place.
//
// Each is one buffer or, in a graph, one tensor. To fuse many into one collective, give a group
// (hr_graph_add_group), or a list of buffers that lie back to back (hr_buffer_allocate_contiguous).
// The padding between them counts as elements.
typedef struct hr_collective {
    size_t struct_size;
    hr_collective_kind kind;
    hr_dtype dtype;
    hr_reduction reduction; // these three are 0 for a kind that has no use for them
    int to, from;
    const hr_arg *targets, *sources;
    size_t target_count, source_count;
    // 0, or a hash of the data's shape and type, which the library cannot know. The collective
    // fails if two ranks give different ones. A send and receive in one has one for both.
    uint32_t shape_hash;
} hr_collective;

// Queues a collective. Here and below a NULL `stream` is the communication stream, which is first
// made to follow the current stream; hr_comm_wait leads back.
HR_API hr_status hr_comm_launch(hr_comm *comm, hr_stream *stream, const hr_collective *collective);

// The usual cases of that.
HR_API hr_status hr_all_reduce(hr_comm *comm, hr_stream *stream, hr_span target, hr_span source,
                               hr_dtype dtype, hr_reduction reduction);
HR_API hr_status hr_all_gather(hr_comm *comm, hr_stream *stream, hr_span target, hr_span source);
HR_API hr_status hr_reduce_scatter(hr_comm *comm, hr_stream *stream, hr_span target, hr_span source,
                                   hr_dtype dtype, hr_reduction reduction);
HR_API hr_status hr_broadcast(hr_comm *comm, hr_stream *stream, hr_span data, int from);
HR_API hr_status hr_send(hr_comm *comm, hr_stream *stream, hr_span source, int to);
HR_API hr_status hr_receive(hr_comm *comm, hr_stream *stream, hr_span target, int from);

// Adds a collective to a graph, which retains `comm`. A graph's collectives run in the order of
// adding, however it is scheduled. They take the communication stream, which is one more than
// HR_GRAPH_STREAMS, so the nodes that do not depend on them carry on meanwhile.
HR_API hr_status hr_graph_add_collective(hr_graph *graph, hr_comm *comm,
                                         const hr_collective *collective);

HR_END_DECLS
#endif

// Collectives over the host's memory, on MPI or on a transport of the user's.
#ifndef HR_COMM_HOST_LINK_H
#define HR_COMM_HOST_LINK_H

#include "base/common.h"

#include <headrace/backend.h>

// Behind each stage, for the transport's own use. It keeps the second stage aligned.
enum { HR_STAGE_TRAILER = 16 };

// One thread at a time uses it.
//
// MPI cannot cancel a collective, and may carry on with one long after we have given it up. So
// those of all ranks are shown only the link's own memory, never a buffer, and go in pieces.
typedef struct hr_host_link {
    hr_host_transport transport;
    int rank, size;
    uint64_t agreement[6];
    char *out_stage, *in_stage; // one allocation
    size_t stage_size;
} hr_host_link;

// The caller frees `out_stage`, once the transport can no longer touch it.
hr_status hr_host_link_init(hr_host_link *link, hr_host_transport transport, int rank, int size);

// Returns when this rank's part is done. After a failure the link may only be abandoned or closed.
hr_status hr_host_link_run(hr_host_link *link, const hr_collective_command *command);

// Both tell the other ranks, whose collectives then fail rather than wait for this one.
static inline void hr_host_link_abandon(hr_host_link *link, const char *cause) {
    link->transport.abandon(link->transport.user, cause);
}

static inline void hr_host_link_close(hr_host_link *link) {
    link->transport.close(link->transport.user);
}

#endif

// Turning observations into the records of a file. One thread at a time.
#ifndef HR_RECORD_SCRIBE_H
#define HR_RECORD_SCRIBE_H

#include "base/index.h"
#include "memory/pool.h"
#include "trace/format.h"

// What the file has been told about, so that it is told once. This grows with the program's pools,
// streams and call sites, and not with its events. All zeros but for the writer is a new one.
typedef struct hr_scribe {
    bool has_stacks;
    bool has_grown; // a pool has, since the last flush
    uint64_t now;

    struct hr_known_space *spaces;
    size_t space_count, space_capacity;
    struct hr_known_pool *pools; // those that still exist
    size_t pool_count, pool_capacity, pools_defined;
    struct hr_known_stream *streams; // by slot
    size_t stream_capacity, streams_defined;
    const hr_site **sites;
    size_t site_count, site_capacity;
    hr_index site_index;

    hr_chunk_writer writer; // its error is ENOMEM if one of the above could not grow
} hr_scribe;

#define HR_SCRIBE_KINDS \
    ((HR_OBSERVED_BIT(HR_OBSERVED_NOTE + 1) - 1) & \
     ~(HR_OBSERVED_BIT(HR_OBSERVED_COMMAND) | HR_OBSERVED_BIT(HR_OBSERVED_HOST_WAIT)))

// For a scribe whose claim is open.
void hr_scribe_begin(hr_scribe *self);

// Ignores what happens in the space until hr_scribe_catch_up, for which the caller holds its lock.
void hr_scribe_expect(hr_scribe *self, hr_space *space);
void hr_scribe_catch_up(hr_scribe *self, hr_space *space);

// The caller is an observer, and so holds the lock of whatever the observation is about.
void hr_scribe_observe(hr_scribe *self, const hr_observation *observation);

// Writes the last record and closes the file, unless it is closed.
void hr_scribe_end(hr_scribe *self);
void hr_scribe_free(hr_scribe *self);

#endif

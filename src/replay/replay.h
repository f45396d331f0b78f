// Players: the allocators that a replay drives.
#ifndef HR_REPLAY_REPLAY_H
#define HR_REPLAY_REPLAY_H

#include "base/common.h"

#include <headrace/replay.h>

// Not a failure, and never seen by users: the request does not fit.
#define HR_DOES_NOT_FIT ((hr_status)-1)

// Each stream keeps a clock of all the others.
#define HR_MOST_WAITING_STREAMS 4096

// The start of a player's own struct. A `slot` is a block's index, or the trace's count of blocks
// for a request that the trace has no block for.
typedef struct hr_player {
    hr_status (*allocate)(struct hr_player *player, const hr_trace_block *block, size_t slot,
                          hr_address *out_address);
    hr_status (*release)(struct hr_player *player, size_t slot);
    hr_status (*play)(struct hr_player *player, size_t event); // of any other kind
    uint64_t (*reserved)(struct hr_player *player);

    // Fills in what only the allocator knows. `fits` is already set.
    hr_status (*conclude)(struct hr_player *player, hr_replay_result *result);
    void (*destroy)(struct hr_player *player);
} hr_player;

// The options have been checked. Even after a failure there may be a player to destroy.
hr_status hr_pool_player_create(const hr_trace *trace, const hr_replay_options *options,
                                hr_player **out_player);
hr_status hr_model_player_create(const hr_trace *trace, const hr_replay_options *options,
                                 hr_player **out_player);

// Reads a caller's options, which may be NULL, and checks them.
hr_status hr_replay_read_options(const hr_replay_options *theirs, hr_replay_options *out_options);

static inline bool hr_trace_has_waits(const hr_trace *trace) {
    return trace->features & HR_TRACE_HAS_WAITS;
}

#endif

// The sizes of PyTorch's allocator that taking up a recorded state also needs.
#ifndef HR_REPLAY_MODEL_PYTORCH_H
#define HR_REPLAY_MODEL_PYTORCH_H

#include "replay/model.h"

#define HR_PYTORCH_SMALL HR_MIB // the largest request of the small shelf, which is the first
#define HR_PYTORCH_SMALL_SEGMENT (2 * HR_MIB)

// A piece is divided only if that leaves this much.
static inline uint64_t hr_pytorch_least_rest(bool is_large) {
    return is_large ? HR_PYTORCH_SMALL + 1 : HR_PIECE_UNIT;
}

#endif

// Letting AddressSanitizer and Valgrind see through a pool's cache. Nothing here is called for a
// space unless its `is_marked` is set. The caller holds the space's lock, unless noted.
//
// Invariant: a mapped byte is forbidden only if no buffer holds it and no queued work can touch it.
#ifndef HR_MEMORY_MARKS_H
#define HR_MEMORY_MARKS_H

#include "memory/region.h"

// Sets `is_marked` if the host can touch the space's memory, and one of the tools is present.
void hr_marks_init(hr_space *space);

// Of a new block, `size` bytes are for use. If it has a birth, earlier work may still be on it.
void hr_marks_allow(const hr_space *space, hr_address address, uint64_t size, hr_point birth);

// No buffer or work has the range any more, or it has just come from the driver.
void hr_marks_forbid(const hr_pool *pool, hr_range range);

// The range is going back to the driver.
void hr_marks_erase(hr_range range);

// A pause copies whole pages, so for its length all that is mapped is allowed.
void hr_marks_suspend(hr_pool *pool);
void hr_marks_resume(hr_pool *pool);

#endif

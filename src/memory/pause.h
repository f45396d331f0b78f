// What the rest of the pool needs of pausing.
#ifndef HR_MEMORY_PAUSE_H
#define HR_MEMORY_PAUSE_H

#include "memory/pool.h"

// Frees the contents that a pause has saved. The caller holds the space's lock.
void hr_pool_forget_contents(hr_pool *pool);

// In a forked child, undoes the pause or resumption that another thread had under way.
void hr_pool_undo_change(hr_pool *pool);

#endif

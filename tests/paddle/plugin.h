// What the double of a Paddle plug-in exports.
#ifndef PADDLE_DOUBLE_PLUGIN_H
#define PADDLE_DOUBLE_PLUGIN_H

#include <stdbool.h>
#include <stddef.h>

#pragma GCC visibility push(default)
void InitPlugin(void *given);

// As a vendor's library would, it queues a copy on the stream. One from NULL fails when it runs.
void paddle_double_copy(void *on, void *to, const void *from, size_t size);

void paddle_double_occupy(int device, size_t size); // as Paddle would, and for good

int paddle_double_current(void); // the thread's device, or -1
void paddle_double_set_current(int device);
#pragma GCC visibility pop

#endif

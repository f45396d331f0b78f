// A thread that runs one queue's host functions. backend_helpers.h has the contracts.
#ifndef HR_HOST_CALLBACK_THREAD_H
#define HR_HOST_CALLBACK_THREAD_H

#include "base/common.h"

#include <headrace/backend_helpers.h>

hr_status hr_callback_thread_create(const hr_callback_ops *ops, hr_callback_thread **out_thread);
void hr_callback_thread_destroy(hr_callback_thread *thread);
void hr_callback_thread_post(hr_callback_thread *thread, hr_callback *callback);
uint64_t hr_callback_thread_posted(const hr_callback_thread *thread);
bool hr_callback_thread_wait(hr_callback_thread *thread, uint64_t count, uint64_t timeout);
uint64_t hr_callback_thread_backlog(hr_callback_thread *thread, uint64_t position);
void hr_callback_thread_arrive(hr_callback_thread *thread, bool holds);
bool hr_callback_thread_await_arrival(hr_callback_thread *thread, uint64_t index, uint64_t timeout);

// Whether the caller is a callback thread whose ops have that type.
bool hr_callback_thread_serves(const char *type);

// For a driver's stream that has had `position` operations: HR_ERROR_QUEUE_FULL if too many of them
// lie behind a callback that has not finished. The thread is NULL, or its ops have a type.
hr_status hr_callback_thread_check_room(hr_callback_thread *thread, uint64_t position);

#endif

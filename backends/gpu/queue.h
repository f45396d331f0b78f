// A driver's stream, and the commands that go to it.
#ifndef HR_GPU_QUEUE_H
#define HR_GPU_QUEUE_H

#include "host/callback_thread.h"
#include "memory.h"

typedef struct hr_gpu_queue hr_gpu_queue;

// As in backend.h. Submitting takes a launch, copy, fill, native call or limit.
hr_status hr_gpu_queue_create(void *device, const hr_queue_desc *desc, void **out_queue);
void hr_gpu_queue_destroy(void *handle);
void *hr_gpu_queue_get_native(void *handle);
hr_status hr_gpu_queue_submit(void *handle, const hr_command *command);
hr_status hr_gpu_queue_call(void *handle, const hr_command *command);

hr_gpu_device *hr_gpu_queue_device(const hr_gpu_queue *queue);
cu_stream hr_gpu_queue_stream(const hr_gpu_queue *queue);              // where work now goes
hr_callback_thread *hr_gpu_queue_callbacks(const hr_gpu_queue *queue); // NULL if it has had none
bool hr_gpu_queue_is_foreign(const hr_gpu_queue *queue); // its stream is another library's
bool hr_gpu_queue_is_limited(const hr_gpu_queue *queue); // its work keeps to a part of the GPU

// Under a guard. Refuses a stream that another library is capturing.
hr_status hr_gpu_check_not_captured(hr_gpu_device *device, cu_stream stream);

// ---- For other files' commands ----

// Makes the driver calls that add something to hr_gpu_queue_stream.
typedef hr_status (*hr_gpu_enqueue)(hr_gpu_queue *queue, void *argument);

// These run `enqueue` under a guard; the second gives it the command. On a lost device they succeed
// without it: the next fence tells, so that no result depends on when the loss is seen.
hr_status hr_gpu_queue_run(hr_gpu_queue *queue, hr_gpu_enqueue enqueue, void *argument);
hr_status hr_gpu_queue_submit_with(hr_gpu_queue *queue, hr_gpu_enqueue enqueue,
                                   const hr_command *command);

// These two are for an hr_gpu_enqueue. The first takes what hr_gpu_queue_submit does. The second
// has the stream raise a semaphore to `*out_value`, and sets neither result if the driver cannot.
hr_status hr_gpu_enqueue_command(hr_gpu_queue *queue, void *argument);
hr_status hr_gpu_enqueue_signal(hr_gpu_queue *queue, const hr_gpu_semaphore **out_semaphore,
                                uint32_t *out_value);

// ---- HR_FAIL ----
//
// A kernel writes its failure to its queue's record, in pinned memory, and returns. A record holds
// one failure, since a stream keeps its first cause until that is cleared. Clearing is a host
// function, so each host function resets the record, while the stream stands still.

// Comes before a command that may fail is enqueued. Gives the record, for the GPU.
cu_address hr_gpu_failure_expect(hr_gpu_queue *queue);

// Has the command's number stand for launches that are given 0, which lets a graph keep its nodes.
hr_status hr_gpu_enqueue_running_number(hr_gpu_queue *queue);

// Reports the failures of all the device's queues, since one may have waited for another. It calls
// no driver function.
void hr_gpu_failures_report(hr_gpu_device *device);

#endif

// Headrace: devices, streams, events, pooled memory and kernel graphs.
//
// These rules hold for every call, and the other headers do not repeat them.
//
// Errors     A call that can fail returns hr_status and leaves its cause in hr_error_message().
//            The library never aborts, exits or prints unasked, but see exit.h.
// Ownership  Creators own, accessors lend: release what `create`, `allocate`, `wrap` or `take`
//            gave you, and retain anything else that you want to keep. Releasing is always legal,
//            since whatever queued work still needs lives until that work is done. Releasing NULL
//            does nothing.
// Threads    Every call may be made from any thread at any time.
// Defaults   In a call that returns hr_status, a NULL device is the calling thread's current
//            device, and a NULL stream is the thread's current stream on the device of the call's
//            other arguments, if they have one. Accessors need the handle itself.
// Growth     A struct that starts with `struct_size` may gain fields. Zero it and set that field
//            to its sizeof.
#ifndef HEADRACE_HEADRACE_H
#define HEADRACE_HEADRACE_H

#include <headrace/affinity.h>
#include <headrace/allocator.h>
#include <headrace/analysis.h>
#include <headrace/buffer.h>
#include <headrace/capture.h>
#include <headrace/check.h>
#include <headrace/comm.h>
#include <headrace/copy.h>
#include <headrace/device.h>
#include <headrace/dlpack.h>
#include <headrace/event.h>
#include <headrace/exchange.h>
#include <headrace/exit.h>
#include <headrace/file.h>
#include <headrace/graph.h>
#include <headrace/job.h>
#include <headrace/kernel.h>
#include <headrace/launch.h>
#include <headrace/limit.h>
#include <headrace/observer.h>
#include <headrace/plan.h>
#include <headrace/pool.h>
#include <headrace/record.h>
#include <headrace/replay.h>
#include <headrace/schedule.h>
#include <headrace/settings.h>
#include <headrace/site.h>
#include <headrace/status.h>
#include <headrace/stream.h>
#include <headrace/trace.h>
#include <headrace/types.h>

#endif

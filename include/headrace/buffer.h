// Buffers: device memory from a pool, allocated and released in stream order.
//
// Every launch and copy notes which buffers it uses, so a buffer may be released the moment its
// last use is queued, on however many streams. Its memory is reused only by work that follows all
// those uses.
#ifndef HEADRACE_BUFFER_H
#define HEADRACE_BUFFER_H

#include <headrace/status.h>

HR_BEGIN_DECLS

// Addresses and allocated sizes are multiples of this.
#define HR_BUFFER_ALIGNMENT 512

typedef enum hr_buffer_flag {
    // No queued work still touches the memory, so the host or another library may use it at once.
    // Buffers of a pinned pool always have this.
    HR_BUFFER_HOST_ORDERED = 1 << 0,
    // Expected to live long, like a weight: kept apart, so that it splits no short-lived space.
    HR_BUFFER_PERSISTENT = 1 << 1,
    // For deliberate sharing, such as atomics or a paged cache: streams and host reads get no wait
    // on its account, and the checker reports no race on it. It may still be released at any time.
    HR_BUFFER_UNORDERED = 1 << 2,
} hr_buffer_flag;

typedef struct hr_buffer_desc {
    size_t struct_size;
    hr_pool *pool;     // NULL: the thread's current pool on the stream's device
    hr_stream *stream; // where it is first used; any other stream waits for it if need be
    size_t alignment;  // a power of two, or 0
    unsigned flags;    // hr_buffer_flag bits
    const char *tag;   // shown in snapshots and errors; copied; may be NULL
    // Unless 0, hr_buffer_resize can give it any size up to this. Such a buffer cannot be pinned,
    // contiguous with others, or aligned to more than HR_BUFFER_ALIGNMENT.
    size_t max_size;
} hr_buffer_desc;

// Allocates from the current pool, for use on `stream`. The contents are undefined. Size 0 gives
// a valid buffer with address 0. It waits only for memory that queued work holds: if memory is
// short, or for at most a second, to give back a segment that the pool has outgrown.
HR_API hr_status hr_buffer_allocate(hr_stream *stream, size_t size, hr_buffer *out_buffer);
HR_API hr_status hr_buffer_allocate_with(const hr_buffer_desc *desc, size_t size,
                                         hr_buffer *out_buffer);

// Allocates `count` buffers back to back, each released on its own. Each has the device's padding,
// and is then rounded up to HR_BUFFER_ALIGNMENT. The desc's alignment applies to the first.
HR_API hr_status hr_buffer_allocate_contiguous(const hr_buffer_desc *desc, const size_t *sizes,
                                               size_t count, hr_buffer *out_buffers);

// Changes the size of a buffer that has a `max_size`, for the work that is queued from now on. It
// keeps its handle and its contents, and new bytes are undefined. Work that is already queued keeps
// the bytes that it names. It waits only as an allocation does, and a failure changes nothing.
//
// The address stays too, and only the pages under the present size are taken from the device,
// unless hr_buffer_info says `may_move`. Then a buffer that outgrows its block gets a new one, with
// room for a quarter more, by a copy that is queued on `stream`.
//
// No other thread may pass the buffer to a call meanwhile. If one launches with it through a table
// or a graph, the later of the two is refused. While it is lent it cannot shrink or move; see
// exchange.h.
HR_API hr_status hr_buffer_resize(hr_stream *stream, hr_buffer buffer, size_t size);

// Adopts memory that someone else allocated on `device`. `release`, unless NULL, is called once
// the buffer is released and its uses are seen to have ended; not if this call fails. Work is
// ordered by address, so several buffers may name the same bytes.
HR_API hr_status hr_buffer_wrap(hr_device *device, hr_address address, size_t size, void *user,
                                hr_release_function release, hr_buffer *out_buffer);

// These fail for a handle that is not live, and then change nothing. They never wait for the
// device, so a host function may call them.
HR_API hr_status hr_buffer_retain(hr_buffer buffer);
HR_API hr_status hr_buffer_release(hr_buffer buffer);

typedef struct hr_buffer_info {
    size_t struct_size;
    hr_device *device;
    hr_pool *pool; // NULL if wrapped
    hr_address address;
    size_t size;           // as requested
    size_t allocated_size; // as rounded
    void *host_pointer;    // NULL unless the host can touch the memory
    const char *tag;       // never NULL; valid while the buffer is
    bool is_on_host;       // the host can touch it; `host_pointer` cannot say so of an empty one
    bool is_read_only;     // see hr_wrap_desc
    uint64_t flags;        // HR_BUFFER_UNORDERED, or 0
    size_t max_size;       // 0 unless it can be resized
    bool may_move;         // a resize may change its address, since its pool cannot map pages
} hr_buffer_info;

// Fills `info`, as far as its struct_size.
HR_API hr_status hr_buffer_get_info(hr_buffer buffer, hr_buffer_info *info);

// The same with no address or pointer. Once a buffer's address is out, the checker has to assume
// that it has been written.
HR_API hr_status hr_buffer_describe(hr_buffer buffer, hr_buffer_info *info);

// The live, pooled buffer of `device` that contains `address`, from that address to its end.
HR_API hr_status hr_buffer_find(hr_device *device, hr_address address, hr_span *out_span);

// Declares that work queued on `stream` behind Headrace's back uses the buffer, from now until
// either is released. Launches, copies and native calls never need this.
HR_API hr_status hr_buffer_record_stream(hr_buffer buffer, hr_stream *stream);

// Waits for all the work queued so far that touches the buffer's memory, on any stream.
HR_API hr_status hr_buffer_synchronize(hr_buffer buffer, uint64_t timeout);

HR_END_DECLS
#endif

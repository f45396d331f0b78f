// What the models of other allocators share: segments cut into pieces, and the books on them. A
// model has addresses and no memory, and belongs to one thread.
#ifndef HR_REPLAY_MODEL_H
#define HR_REPLAY_MODEL_H

#include "base/list.h"
#include "base/tree.h"

// The least piece, and the unit of all their sizes.
#define HR_PIECE_UNIT 512

typedef enum hr_piece_state {
    HR_PIECE_LIVE,
    HR_PIECE_PENDING, // freed, but other streams may still use it
    HR_PIECE_IDLE,
    HR_PIECE_UNMAPPED,
} hr_piece_state;

// The segments that serve one class of requests on one stream.
typedef struct hr_shelf {
    hr_node *idle;     // hr_piece, by size and then address
    hr_node *unmapped; // hr_piece, as hr_model_rules says
    uint64_t page_size;
    size_t segment_count;
    uint32_t stream;
} hr_shelf;

// Invariants: a segment's pieces cover it, in order. Idle and unmapped ones are filed on their
// shelf, and have no neighbour in their own state.
typedef struct hr_piece {
    hr_node node;
    hr_address address;
    uint64_t size;
    uint64_t shift;                  // of its segment, added to the address by which it is filed
    struct hr_piece *before, *after; // NULL at the ends of the segment; `after` links spares
    hr_shelf *shelf;
    hr_piece_state state;
    uint32_t holds;          // unended uses on other streams
    struct hr_piece **owner; // what points at it while it is pending
    hr_link in_pending;
} hr_piece;

typedef struct hr_pool_model hr_pool_model;

typedef struct hr_model_request {
    uint64_t size;     // rounded, and positive
    hr_shelf *shelves; // the two of its pool and stream, whose meaning is the model's own
    bool is_persistent;
} hr_model_request;

typedef struct hr_model_rules {
    // A live piece, or NULL if it is out of memory.
    hr_piece *(*allocate)(hr_pool_model *model, const hr_model_request *request);
    void (*empty_cache)(hr_pool_model *model);
    bool files_unmapped_by_size; // and then by address; otherwise by address alone
    bool waits_end_holds;        // a stream's wait for a use gives it its pending piece back
    bool empty_takes_room;       // a request for 0 bytes gets a piece
} hr_model_rules;

extern const hr_model_rules hr_pytorch_rules, hr_pytorch_expandable_rules, hr_mindspore_rules,
    hr_mindspore_vmm_rules;

// Invariant: allocated + pending <= reserved <= limit.
struct hr_pool_model {
    const hr_model_rules *rules;
    uint64_t limit;
    uint64_t allocated, pending, reserved;
    uint64_t cached_pages; // bytes that are reserved, but mapped nowhere
    uint64_t peak_reserved, driver_calls, page_operations, retries, host_waits;

    hr_node *pairs;  // of shelves, by pool and stream
    hr_node **holds; // for each stream
    size_t stream_count;
    uint64_t holds_made;
    hr_link pending_pieces;

    hr_address next_address;     // of a new segment
    hr_address recorded_address; // unless 0, overrides that once
    bool files_by_age;           // as if each segment were at next_address all the same

    // Pieces come from chunks. If the host has no memory for one, the model may leave its books
    // wrong, and must only be closed.
    hr_piece *spares;
    size_t spare_count;
    struct hr_piece_chunk *chunks;
    bool lacks_host_memory;
};

// ---- A model's life ----

hr_status hr_model_open(hr_pool_model *model, const hr_model_rules *rules, uint64_t limit,
                        size_t stream_count);
void hr_model_close(hr_pool_model *model);

// NULL if the host has no memory.
hr_shelf *hr_model_shelves(hr_pool_model *model, uint32_t pool, uint32_t stream);

// Calls `visit` for every shelf.
void hr_model_each_shelf(hr_pool_model *model,
                         void (*visit)(hr_pool_model *model, hr_shelf *shelf));

uint64_t hr_model_largest_idle(const hr_pool_model *model);

// ---- Pieces ----

static inline hr_piece *hr_piece_of(hr_node *node) { return (hr_piece *)node; }
static inline hr_address hr_piece_end(const hr_piece *piece) {
    return piece->address + piece->size;
}

static inline bool hr_piece_is(const hr_piece *piece, hr_piece_state state) {
    return piece && piece->state == state;
}

static inline hr_piece *hr_pieces_first(hr_node *tree) {
    return tree ? hr_piece_of(hr_tree_end(tree, 0)) : NULL;
}

static inline hr_piece *hr_pieces_next(hr_piece *piece) {
    return hr_piece_of(hr_tree_step(&piece->node, 1));
}

// The smallest that has `size` bytes, and the lowest of equals, or NULL.
static inline hr_piece *hr_pieces_best_fit(hr_node *tree, uint64_t size) {
    return hr_piece_of(hr_tree_at_least(tree, size));
}

// Whether the next `count` divisions and segments can be had.
bool hr_model_stock(hr_pool_model *model, size_t count);

// Divides a piece at an address inside it. It keeps the lower part, and returns the upper. Both
// are filed, though they are neighbours, until the caller changes the state of one.
hr_piece *hr_piece_divide(hr_pool_model *model, hr_piece *piece, hr_address address);

// Changes a piece's state, and returns it as joined to any free neighbours in that state.
hr_piece *hr_piece_become(hr_pool_model *model, hr_piece *piece, hr_piece_state state);

// Makes a live piece of the first `size` bytes of a free one, or of all of it if less than
// `least_rest` would remain.
hr_piece *hr_piece_carve(hr_pool_model *model, hr_piece *piece, uint64_t size, uint64_t least_rest);

// ---- The driver ----

static inline uint64_t hr_model_room(const hr_pool_model *model) {
    return hr_subtract_or_zero(model->limit, model->reserved);
}

// Count calls that take or give back `size` bytes as `pages` pages or segments.
void hr_model_take(hr_pool_model *model, uint64_t size, uint64_t pages);
void hr_model_give_back(hr_pool_model *model, uint64_t size, uint64_t pages);

// An idle segment, which the caller has found room for, or an unmapped range.
hr_piece *hr_model_add_segment(hr_pool_model *model, hr_shelf *shelf, uint64_t size,
                               hr_piece_state state);

// Gives back the shelf's segments that are wholly idle, or wholly unmapped.
void hr_model_drop_segments(hr_pool_model *model, hr_shelf *shelf);

// ---- Frees that wait for other streams ----

// Keeps a live piece from reuse until `stream` is past `number`.
void hr_piece_hold(hr_pool_model *model, hr_piece *piece, uint32_t stream, uint64_t number);

// Makes a live piece pending. `*owner` points at it, and is cleared when it becomes idle.
void hr_piece_defer(hr_pool_model *model, hr_piece **owner);

// Frees the piece at `*owner`, if any. It is pending for as long as it has holds.
void hr_piece_free(hr_pool_model *model, hr_piece **owner);

#define HR_ANY_STREAM UINT32_MAX

// Ends the holds of `stream` up to `number`, on the pieces of the stream `of`.
void hr_model_end_holds(hr_pool_model *model, uint32_t stream, uint64_t number, uint32_t of);

// The host waits for all streams, so every pending piece becomes idle.
void hr_model_synchronize(hr_pool_model *model);

// The same, and then gives back every segment that is wholly idle.
void hr_model_empty_cache(hr_pool_model *model);

#endif

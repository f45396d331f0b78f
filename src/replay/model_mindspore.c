// A model of the pool of MindSpore 2.7, with whole blocks and with virtual memory (enable_vmm).
// Each stream has a shelf for common requests and one for persistent ones.
#include "replay/model.h"

#define GROWTH_UNIT HR_GIB
#define CHUNK (2 * HR_MIB)

enum { COMMON, PERSISTENT };

// ---- Whole blocks ----

// A block is whole units, or all the memory that is left.
static hr_piece *grow(hr_pool_model *model, hr_shelf *shelf, uint64_t size) {
    uint64_t room = hr_round_down(hr_model_room(model), HR_PIECE_UNIT);
    if (size > room) return NULL;
    return hr_model_add_segment(model, shelf, hr_min(hr_round_up(size, GROWTH_UNIT), room),
                                HR_PIECE_IDLE);
}

// Looking on a shelf that has no block makes its first.
static hr_piece *find(hr_pool_model *model, hr_shelf *shelf, uint64_t size) {
    return shelf->segment_count ? hr_pieces_best_fit(shelf->idle, size) : grow(model, shelf, size);
}

static hr_piece *allocate(hr_pool_model *model, const hr_model_request *request) {
    hr_shelf *common = &request->shelves[COMMON], *persistent = &request->shelves[PERSISTENT];
    uint64_t size = request->size;
    hr_piece *piece = request->is_persistent ? find(model, persistent, size) : NULL;
    if (!piece) piece = find(model, common, size);
    if (!piece) piece = grow(model, common, size);
    model->retries += !piece;
    if (!piece && !request->is_persistent) piece = find(model, persistent, size);
    if (!piece && model->pending) {
        model->host_waits++;
        hr_model_synchronize(model);
        piece = find(model, common, size);
    }
    return piece ? hr_piece_carve(model, piece, size, HR_PIECE_UNIT) : NULL;
}

const hr_model_rules hr_mindspore_rules = {.allocate = allocate,
                                           .empty_cache = hr_model_empty_cache,
                                           .waits_end_holds = true,
                                           .empty_takes_room = true};

// ---- Virtual memory ----
// A chunk is mapped unless it lies wholly inside an unmapped piece, so no table of them is needed.

static uint64_t chunks_inside(hr_address start, hr_address end) {
    return hr_subtract_or_zero(hr_round_down(end, CHUNK), hr_round_up(start, CHUNK));
}

static uint64_t unbacked_bytes(const hr_piece *piece) {
    if (!hr_piece_is(piece, HR_PIECE_UNMAPPED)) return 0;
    return chunks_inside(piece->address, hr_piece_end(piece));
}

// Backs the first `size` bytes of an unmapped piece, with cached chunks before new ones, and
// divides it there. The caller changes their state.
static hr_piece *map(hr_pool_model *model, hr_piece *gap, uint64_t size) {
    uint64_t wanted = unbacked_bytes(gap) - chunks_inside(gap->address + size, hr_piece_end(gap));
    uint64_t cached = hr_min(wanted, model->cached_pages), fresh = wanted - cached;
    if (fresh > hr_model_room(model)) return NULL;
    model->cached_pages -= cached;
    if (wanted) hr_model_take(model, fresh, wanted / CHUNK);
    if (size < gap->size) hr_piece_divide(model, gap, gap->address + size);
    return gap;
}

static hr_piece *take_unmapped(hr_pool_model *model, hr_piece *gap, uint64_t size) {
    return gap && map(model, gap, size) ? hr_piece_become(model, gap, HR_PIECE_LIVE) : NULL;
}

// Each range is as large as all the memory.
static hr_piece *take_new_range(hr_pool_model *model, hr_shelf *shelf, uint64_t size) {
    uint64_t range = hr_round_down(model->limit, CHUNK);
    if (size > range || !hr_model_stock(model, 2)) return NULL;
    shelf->page_size = CHUNK;
    return take_unmapped(model, hr_model_add_segment(model, shelf, range, HR_PIECE_UNMAPPED), size);
}

// The largest idle piece that the unmapped one after it would make large enough.
static hr_piece *find_extensible(const hr_shelf *shelf, uint64_t size) {
    for (hr_node *node = shelf->idle ? hr_tree_end(shelf->idle, 1) : NULL; node;
         node = hr_tree_step(node, 0)) {
        hr_piece *piece = hr_piece_of(node), *gap = piece->after;
        if (hr_piece_is(gap, HR_PIECE_UNMAPPED) && piece->size + gap->size >= size) return piece;
    }
    return NULL;
}

static hr_piece *take(hr_pool_model *model, hr_shelf *shelf, uint64_t size) {
    if (!shelf->segment_count) return take_new_range(model, shelf, size);
    if (!hr_model_stock(model, 2)) return NULL;
    hr_piece *piece = hr_pieces_best_fit(shelf->idle, size);
    if (!piece && (piece = find_extensible(shelf, size))) {
        hr_piece *gap = map(model, piece->after, size - piece->size);
        if (!gap) return NULL;
        piece = hr_piece_become(model, gap, HR_PIECE_IDLE);
    }
    if (piece) return hr_piece_carve(model, piece, size, HR_PIECE_UNIT);
    return take_unmapped(model, hr_pieces_best_fit(shelf->unmapped, size), size);
}

// Its "eager free": the chunks go to a cache that all shelves share, and stay reserved.
static void unmap_idle(hr_pool_model *model, hr_shelf *shelf) {
    while (shelf->idle) {
        hr_piece *piece = hr_piece_of(shelf->idle);
        uint64_t before = unbacked_bytes(piece->before) + unbacked_bytes(piece->after);
        uint64_t freed = unbacked_bytes(hr_piece_become(model, piece, HR_PIECE_UNMAPPED)) - before;
        model->cached_pages += freed;
        if (freed) hr_model_give_back(model, 0, freed / CHUNK);
    }
}

static hr_piece *allocate_vmm(hr_pool_model *model, const hr_model_request *request) {
    hr_shelf *own = &request->shelves[request->is_persistent];
    uint64_t size = request->size;
    hr_piece *piece = take(model, own, size);
    if (piece) return piece;
    model->retries++;
    model->host_waits++;
    hr_model_each_shelf(model, unmap_idle);
    piece = take(model, own, size);
    if (!piece) piece = take_new_range(model, own, size);
    if (!piece && !request->is_persistent) piece = take(model, &request->shelves[PERSISTENT], size);
    if (piece) return piece;
    hr_model_synchronize(model);
    return take(model, own, size);
}

static void empty_vmm(hr_pool_model *model) {
    hr_model_synchronize(model);
    hr_model_each_shelf(model, unmap_idle);
    if (model->cached_pages) hr_model_give_back(model, model->cached_pages, 0);
    model->cached_pages = 0;
}

const hr_model_rules hr_mindspore_vmm_rules = {.allocate = allocate_vmm,
                                               .empty_cache = empty_vmm,
                                               .files_unmapped_by_size = true,
                                               .waits_end_holds = true,
                                               .empty_takes_room = true};

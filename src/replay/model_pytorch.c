// A model of PyTorch's CUDA caching allocator at its default settings, and with
// expandable_segments. Each stream has a shelf for small requests and one for large.
#include "replay/model_pytorch.h"

#define LARGE_SEGMENT (20 * HR_MIB) // also the large shelf's page
#define OWN_SEGMENT_FROM (10 * HR_MIB)

// An expandable segment has this many eighths of the device's memory as addresses.
enum { RANGE_EIGHTHS = 9 };

static bool is_large(const hr_model_request *request) { return request->size > HR_PYTORCH_SMALL; }

// When the driver refuses, it empties its cache and asks once more. It does not look in the cache
// again, though the frees that it waited for may have left a piece there that would do.
static hr_piece *grow_or_recover(hr_pool_model *model, const hr_model_request *request,
                                 hr_piece *(*grow)(hr_pool_model *, const hr_model_request *)) {
    hr_piece *piece = grow(model, request);
    if (piece) return piece;
    uint64_t reserved = model->reserved, pending = model->pending;
    model->retries++;
    model->rules->empty_cache(model);
    // Giving memory back waits for the device too.
    model->host_waits += pending > 0 || model->reserved < reserved;
    return hr_model_stock(model, 2) ? grow(model, request) : NULL;
}

// ---- Whole segments ----

static uint64_t segment_size(uint64_t size) {
    if (size <= HR_PYTORCH_SMALL) return HR_PYTORCH_SMALL_SEGMENT;
    return size < OWN_SEGMENT_FROM ? LARGE_SEGMENT : hr_round_up(size, HR_PYTORCH_SMALL_SEGMENT);
}

static hr_piece *add_segment(hr_pool_model *model, const hr_model_request *request) {
    uint64_t size = segment_size(request->size);
    if (size > hr_model_room(model)) return NULL;
    return hr_model_add_segment(model, &request->shelves[is_large(request)], size, HR_PIECE_IDLE);
}

static hr_piece *allocate(hr_pool_model *model, const hr_model_request *request) {
    hr_piece *piece = hr_pieces_best_fit(request->shelves[is_large(request)].idle, request->size);
    if (!piece && !(piece = grow_or_recover(model, request, add_segment))) return NULL;
    return hr_piece_carve(model, piece, request->size, hr_pytorch_least_rest(is_large(request)));
}

const hr_model_rules hr_pytorch_rules = {.allocate = allocate, .empty_cache = hr_model_empty_cache};

// ---- Expandable segments ----

// What an idle piece could grow to.
static uint64_t reach_of(const hr_piece *piece) {
    return piece->size + (hr_piece_is(piece->after, HR_PIECE_UNMAPPED) ? piece->after->size : 0);
}

static hr_piece *best_fit_by_reach(const hr_shelf *shelf, uint64_t size) {
    hr_piece *piece = hr_pieces_best_fit(shelf->idle, size);
    for (hr_piece *next;
         piece && (next = hr_pieces_next(piece)) && reach_of(next) < reach_of(piece);) {
        piece = next;
    }
    return piece;
}

// The first piece of the lowest run of free ones that has an unmapped piece and `size` bytes.
static hr_piece *lowest_site(const hr_shelf *shelf, uint64_t size) {
    for (hr_piece *gap = hr_pieces_first(shelf->unmapped); gap; gap = hr_pieces_next(gap)) {
        hr_piece *first = hr_piece_is(gap->before, HR_PIECE_IDLE) ? gap->before : gap;
        for (hr_piece *last = first; last && last->state >= HR_PIECE_IDLE; last = last->after) {
            if (hr_piece_end(last) - first->address >= size) return first;
        }
    }
    return NULL;
}

// Maps the pages under the first `size` bytes of an unmapped piece, or under all of it.
static hr_piece *map(hr_pool_model *model, hr_piece *gap, uint64_t size) {
    uint64_t page_size = gap->shelf->page_size;
    size = hr_min(hr_round_up(size, page_size), gap->size);
    if (size > hr_model_room(model) || !hr_model_stock(model, 2)) return NULL;
    if (size < gap->size) hr_piece_divide(model, gap, gap->address + size);
    hr_model_take(model, size, size / page_size);
    return hr_piece_become(model, gap, HR_PIECE_IDLE);
}

static hr_piece *expand(hr_pool_model *model, const hr_model_request *request) {
    hr_shelf *shelf = &request->shelves[is_large(request)];
    shelf->page_size = is_large(request) ? LARGE_SEGMENT : HR_PYTORCH_SMALL_SEGMENT;
    uint64_t size = request->size;
    hr_piece *piece = lowest_site(shelf, size);
    if (!piece) {
        uint64_t range = hr_max(model->limit / 8 * RANGE_EIGHTHS, size);
        piece = hr_model_add_segment(model, shelf, hr_round_up(range, shelf->page_size),
                                     HR_PIECE_UNMAPPED);
    }
    if (piece->state == HR_PIECE_UNMAPPED) piece = map(model, piece, size);
    while (piece && piece->size < size) piece = map(model, piece->after, size - piece->size);
    return piece;
}

static hr_piece *allocate_expandable(hr_pool_model *model, const hr_model_request *request) {
    hr_piece *piece = best_fit_by_reach(&request->shelves[is_large(request)], request->size);
    if (!piece && !(piece = grow_or_recover(model, request, expand))) return NULL;
    return hr_piece_carve(model, piece, request->size, HR_PIECE_UNIT);
}

// A shelf's ranges start at whole pages.
static void unmap_idle(hr_pool_model *model, hr_shelf *shelf) {
    uint64_t page_size = shelf->page_size;
    if (!shelf->idle) return;
    // What a piece leaves behind is smaller than a page, and so is filed before any that remain.
    for (hr_piece *piece = hr_pieces_best_fit(shelf->idle, page_size), *next; piece; piece = next) {
        next = hr_pieces_next(piece);
        hr_address start = hr_round_up(piece->address, page_size);
        hr_address end = hr_round_down(hr_piece_end(piece), page_size);
        if (start >= end || !hr_model_stock(model, 2)) continue;
        if (start > piece->address) piece = hr_piece_divide(model, piece, start);
        if (end < hr_piece_end(piece)) hr_piece_divide(model, piece, end);
        hr_model_give_back(model, end - start, (end - start) / page_size);
        hr_piece_become(model, piece, HR_PIECE_UNMAPPED);
    }
    hr_model_drop_segments(model, shelf);
}

static void empty_expandable(hr_pool_model *model) {
    hr_model_synchronize(model);
    hr_model_each_shelf(model, unmap_idle);
}

const hr_model_rules hr_pytorch_expandable_rules = {.allocate = allocate_expandable,
                                                    .empty_cache = empty_expandable};

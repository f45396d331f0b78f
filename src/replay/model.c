// The bookkeeping that the models share.
#include "replay/model.h"

enum { CHUNK_PIECES = 256 };

#define FIRST_ADDRESS ((uint64_t)1 << 32)

typedef struct hr_piece_chunk {
    struct hr_piece_chunk *older;
    hr_piece pieces[CHUNK_PIECES];
} piece_chunk;

// The two shelves of a pool and a stream.
typedef struct shelf_pair {
    hr_node node;
    hr_shelf shelves[2];
} shelf_pair;

// A piece's unended use on one stream, in that stream's tree by its number.
typedef struct piece_hold {
    hr_node node;
    hr_piece *piece;
} piece_hold;

// ---- A model's life ----

hr_status hr_model_open(hr_pool_model *model, const hr_model_rules *rules, uint64_t limit,
                        size_t stream_count) {
    *model = (hr_pool_model){.rules = rules, .limit = limit, .next_address = FIRST_ADDRESS};
    hr_list_init(&model->pending_pieces);
    model->holds = HR_NEW_ARRAY(hr_node *, stream_count);
    if (!model->holds) return HR_NO_HOST_MEMORY();
    model->stream_count = stream_count;
    return HR_OK;
}

// For a tree whose nodes each start a block from malloc.
static void free_nodes(hr_node **tree) {
    while (*tree) {
        hr_node *node = hr_tree_end(*tree, 0);
        hr_tree_remove(tree, node);
        free(node);
    }
}

void hr_model_close(hr_pool_model *model) {
    for (size_t i = 0; i < model->stream_count; i++) free_nodes(&model->holds[i]);
    free((void *)model->holds);
    free_nodes(&model->pairs);
    while (model->chunks) {
        piece_chunk *chunk = model->chunks;
        model->chunks = chunk->older;
        free(chunk);
    }
}

hr_shelf *hr_model_shelves(hr_pool_model *model, uint32_t pool, uint32_t stream) {
    uint64_t key = (uint64_t)pool << 32 | stream;
    shelf_pair *pair = (shelf_pair *)hr_tree_at_most(model->pairs, key);
    if (pair && pair->node.minor == key) return pair->shelves;
    if (!(pair = calloc(1, sizeof *pair))) {
        model->lacks_host_memory = true;
        return NULL;
    }
    pair->node.minor = key;
    pair->shelves[0].stream = pair->shelves[1].stream = stream;
    hr_tree_insert(&model->pairs, &pair->node);
    return pair->shelves;
}

static shelf_pair *first_pair(const hr_pool_model *model) {
    return model->pairs ? (shelf_pair *)hr_tree_end(model->pairs, 0) : NULL;
}

static shelf_pair *next_pair(shelf_pair *pair) {
    return (shelf_pair *)hr_tree_step(&pair->node, 1);
}

void hr_model_each_shelf(hr_pool_model *model, void (*visit)(hr_pool_model *, hr_shelf *)) {
    for (shelf_pair *pair = first_pair(model); pair; pair = next_pair(pair)) {
        for (size_t i = 0; i < HR_COUNT_OF(pair->shelves); i++) visit(model, &pair->shelves[i]);
    }
}

uint64_t hr_model_largest_idle(const hr_pool_model *model) {
    uint64_t largest = 0;
    for (shelf_pair *pair = first_pair(model); pair; pair = next_pair(pair)) {
        for (size_t i = 0; i < HR_COUNT_OF(pair->shelves); i++) {
            hr_node *idle = pair->shelves[i].idle;
            if (idle) largest = hr_max(largest, hr_tree_end(idle, 1)->major);
        }
    }
    return largest;
}

// ---- Pieces ----

static void recycle(hr_pool_model *model, hr_piece *piece) {
    piece->after = model->spares;
    model->spares = piece;
    model->spare_count++;
}

bool hr_model_stock(hr_pool_model *model, size_t count) {
    while (model->spare_count < count) {
        piece_chunk *chunk = malloc(sizeof *chunk);
        if (!chunk) {
            model->lacks_host_memory = true;
            return false;
        }
        chunk->older = model->chunks;
        model->chunks = chunk;
        for (size_t i = 0; i < CHUNK_PIECES; i++) recycle(model, &chunk->pieces[i]);
    }
    return true;
}

// Puts a piece where its state is kept: on its shelf, or in the books.
static void enter(hr_pool_model *model, hr_piece *piece) {
    bool is_idle = piece->state == HR_PIECE_IDLE;
    if (piece->state == HR_PIECE_LIVE) {
        model->allocated += piece->size;
    } else if (piece->state == HR_PIECE_PENDING) {
        model->pending += piece->size;
        hr_list_insert_before(&model->pending_pieces, &piece->in_pending);
    } else {
        piece->node.major = is_idle || model->rules->files_unmapped_by_size ? piece->size : 0;
        piece->node.minor = piece->address + piece->shift;
        hr_tree_insert(is_idle ? &piece->shelf->idle : &piece->shelf->unmapped, &piece->node);
    }
}

static void leave(hr_pool_model *model, hr_piece *piece) {
    if (piece->state == HR_PIECE_LIVE) {
        model->allocated -= piece->size;
    } else if (piece->state == HR_PIECE_PENDING) {
        model->pending -= piece->size;
        hr_list_remove(&piece->in_pending);
    } else {
        hr_shelf *shelf = piece->shelf;
        hr_tree_remove(piece->state == HR_PIECE_IDLE ? &shelf->idle : &shelf->unmapped,
                       &piece->node);
    }
}

static hr_piece *add_piece(hr_pool_model *model, hr_piece contents) {
    hr_piece *piece = model->spares;
    model->spares = piece->after;
    model->spare_count--;
    *piece = contents;
    enter(model, piece);
    return piece;
}

// For a piece that has left. The upper part enters.
static hr_piece *cut(hr_pool_model *model, hr_piece *piece, hr_address address) {
    hr_piece *upper = add_piece(model, (hr_piece){.address = address,
                                                  .size = hr_piece_end(piece) - address,
                                                  .shift = piece->shift,
                                                  .before = piece,
                                                  .after = piece->after,
                                                  .shelf = piece->shelf,
                                                  .state = piece->state});
    if (upper->after) upper->after->before = upper;
    piece->after = upper;
    piece->size -= upper->size;
    return upper;
}

hr_piece *hr_piece_divide(hr_pool_model *model, hr_piece *piece, hr_address address) {
    leave(model, piece);
    hr_piece *upper = cut(model, piece, address);
    enter(model, piece);
    return upper;
}

// For two pieces that have left.
static void join_next(hr_pool_model *model, hr_piece *piece) {
    hr_piece *upper = piece->after;
    piece->size += upper->size;
    piece->after = upper->after;
    if (piece->after) piece->after->before = piece;
    recycle(model, upper);
}

hr_piece *hr_piece_become(hr_pool_model *model, hr_piece *piece, hr_piece_state state) {
    leave(model, piece);
    piece->state = state;
    if (state >= HR_PIECE_IDLE && hr_piece_is(piece->after, state)) {
        leave(model, piece->after);
        join_next(model, piece);
    }
    if (state >= HR_PIECE_IDLE && hr_piece_is(piece->before, state)) {
        piece = piece->before;
        leave(model, piece);
        join_next(model, piece);
    }
    enter(model, piece);
    return piece;
}

hr_piece *hr_piece_carve(hr_pool_model *model, hr_piece *piece, uint64_t size,
                         uint64_t least_rest) {
    leave(model, piece);
    if (piece->size - size >= least_rest) cut(model, piece, piece->address + size);
    piece->state = HR_PIECE_LIVE;
    enter(model, piece);
    return piece;
}

// ---- The driver ----

void hr_model_take(hr_pool_model *model, uint64_t size, uint64_t pages) {
    model->reserved += size;
    model->peak_reserved = hr_max(model->peak_reserved, model->reserved);
    model->driver_calls++;
    model->page_operations += pages;
}

void hr_model_give_back(hr_pool_model *model, uint64_t size, uint64_t pages) {
    model->reserved -= size;
    model->driver_calls++;
    model->page_operations += pages;
}

hr_piece *hr_model_add_segment(hr_pool_model *model, hr_shelf *shelf, uint64_t size,
                               hr_piece_state state) {
    hr_address own = hr_round_up(model->next_address, hr_max(shelf->page_size, HR_PIECE_UNIT));
    hr_address address = model->recorded_address ? model->recorded_address : own;
    model->recorded_address = 0;
    model->next_address = own + size;
    bool is_backed = state == HR_PIECE_IDLE;
    hr_model_take(model, is_backed ? size : 0, is_backed);
    shelf->segment_count++;
    return add_piece(model, (hr_piece){.address = address,
                                       .size = size,
                                       .shift = model->files_by_age ? own - address : 0,
                                       .shelf = shelf,
                                       .state = state});
}

static void drop_whole(hr_pool_model *model, hr_node *tree) {
    for (hr_piece *piece = hr_pieces_first(tree), *next; piece; piece = next) {
        next = hr_pieces_next(piece);
        if (piece->before || piece->after) continue;
        bool is_backed = piece->state == HR_PIECE_IDLE;
        hr_model_give_back(model, is_backed ? piece->size : 0, is_backed);
        piece->shelf->segment_count--;
        leave(model, piece);
        recycle(model, piece);
    }
}

void hr_model_drop_segments(hr_pool_model *model, hr_shelf *shelf) {
    drop_whole(model, shelf->idle);
    drop_whole(model, shelf->unmapped);
}

// ---- Frees that wait for other streams ----

void hr_piece_hold(hr_pool_model *model, hr_piece *piece, uint32_t stream, uint64_t number) {
    piece_hold *hold = malloc(sizeof *hold);
    if (!hold) {
        model->lacks_host_memory = true;
        return;
    }
    *hold = (piece_hold){{.major = number, .minor = model->holds_made++}, piece};
    hr_tree_insert(&model->holds[stream], &hold->node);
    piece->holds++;
}

void hr_piece_defer(hr_pool_model *model, hr_piece **owner) {
    (*owner)->owner = owner;
    hr_piece_become(model, *owner, HR_PIECE_PENDING);
}

void hr_piece_free(hr_pool_model *model, hr_piece **owner) {
    hr_piece *piece = *owner;
    if (!piece) return;
    if (piece->holds) {
        hr_piece_defer(model, owner);
    } else {
        *owner = NULL;
        hr_piece_become(model, piece, HR_PIECE_IDLE);
    }
}

void hr_model_end_holds(hr_pool_model *model, uint32_t stream, uint64_t number, uint32_t of) {
    hr_node **tree = &model->holds[stream];
    for (hr_node *node = *tree ? hr_tree_end(*tree, 0) : NULL, *next; node && node->major <= number;
         node = next) {
        next = hr_tree_step(node, 1);
        hr_piece *piece = ((piece_hold *)node)->piece;
        if (of != HR_ANY_STREAM && piece->shelf->stream != of) continue;
        hr_tree_remove(tree, node);
        free(node);
        if (--piece->holds == 0 && piece->state == HR_PIECE_PENDING) {
            hr_piece_free(model, piece->owner);
        }
    }
}

void hr_model_synchronize(hr_pool_model *model) {
    for (uint32_t stream = 0; stream < model->stream_count; stream++) {
        hr_model_end_holds(model, stream, UINT64_MAX, HR_ANY_STREAM);
    }
    while (!hr_list_is_empty(&model->pending_pieces)) {
        hr_piece_free(model,
                      HR_CONTAINER_OF(model->pending_pieces.next, hr_piece, in_pending)->owner);
    }
}

void hr_model_empty_cache(hr_pool_model *model) {
    hr_model_synchronize(model);
    hr_model_each_shelf(model, hr_model_drop_segments);
}

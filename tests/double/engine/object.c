// Handles, and the counts of the objects behind them.
#include "engine.h"

const char *const kind_names[KINDS] = {"contexts",    "streams", "events",       "modules",
                                       "allocations", "pinned",  "reservations", "handles",
                                       "mappings",    "graphs",  "execs",        "green contexts",
                                       "functions",   "globals", "nodes",        "descriptors"};
long live[KINDS];

// Handle FIRST_HANDLE + 16 i is objects.items[i], which is NULL once destroyed. No process has
// memory there, so a caller that follows a handle faults.
#define FIRST_HANDLE ((uintptr_t)0xd0b1e << 44)
static list objects;

void *new_object(size_t size, kind of, context *owner, void (*destroy)(void *)) {
    object *self = calloc(1, size);
    *self = (object){of, (void *)(FIRST_HANDLE + 16 * objects.count), owner, destroy};
    append(&objects, self);
    live[of]++;
    return self;
}

static size_t index_of(const void *handle) { return ((uintptr_t)handle - FIRST_HANDLE) / 16; }

static void drop(object *self) {
    objects.items[index_of(self->handle)] = NULL;
    self->destroy(self);
}

void destroy_object(void *self) {
    live[((object *)self)->kind]--;
    drop(self);
}

void destroy_objects_of(const context *owner) {
    EACH (object, each, objects)
        if (each->context == owner) drop(each);
}

void *lookup(const void *handle, kind of) {
    object *found = index_of(handle) < objects.count ? objects.items[index_of(handle)] : NULL;
    return found && found->kind == of && found->handle == handle ? found : NULL;
}

CUresult check_found(const object *found, const void *handle, kind of) {
    if (!handle) return REFUSE(INVALID_HANDLE, "a null handle");
    if (!found) return MISUSE(INVALID_HANDLE, "%p is none of the live %s", handle, kind_names[of]);
    return found->context ? found->context->failure : CUDA_SUCCESS;
}

// ---- Lists ----

void append(list *self, void *item) {
    if ((self->count & (self->count - 1)) == 0)
        self->items = realloc(self->items, (self->count ? 2 * self->count : 1) * sizeof item);
    self->items[self->count++] = item;
}

bool contains(const list *self, const void *item) {
    EACH (void, each, *self)
        if (each == item) return true;
    return false;
}

void remove_item(list *self, const void *item) {
    size_t kept = 0;
    EACH (void, each, *self)
        if (each != item) self->items[kept++] = each;
    self->count = kept;
}

void clear(list *self) {
    free(self->items);
    *self = (list){0};
}

// A test double of a plug-in of Paddle's, with the least convenient habits of real ones. A stream
// does nothing until it is waited for, except that it reads the host's memory at once. Each thread
// must set its device, and starting a device sets it too. A shortage of memory ends the process.
// It has no events, callbacks or fills. Its device memory is the host's.
//
// TYPE and PARAMETERS_SIZE are given when it is built. PADDLE_DOUBLE=streamless leaves out its
// streams, and =incomplete a function that Paddle requires.
#include "plugin.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FAILED = 2, DEVICES = 2, FIRST_ID = 3 };
static const size_t capacity = (size_t)1 << 30;

static _Thread_local int current = -1;
static atomic_size_t used[DEVICES];

static void require_current(const int *device) {
    if (*device == current) return;
    fprintf(stderr, "Paddle double: device %d is used where %d is current\n", *device, current);
    abort();
}

static int set_device(const int *device) { return current = *device, 0; }
static int get_device(int *device) { return *device = current, current < 0 ? FAILED : 0; }
static int count_devices(size_t *count) { return *count = DEVICES, 0; }
static int list_devices(size_t *ids) { return ids[0] = FIRST_ID, ids[1] = FIRST_ID + 1, 0; }
static int get_padding(const int *device, size_t *size) { return (void)device, *size = 32, 0; }
int paddle_double_current(void) { return current; }
void paddle_double_set_current(int device) { current = device; }

// ---- Memory ----

void paddle_double_occupy(int device, size_t size) { used[device - FIRST_ID] += size; }

static int get_stats(const int *device, size_t *total, size_t *free_bytes) {
    require_current(device);
    *total = capacity;
    *free_bytes = capacity - used[*device - FIRST_ID];
    return 0;
}

static int allocate(const int *device, void **pointer, size_t size) {
    require_current(device);
    if (size > capacity - used[*device - FIRST_ID]) abort(); // a real one throws, or exits
    if (!(*pointer = malloc(size))) return FAILED;
    used[*device - FIRST_ID] += size;
    return 0;
}

static int deallocate(const int *device, void *pointer, size_t size) {
    require_current(device);
    used[*device - FIRST_ID] -= size;
    free(pointer);
    return 0;
}

static int copy(const int *device, void *to, const void *from, size_t size) {
    require_current(device);
    memcpy(to, from, size);
    return 0;
}

// ---- Streams ----

typedef struct task {
    struct task *next;
    void *to;
    const void *from; // NULL if it is to fail
    size_t size;
    char staged[];
} task;

typedef struct stream {
    task *first, **end;
} stream;

static int create_stream(const int *device, stream **made) {
    require_current(device);
    *made = calloc(1, sizeof **made);
    (*made)->end = &(*made)->first;
    return 0;
}

static int destroy_stream(const int *device, stream *self) {
    require_current(device);
    if (self->first) abort();
    free(self);
    return 0;
}

static int synchronize_stream(const int *device, stream *self) {
    require_current(device);
    int status = 0;
    for (task *each; (each = self->first); free(each)) {
        self->first = each->next;
        if (!each->from) status = FAILED;
        if (!status) memcpy(each->to, each->from, each->size);
    }
    self->end = &self->first;
    return status;
}

static void append(stream *self, task wanted, bool is_staged) {
    task *added = *self->end = malloc(sizeof *added + (is_staged ? wanted.size : 0));
    *added = wanted;
    if (is_staged) added->from = memcpy(added->staged, wanted.from, wanted.size);
    self->end = &added->next;
}

void paddle_double_copy(void *on, void *to, const void *from, size_t size) {
    append(on, (task){NULL, to, from, size}, false);
}

static int queue_copy(const int *device, stream *on, void *to, const void *from, size_t size) {
    require_current(device);
    paddle_double_copy(on, to, from, size);
    return 0;
}

static int queue_upload(const int *device, stream *on, void *to, const void *from, size_t size) {
    require_current(device);
    append(on, (task){NULL, to, from, size}, true);
    return 0;
}

// ---- The table, by the numbers of its words ----

typedef void (*slot)(void);

void InitPlugin(void *given) {
    struct {
        size_t size;
        slot *table;
        size_t version[3];
        const char *type, *subtype;
    } *parameters = given;
    if (parameters->size != PARAMETERS_SIZE) return;
    parameters->version[1] = parameters->version[2] = 1;
    parameters->type = TYPE;
    slot *table = memset((void *)parameters->table, 0, 1128);
    table[3] = table[4] = (slot)set_device;
    table[5] = (slot)get_device;
    table[27] = (slot)allocate;
    table[28] = (slot)deallocate;
    table[34] = table[35] = table[36] = (slot)copy;
    table[50] = (slot)count_devices;
    table[51] = (slot)list_devices;
    table[52] = (slot)get_stats;
    table[56] = (slot)get_padding;
    const char *habit = getenv("PADDLE_DOUBLE");
    if (habit && strcmp(habit, "incomplete") == 0) table[35] = NULL;
    if (habit) return;
    table[7] = (slot)create_stream;
    table[8] = (slot)destroy_stream;
    table[16] = (slot)synchronize_stream;
    table[38] = (slot)queue_upload;
    table[39] = table[40] = (slot)queue_copy;
}

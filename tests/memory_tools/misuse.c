// A user's program for AddressSanitizer and Valgrind. Usage: misuse CASE right|wrong
// Each case has one memory error when it is told to be wrong, and none otherwise.
#include <headrace/headrace.h>
#include <headrace/kernel.h>

#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ITEMS = 250, SIZE = ITEMS * sizeof(int) };

static bool is_wrong;
static hr_stream *stream;
static hr_pool *pool;
static sem_t gate;
static volatile int sink;

static void must(hr_status status) {
    if (status == HR_OK) return;
    (void)fprintf(stderr, "%s\n", hr_error_message());
    _Exit(2);
}

static volatile int *items_of(hr_buffer buffer) {
    hr_buffer_info info = {.struct_size = sizeof info};
    must(hr_buffer_get_info(buffer, &info));
    return info.host_pointer;
}

static hr_buffer allocate(size_t size) {
    hr_buffer_desc desc = {.struct_size = sizeof desc, .pool = pool, .stream = stream};
    hr_buffer buffer;
    must(hr_buffer_allocate_with(&desc, size, &buffer));
    return buffer;
}

HR_KERNEL(count_up, HR_OUT(int, y)) {
    HR_FOR (i) y[i] = (int)i;
}

HR_KERNEL(verify, HR_IN(int, x)) {
    HR_FOR (i)
        if (x[i] != i) HR_FAIL("the items have changed");
}

static void launch(hr_kernel_desc desc, int64_t items, hr_buffer buffer) {
    hr_kernel *kernel;
    must(hr_kernel_create(NULL, &desc, &kernel));
    must(hr_launch(stream, kernel, items, HR_ARGS(hr_arg_buffer(buffer))));
    hr_kernel_release(kernel);
}

#define LAUNCH(name, ...) launch((hr_kernel_desc)HR_KERNEL_DESC(name), __VA_ARGS__)

static hr_status pass_gate(void *unused) {
    (void)unused;
    while (sem_wait(&gate) != 0) continue;
    return HR_OK;
}

static void finish(void) { must(hr_stream_synchronize(stream, HR_FOREVER)); }

// ---- The cases ----

static void after_free(void) {
    hr_buffer x = allocate(SIZE);
    volatile int *items = items_of(x);
    if (is_wrong) must(hr_buffer_release(x));
    items[3] = 1;
    if (!is_wrong) must(hr_buffer_release(x));
}

static void pinned_after_free(void) {
    must(hr_pinned_pool(NULL, &pool));
    after_free();
}

static void past_the_end(void) {
    hr_buffer x = allocate(SIZE);
    LAUNCH(count_up, ITEMS + is_wrong, x);
    must(hr_buffer_release(x));
}

static void into_the_cache(void) {
    hr_buffer x = allocate(HR_BUFFER_ALIGNMENT);
    items_of(x)[HR_BUFFER_ALIGNMENT / sizeof(int) - !is_wrong] = 1;
    must(hr_buffer_release(x));
}

// The block is released, divided and reused, all before the work on it has begun.
static void queued_work(void) {
    hr_buffer x = allocate(SIZE);
    volatile int *items = items_of(x);
    LAUNCH(count_up, ITEMS, x);
    finish();
    must(hr_stream_launch_host(stream, pass_gate, NULL, NULL));
    LAUNCH(verify, ITEMS, x);
    must(hr_buffer_release(x));
    hr_buffer heir = allocate(sizeof(int));
    if (items_of(heir) != items) must(hr_fail(HR_ERROR_STATE, "the block was not reused"));
    must(hr_buffer_release(heir));
    sem_post(&gate);
    finish();
    if (is_wrong) sink = items[ITEMS - 1];
}

static void across_a_pause(void) {
    must(hr_pool_create(NULL, NULL, &pool));
    hr_buffer x = allocate(SIZE), before = allocate(SIZE), during = allocate(SIZE);
    volatile int *released = items_of(during);
    LAUNCH(count_up, ITEMS, x);
    must(hr_buffer_release(before));
    must(hr_pool_pause(pool, true));
    must(hr_buffer_release(during));
    must(hr_pool_resume(pool));
    LAUNCH(verify, ITEMS, x);
    if (is_wrong) sink = released[0];
    must(hr_buffer_release(x));
    hr_pool_release(pool);
}

static _Alignas(HR_BUFFER_ALIGNMENT) char segment[4 << 20];

static void *lend_segment(size_t size, int device, void *native) {
    (void)device, (void)native;
    return size <= sizeof segment ? segment : NULL;
}

static void wipe_segment(void *pointer, size_t size, int device, void *native) {
    (void)device, (void)native;
    memset(pointer, 1, size); // it is its owner's again
}

static void own_allocator(void) {
    hr_pool_desc desc = {
        .struct_size = sizeof desc, .allocate = lend_segment, .free = wipe_segment};
    must(hr_pool_create(NULL, &desc, &pool));
    after_free();
    hr_pool_release(pool);
}

static void back_to_back(void) {
    hr_buffer pieces[2];
    must(hr_buffer_allocate_contiguous(&(hr_buffer_desc){.struct_size = sizeof(hr_buffer_desc)},
                                       (size_t[]){4, 4}, 2, pieces));
    volatile int *items = items_of(pieces[0]);
    for (size_t i = 0; i < HR_BUFFER_ALIGNMENT / sizeof(int) * 2 + is_wrong; i++) items[i] = 0;
    must(hr_buffer_release(pieces[0]));
    must(hr_buffer_release(pieces[1]));
}

static void stale_contents(void) {
    hr_buffer x = allocate(SIZE);
    items_of(x)[0] = 1;
    must(hr_buffer_release(x));
    x = allocate(SIZE);
    if (!is_wrong) items_of(x)[0] = 1;
    if (items_of(x)[0] == 1) sink = 1;
    must(hr_buffer_release(x));
}

static void zeroed_pages(void) {
    enum { HUGE_PAGES = 6 << 20 };
    char *bytes;
    must(hr_default_pool(NULL, &pool));
    must(is_wrong ? hr_malloc(pool, HUGE_PAGES, (void **)&bytes)
                  : hr_calloc(pool, HUGE_PAGES, 1, (void **)&bytes));
    if (bytes[HUGE_PAGES / 2]) sink = 1;
    must(hr_free(bytes));
}

#define CASE(name) \
    { #name, name }

int main(int count, char **words) {
    static const struct {
        const char *name;
        void (*run)(void);
    } cases[] = {CASE(after_free),     CASE(pinned_after_free), CASE(past_the_end),
                 CASE(into_the_cache), CASE(queued_work),       CASE(across_a_pause),
                 CASE(own_allocator),  CASE(back_to_back),      CASE(stale_contents),
                 CASE(zeroed_pages)};
    hr_device *cpu;
    must(hr_device_find("cpu", &cpu));
    hr_set_device(cpu);
    must(hr_default_stream(cpu, &stream));
    sem_init(&gate, 0, 0);
    for (size_t i = 0; count == 3 && i < sizeof cases / sizeof cases[0]; i++) {
        if (strcmp(words[1], cases[i].name) != 0) continue;
        is_wrong = strcmp(words[2], "wrong") == 0;
        cases[i].run();
        must(hr_device_release(cpu));
        return 0;
    }
    return 2;
}

// backend_helpers.h, through the table that a plug-in is given.
#include "support.h"

#include "device/registry.h"

#define helpers (hr_core_services->helpers)

TEST(binding_names_the_first_missing_symbol_and_finds_the_rest) {
    void *library, *first = &library, *second;
    double (*root)(double) = NULL;
    assert_fails(helpers->library_open("libabsent.so", &library), HR_ERROR_NOT_FOUND, "libabsent");
    assert_ok(helpers->library_open("libm.so.6", &library));
    const hr_library_symbol symbols[] = {{"one", &first}, {"two", &second}, {"sqrt", &root}};
    assert_string_equal(helpers->library_bind(library, symbols, COUNT(symbols)), "one");
    assert_null(first);
    assert_true(root(9) == 3);
    assert_null(helpers->library_bind(library, &symbols[2], 1));
}

// ---- Callback threads ----

static hr_callback_thread *thread;
static _Atomic uint64_t latest;

static void run(hr_callback *callback, uint64_t index) {
    assert_true(helpers->callback_await_arrival(thread, index, PATIENCE));
    assert_int_equal(callback->position, 10 * index);
    assert_true(hr_core_services->awaits_caller("mine"));
    assert_false(hr_core_services->awaits_caller("other"));
    latest = index;
}

static void post(uint64_t position) {
    hr_callback *callback = malloc(sizeof *callback);
    *callback = (hr_callback){.position = position};
    helpers->callback_post(thread, callback);
}

TEST(callbacks_run_in_order_once_their_queue_has_arrived) {
    static const hr_callback_ops ops = {.thread_name = "mine", .type = "mine", .run = run};
    assert_ok(helpers->callback_thread_create(&ops, &thread));
    post(10);
    post(20);
    assert_int_equal(helpers->callback_posted(thread), 2);
    assert_false(helpers->callback_wait(thread, 1, MOMENT));
    assert_int_equal(helpers->callback_backlog(thread, 25), 15);
    assert_false(hr_core_services->awaits_caller("mine"));

    helpers->callback_arrive(thread, true);
    assert_int_equal(latest, 1);
    assert_int_equal(helpers->callback_backlog(thread, 25), 5);

    helpers->callback_arrive(thread, false);
    helpers->callback_arrive(thread, false);
    post(30);
    helpers->callback_thread_destroy(thread);
    assert_int_equal(latest, 3);
}

// ---- Event pools ----

static int destroyed;

static void destroy(void *record) { destroyed += *(int *)record; }

TEST(an_event_pool_gives_back_what_it_was_given) {
    hr_event_pool *pool;
    assert_ok(helpers->event_pool_create(sizeof(int), &pool));
    int *one = helpers->event_pool_take(pool);
    assert_int_equal(*one, 0);
    *one = 5;
    helpers->event_pool_give(pool, one);
    assert_true(helpers->event_pool_take(pool) == one && *one == 5);
    int *two = helpers->event_pool_take(pool);
    assert_int_equal(*two, 0);
    *two = 7;
    helpers->event_pool_give(pool, one);
    helpers->event_pool_give(pool, two);
    helpers->event_pool_destroy(pool, destroy);
    assert_int_equal(destroyed, 12);
}

// ---- Releasers ----

// A device whose frees wait until it is idle.
typedef struct device {
    hr_counter is_idle, polls;
    uint64_t freed; // an address in each decimal digit
} device;

static void free_memory(void *handle, const hr_release *what) {
    device *self = handle;
    assert_true(hr_counter_wait(&self->is_idle, 1, 0, PATIENCE));
    self->freed = 10 * self->freed + what->address;
}

static void count_poll(void *handle) { hr_counter_add(&((device *)handle)->polls, 1, HR_WAKE_ALL); }

TEST(deferred_releases_do_not_wait_and_keep_their_order) {
    device self = {0};
    hr_releaser *releaser;
    assert_ok(helpers->releaser_create(&self, count_poll, &releaser));
    helpers->releaser_release(releaser, (hr_release){.run = free_memory, .address = 1}, true);
    helpers->releaser_release(releaser, (hr_release){.run = free_memory, .address = 2}, true);
    hr_counter_add(&self.is_idle, 1, HR_WAKE_ALL);
    helpers->releaser_release(releaser, (hr_release){.run = free_memory, .address = 3}, false);
    assert_int_equal(self.freed, 123);

    uint64_t polls = hr_counter_read(&self.polls);
    assert_true(helpers->releaser_poll(releaser));
    assert_true(hr_counter_wait(&self.polls, polls + 1, 0, PATIENCE));
    helpers->releaser_release(releaser, (hr_release){.run = free_memory, .address = 4}, true);
    helpers->releaser_destroy(releaser);
    assert_int_equal(self.freed, 1234);
}

// ---- The module cache ----

static hr_status compile(const hr_module_desc *desc, void *count, void **out_image,
                         size_t *out_size) {
    ++*(int *)count;
    *out_image = strdup(desc->data);
    *out_size = desc->size;
    return HR_OK;
}

static int compilations_for(const char *source, const char *target) {
    const hr_module_desc desc = {
        .name = "m", .options = "", .data = source, .size = strlen(source)};
    int count = 0;
    void *image;
    size_t size;
    assert_ok(helpers->module_compile(&desc, target, compile, &count, &image, &size));
    assert_true(size == desc.size && memcmp(image, source, size) == 0);
    free(image);
    return count;
}

TEST(a_module_is_compiled_once_for_each_target_unless_it_reads_files) {
    setenv("HEADRACE_CACHE_DIR", scratch_path("cache"), 1);
    assert_ok(hr_registry_start());
    const char *plain = "#include <headrace/kernel.h>\n", *including = "#include \"mine.h\"\n";
    assert_int_equal(compilations_for(plain, "one"), 1);
    assert_int_equal(compilations_for(plain, "one"), 0);
    assert_int_equal(compilations_for(plain, "two"), 1);
    assert_int_equal(compilations_for(including, "one"), 1);
    assert_int_equal(compilations_for(including, "one"), 1);
}

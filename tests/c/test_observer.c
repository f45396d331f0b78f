// The observer hook.
#include "graphs.h"

typedef struct entry {
    hr_observation what; // its pointers are not kept
    char name[32];
    hr_access accesses[4];
} entry;

typedef struct journal {
    entry entries[64];
    size_t count, read;
    pthread_t thread;
} journal;

static void note(void *user, const hr_observation *observation) {
    journal *self = user;
    assert_true(pthread_equal(pthread_self(), self->thread));
    assert_true(self->count < COUNT(self->entries));
    entry *next = &self->entries[self->count++];
    next->what = *observation;
    snprintf(next->name, sizeof next->name, "%s", observation->name ? observation->name : "");
    for (size_t i = 0; i < observation->access_count && i < COUNT(next->accesses); i++)
        next->accesses[i] = observation->accesses[i];
}

static void close_journal(void *self) {
    hr_observer_remove(note, self);
    free(self);
}

// Make it last of all, so that it closes first.
static journal *new_journal(void) {
    journal *self = calloc(1, sizeof *self);
    if (!self) fail_because("out of memory");
    self->thread = pthread_self();
    assert_ok(hr_observer_add(note, self));
    defer(close_journal, self);
    return self;
}

static const entry *next_entry(journal *self, hr_observation_kind kind) {
    assert_true(self->read < self->count);
    const entry *next = &self->entries[self->read++];
    assert_int_equal(next->what.kind, kind);
    return next;
}

static void assert_access(hr_access actual, hr_span span, unsigned mode) {
    assert_int_equal(actual.buffer.id, span.buffer.id);
    assert_int_equal(actual.address, info_of(span.buffer).address + span.offset);
    assert_int_equal(actual.size, span.size);
    assert_int_equal(actual.mode, mode);
}

static void assert_point(hr_point actual, hr_point expected) {
    assert_ptr_equal(actual.stream, expected.stream);
    assert_int_equal(actual.number, expected.number);
}

TEST(an_observer_is_told_only_of_the_kinds_that_it_asked_for) {
    hr_span x = hr_whole(new_buffer(1));
    journal *usual = new_journal(), notes = {.thread = pthread_self()};
    assert_fails(hr_observer_add_for(UINT64_MAX, NULL, NULL), HR_ERROR_INVALID, "function");
    assert_ok(hr_observer_add_for(HR_OBSERVED_BIT(HR_OBSERVED_NOTE), note, &notes));
    hr_note_step("a step");
    assert_ok(hr_fill(NULL, x, 0));
    hr_note("a note");
    hr_observer_remove(note, &notes);
    assert_true(usual->count == 1 && notes.count == 1);
    next_entry(usual, HR_OBSERVED_COMMAND);
    assert_string_equal(next_entry(&notes, HR_OBSERVED_NOTE)->name, "a note");
}

TEST(commands_come_with_their_names_points_and_accesses) {
    hr_stream *stream = new_stream();
    hr_span x = hr_slice(new_buffer(100), 8, 40), y = hr_slice(new_buffer(100), 0, 100);
    hr_kernel *kernel = KERNEL(add), *update = KERNEL(increase);
    journal *seen = new_journal();
    assert_ok(
        hr_launch(stream, kernel, 10, HR_ARGS(hr_arg_span(y), hr_arg_span(x), hr_arg_int(1))));
    launch_over(stream, update, y.buffer, 1);
    assert_ok(hr_copy(stream, y, x));
    assert_ok(hr_fill(stream, x, 0));
    assert_fails(hr_launch(stream, kernel, 10, NULL, 0), HR_ERROR_SIGNATURE, "add");
    assert_int_equal(seen->count, 4);

    const entry *found[4];
    const char *names[] = {"add", "increase", "copy", "fill"};
    const size_t access_counts[] = {2, 1, 2, 1};
    for (size_t i = 0; i < COUNT(found); i++) {
        found[i] = next_entry(seen, HR_OBSERVED_COMMAND);
        assert_string_equal(found[i]->name, names[i]);
        assert_int_equal(found[i]->what.access_count, access_counts[i]);
        assert_ptr_equal(found[i]->what.point.stream, stream);
        assert_true(i == 0 || found[i]->what.point.number > found[i - 1]->what.point.number);
    }
    assert_access(found[0]->accesses[0], y, HR_ACCESS_WRITE);
    assert_access(found[0]->accesses[1], x, HR_ACCESS_READ);
    assert_access(found[1]->accesses[0], y, HR_ACCESS_READ | HR_ACCESS_WRITE);
    assert_access(found[2]->accesses[0], hr_slice(y.buffer, 0, 40), HR_ACCESS_WRITE);
    assert_access(found[2]->accesses[1], x, HR_ACCESS_READ);
    assert_access(found[3]->accesses[0], x, HR_ACCESS_WRITE);
}

// A checker's verdict must not depend on timing, so even a wait for finished work is shown.
TEST(waits_are_shown_whether_or_not_they_were_needed) {
    hr_stream *producer = new_stream(), *consumer = new_stream();
    journal *seen = new_journal();
    gate *held = hold(producer);
    hr_point produced = next_entry(seen, HR_OBSERVED_COMMAND)->what.point;
    assert_times_out(hr_stream_synchronize(producer, 0));
    assert_false(is_done(producer));
    for (int i = 0; i < 2; i++) {
        assert_ok(hr_stream_wait_stream(consumer, producer));
        const entry *wait = next_entry(seen, HR_OBSERVED_WAIT);
        assert_ptr_equal(wait->what.point.stream, consumer);
        assert_point(wait->what.awaited, produced);

        gate_open(held);
        finish(producer);
        assert_point(next_entry(seen, HR_OBSERVED_HOST_WAIT)->what.awaited, produced);
        assert_true(is_done(producer));
        assert_point(next_entry(seen, HR_OBSERVED_HOST_WAIT)->what.awaited, produced);
    }
    assert_int_equal(seen->read, seen->count);
}

TEST(a_graphs_allocations_commands_and_releases_come_in_order) {
    hr_stream *stream = new_stream();
    hr_graph *graph = new_graph();
    hr_pool *pool;
    assert_ok(hr_default_pool(cpu(), &pool));
    assert_ok(hr_graph_add_fill(
        graph, hr_arg_tensor(add_tensor(graph, HR_TENSOR_TEMP, "hidden", 100)), 0));
    journal *seen = new_journal();
    assert_ok(hr_graph_launch(graph, stream));

    const entry *born = next_entry(seen, HR_OBSERVED_ALLOCATE);
    const entry *used = next_entry(seen, HR_OBSERVED_COMMAND);
    const entry *gone = next_entry(seen, HR_OBSERVED_RELEASE);
    assert_string_equal(born->name, "hidden");
    assert_ptr_equal(born->what.point.stream, stream);
    assert_true(born->what.pool == pool && gone->what.pool == pool);
    assert_true(born->accesses[0].size == 100 && born->accesses[0].mode == 0);
    assert_int_equal(used->accesses[0].buffer.id, born->accesses[0].buffer.id);
    assert_int_equal(gone->accesses[0].buffer.id, born->accesses[0].buffer.id);
    assert_int_equal(gone->accesses[0].address, born->accesses[0].address);
}

TEST(observers_come_and_go_one_by_one) {
    hr_span span = hr_whole(new_buffer(4));
    journal *first = new_journal(), *second = new_journal();
    assert_ok(hr_fill(NULL, span, 0));
    hr_observer_remove(note, first);
    assert_ok(hr_fill(NULL, span, 0));
    assert_int_equal(first->count, 1);
    assert_int_equal(second->count, 2);
}

// Deliberately not atomic: calls are one at a time, and none outlasts the removal.
static void count_plainly(void *count, const hr_observation *observation) {
    if (observation->kind == HR_OBSERVED_COMMAND) ++*(int *)count;
}

static void *fill_often(void *unused) {
    hr_stream *stream = new_stream();
    hr_span span = hr_whole(new_buffer(4));
    for (int i = 0; i < 5000; i++) assert_ok(hr_fill(stream, span, 0));
    return unused;
}

TEST(calls_are_one_at_a_time_and_stop_at_removal) {
    int all = 0;
    assert_ok(hr_observer_add(count_plainly, &all));
    pthread_t threads[4];
    for (size_t i = 0; i < COUNT(threads); i++) threads[i] = start_thread(fill_often, NULL);
    static int passing[500];
    for (size_t i = 0; i < COUNT(passing); i++) {
        assert_ok(hr_observer_add(count_plainly, &passing[i]));
        sleep_for(1000);
        hr_observer_remove(count_plainly, &passing[i]);
        passing[i] = 0;
    }
    for (size_t i = 0; i < COUNT(threads); i++) join_thread(threads[i]);
    hr_observer_remove(count_plainly, &all);
    assert_int_equal(all, 20000);
    for (size_t i = 0; i < COUNT(passing); i++) assert_int_equal(passing[i], 0);
}

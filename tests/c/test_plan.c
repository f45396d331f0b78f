// The static planner, through its public interface.
#include "plans.h"

#define TO_THE_END ((hr_plan_options){.time_limit = HR_FOREVER})
#define BRIEFLY ((hr_plan_options){.effort = 500})

static hr_status try_to_solve(sample *self, hr_plan_options options, hr_plan_result *out_result) {
    options.struct_size = sizeof options;
    *out_result = (hr_plan_result){.struct_size = sizeof *out_result};
    return hr_plan_solve(&self->problem, &options, self->offsets, out_result);
}

static hr_plan_result solve(sample *self, hr_plan_options options) {
    hr_plan_result result;
    assert_ok(try_to_solve(self, options, &result));
    check_plan(self, result.height);
    assert_true(result.lower_bound <= result.proved_bound && result.proved_bound <= result.height);
    assert_int_equal(result.optimal, result.proved_bound == result.height);
    return result;
}

#define assert_refused(self, ...) \
    assert_fails(try_to_solve(self, BRIEFLY, &(hr_plan_result){0}), HR_ERROR_INVALID, __VA_ARGS__)

// ---- Lifetimes ----

TEST(a_buffer_may_start_when_another_ends) {
    sample *self = empty_sample();
    add_buffer(self, INT64_MIN, -5, 100);
    add_buffer(self, -5, INT64_MAX, 70);
    add_buffer(self, -6, 0, 20);
    hr_plan_result result = {.struct_size = sizeof result};
    assert_ok(hr_plan_solve(&self->problem, NULL, self->offsets, &result));
    check_plan(self, 120);
    assert_int_equal(result.height, 120);
    assert_true(result.optimal);
}

TEST(what_is_empty_conflicts_with_nothing) {
    sample *self = empty_sample();
    assert_int_equal(solve(self, TO_THE_END).height, 0);
    add_buffer(self, 0, 9, 0);
    assert_int_equal(solve(self, TO_THE_END).height, 0);
    add_buffer(self, 4, 4, 30);
    add_buffer(self, 0, 9, 20);
    assert_int_equal(solve(self, TO_THE_END).height, 30);
}

TEST(an_optimal_plan_is_as_low_as_brute_force_can_get) {
    int above_the_bound = 0;
    for (int round = 0; round < 1000; round++) {
        sample *self = tight_sample(16, 5 + draw(4));
        uint64_t least = least_height(self), scale = 1 + draw(1000);
        for (size_t i = 0; i < self->problem.buffer_count; i++) self->buffers[i].size *= scale;
        hr_plan_result result = solve(self, TO_THE_END);
        assert_true(result.optimal);
        assert_int_equal(result.height, least * scale);
        assert_int_equal(result.lower_bound, peak_load(self));
        if (result.height == result.lower_bound) continue;

        above_the_bound++;
        hr_plan_options too_small = {.capacity = result.height - 1, .time_limit = HR_FOREVER};
        assert_int_equal(solve(self, too_small).proved_bound, result.height);
    }
    assert_true(above_the_bound >= 5);
}

// Cuts a rectangle of time and bytes at random, so the pieces fit it with nothing to spare.
static void cut(sample *self, hr_plan_buffer whole, int depth) {
    hr_plan_buffer first = whole, second = whole;
    if (depth == 0 || whole.size < 2 || whole.upper - whole.lower < 2) {
        add_buffer(self, whole.lower, whole.upper, whole.size);
        return;
    }
    if (draw(2)) {
        first.size = 1 + draw((uint32_t)whole.size - 1);
        second.size = whole.size - first.size;
    } else {
        first.upper = second.lower = whole.lower + 1 + draw(whole.upper - whole.lower - 1);
    }
    cut(self, first, depth - 1);
    cut(self, second, depth - 1);
}

TEST(perfect_packings_are_put_together_again) {
    int missed_by_first_fit = 0;
    for (int round = 0; round < 20; round++) {
        sample *self = empty_sample();
        cut(self, (hr_plan_buffer){0, 100000, MIB}, 7);
        missed_by_first_fit += solve(self, (hr_plan_options){.effort = 1}).height > MIB;
        assert_int_equal(solve(self, (hr_plan_options){.effort = 2000000}).height, MIB);
    }
    assert_true(missed_by_first_fit >= 10);
}

TEST(long_lives_among_many_short_ones) {
    sample *self = loose_sample(MOST_BUFFERS, 20, 5000);
    for (size_t i = 0; i < MOST_BUFFERS; i += 100) self->buffers[i].upper += draw(MOST_BUFFERS);
    hr_plan_result result = solve(self, (hr_plan_options){0});
    assert_int_equal(result.lower_bound, peak_load(self));
    assert_true(result.height < result.lower_bound + result.lower_bound / 8);
}

TEST(alignment_rounds_offsets_and_sizes) {
    sample *self = loose_sample(200, 30, 1000);
    self->problem.alignment = 256;
    hr_plan_result result = solve(self, BRIEFLY);
    for (size_t i = 0; i < 200; i++) {
        assert_int_equal(self->offsets[i] % 256, 0);
        self->buffers[i].size = (self->buffers[i].size + 255) / 256 * 256;
    }
    check_plan(self, result.height);
    assert_int_equal(result.lower_bound, peak_load(self));
}

// ---- Limits ----

// Too hard to be decided by any effort that the tests allow.
static sample *hard_sample(void) { return tight_sample(400, 100000); }

TEST(the_same_effort_gives_the_same_plan_in_any_order_of_buffers) {
    sample *self = hard_sample();
    hr_plan_options options = {.effort = 10000};
    hr_plan_result first = solve(self, options);
    assert_false(first.optimal);
    assert_in_range(first.effort, 10000, 11000);
    static sample before;
    before = *self;
    size_t count = self->problem.buffer_count;
    for (size_t i = 0; i < count; i++) self->buffers[i] = before.buffers[count - 1 - i];
    assert_int_equal(solve(self, options).height, first.height);
    for (size_t i = 0; i < count; i++)
        assert_int_equal(self->offsets[i], before.offsets[count - 1 - i]);
}

TEST(more_effort_is_never_worse_and_a_capacity_ends_the_search) {
    sample *self = hard_sample();
    hr_plan_result first = solve(self, (hr_plan_options){.effort = 1}), last = first;
    for (uint64_t effort = 10; effort <= 10000; effort *= 10) {
        hr_plan_result result = solve(self, (hr_plan_options){.effort = effort});
        assert_true(result.height <= last.height);
        last = result;
    }
    assert_true(last.height < first.height);

    uint64_t capacities[] = {first.height, first.lower_bound - 1}; // met, and out of reach
    for (size_t i = 0; i < COUNT(capacities); i++) {
        hr_plan_options options = {.capacity = capacities[i], .time_limit = HR_FOREVER};
        assert_true(solve(self, options).effort <= first.effort);
    }
    assert_int_equal(solve(self, (hr_plan_options){.time_limit = 1}).height, first.height);
}

static bool until_there_is_a_plan(void *seen, const hr_plan_result *so_far) {
    *(hr_plan_result *)seen = *so_far;
    return so_far->height == 0;
}

static bool stop_at_once(void *user, const hr_plan_result *so_far) {
    (void)user, (void)so_far;
    return false;
}

TEST(progress_can_stop_the_search) {
    sample *self = hard_sample();
    hr_plan_result seen = {0};
    hr_plan_options options = {
        .time_limit = HR_FOREVER, .progress = until_there_is_a_plan, .user = &seen};
    hr_plan_result result = solve(self, options);
    assert_int_equal(result.height, seen.height);
    assert_int_equal(seen.lower_bound, peak_load(self));

    options.progress = stop_at_once;
    assert_fails(try_to_solve(self, options, &result), HR_ERROR_INTERRUPTED, "before there was");
}

// ---- Groups and streams ----

TEST(a_piece_lends_its_bytes_while_it_is_not_live) {
    sample *self = empty_sample();
    add_buffer(self, 0, 2, 10);
    add_buffer(self, 4, 6, 54);
    add_buffer(self, 2, 4, 64);
    hr_plan_piece pieces[] = {{1, 7, 10}, {0, 7, 0}};
    self->problem.pieces = pieces;
    self->problem.piece_count = 2;
    self->problem.alignment = 64;
    assert_int_equal(solve(self, TO_THE_END).height, 64);
    assert_int_equal(self->offsets[1], 10);
}

// Buffer i is used on stream i % 3, and the streams all meet at every 16th step.
static bool ordered_by_barriers(void *buffers, size_t earlier, size_t later) {
    const hr_plan_buffer *all = buffers;
    assert_true(all[earlier].upper <= all[later].lower);
    return earlier % 3 == later % 3 || (all[earlier].upper - 1) / 16 < all[later].lower / 16;
}

TEST(unordered_buffers_do_not_share) {
    sample *self = empty_sample();
    for (int64_t step = 0; step < 32; step++) add_buffer(self, step, step + 1, 100);
    assert_int_equal(solve(self, TO_THE_END).height, 100);
    self->problem.ordered = ordered_by_barriers;
    self->problem.user = self->buffers;
    assert_int_equal(solve(self, TO_THE_END).height, 300);
}

TEST(random_groups_on_one_stream_and_on_several) {
    enum { PIECES = 40, PER_GROUP = 4, ALIGNMENT = 16 };
    for (int round = 0; round < 60; round++) {
        sample *self = loose_sample(round % 3 ? 60 : 600, 12, 300);
        hr_plan_piece pieces[PIECES];
        for (size_t i = 0; i < PIECES; i++) {
            uint64_t after = i % PER_GROUP ? pieces[i - 1].offset + self->buffers[i - 1].size : 0;
            pieces[i] = (hr_plan_piece){i, SIZE_MAX - i / PER_GROUP, after + draw(3)};
        }
        self->problem.pieces = pieces;
        self->problem.piece_count = PIECES;
        self->problem.alignment = ALIGNMENT;
        self->problem.ordered = round % 2 ? ordered_by_barriers : NULL;
        self->problem.user = self->buffers;
        assert_int_equal(solve(self, BRIEFLY).height % ALIGNMENT, 0);
        for (size_t i = 0; i < PIECES; i++) {
            size_t first = i - i % PER_GROUP;
            uint64_t start = self->offsets[first] - pieces[first].offset;
            assert_int_equal(start % ALIGNMENT, 0);
            assert_int_equal(self->offsets[i], start + pieces[i].offset);
        }
    }
}

// ---- Bad problems ----

TEST(bad_buffers_are_refused) {
    sample *self = empty_sample();
    add_buffer(self, 0, 1, UINT64_MAX);
    assert_refused(self, "too large");
    self->buffers[0].size = (uint64_t)1 << 61;
    add_buffer(self, 5, 6, (uint64_t)1 << 61);
    assert_refused(self, "too large");
    self->buffers[1] = (hr_plan_buffer){5, 4, 1};
    assert_refused(self, "buffer 1 ends at 4", "starts at 5");
    self->problem.alignment = 48;
    assert_refused(self, "48", "power of two");
    self->problem.buffers = NULL;
    assert_refused(self, "buffers is NULL");
    self->problem.struct_size = 0;
    assert_refused(self, "hr_plan_problem", "struct_size");
}

TEST(bad_groups_are_refused) {
    sample *self = empty_sample();
    add_buffer(self, 0, 2, 10);
    add_buffer(self, 1, 3, 10);
    hr_plan_piece pieces[] = {{0, 0, 0}, {1, 0, 9}};
    self->problem.pieces = pieces;
    self->problem.piece_count = 2;
    assert_refused(self, "buffers 0 and 1 overlap");
    self->buffers[1].lower = 2;
    assert_int_equal(solve(self, BRIEFLY).height, 19);
    pieces[1].offset = UINT64_MAX;
    assert_refused(self, "too large");
    pieces[1].buffer = 0;
    assert_refused(self, "piece 1 names buffer 0", "earlier");
    pieces[1].buffer = 2;
    assert_refused(self, "piece 1 names buffer 2", "only 2");
}

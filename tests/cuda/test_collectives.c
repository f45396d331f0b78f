// Collectives on NCCL, with no MPI: the ranks are threads, one for each GPU up to two.
#include "gpu.h"

#define SECOND UINT64_C(1000000000)

enum { FLOATS = 1000, BYTES = FLOATS * sizeof(float) };

typedef struct rank {
    int number, size;
    hr_stream *stream;
    hr_comm *comm;
    hr_buffer x, y; // of BYTES, and of BYTES for each rank
    void (*body)(struct rank *);
} rank;

static hr_comm_id id;
static uint64_t first_timeout = PATIENCE; // rank 0's
static unsigned flags;

static hr_status join(hr_device *device, int number, int size, hr_comm **out_comm) {
    hr_comm_desc desc = {.struct_size = sizeof desc,
                         .timeout = number == 0 ? first_timeout : PATIENCE,
                         .id = &id,
                         .rank = number,
                         .size = size,
                         .flags = flags};
    return hr_comm_create(device, &desc, out_comm);
}

static void *run_rank(void *argument) {
    rank *self = argument;
    assert_ok(hr_set_current_stream(self->stream));
    assert_ok(join(hr_stream_device(self->stream), self->number, self->size, &self->comm));
    assert_int_equal(hr_comm_transport(self->comm), HR_TRANSPORT_DEVICE);
    self->body(self);
    hr_comm_release(self->comm);
    return NULL;
}

static void on_ranks(void (*body)(rank *)) {
    int size;
    assert_ok(hr_device_count("gpu", &size, NULL));
    size = size < 2 ? 1 : 2;
    assert_ok(hr_comm_make_id(gpu(0), &id));
    rank ranks[2];
    pthread_t threads[2];
    for (int i = 0; i < size; i++) {
        hr_stream *stream = stream_on(gpu(i));
        ranks[i] = (rank){i,
                          size,
                          stream,
                          NULL,
                          buffer_on(stream, BYTES),
                          buffer_on(stream, (size_t)size * BYTES),
                          body};
    }
    // Rank 0 starts last, since its timeout may be short.
    for (int i = size - 1; i >= 0; i--) threads[i] = start_thread(run_rank, &ranks[i]);
    for (int i = 0; i < size; i++) join_thread(threads[i]);
}

// Element i of rank r is (r + 1) * i.
static void upload(rank *self) {
    float values[FLOATS];
    for (int i = 0; i < FLOATS; i++) values[i] = (float)((self->number + 1) * i);
    assert_ok(hr_copy_from_host(self->stream, hr_whole(self->x), values, BYTES));
}

static void expect_multiples(rank *self, hr_buffer buffer, int part, float factor) {
    float values[FLOATS];
    assert_ok(hr_comm_wait(self->comm, NULL));
    assert_ok(hr_copy_to_host(self->stream, values, hr_slice(buffer, (size_t)part * BYTES, BYTES),
                              BYTES, PATIENCE));
    for (int i = 0; i < FLOATS; i++) assert_true(values[i] == factor * (float)i);
}

static float sum_factor(const rank *self) { return self->size == 2 ? 3 : 1; }

static void reduce_in_each_way(rank *self) {
    hr_span target = hr_slice(self->y, 0, BYTES);
    const float factors[] = {[HR_REDUCE_SUM] = sum_factor(self),
                             [HR_REDUCE_MIN] = 1,
                             [HR_REDUCE_MAX] = (float)self->size,
                             [HR_REDUCE_MEAN] = sum_factor(self) / (float)self->size};
    upload(self);
    for (hr_reduction how = 0; how <= HR_REDUCE_MEAN; how++) {
        if (how == HR_REDUCE_PRODUCT) continue;
        assert_ok(hr_all_reduce(self->comm, NULL, target, hr_whole(self->x), HR_FLOAT32, how));
        expect_multiples(self, self->y, 0, factors[how]);
    }
    int64_t number = -3 - self->number;
    hr_span one = hr_slice(self->x, 0, sizeof number);
    assert_ok(hr_copy_from_host(self->stream, one, &number, sizeof number));
    assert_ok(hr_all_reduce(self->comm, self->stream, one, one, HR_INT64, HR_REDUCE_PRODUCT));
    assert_ok(hr_copy_to_host(self->stream, &number, one, sizeof number, PATIENCE));
    assert_true(number == (self->size == 2 ? 12 : -3));
}

TEST(all_reduce) { on_ranks(reduce_in_each_way); }

static void move_in_each_way(rank *self) {
    hr_span x = hr_whole(self->x), y = hr_whole(self->y), first = hr_slice(self->y, 0, BYTES);
    upload(self);
    assert_ok(hr_all_gather(self->comm, NULL, y, x));
    for (int i = 0; i < self->size; i++) expect_multiples(self, self->y, i, (float)(i + 1));
    assert_ok(hr_reduce_scatter(self->comm, NULL, x, y, HR_FLOAT32, HR_REDUCE_SUM));
    expect_multiples(self, self->x, 0, (float)(self->size * (self->number + 1)));

    upload(self);
    int other = self->size - 1 - self->number;
    hr_arg sent = hr_arg_span(x), received = hr_arg_span(first);
    hr_collective swap = {sizeof swap, HR_SEND_RECEIVE, .to = other,       .from = other,
                          &received,   &sent,           .target_count = 1, .source_count = 1};
    assert_ok(hr_comm_launch(self->comm, NULL, &swap));
    expect_multiples(self, self->y, 0, (float)(other + 1));
    assert_ok(hr_broadcast(self->comm, NULL, x, self->size - 1));
    expect_multiples(self, self->x, 0, (float)self->size);
    if (self->size == 1) return;
    assert_ok(self->number ? hr_send(self->comm, NULL, first, 0)
                           : hr_receive(self->comm, NULL, x, 1));
    expect_multiples(self, self->x, 0, self->number ? 2 : 1);
}

TEST(gather_scatter_broadcast_and_messages) { on_ranks(move_in_each_way); }

TEST(unchecked_collectives_give_the_same) {
    flags = HR_COMM_UNCHECKED;
    on_ranks(move_in_each_way);
}

static void replay_a_fused_capture(rank *self) {
    hr_device *device = hr_stream_device(self->stream);
    hr_buffer pieces[2];
    hr_buffer_desc desc = {.struct_size = sizeof desc, .stream = self->stream};
    assert_ok(hr_buffer_allocate_contiguous(&desc, (size_t[]){BYTES, BYTES}, 2, pieces));
    hr_arg both[] = {hr_arg_buffer(pieces[0]), hr_arg_buffer(pieces[1])};
    hr_collective sum = {sizeof sum, HR_ALL_REDUCE, HR_FLOAT32, .targets = both, .target_count = 2};
    upload(self);

    hr_graph *graph;
    assert_ok(hr_graph_create(device, NULL, &graph));
    assert_ok(hr_capture_begin(self->stream, graph));
    for (int i = 0; i < 2; i++) assert_ok(hr_copy(NULL, hr_whole(pieces[i]), hr_whole(self->x)));
    assert_ok(hr_comm_launch(self->comm, NULL, &sum));
    assert_ok(hr_comm_wait(self->comm, NULL));
    assert_ok(hr_copy(NULL, hr_whole(self->x), hr_whole(pieces[1])));
    assert_ok(hr_capture_end(self->stream));
    for (int run = 0; run < 3; run++) assert_ok(hr_graph_launch(graph, self->stream));
    expect_multiples(self, pieces[0], 0, sum_factor(self) * (float)(self->size * self->size));
    hr_graph_release(graph);
    for (int i = 0; i < 2; i++) assert_ok(hr_buffer_release(pieces[i]));
}

TEST(a_captured_fused_all_reduce_is_replayed) { on_ranks(replay_a_fused_capture); }

TEST(a_rank_that_never_joins_is_a_timeout) {
    hr_comm *comm;
    first_timeout = MOMENT * 10;
    assert_ok(hr_comm_make_id(hr_stream_device(stream_on(gpu(0))), &id));
    assert_fails(join(gpu(0), 0, 2, &comm), HR_ERROR_TIMEOUT, "waiting for other ranks to join");
    assert_fails(join(gpu(0), 2, 2, &comm), HR_ERROR_INVALID, "no rank 2 among 2");
}

static gate *stays_away;

static void wait_in_vain(rank *self) {
    hr_span x = hr_whole(self->x);
    if (self->number == 1) {
        gate_pass(stays_away);
        return;
    }
    for (int attempt = 0; attempt < 2; attempt++) { // it stays broken
        assert_ok(hr_all_reduce(self->comm, NULL, x, x, HR_FLOAT32, HR_REDUCE_SUM));
        assert_ok(hr_comm_wait(self->comm, NULL));
        assert_fails(hr_stream_synchronize(self->stream, PATIENCE), HR_ERROR_EXECUTION,
                     "all_reduce", "rank 0 timed out");
        hr_stream *communication;
        assert_ok(hr_communication_stream(hr_comm_device(self->comm), &communication));
        assert_ok(hr_stream_clear_error(communication));
        assert_ok(hr_stream_clear_error(self->stream));
    }
    gate_open(stays_away);
}

TEST(a_rank_that_never_arrives_fails_the_stream) {
    bool is_double = strstr(hr_device_get_properties(gpu(1))->name, "test double");
    first_timeout = (is_double ? 2 : 15) * SECOND; // it also bounds joining
    stays_away = new_gate();
    on_ranks(wait_in_vain);
}

// ---- Ranks that disagree ----

// A rank that is slow to notice may first hear that the other has given up.
static _Atomic int ranks_that_named_it;

static hr_status outcome(rank *self, const char *cause) {
    hr_status status = hr_stream_synchronize(self->stream, PATIENCE);
    ranks_that_named_it += status != HR_OK && strstr(hr_error_message(), cause);
    assert_ok(hr_stream_clear_error(self->stream));
    return status;
}

static void reduce_other_sizes(rank *self) {
    hr_span x = hr_slice(self->x, 0, BYTES >> self->number);
    assert_ok(hr_all_reduce(self->comm, self->stream, x, x, HR_FLOAT32, HR_REDUCE_SUM));
    assert_int_equal(outcome(self, "disagree on the size"), HR_ERROR_EXECUTION);
}

static void reduce_other_types(rank *self) {
    hr_span x = hr_whole(self->x);
    assert_ok(hr_all_reduce(self->comm, self->stream, x, x, HR_FLOAT32, HR_REDUCE_SUM));
    assert_ok(hr_stream_synchronize(self->stream, PATIENCE));
    hr_dtype dtype = self->number ? HR_INT32 : HR_FLOAT32;
    assert_ok(hr_all_reduce(self->comm, self->stream, x, x, dtype, HR_REDUCE_SUM));
    assert_int_equal(outcome(self, "disagree on the kind, dtype"), HR_ERROR_EXECUTION);
}

static void broadcast_other_shapes(rank *self) {
    hr_arg x = hr_arg_buffer(self->x);
    hr_collective copy = {sizeof copy, HR_BROADCAST, .targets = &x, .target_count = 1};
    copy.shape_hash = (uint32_t)self->number; // so rank 0 has none
    assert_ok(hr_comm_launch(self->comm, self->stream, &copy));
    assert_ok(hr_stream_synchronize(self->stream, PATIENCE));
    copy.shape_hash++;
    assert_ok(hr_comm_launch(self->comm, self->stream, &copy));
    assert_int_equal(outcome(self, "disagree on the shape"), HR_ERROR_EXECUTION);
}

static bool is_captured;

static void broadcast_other_shapes_in_a_graph(rank *self) {
    hr_arg x = hr_arg_buffer(self->x);
    hr_collective copy = {sizeof copy, HR_BROADCAST, .targets = &x, .target_count = 1};
    copy.shape_hash = (uint32_t)self->number + 1;
    hr_graph *graph;
    assert_ok(hr_graph_create(hr_stream_device(self->stream), NULL, &graph));
    if (is_captured) {
        assert_ok(hr_capture_begin(self->stream, graph));
        assert_ok(hr_comm_launch(self->comm, self->stream, &copy));
        assert_ok(hr_capture_end(self->stream));
    } else {
        assert_ok(hr_graph_add_collective(graph, self->comm, &copy));
    }
    assert_ok(hr_graph_launch(graph, self->stream));
    assert_int_equal(outcome(self, "disagree on the shape"), HR_ERROR_EXECUTION);
    hr_graph_release(graph);
}

static void send_another_size(rank *self) {
    hr_span x = hr_slice(self->x, 0, BYTES >> self->number);
    assert_ok(self->number ? hr_send(self->comm, self->stream, x, 0)
                           : hr_receive(self->comm, self->stream, x, 1));
    hr_status status = outcome(self, "rank 0 has 4000 bytes, and rank 1 has 2000");
    if (self->number == 0) assert_int_equal(status, HR_ERROR_EXECUTION);
}

static void disagree(void (*body)(rank *)) {
    gpu(1);
    on_ranks(body);
    assert_true(ranks_that_named_it > 0);
}

TEST(ranks_that_disagree_on_a_size_fail) { disagree(reduce_other_sizes); }
TEST(ranks_that_disagree_on_a_dtype_fail) { disagree(reduce_other_types); }
TEST(ranks_that_disagree_on_a_shape_fail) { disagree(broadcast_other_shapes); }
TEST(a_message_of_another_size_fails_its_receiver) { disagree(send_another_size); }
TEST(graphs_that_disagree_on_a_shape_fail) { disagree(broadcast_other_shapes_in_a_graph); }

TEST(captures_that_disagree_on_a_shape_fail) {
    is_captured = true;
    disagree(broadcast_other_shapes_in_a_graph);
}

// ---- A rank whose earlier work fails ----

static bool is_message;

// The failure comes only once the collective has been queued.
static void follow_a_failure(rank *self) {
    hr_span x = hr_whole(self->x);
    assert_ok(hr_all_reduce(self->comm, self->stream, x, x, HR_FLOAT32, HR_REDUCE_SUM));
    assert_ok(hr_stream_synchronize(self->stream, PATIENCE));
    gate *held = hold(self->stream);
    if (self->number == 1) poison(self->stream, "bad batch");
    assert_ok(!is_message ? hr_all_reduce(self->comm, self->stream, x, x, HR_FLOAT32, HR_REDUCE_SUM)
              : self->number ? hr_send(self->comm, self->stream, x, 0)
                             : hr_receive(self->comm, self->stream, x, 1));
    gate_open(held);
    assert_int_equal(outcome(self, "rank 1 skipped a collective"), HR_ERROR_EXECUTION);
    assert_ok(hr_broadcast(self->comm, self->stream, x, 0));
    assert_fails(hr_stream_synchronize(self->stream, PATIENCE), HR_ERROR_EXECUTION,
                 self->number ? "rank 1 skipped its" : "broadcast");
    assert_ok(hr_stream_clear_error(self->stream));
}

TEST(a_collective_on_a_poisoned_stream_fails_on_every_rank) {
    gpu(1);
    on_ranks(follow_a_failure);
}

TEST(a_send_on_a_poisoned_stream_fails_its_receiver) {
    is_message = true;
    disagree(follow_a_failure);
}

static void follow_good_work(rank *self) {
    hr_span x = hr_whole(self->x);
    poison(self->stream, "an old failure");
    assert_ok(hr_stream_clear_error(self->stream));
    assert_ok(hr_stream_launch_host(self->stream, idle_call, NULL, NULL));
    upload(self);
    assert_ok(hr_all_reduce(self->comm, self->stream, x, x, HR_FLOAT32, HR_REDUCE_SUM));
    expect_multiples(self, self->x, 0, sum_factor(self));
}

TEST(work_that_might_have_failed_or_was_cleared_breaks_nothing) { on_ranks(follow_good_work); }

static bool interrupt(void) { return true; }

TEST(the_wait_for_a_rank_to_join_can_be_interrupted) {
    hr_comm *comm;
    assert_ok(hr_comm_make_id(hr_stream_device(stream_on(gpu(0))), &id));
    hr_set_interrupt_check(interrupt);
    assert_fails(join(gpu(0), 0, 2, &comm), HR_ERROR_INTERRUPTED, "other ranks to join");
    hr_set_interrupt_check(NULL);
}

// Collectives on two ranks. Each case starts itself again under mpirun.
#include "support.h"

#include <limits.h>
#include <mpi.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

enum { FLOATS = 64, BYTES = FLOATS * sizeof(float) };

// False in the process that started the ranks, once they have passed.
static bool is_a_rank(const char *name) {
    if (getenv("OMPI_COMM_WORLD_RANK")) return true;
    // Open MPI leaks, has no frame pointers, and orders its threads in ways that TSan cannot see.
    setenv("LSAN_OPTIONS",
           "suppressions=" PROJECT_FOLDER "/tests/comm/leaks.supp:print_suppressions=0"
           ":fast_unwind_on_malloc=0",
           1);
    setenv("TSAN_OPTIONS", "halt_on_error=1:detect_deadlocks=0:ignore_noninstrumented_modules=1",
           1);
    char self[PATH_MAX] = "";
    assert_true(readlink("/proc/self/exe", self, sizeof self - 1) > 0);
    char *command[] = {(PROJECT_FOLDER "/tools/mpirun.sh"), "2", self, (char *)name, NULL};
    pid_t launcher;
    int status;
    assert_int_equal(posix_spawn(&launcher, command[0], NULL, NULL, command, environ), 0);
    assert_int_equal(waitpid(launcher, &status, 0), launcher);
    assert_int_equal(status, 0);
    return false;
}

static hr_buffer upload(float value, size_t count) {
    hr_buffer buffer;
    float values[2 * FLOATS];
    for (size_t i = 0; i < count; i++) values[i] = value;
    assert_ok(hr_buffer_allocate(NULL, count * sizeof value, &buffer));
    assert_ok(hr_copy_from_host(NULL, hr_whole(buffer), values, count * sizeof value));
    return buffer;
}

static void expect(hr_comm *comm, hr_buffer buffer, size_t index, float value) {
    float found;
    assert_ok(hr_comm_wait(comm, NULL));
    hr_span one = hr_slice(buffer, index * sizeof found, sizeof found);
    assert_ok(hr_copy_to_host(NULL, &found, one, sizeof found, PATIENCE));
    assert_true(found == value);
}

static void run_each_kind(hr_comm *comm) {
    int rank = hr_comm_rank(comm);
    hr_buffer x = upload((float)rank + 1, FLOATS), y = upload(0, (size_t)2 * FLOATS);
    assert_ok(hr_all_gather(comm, NULL, hr_whole(y), hr_whole(x)));
    assert_ok(hr_all_reduce(comm, NULL, hr_whole(x), hr_whole(x), HR_FLOAT32, HR_REDUCE_MEAN));
    expect(comm, x, FLOATS - 1, 1.5f);
    assert_ok(hr_reduce_scatter(comm, NULL, hr_whole(x), hr_whole(y), HR_BFLOAT16, HR_REDUCE_SUM));
    expect(comm, x, FLOATS - 1, rank ? 4 : 2);
    assert_ok(rank ? hr_receive(comm, NULL, hr_slice(y, BYTES, BYTES), 0)
                   : hr_send(comm, NULL, hr_whole(x), 1));
    assert_ok(hr_broadcast(comm, NULL, hr_whole(x), 1));
    expect(comm, y, FLOATS, 2);
    expect(comm, x, 0, 4);

    hr_graph *graph;
    assert_ok(hr_graph_create(NULL, NULL, &graph));
    assert_ok(hr_capture_begin(NULL, graph));
    assert_ok(hr_all_reduce(comm, NULL, hr_whole(x), hr_whole(x), HR_FLOAT32, HR_REDUCE_SUM));
    assert_ok(hr_comm_wait(comm, NULL));
    assert_ok(hr_capture_end(NULL));
    for (int run = 0; run < 2; run++) assert_ok(hr_graph_launch(graph, NULL));
    hr_graph_release(graph);
    expect(comm, x, 0, 16);
    assert_ok(hr_buffer_release(x));
    assert_ok(hr_buffer_release(y));
}

static void refuse_bad_descriptions(hr_comm *comm) {
    hr_arg x = hr_arg_buffer(new_buffer(BYTES));
    const hr_collective good = {sizeof good, HR_BROADCAST, .targets = &x, .target_count = 1};
    hr_collective bad[] = {good, good, good, good, good};
    const char *causes[] = {"no kind", "no dtype", "takes no reduction", "takes no `to`", "target"};
    bad[0].kind = 7, bad[1].dtype = 10, bad[2].reduction = HR_REDUCE_MAX, bad[3].to = 1;
    bad[4].targets = NULL;
    for (size_t i = 0; i < COUNT(bad); i++) {
        assert_fails(hr_comm_launch(comm, NULL, &bad[i]), HR_ERROR_INVALID, causes[i]);
    }
}

typedef struct sighting {
    hr_stream *stream;
    hr_access accesses[2];
} sighting;

static void note_all_reduce(void *user, const hr_observation *seen) {
    if (seen->kind != HR_OBSERVED_COMMAND || strcmp(seen->name, "all_reduce") != 0) return;
    assert_int_equal(seen->access_count, 2);
    *(sighting *)user = (sighting){seen->point.stream, {seen->accesses[0], seen->accesses[1]}};
}

static void observe_a_node(hr_comm *comm) {
    hr_buffer x = new_buffer(BYTES), y = new_buffer(BYTES);
    hr_arg source = hr_arg_buffer(x), target = hr_arg_buffer(y);
    hr_collective sum = {sizeof sum, HR_ALL_REDUCE, .targets = &target, &source, 1, 1};
    hr_graph *graph = new_graph();
    assert_ok(hr_graph_add_collective(graph, comm, &sum));
    sighting seen = {0};
    assert_ok(hr_observer_add(note_all_reduce, &seen));
    assert_ok(hr_graph_launch(graph, NULL));
    hr_observer_remove(note_all_reduce, &seen);
    hr_stream *communication;
    assert_ok(hr_communication_stream(NULL, &communication));
    assert_ptr_equal(seen.stream, communication);
    assert_true(seen.accesses[0].buffer.id == y.id && seen.accesses[0].mode == HR_ACCESS_WRITE);
    assert_true(seen.accesses[1].buffer.id == x.id && seen.accesses[1].mode == HR_ACCESS_READ);
}

TEST(with_an_mpi_of_our_own) {
    if (!is_a_rank(__func__)) return;
    const char *names[] = {"sim", "cpu"};
    hr_comm *comm = NULL;
    for (size_t i = 0; i < COUNT(names); i++) {
        hr_set_device(device_named(names[i]));
        hr_comm_release(comm);
        assert_ok(hr_comm_create(NULL, NULL, &comm));
        hr_comm_retain(comm);
        hr_comm_release(comm); // which leaves it whole
        run_each_kind(comm);
    }
    refuse_bad_descriptions(comm);
    observe_a_node(comm);
    hr_comm_release(comm);
}

static void *broadcast_elsewhere(void *comm) {
    assert_fails(hr_broadcast(comm, NULL, hr_whole(new_buffer(BYTES)), 0), HR_ERROR_STATE,
                 "MPI_THREAD_MULTIPLE");
    return NULL;
}

TEST(with_the_programs_plain_mpi_init) {
    if (!is_a_rank(__func__)) return;
    // Naming it must still find this program's own copy of MPI_COMM_WORLD.
    assert_ok(hr_setting_set("mpi_library", "libmpi.so.40"));
    MPI_Init(NULL, NULL);
    int rank;
    MPI_Comm reversed;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &reversed);
    hr_comm *comm;
    assert_ok(
        hr_comm_create(NULL, &(hr_comm_desc){sizeof(hr_comm_desc), .mpi_comm = &reversed}, &comm));
    assert_int_equal(hr_comm_rank(comm), 1 - rank);
    join_thread(start_thread(broadcast_elsewhere, comm));
    run_each_kind(comm);
    hr_comm_release(comm);
    assert_ok(hr_comm_create(NULL, NULL, &comm));
    assert_int_equal(hr_comm_rank(comm), rank);
    hr_comm_release(comm);
    MPI_Finalize();
    assert_fails(hr_comm_create(NULL, NULL, &comm), HR_ERROR_STATE, "finalised");
}

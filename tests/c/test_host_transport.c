// Communicators on a transport of the user's. Here that is a double, whose other rank gives the
// same data as this one.
#include "support.h"

#include <headrace/backend.h>

typedef struct mirror {
    int runs, closes;
    int fails_at; // the run that fails, counting from 1
    bool says_why;
    char cause[128];
} mirror;

static hr_status run(void *user, const hr_collective_command *c) {
    mirror *self = user;
    if (++self->runs == self->fails_at)
        return self->says_why ? hr_fail(HR_ERROR_TIMEOUT, "the cable is cut") : HR_ERROR_SYSTEM;
    void *target = (void *)(uintptr_t)c->target;
    memmove(target, (void *)(uintptr_t)c->source, c->target_size);
    if (c->reduction != HR_REDUCE_SUM) return HR_OK;
    if (c->dtype != HR_FLOAT32) return hr_fail(HR_ERROR_INVALID, "it was given another dtype");
    for (size_t i = 0; i < c->target_size / sizeof(float); i++) ((float *)target)[i] *= 2;
    return HR_OK;
}

static void abandon(void *user, const char *cause) {
    snprintf(((mirror *)user)->cause, sizeof((mirror *)user)->cause, "%s", cause);
}

static void close_mirror(void *user) { ((mirror *)user)->closes++; }

static hr_status create(mirror *self, hr_comm_desc desc, hr_comm **out_comm) {
    hr_host_transport transport = {sizeof transport, self, run, abandon, close_mirror};
    desc.struct_size = sizeof desc;
    desc.host_transport = &transport;
    return hr_comm_create(NULL, &desc, out_comm);
}

TEST(it_is_given_pieces_in_plain_types_until_it_fails) {
    static mirror self = {.says_why = true};
    hr_comm *comm;
    assert_ok(create(&self, (hr_comm_desc){.rank = 1, .size = 2}, &comm));
    assert_int_equal(hr_comm_transport(comm), HR_TRANSPORT_HOST);
    assert_int_equal(hr_comm_rank(comm), 1);

    hr_stream *stream = new_stream();
    hr_span x = hr_whole(new_buffer(MIB));
    uint16_t last = 0;
    int runs_before = self.runs;
    assert_ok(hr_fill(stream, x, 0x3c));
    assert_ok(hr_all_reduce(comm, stream, x, x, HR_FLOAT16, HR_REDUCE_SUM));
    assert_ok(hr_copy_to_host(stream, &last, hr_slice(x.buffer, MIB - 2, 2), 2, PATIENCE));
    assert_int_equal(last, 0x403c);
    assert_int_equal(self.runs - runs_before, 3); // the check, and 2 MiB of wider floats

    self.fails_at = self.runs + 1;
    assert_ok(hr_all_reduce(comm, stream, x, x, HR_FLOAT32, HR_REDUCE_MEAN));
    assert_fails(hr_stream_synchronize(stream, PATIENCE), HR_ERROR_EXECUTION, "the cable is cut");
    assert_string_equal(self.cause, "the cable is cut");
    assert_int_equal(self.closes, 0);
    hr_comm_release(comm);
    assert_int_equal(self.closes, 1);
    assert_ok(hr_stream_clear_error(stream));
}

TEST(it_is_closed_once_if_the_communicator_cannot_be_made) {
    static const hr_comm_id id;
    const struct {
        hr_comm_desc desc;
        hr_status status;
        const char *cause;
    } cases[] = {
        {{.rank = 2, .size = 2}, HR_ERROR_INVALID, "no rank 2 among 2"},
        {{.size = 2, .flags = 8}, HR_ERROR_INVALID, "unknown flags"},
        {{.transport = HR_TRANSPORT_MPI, .size = 2}, HR_ERROR_INVALID, "the place of MPI"},
        {{.id = &id, .size = 2}, HR_ERROR_INVALID, "an id is for"},
        {{.size = 2}, HR_ERROR_SYSTEM, "the transport failed"},
    };
    hr_comm *comm;
    for (size_t i = 0; i < COUNT(cases); i++) {
        mirror self = {.fails_at = 1};
        assert_fails(create(&self, cases[i].desc, &comm), cases[i].status, cases[i].cause);
        assert_int_equal(self.closes, 1);
    }
    hr_comm_desc desc = {.struct_size = sizeof desc, .transport = HR_TRANSPORT_HOST};
    assert_fails(hr_comm_create(NULL, &desc, &comm), HR_ERROR_INVALID, "needs a host_transport");
    desc.host_transport = &(hr_host_transport){.struct_size = sizeof(hr_host_transport)};
    assert_fails(hr_comm_create(NULL, &desc, &comm), HR_ERROR_INVALID, "run is NULL");
}

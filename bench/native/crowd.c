// More threads than CPUs, each allocating, launching and releasing on a stream of its own.
#include "work.h"

#include <pthread.h>
#include <stdlib.h>

enum { MOST_THREADS = 8, STEPS = 160000, STEPS_BETWEEN_WAITS = 1000 };

typedef struct member {
    pthread_t thread;
    hr_stream *stream;
    hr_kernel *kernel;
    int steps;
} member;

typedef struct crowd {
    int size;
    member members[MOST_THREADS];
} crowd;

static void *take_steps(void *argument) {
    const member *self = argument;
    for (int step = 1; step <= self->steps; step++) {
        hr_buffer buffer;
        check(hr_buffer_allocate(self->stream, (size_t)512 << step % 8, &buffer));
        check(hr_launch(self->stream, self->kernel, 1, HR_ARGS(hr_arg_buffer(buffer))));
        check(hr_buffer_release(buffer));
        if (step % STEPS_BETWEEN_WAITS == 0) check(hr_stream_synchronize(self->stream, HR_FOREVER));
    }
    return NULL;
}

static void run_crowd(void *state) {
    crowd *self = state;
    for (member *each = self->members; each < self->members + self->size; each++) {
        if (pthread_create(&each->thread, NULL, take_steps, each)) {
            check(hr_fail(HR_ERROR_SYSTEM, "cannot start a thread"));
        }
    }
    for (int i = 0; i < self->size; i++) pthread_join(self->members[i].thread, NULL);
}

static void destroy_crowd(void *state) {
    crowd *self = state;
    for (int i = 0; i < self->size; i++) {
        hr_stream_release(self->members[i].stream);
        hr_kernel_release(self->members[i].kernel);
    }
    free(self);
}

static contender gather(const char *name, part role, int size) {
    crowd *self = allocate(sizeof *self);
    self->size = size;
    for (int i = 0; i < size; i++) {
        self->members[i] = (member){.kernel = empty_kernel(), .steps = STEPS / size};
        check(hr_stream_create(NULL, 0, &self->members[i].stream));
    }
    return (contender){name, role, self, run_crowd, .destroy = destroy_crowd};
}

void race_crowd(race *self) {
    enter(self, gather("Headrace", HEADRACE, MOST_THREADS));
    enter(self, gather("Headrace, one thread", PEER, 1));
    self->units = STEPS;
}

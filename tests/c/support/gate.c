// Gates, with which tests fix the order of events instead of hoping for it.
#include "support.h"

struct gate {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    int arrivals; // lock
    bool is_open; // lock
};

// Never freed, so that a stream may still be leaving one after its case has returned.
static gate gates[2048];
static atomic_size_t gate_count;

static void open_at_end(void *self) { gate_open(self); }

gate *new_gate(void) {
    size_t index = gate_count++;
    if (index >= COUNT(gates)) fail_because("a case may have only %zu gates", COUNT(gates));
    gate *self = &gates[index];
    pthread_mutex_init(&self->lock, NULL);
    pthread_cond_init(&self->changed, NULL);
    defer(open_at_end, self);
    return self;
}

void gate_pass(gate *self) {
    pthread_mutex_lock(&self->lock);
    self->arrivals++;
    pthread_cond_broadcast(&self->changed);
    while (!self->is_open) pthread_cond_wait(&self->changed, &self->lock);
    pthread_mutex_unlock(&self->lock);
}

void gate_open(gate *self) {
    pthread_mutex_lock(&self->lock);
    self->is_open = true;
    pthread_cond_broadcast(&self->changed);
    pthread_mutex_unlock(&self->lock);
}

void gate_await(gate *self, int count) {
    pthread_mutex_lock(&self->lock);
    while (self->arrivals < count) pthread_cond_wait(&self->changed, &self->lock);
    pthread_mutex_unlock(&self->lock);
}

hr_status pass_gate(void *self) {
    gate_pass(self);
    return HR_OK;
}

void pass_gate_callback(void *self) { gate_pass(self); }

gate *hold(hr_stream *stream) {
    gate *self = new_gate();
    assert_ok(hr_stream_launch_host(stream, pass_gate, self, NULL));
    return self;
}

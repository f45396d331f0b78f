// Wrapped memory that is kept from its owner for a while.
#include "check/state.h"

#define MOST_BYTES (256 * HR_MIB)
enum { MOST_GUESTS = 256 };

typedef struct guest {
    hr_link link;
    hr_buffer buffer;
    hr_stretch bytes;
    hr_release_function release;
    void *user;
    bool is_scarce; // to keep it could make a pool reach its limit, and a right program fail
} guest;

// All under hr_check_lock. Their work has ended, and the oldest is first.
static hr_link guests = {&guests, &guests};
static size_t guest_count;
static uint64_t guest_bytes;

static void arrive(void *argument) {
    guest *self = argument;
    hr_mutex_lock(&hr_check_lock);
    hr_list_insert_before(&guests, &self->link);
    guest_count++;
    guest_bytes += self->bytes.end - self->bytes.start;
    hr_mutex_unlock(&hr_check_lock);
    hr_quarantine_drain();
}

hr_status hr_quarantine_admit(hr_buffer buffer, hr_buffer_record *record) {
    hr_stretch bytes = hr_stretch_of_record(record);
    if (!record->release || !hr_rule_is_pending(buffer, bytes)) return HR_OK;
    guest *self = malloc(sizeof *self);
    if (!self) return HR_ERROR_OUT_OF_MEMORY;
    const hr_life *parent = hr_life_find(buffer)->parent;
    *self = (guest){{0}, buffer, bytes, record->release, record->user, parent && parent->is_scarce};
    record->release = arrive;
    record->user = self;
    return HR_OK;
}

void hr_quarantine_drain(void) {
    if (hr_this_thread.inside.stream) return; // as in hr_device_tidy
    hr_link leaving;
    hr_list_init(&leaving);
    hr_mutex_lock(&hr_check_lock);
    HR_LIST_EACH (guest, each, &guests, link) {
        bool has_room = !each->is_scarce && guest_count <= MOST_GUESTS && guest_bytes <= MOST_BYTES;
        if (has_room && hr_rule_is_pending(each->buffer, each->bytes)) continue;
        hr_rule_forget(each->buffer, each->bytes);
        hr_list_remove(&each->link);
        hr_list_insert_before(&leaving, &each->link);
        guest_count--;
        guest_bytes -= each->bytes.end - each->bytes.start;
    }
    hr_mutex_unlock(&hr_check_lock);
    HR_LIST_EACH (guest, each, &leaving, link) {
        each->release(each->user);
        free(each);
    }
}

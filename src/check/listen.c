// From what the runtime and its users tell the checker, to the rules.
#include "check/state.h"
#include "device/checker.h"
#include "device/recorder.h"

// ---- The runtime ----

static hr_status check(hr_deed deed) {
    hr_check_count_operation();
    // What a host function queues follows all that the function itself does.
    hr_point inside = hr_this_thread.inside;
    if (inside.stream && inside.stream != deed.point.stream)
        HR_TRY(hr_order_add(deed.point, inside));
    return hr_rule_access(&deed);
}

static hr_status apply(const hr_observation *seen) {
    const hr_access *access = seen->accesses;
    switch (seen->kind) {
    case HR_OBSERVED_COMMAND:
        return check((hr_deed){seen->name, seen->point, access, seen->access_count,
                               .is_exact = seen->name == hr_copy_name});
    case HR_OBSERVED_ALLOCATE: {
        bool is_hosts = seen->flags & HR_BUFFER_HOST_ORDERED || seen->pool->space->is_pinned;
        return hr_rule_allocate(access->buffer, is_hosts ? NULL : seen->point.stream);
    }
    case HR_OBSERVED_RELEASE:
        return hr_rule_release(access->buffer);
    default:
        return hr_rule_lose((hr_stretch){hr_domain_of_space(seen->pool->space), access->address,
                                         access->address + access->size});
    }
}

static void observe(void *unused, const hr_observation *seen) {
    (void)unused;
    HR_CHECKING(apply(seen));
}

static void stream_waits(hr_point point, hr_point awaited) {
    HR_CHECKING(hr_order_add(point, awaited));
}

static void host_waits(hr_point awaited) { stream_waits((hr_point){0}, awaited); }

// For an access whose place in the order is not known.
static void note_if_written(const hr_access *access, size_t domain) {
    if (!(access->mode & HR_ACCESS_WRITE)) return;
    HR_CHECKING(
        hr_rule_expose((hr_stretch){domain, access->address, access->address + access->size}));
}

static void check_on_host(const char *name, hr_access access) {
    if (hr_this_thread.inside.stream) {
        note_if_written(&access, 0);
    } else {
        HR_CHECKING(check((hr_deed){name, {0}, &access, 1, .is_exact = true}));
    }
}

static void host_copies(const void *pointer, size_t size, unsigned mode) {
    check_on_host(hr_copy_name, (hr_access){{0}, hr_address_of(pointer), size, mode});
}

static void wraps(hr_buffer buffer) { HR_CHECKING(hr_rule_wrap(buffer)); }

static void follows(hr_point point, hr_buffer buffer, hr_uses *uses) {
    HR_CHECKING(hr_rule_follow(point, buffer, uses));
}

static void restores(hr_buffer buffer, bool has_contents) {
    HR_CHECKING(hr_rule_restore(buffer, has_contents));
}

static void exposes(hr_buffer buffer) {
    if (hr_this_thread.is_observing) return;
    HR_CHECKING(hr_rule_expose_buffer(buffer));
}

static void refuses(hr_buffer buffer) { HR_CHECKING(hr_rule_refuse(buffer)); }

static hr_status release(hr_buffer buffer, hr_buffer_record *record) {
    if (record->pool) return hr_rule_cover(buffer, &record->uses);
    HR_TRY(hr_rule_release(buffer));
    return hr_quarantine_admit(buffer, record);
}

static void releases(hr_buffer buffer, hr_buffer_record *record) {
    HR_CHECKING(release(buffer, record));
}

// In this order, so that no access is seen without the waits that come after it.
hr_status hr_check_listen(void) {
    static const hr_checker checker = {
        .stream_waits = stream_waits,
        .host_waits = host_waits,
        .concludes = hr_quarantine_drain,
        .host_copies = host_copies,
        .wraps = wraps,
        .exposes = exposes,
        .refuses = refuses,
        .restores = restores,
        .follows = follows,
        .releases = releases,
    };
    hr_the_checker = &checker;
    hr_status status = hr_observer_add_for(
        HR_OBSERVED_BIT(HR_OBSERVED_COMMAND) | HR_OBSERVED_BIT(HR_OBSERVED_ALLOCATE) |
            HR_OBSERVED_BIT(HR_OBSERVED_RELEASE) | HR_OBSERVED_BIT(HR_OBSERVED_SHRINK),
        observe, NULL);
    if (status == HR_OK) {
        hr_site_want(HR_SITE_INNERMOST);
    } else {
        hr_the_checker = NULL;
    }
    return status;
}

void hr_check_stop_listening(void) {
    hr_observer_remove(observe, NULL);
    hr_the_checker = NULL;
    hr_site_unwant(HR_SITE_INNERMOST);
}

// ---- Users ----

static hr_status validate(const hr_access *access) {
    if (access->mode == 0 || access->mode & ~(unsigned)(HR_ACCESS_READ | HR_ACCESS_WRITE)) {
        return HR_ERROR(HR_ERROR_INVALID, "the mode %#x is not a read, a write or both",
                        access->mode);
    }
    if ((access->address || !access->size) && access->size <= UINT64_MAX - access->address) {
        return HR_OK;
    }
    return HR_ERROR(HR_ERROR_INVALID, "no memory holds %" PRIu64 " bytes at address %#" PRIx64,
                    access->size, access->address);
}

hr_status hr_check_host_access(const void *pointer, size_t size, unsigned mode) {
    hr_access access = {.address = hr_address_of(pointer), .size = size, .mode = mode};
    HR_TRY(validate(&access));
    if (hr_is_checked()) check_on_host("access", access);
    return HR_OK;
}

static hr_status check_on_stream(hr_deed deed) {
    const hr_access *access = deed.accesses;
    hr_stretch bytes = {deed.domain, access->address, access->address + access->size};
    // Pinned memory is among the host's addresses.
    if (!hr_cell_first(bytes) && hr_cell_first((hr_stretch){0, bytes.start, bytes.end})) {
        deed.domain = 0;
    }
    return check(deed);
}

hr_status hr_check_stream_access(hr_stream *stream, const char *name, hr_address address,
                                 size_t size, unsigned mode) {
    HR_REQUIRE(name);
    hr_access access = {.address = address, .size = size, .mode = mode};
    HR_TRY(validate(&access));
    if (!hr_is_checked()) return HR_OK;
    HR_TRY(hr_stream_resolve(&stream, NULL));
    size_t domain = hr_domain_of_device(stream->device);
    if (hr_stream_is_recorded(stream)) {
        note_if_written(&access, domain);
        return HR_OK;
    }
    HR_TRY(hr_stream_take_number(stream));
    hr_mutex_lock(&stream->submit_lock); // so that no later command is seen first
    HR_CHECKING(
        check_on_stream((hr_deed){name, hr_stream_latest(stream), &access, 1, domain, false}));
    hr_mutex_unlock(&stream->submit_lock);
    return HR_OK;
}

// Waiting for a device and releasing it, and the services that the core offers to its back end.
#include "base/settings.h"
#include "device/lookup.h"
#include "device/registry.h"
#include "host/callback_thread.h"
#include "host/helpers.h"
#include "host/module.h"
#include "host/module_cache.h"
#include "observe/checker.h"
#include "stream/collect.h"
#include "stream/conflicts.h"
#include "stream/failure.h"
#include "stream/handle.h"
#include "stream/internal.h"
#include "stream/progress.h"
#include "stream/retire.h"

#include <headrace/exchange.h>

static bool awaits_caller(const char *type) {
    if (hr_callback_thread_serves(type)) return true;
    hr_platform *platform = hr_this_thread.host_function.stream ? hr_registry_find(type) : NULL;
    for (int i = 0; platform && platform->is_enumerated && i < platform->device_count; i++) {
        if (hr_device_awaits_caller(&platform->devices[i])) return true;
    }
    return false;
}

static const hr_core services = {
    .struct_size = sizeof(hr_core),
    .version_major = HR_BACKEND_VERSION_MAJOR,
    .fail = hr_fail,
    .error_message = hr_error_message,
    .parse_size = hr_parse_size,
    .stream_fail = hr_stream_fail,
    .stream_has_failed = hr_stream_has_failed,
    .kernel_header = hr_kernel_header,
    .host_module_load = hr_host_module_load,
    .host_module_unload = hr_host_module_unload,
    .host_module_find = hr_host_module_find,
    .stream_may_fail = hr_stream_may_fail,
    .awaits_caller = awaits_caller,
    .helpers = &hr_helpers,
};

__attribute__((constructor)) static void offer_services(void) { hr_core_services = &services; }

// ---- Waiting ----

static hr_status wait_for_streams(hr_device *device, uint64_t timeout, hr_points *out_tails) {
    HR_TRY(hr_streams_get_tails(device, out_tails));
    HR_TRY(hr_points_wait(out_tails, timeout));
    if (!hr_is_checked()) return HR_OK;
    for (size_t i = 0; i < out_tails->count; i++) {
        HR_TELL_CHECKER(HR_CHECKED_WAIT, .awaited = out_tails->items[i]);
    }
    // Whether a released stream is still among the tails depends on timing.
    hr_mutex_lock(&device->lock);
    HR_LIST_EACH (hr_stream, stream, &device->spare_streams, link) {
        HR_TELL_CHECKER(HR_CHECKED_WAIT, .awaited = hr_stream_latest(stream));
    }
    hr_mutex_unlock(&device->lock);
    return HR_OK;
}

hr_status hr_device_synchronize(hr_device *device, uint64_t timeout) {
    HR_TRY(hr_device_resolve(&device));
    hr_points tails = {0};
    hr_status status = wait_for_streams(device, timeout, &tails);
    if (status == HR_OK) {
        for (size_t i = 0; i < tails.count; i++) hr_point_notify(tails.items[i]);
        hr_device_after_wait(device);
    }
    for (size_t i = 0; i < tails.count && status == HR_OK; i++) {
        status = hr_failure_report(tails.items[i]);
    }
    free(tails.items);

    // Collecting may just have moved the failure that is being reported here.
    if (status == HR_ERROR_EXECUTION) (void)hr_failure_take_unseen(device, false);
    return status == HR_OK ? hr_failure_take_unseen(device, true) : status;
}

hr_status hr_device_defer_release(hr_device *device, hr_release_function release, void *user) {
    HR_REQUIRE(release);
    HR_TRY(hr_device_resolve(&device));
    hr_retire(device, release, user);
    return HR_OK;
}

uint64_t hr_device_supplied_waits(const hr_device *device) { return device->supplied_waits; }

// ---- Releasing ----

static hr_status drain(hr_device *device) {
    hr_device_finish_releases(device);
    hr_device_collect(device); // so that all that is retired has its points
    hr_points tails = {0};
    hr_status status = wait_for_streams(device, HR_FOREVER, &tails);
    free(tails.items);
    if (status == HR_OK) status = hr_retired_wait(device);
    if (status == HR_OK) hr_device_after_wait(device);
    return status;
}

static hr_status empty(hr_device *device) {
    HR_TRY(hr_device_check_process(device));
    HR_TRY(drain(device));
    for (int kind = 0; kind < HR_STATE_COUNT; kind++) {
        hr_layer_state *state = hr_device_peek_state(device, kind);
        if (state && state->check_unused) HR_TRY(state->check_unused(state));
    }
    for (int kind = 0; kind < HR_STATE_COUNT; kind++) {
        hr_layer_state *state = hr_device_peek_state(device, kind);
        if (state) HR_TRY(state->release_resources(state));
    }
    HR_TRY(drain(device));
    HR_TRY(hr_streams_close_queues(device));
    (void)hr_failure_take_unseen(device, false);

    hr_mutex_lock(&device->lifecycle_lock);
    bool is_unused = device->holds == 0;
    if (is_unused && hr_device_is_started(device)) {
        atomic_store(&device->is_started, false); // first, so that no child inherits half of it
        device->backend->device_close(device->handle);
    }
    hr_mutex_unlock(&device->lifecycle_lock);
    return is_unused ? HR_OK : HR_ERROR(HR_ERROR_STATE, "another thread is using it");
}

hr_status hr_device_release(hr_device *device) {
    HR_TRY(hr_device_resolve(&device));
    return hr_explain(empty(device), "cannot release %s", device->name);
}

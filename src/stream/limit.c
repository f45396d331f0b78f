// What limits were asked for, what they come to, and how they reach a queue.
#include "stream/limit.h"

#include "device/lookup.h"
#include "stream/handle.h"
#include "stream/internal.h"

static void set_prepared(hr_stream *stream, bool is_prepared) {
    hr_hooks_set(&stream->head.hooks, HR_HOOK_UNPREPARED, !is_prepared);
}

static hr_compute_limit or_else(hr_compute_limit limit, hr_compute_limit fallback) {
    return (hr_compute_limit){limit.matrix ? limit.matrix : fallback.matrix,
                              limit.vector ? limit.vector : fallback.vector};
}

static hr_compute_limit all_of(const hr_device *device) {
    int32_t units = device->properties.compute_units;
    return or_else((hr_compute_limit){device->properties.matrix_units, 0},
                   (hr_compute_limit){units, units});
}

static hr_limit_command resolve(const hr_device *device, hr_compute_limit device_limit,
                                hr_own_limit own) {
    hr_compute_limit limit = or_else(own.asked, or_else(device_limit, all_of(device)));
    bool fits_share = limit.matrix <= own.share_size && limit.vector <= own.share_size;
    return (hr_limit_command){limit.matrix, limit.vector,
                              fits_share ? own.share_first : HR_ANY_UNITS};
}

// The caller holds the device's lock. `stream` is NULL for the device's own limit.
static hr_limit_command wanted_by(const hr_device *device, const hr_stream *stream) {
    return resolve(device, device->limit, stream ? stream->own_limit : (hr_own_limit){0});
}

static bool is_whole(const hr_device *device, hr_limit_command limit) {
    return limit.matrix == all_of(device).matrix && limit.vector == all_of(device).vector;
}

static hr_status grant(hr_device *device, hr_limit_command *limit) {
    if (is_whole(device, *limit)) return HR_OK;
    HR_TRY(hr_device_hold(device));
    const hr_backend *backend = device->backend;
    hr_status status = backend->limit_grant ? backend->limit_grant(device->handle, limit) : HR_OK;
    hr_device_drop(device);
    return hr_explain(status, "cannot limit the compute units of %s", device->name);
}

// ---- Reaching the queue ----

static hr_status send(hr_stream *stream, hr_limit_command limit) {
    hr_device *device = hr_device_of(stream);
    bool is_unlimited = is_whole(device, limit);
    if (is_unlimited ? !stream->queue_limit.matrix
                     : memcmp(&limit, &stream->queue_limit, sizeof limit) == 0)
        return HR_OK;
    hr_command command = {HR_COMMAND_LIMIT, hr_stream_next_number(stream), .as.limit = limit};
    HR_TRY(grant(device, &command.as.limit));
    HR_TRY(device->backend->queue_limit(stream->queue, &command));
    hr_stream_advance(stream);
    stream->queue_limit = is_unlimited ? (hr_limit_command){0} : limit;
    return HR_OK;
}

hr_status hr_stream_prepare(hr_stream *stream) {
    HR_TRY(hr_stream_open_queue(stream));
    hr_device *device = hr_device_of(stream);
    hr_mutex_lock(&device->lock);
    hr_limit_command limit = wanted_by(device, stream);
    set_prepared(stream, true); // under the lock, so that a later change undoes it
    hr_mutex_unlock(&device->lock);

    hr_status status = send(stream, limit);
    if (status != HR_OK) set_prepared(stream, false);
    if (status == HR_ERROR_QUEUE_FULL) return status;
    return hr_explain(status, "cannot apply the stream's compute limit");
}

// ---- Changing. The caller holds the device's lock. ----

static void set_own_limit(hr_stream *stream, hr_own_limit own) {
    if (memcmp(&own, &stream->own_limit, sizeof own) == 0) return;
    stream->own_limit = own;
    stream->has_own_limit = own.asked.matrix || own.asked.vector;
    set_prepared(stream, false);
}

static void set_device_limit(hr_device *device, hr_compute_limit limit) {
    device->limit = limit;
    HR_LIST_EACH (hr_stream, stream, &device->streams, link) set_prepared(stream, false);
}

// ---- Devices and streams. `stream` is NULL for the device's own limit. ----

static hr_status check_count(const hr_device *device, int32_t count, int32_t least) {
    HR_TRY(hr_device_require(device, HR_CAN_LIMIT_UNITS, "limit its compute units"));
    int32_t all = device->properties.compute_units;
    if (count >= least && count <= all) return HR_OK;
    return HR_ERROR(HR_ERROR_INVALID, "cannot give %" PRId32 " compute units: %s has %" PRId32,
                    count, device->name, all);
}

static hr_status set(hr_device *device, hr_stream *stream, hr_compute_limit limit) {
    HR_TRY(check_count(device, limit.matrix, 0));
    HR_TRY(check_count(device, limit.vector, 0));
    if (limit.matrix > all_of(device).matrix) {
        return HR_ERROR(HR_ERROR_INVALID, "cannot give %" PRId32 " matrix units: %s has %" PRId32,
                        limit.matrix, device->name, all_of(device).matrix);
    }

    // Asks the back end now, so that a refusal comes from here and not from some later launch.
    hr_mutex_lock(&device->lock);
    hr_own_limit own = stream ? stream->own_limit : (hr_own_limit){0};
    own.asked = or_else(limit, own.asked);
    hr_limit_command trial = resolve(device, device->limit, own);
    hr_mutex_unlock(&device->lock);
    HR_TRY(grant(device, &trial));

    hr_mutex_lock(&device->lock);
    if (stream) {
        own = stream->own_limit;
        own.asked = or_else(limit, own.asked);
        set_own_limit(stream, own);
    } else {
        set_device_limit(device, or_else(limit, device->limit));
    }
    hr_mutex_unlock(&device->lock);
    return HR_OK;
}

static hr_status get(hr_device *device, const hr_stream *stream, hr_compute_limit *out_limit) {
    hr_mutex_lock(&device->lock);
    hr_limit_command limit = wanted_by(device, stream);
    hr_mutex_unlock(&device->lock);
    HR_TRY(grant(device, &limit));
    *out_limit = (hr_compute_limit){limit.matrix, limit.vector};
    return HR_OK;
}

hr_status hr_device_set_compute_limit(hr_device *device, hr_compute_limit limit) {
    HR_TRY(hr_device_resolve(&device));
    return set(device, NULL, limit);
}

hr_status hr_stream_set_compute_limit(hr_stream *stream, hr_compute_limit limit) {
    HR_TRY(hr_stream_resolve(&stream, NULL));
    return set(hr_device_of(stream), stream, limit);
}

hr_status hr_device_get_compute_limit(hr_device *device, hr_compute_limit *out_limit) {
    HR_REQUIRE(out_limit);
    HR_TRY(hr_device_resolve(&device));
    return get(device, NULL, out_limit);
}

hr_status hr_stream_get_compute_limit(hr_stream *stream, hr_compute_limit *out_limit) {
    HR_REQUIRE(out_limit);
    HR_TRY(hr_stream_resolve(&stream, NULL));
    return get(hr_device_of(stream), stream, out_limit);
}

hr_status hr_stream_get_own_compute_limit(hr_stream *stream, hr_compute_limit *out_limit) {
    HR_REQUIRE(out_limit);
    HR_TRY(hr_stream_resolve(&stream, NULL));
    hr_mutex_lock(&hr_device_of(stream)->lock);
    *out_limit = stream->own_limit.asked;
    hr_mutex_unlock(&hr_device_of(stream)->lock);
    return HR_OK;
}

hr_status hr_device_reset_compute_limit(hr_device *device) {
    HR_TRY(hr_device_resolve(&device));
    hr_mutex_lock(&device->lock);
    set_device_limit(device, (hr_compute_limit){0});
    hr_mutex_unlock(&device->lock);
    return HR_OK;
}

hr_status hr_stream_reset_compute_limit(hr_stream *stream) {
    HR_TRY(hr_stream_resolve(&stream, NULL));
    hr_mutex_lock(&hr_device_of(stream)->lock);
    set_own_limit(stream, (hr_own_limit){0});
    hr_mutex_unlock(&hr_device_of(stream)->lock);
    return HR_OK;
}

void hr_stream_copy_limit(hr_stream *stream, hr_stream *model) {
    if (HR_LIKELY(!stream->has_own_limit && !model->has_own_limit)) return;
    hr_mutex_lock(&hr_device_of(stream)->lock);
    set_own_limit(stream, model->own_limit);
    hr_mutex_unlock(&hr_device_of(stream)->lock);
}

// ---- Shares ----

static hr_status check_shares(hr_stream *const *streams, const int32_t *units, size_t count) {
    int64_t total = 0;
    for (size_t i = 0; i < count; i++) {
        if (!streams[i]) return HR_ERROR(HR_ERROR_INVALID, "stream %zu of the list is NULL", i);
        const hr_device *device = hr_device_of(streams[0]);
        if (hr_device_of(streams[i]) != device) {
            return HR_ERROR(HR_ERROR_INVALID, "the streams belong to both %s and %s", device->name,
                            hr_device_of(streams[i])->name);
        }
        HR_TRY(check_count(device, units ? units[i] : 1, 1));
        if ((total += units ? units[i] : 1) > device->properties.compute_units) {
            return HR_ERROR(HR_ERROR_INVALID,
                            "the %zu shares need more compute units than the %" PRId32 " of %s",
                            count, device->properties.compute_units, device->name);
        }
        for (size_t k = 0; k < i; k++) {
            if (streams[k] != streams[i]) continue;
            return HR_ERROR(HR_ERROR_INVALID, "streams %zu and %zu of the list are the same", k, i);
        }
    }
    return HR_OK;
}

// Each share starts where the one before ends, as granted.
static hr_status lay_out(hr_device *device, const int32_t *units, size_t count,
                         hr_own_limit *out_shares) {
    int32_t first = 0;
    for (size_t i = 0; i < count; i++) {
        int32_t left = device->properties.compute_units - first;
        int32_t size = units ? units[i] : left / (int32_t)(count - i);
        if (size < 1 || size > left) {
            return HR_ERROR(HR_ERROR_INVALID,
                            "%s gives compute units in groups, and has too few left for share %zu",
                            device->name, i);
        }
        int32_t most_matrix = all_of(device).matrix;
        hr_limit_command share = {size < most_matrix ? size : most_matrix, size, first};
        HR_TRY(hr_explain(grant(device, &share), "share %zu", i));
        size = (int32_t)hr_max((uint64_t)share.matrix, (uint64_t)share.vector);
        out_shares[i] =
            (hr_own_limit){{size < most_matrix ? size : most_matrix, size}, first, size};
        first += size;
    }
    return HR_OK;
}

hr_status hr_streams_partition(hr_stream *const *streams, const int32_t *units, size_t count) {
    if (count == 0) return HR_OK;
    HR_REQUIRE(streams);
    HR_TRY(check_shares(streams, units, count));
    hr_device *device = hr_device_of(streams[0]);
    hr_own_limit *shares = HR_NEW_ARRAY(hr_own_limit, count);
    hr_status status = shares ? lay_out(device, units, count, shares) : HR_NO_HOST_MEMORY();
    hr_mutex_lock(&device->lock);
    for (size_t i = 0; i < count && status == HR_OK; i++) set_own_limit(streams[i], shares[i]);
    hr_mutex_unlock(&device->lock);
    free(shares);
    return status;
}

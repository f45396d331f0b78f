// PyTorch's devices, streams and events, as Headrace's.
#pragma once

#include "../glue/tensors.h"

#include <Python.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <array>
#include <atomic>
#include <mutex>
#include <unordered_set>

namespace headrace {

constexpr int MOST_DEVICES = 16;

// As on CUDA, new streams are dealt in turn from a fixed set, since PyTorch never releases one.
constexpr int STREAMS_OF_A_PRIORITY = 31, STREAM_COUNT = 1 + 2 * STREAMS_OF_A_PRIORITY;

// What PyTorch calls a device. Several may share one of Headrace's.
struct Unit {
    hr_device *device;
    hr_pool *pool;
    std::array<std::atomic<hr_stream *>, STREAM_COUNT> streams; // each is made on its first use
    std::atomic<unsigned> dealt[2];                             // of normal and of high priority
};

// These four are set once, before the device is registered. In a dry run its type is CUDA.
inline c10::DeviceType device_type;
inline c10::DeviceIndex unit_count;
inline Unit units[MOST_DEVICES];
inline std::string &torch_folder = *new std::string; // of its Python, with a slash at the end

inline thread_local c10::DeviceIndex current_index;
inline thread_local int8_t current_ids[MOST_DEVICES];

inline bool is_dry() { return device_type == c10::kCUDA; }

// -1 is the current one.
inline c10::DeviceIndex resolve(c10::DeviceIndex index) {
    TORCH_CHECK(index < unit_count, "there is no ", c10::Device(device_type, index),
                ": the number of devices is ", int(unit_count));
    return index < 0 ? current_index : index;
}

// Makes a device the current one, for a scope.
class OnDevice {
    c10::DeviceIndex outer;

  public:
    explicit OnDevice(c10::DeviceIndex index)
        : outer(std::exchange(current_index, resolve(index))) {}
    ~OnDevice() { current_index = outer; }
};

inline bool is_in_node() { return current_ids[current_index] == IN_NODE; }

inline hr_stream *stream_of(c10::DeviceIndex index, c10::StreamId id) {
    TORCH_CHECK(id >= 0 && id < STREAM_COUNT, "there is no stream ", id);
    Unit &unit = units[resolve(index)];
    hr_stream *stream = unit.streams[id].load(std::memory_order_acquire); // pairs with the exchange
    if (stream) return stream;
    hr_stream *made;
    check(hr_stream_create(unit.device, id > STREAMS_OF_A_PRIORITY ? -1 : 0, &made));
    if (unit.streams[id].compare_exchange_strong(stream, made)) return made;
    hr_stream_release(made);
    return stream;
}

inline hr_stream *stream_of(c10::Stream stream) {
    return stream_of(stream.device_index(), stream.id());
}

inline hr_stream *current_stream(c10::DeviceIndex index = current_index) {
    return stream_of(index, current_ids[index]);
}

// For the checker it is the line that called into PyTorch, since all layers share PyTorch's own.
inline const hr_site *calling_site() {
    if (!hr_check_is_on()) return hr_site_ask_innermost();
    hr_site_want(HR_SITE_STACK);
    const hr_site *stack = hr_site_ask();
    hr_site_unwant(HR_SITE_STACK);
    for (const hr_site *each = stack; each; each = hr_site_caller(each)) {
        if (!std::string_view(hr_site_source(each).file).starts_with(torch_folder)) return each;
    }
    return stack;
}

// Has the checker and recordings name the line of Python behind the calls of a scope.
class AtSite {
    const hr_site *outer;

  public:
    explicit AtSite(const hr_site *site = calling_site()) : outer(hr_site_set(site)) {}
    ~AtSite() { hr_site_set(outer); }
};

// For a wait, since what is waited for may be an operator that is written in Python.
class WithoutGil {
    PyThreadState *state = Py_IsInitialized() && PyGILState_Check() ? PyEval_SaveThread() : nullptr;

  public:
    ~WithoutGil() {
        if (state) PyEval_RestoreThread(state);
    }
};

// The first error of a queued operator, until a wait raises it. Meanwhile operators that use what
// it was to write are skipped, and so on from those, so that no weight is updated with garbage.
class Failure {
    std::atomic<bool> is_set;
    std::mutex lock;
    std::exception_ptr error;             // guarded by `lock`
    std::unordered_set<uint64_t> spoiled; // ids of buffers; guarded by `lock`

  public:
    bool is_pending() const { return is_set.load(std::memory_order_relaxed); }

    bool has_spoiled(hr_buffer buffer) {
        std::lock_guard guard(lock);
        return spoiled.contains(buffer.id);
    }

    void spoil(hr_buffer buffer) {
        std::lock_guard guard(lock);
        spoiled.insert(buffer.id);
    }

    void set(std::exception_ptr cause) {
        std::lock_guard guard(lock);
        if (!is_set.exchange(true)) error = std::move(cause);
    }

    void raise() {
        if (!is_pending()) return;
        for (int i = 0; i < unit_count; i++)
            check(hr_device_synchronize(units[i].device, HR_FOREVER));
        std::lock_guard guard(lock);
        spoiled.clear();
        if (is_set.exchange(false)) std::rethrow_exception(std::exchange(error, nullptr));
    }
};

inline Failure &failure = *new Failure; // streams' threads outlive static objects

// Calls one of Headrace's waits, and raises what went wrong in the meantime.
template <typename Object> void wait_for(hr_status (*wait)(Object *, uint64_t), Object *object) {
    WithoutGil released;
    check(wait(object, HR_FOREVER));
    failure.raise();
}

// Calls one of Headrace's queries. Work that is done has been waited for, and may have failed.
template <typename Object> bool query(hr_status (*ask)(Object *, bool *), Object *object) {
    bool is_done;
    check(ask(object, &is_done));
    if (is_done && failure.is_pending()) {
        WithoutGil released;
        failure.raise();
    }
    return is_done;
}

struct Guard final : c10::impl::DeviceGuardImplInterface {
    using Device = c10::Device;
    using Stream = c10::Stream;

    static Stream stream_on(Device device, c10::StreamId id) {
        return Stream(Stream::UNSAFE, Device(device_type, resolve(device.index())), id);
    }
    static hr_event *event_of(void *event) { return static_cast<hr_event *>(event); }

    c10::DeviceType type() const override { return device_type; }
    c10::DeviceIndex deviceCount() const noexcept override { return unit_count; }
    Device getDevice() const override { return {device_type, current_index}; }
    void setDevice(Device device) const override { current_index = resolve(device.index()); }
    void uncheckedSetDevice(Device device) const noexcept override {
        if (device.has_index()) current_index = device.index();
    }
    Device exchangeDevice(Device device) const override {
        return {device_type, std::exchange(current_index, resolve(device.index()))};
    }
    c10::DeviceCapability getDeviceCapability(Device) const override { return {}; }
    void synchronizeDevice(c10::DeviceIndex index) const override {
        for (std::atomic<hr_stream *> &each : units[resolve(index)].streams) {
            if (hr_stream *stream = each) wait_for(hr_stream_synchronize, stream);
        }
    }

    Stream getStream(Device device) const override {
        return stream_on(device, current_ids[resolve(device.index())]);
    }
    Stream getDefaultStream(Device device) const override { return stream_on(device, 0); }
    Stream getStreamFromGlobalPool(Device device, bool is_urgent) const override {
        unsigned turn = units[resolve(device.index())].dealt[is_urgent]++ % STREAMS_OF_A_PRIORITY;
        return stream_on(device, 1 + is_urgent * STREAMS_OF_A_PRIORITY + turn);
    }
    Stream getNewStream(Device device, int priority) const override {
        return getStreamFromGlobalPool(device, priority < 0);
    }
    Stream exchangeStream(Stream next) const override {
        TORCH_CHECK(next.id() >= IN_NODE && next.id() < STREAM_COUNT, "there is no ", next);
        return stream_on(next.device(),
                         std::exchange(current_ids[resolve(next.device_index())], next.id()));
    }
    void *getStreamNativeHandle(Stream stream) const override { return stream_of(stream); }
    bool queryStream(const Stream &stream) const override {
        return query(hr_stream_query, stream_of(stream));
    }
    void synchronizeStream(const Stream &stream) const override {
        wait_for(hr_stream_synchronize, stream_of(stream));
    }
    // Only recent versions declare it.
    void waitStream(const Stream &waiter, const Stream &source) const {
        check(hr_stream_wait_stream(stream_of(waiter), stream_of(source)));
    }
    void recordDataPtrOnStream(const c10::DataPtr &memory, const Stream &stream) const override;

    void record(void **event, const Stream &stream, c10::DeviceIndex,
                c10::EventFlag flag) const override {
        if (!*event) {
            hr_event *made;
            check(hr_event_create(flag == c10::EventFlag::PYTORCH_DEFAULT ? 0 : HR_EVENT_TIMING,
                                  &made));
            *event = made;
        }
        check(hr_event_record(event_of(*event), stream_of(stream)));
    }
    void block(void *event, const Stream &stream) const override {
        if (event) check(hr_stream_wait_event(stream_of(stream), event_of(event)));
    }
    bool queryEvent(void *event) const override {
        return !event || query(hr_event_query, event_of(event));
    }
    void synchronizeEvent(void *event) const override {
        if (event) wait_for(hr_event_synchronize, event_of(event));
    }
    double elapsedTime(void *start, void *end, c10::DeviceIndex) const override {
        double milliseconds;
        check(hr_event_elapsed(event_of(start), event_of(end), &milliseconds));
        return milliseconds;
    }
    void destroyEvent(void *event, c10::DeviceIndex) const noexcept override {
        if (event) hr_event_release(event_of(event));
    }
};

} // namespace headrace

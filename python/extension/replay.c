// Replaying traces.
#include "calls.h"
#include "convert.h"
#include "trace.h"

#include <string.h>

static PyObject *allocators(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    PyObject *list = PyList_New(0);
    const char *name;
    for (hr_replay_allocator i = 0; list && (name = hr_replay_allocator_name(i)); i++)
        list_append(&list, text_object(name));
    return list;
}

// Zeroed bytes for `count` items, which nothing else has seen yet; or None if not `is_wanted`.
static PyObject *new_column(bool is_wanted, size_t count, uint64_t **out_items) {
    if (!is_wanted) return Py_NewRef(Py_None);
    PyObject *bytes = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)(count * sizeof **out_items));
    if (bytes) *out_items = memset(PyBytes_AsString(bytes), 0, count * sizeof **out_items);
    return bytes;
}

static PyObject *failure_of(const hr_replay_result *result) {
    const hr_memory_usage *held = &result->at_failure;
    if (result->fits) return Py_NewRef(Py_None);
    return Py_BuildValue("nKKKKKKK", (Py_ssize_t)result->failed_event, result->failed_size,
                         held->requested, held->allocated - held->requested, held->pending,
                         held->idle, held->reserved, result->largest_idle_bytes);
}

static PyObject *replay(PyObject *Py_UNUSED(module), PyObject *args) {
    const hr_trace *trace;
    hr_replay_options options = {.struct_size = sizeof options, .progress = report_fraction};
    hr_replay_result result = {.struct_size = sizeof result};
    int with_columns;
    if (!PyArg_ParseTuple(args, "O&IIO&O&pO:_replay", to_trace, &trace, &options.allocator,
                          &options.flags, to_count, &options.limit, to_pool, &options.pool,
                          &with_columns, &options.user))
        return NULL;
    PyObject *addresses = new_column(with_columns, trace->block_count, &options.addresses);
    PyObject *reserved =
        addresses ? new_column(with_columns, trace->event_count, &options.reserved) : NULL;
    PyObject *figures = NULL;
    if (reserved && CALL(hr_replay(trace, &options, &result))) {
        figures = Py_BuildValue(
            "{sN sK sK sK sK sK sK sK sK sK} N O O", "streams_were_merged",
            PyBool_FromLong(result.streams_were_merged), "peak_live_bytes", result.peak_live_bytes,
            "peak_allocated_bytes", result.peak_allocated_bytes, "peak_reserved_bytes",
            result.peak_reserved_bytes, "driver_calls", result.driver_calls, "page_operations",
            result.page_operations, "retries", result.retries, "stream_waits", result.stream_waits,
            "host_waits", result.host_waits, "matching_addresses", result.matching_addresses,
            failure_of(&result), addresses, reserved);
    }
    Py_XDECREF(addresses);
    Py_XDECREF(reserved);
    return figures;
}

static PyObject *find_limit(PyObject *Py_UNUSED(module), PyObject *args) {
    const hr_trace *trace;
    hr_replay_options options = {.struct_size = sizeof options, .progress = report_fraction};
    hr_replay_limit found = {.struct_size = sizeof found};
    uint64_t effort;
    if (!PyArg_ParseTuple(args, "O&IIO&O:_find_limit", to_trace, &trace, &options.allocator,
                          &options.flags, to_count, &effort, &options.user) ||
        !CALL(hr_replay_find_limit(trace, &options, effort, &found)))
        return NULL;
    return Py_BuildValue("KNK", found.limit, PyBool_FromLong(found.is_least), found.replays);
}

static PyObject *holdings(PyObject *Py_UNUSED(module), PyObject *args) {
    const hr_trace *trace;
    const hr_holdings *found;
    uint64_t event_count;
    int with_released;
    if (!PyArg_ParseTuple(args, "O&O&p:_holdings", to_trace, &trace, to_count, &event_count,
                          &with_released) ||
        !CALL(hr_holdings_create(trace, event_count, with_released, &found)))
        return NULL;
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < found->holder_count; i++) {
        const hr_holder *holder = &found->holders[i];
        list_append(&list, Py_BuildValue("KKIIK", holder->bytes, holder->blocks, holder->stack,
                                         holder->tag, holder->block_size));
    }
    PyObject *all = Py_BuildValue("NKK", list, found->live_bytes, found->recorded_reserved_bytes);
    hr_holdings_release(found);
    return all;
}

PyMethodDef replay_functions[] = {
    {"_allocators", allocators, METH_NOARGS, "_allocators()\n--\n\n"},
    {"_replay", replay, METH_VARARGS,
     "_replay(trace, allocator, flags, limit, pool, columns, progress, /)\n--\n\n"},
    {"_find_limit", find_limit, METH_VARARGS,
     "_find_limit(trace, allocator, flags, effort, progress, /)\n--\n\n"},
    {"_holdings", holdings, METH_VARARGS,
     "_holdings(trace, event_count, with_released, /)\n--\n\n"},
    {0},
};

// Reading a trace, and its arrays as columns.
#include "trace.h"

#include "calls.h"
#include "convert.h"
#include "pickle_screen.h"

#include <string.h>

int to_trace(PyObject *object, void *out_trace) {
    if (!PyObject_TypeCheck(object, trace_type)) return expected("a Trace", object);
    *(const hr_trace **)out_trace = handle_of(object);
    return 1;
}

PyObject *trace_object(const hr_trace *trace) {
    PyObject *type = import_from("headrace.trace", "Trace");
    bool is_ours = type && PyType_Check(type) && PyType_IsSubtype((PyTypeObject *)type, trace_type);
    if (type && !is_ours) expected("the class Trace", type);
    PyObject *self = is_ours ? object_new((PyTypeObject *)type) : NULL;
    Py_XDECREF(type);
    if (!self) hr_trace_release(trace);
    return self ? object_adopt(self, (void *)(uintptr_t)trace, true) : NULL; // NOLINT(*-int-to-ptr)
}

static void trace_dealloc(PyObject *self) {
    object_retire(self);
    hr_trace_release(handle_of(self));
    object_free(self);
}

// ---- Reading ----

typedef struct reading {
    PyObject *progress, *snapshot;
} reading;

static bool report_progress(void *user, double fraction) {
    return report_fraction(((reading *)user)->progress, fraction);
}

// The package parses it afterwards, once the library has freed its own copy.
static hr_status keep_snapshot(void *user, const char *bytes, size_t size,
                               const hr_trace **Py_UNUSED(out_trace)) {
    callback state;
    if (!callback_begin(&state)) return hr_fail(HR_ERROR_INTERRUPTED, "Python is exiting");
    ((reading *)user)->snapshot = PyBytes_FromStringAndSize(bytes, (Py_ssize_t)size);
    callback_end(&state);
    return HR_OK;
}

static PyObject *trace_read(PyObject *Py_UNUSED(none), PyObject *args) {
    const char *path;
    reading state = {0};
    hr_trace_options options = {.struct_size = sizeof options,
                                .progress = report_progress,
                                .read_snapshot = keep_snapshot,
                                .user = &state};
    if (!PyArg_ParseTuple(args, "yiO:_read", &path, &options.device_index, &state.progress))
        return NULL;
    options.has_device_index = options.device_index >= 0;
    const hr_trace *trace = NULL;
    if (CALL(hr_trace_create_from_file(path, &options, &trace)))
        return trace ? trace_object(trace) : state.snapshot;
    hr_trace_release(trace);
    Py_XDECREF(state.snapshot);
    return NULL;
}

// ---- Looking inside ----

static PyObject *trace_facts(PyObject *self, PyObject *Py_UNUSED(none)) {
    const hr_trace *trace = handle_of(self);
    return Py_BuildValue(
        "{sN sI si sn sn sn sn sn sK sn sK sn sn}", "format", text_object(trace->format),
        "features", trace->features, "device_index", trace->device_index, "events",
        (Py_ssize_t)trace->event_count, "initial_events", (Py_ssize_t)trace->initial_event_count,
        "blocks", (Py_ssize_t)trace->block_count, "ranges", (Py_ssize_t)trace->range_count,
        "frames", (Py_ssize_t)trace->frame_count, "peak_live_bytes", trace->peak_live_bytes,
        "peak_event", (Py_ssize_t)trace->peak_event, "recorded_peak_reserved_bytes",
        trace->recorded_peak_reserved_bytes, "steps", (Py_ssize_t)trace->step_count,
        "out_of_memory", (Py_ssize_t)trace->out_of_memory_count);
}

static PyObject *trace_texts(PyObject *self, PyObject *Py_UNUSED(none)) {
    const hr_trace *trace = handle_of(self);
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < trace->text_count; i++)
        list_append(&list, text_object(trace->texts[i]));
    return list;
}

typedef struct column {
    const char *name;
    const void *array;
    size_t count, stride, offset, size;
} column;

static inline void gather(char *out, const column *from, size_t size) {
    for (size_t i = 0; i < from->count; i++)
        memcpy(out + i * size, (const char *)from->array + i * from->stride + from->offset, size);
}

static PyObject *copy_column(const column *from) {
    PyObject *bytes = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)(from->count * from->size));
    if (!bytes) return NULL;
    char *out = PyBytes_AsString(bytes);
    switch (from->size) { // so that each copy is one instruction
    case 1:
        gather(out, from, 1);
        break;
    case 2:
        gather(out, from, 2);
        break;
    case 4:
        gather(out, from, 4);
        break;
    default:
        gather(out, from, 8);
    }
    return bytes;
}

// clang-format off
#define FIELD(item, field) \
    {#item "s." #field, trace->item##s, trace->item##_count, sizeof(hr_trace_##item), \
     offsetof(hr_trace_##item, field), sizeof trace->item##s->field}
#define ARRAY(name, array, count) \
    {name, trace->array, count, sizeof *trace->array, 0, sizeof *trace->array}

static PyObject *trace_column(PyObject *self, PyObject *name) {
    const hr_trace *trace = handle_of(self);
    const column columns[] = {
        FIELD(event, kind), FIELD(event, subject), FIELD(event, stream), FIELD(event, value),
        FIELD(event, option), ARRAY("events.time", times, trace->times ? trace->event_count : 0),
        FIELD(block, size), FIELD(block, address), FIELD(block, allocated),
        FIELD(block, requested), FIELD(block, freed), FIELD(block, stack), FIELD(block, tag),
        FIELD(block, padding), FIELD(block, stream), FIELD(block, pool), FIELD(block, flags),
        FIELD(block, alignment_log2),
        FIELD(range, size), FIELD(range, address), FIELD(range, stack), FIELD(range, tag),
        FIELD(range, pool), FIELD(range, flags),
        FIELD(frame, file), FIELD(frame, function), FIELD(frame, line), FIELD(frame, caller),
        ARRAY("devices", devices, trace->device_count),
        ARRAY("streams", streams, trace->stream_count),
        ARRAY("pools", pools, trace->pool_count),
        ARRAY("properties", properties, trace->property_count),
        ARRAY("warnings", warnings, trace->warning_count),
    };
    // clang-format on
    const char *wanted;
    if (!to_text(name, (void *)&wanted)) return NULL;
    for (size_t i = 0; i < COUNT_OF(columns); i++) {
        if (strcmp(columns[i].name, wanted) == 0) return copy_column(&columns[i]);
    }
    return PyErr_Format(PyExc_KeyError, "%U", name);
}

static PyObject *trace_write_memory_block(PyObject *self, PyObject *args) {
    const hr_trace *trace = handle_of(self);
    const char *path;
    int column_count;
    return none_if(PyArg_ParseTuple(args, "yi:_write_memory_block", &path, &column_count) &&
                   CALL(hr_trace_write_memory_block(trace, column_count, path)));
}

// Gives where the pickle in `bytes` ends, if it is plain data.
static PyObject *screen_pickle(PyObject *Py_UNUSED(none), PyObject *bytes) {
    char *data;
    Py_ssize_t size;
    if (PyBytes_AsStringAndSize(bytes, &data, &size) < 0) return NULL;
    uint8_t *room = PyMem_Calloc(pickle_room((size_t)size), 1);
    if (!room) return PyErr_NoMemory();
    size_t place;
    const char *problem = pickle_problem((const uint8_t *)data, (size_t)size, room, &place);
    PyMem_Free(room);
    if (!problem) return PyLong_FromSize_t(place);
    return PyErr_Format(PyExc_ValueError, "byte %zu: %s", place, problem);
}

static PyMethodDef trace_methods[] = {
    {"_read", trace_read, METH_VARARGS | METH_STATIC,
     "_read(path, device_index, progress, /)\n--\n\nA Trace, or the bytes of a snapshot."},
    {"_screen_pickle", screen_pickle, METH_O | METH_STATIC, "_screen_pickle(data, /)\n--\n\n"},
    {"_write_memory_block", trace_write_memory_block, METH_VARARGS,
     "_write_memory_block($self, path, columns, /)\n--\n\n"},
    {"_facts", trace_facts, METH_NOARGS, "_facts($self, /)\n--\n\n"},
    {"_texts", trace_texts, METH_NOARGS, "_texts($self, /)\n--\n\n"},
    {"_column", trace_column, METH_O, "_column($self, name, /)\n--\n\n"},
    {0},
};

static PyType_Slot trace_slots[] = {
    {Py_tp_dealloc, trace_dealloc},
    {Py_tp_members, handle_members},
    {Py_tp_methods, trace_methods},
    {0},
};

PyType_Spec trace_spec = {"headrace._native._Trace", sizeof(handle_object), 0,
                          TYPE_FLAGS | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                          trace_slots};

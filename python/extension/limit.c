// Compute limits, of a Device or a Stream.
#include "limit.h"

#include "calls.h"
#include "convert.h"

static bool is_device(PyObject *self) { return PyObject_TypeCheck(self, device_type); }

static int to_units(PyObject *object, void *out_int32) {
    Py_ssize_t units = PyNumber_AsSsize_t(object, NULL); // clamps
    if (units == -1 && PyErr_Occurred()) return 0;
    if (units < 1 || units > INT32_MAX) {
        PyErr_Format(PyExc_ValueError,
                     "expected from 1 to the device's number of compute units, not %R", object);
        return 0;
    }
    *(int32_t *)out_int32 = (int32_t)units;
    return 1;
}

static int to_units_or_none(PyObject *object, void *out_int32) {
    return object == Py_None || to_units(object, out_int32);
}

PyObject *limit_get(PyObject *self, void *Py_UNUSED(closure)) {
    hr_compute_limit limit;
    bool known = is_device(self) ? CALL(hr_device_get_compute_limit(handle_of(self), &limit))
                                 : CALL(hr_stream_get_compute_limit(handle_of(self), &limit));
    if (!known) return NULL;
    return record_new("ComputeLimit", "{sisi}", "matrix", limit.matrix, "vector", limit.vector);
}

PyObject *limit_set(PyObject *self, PyObject *args, PyObject *keywords) {
    hr_compute_limit limit = {0};
    if (!PARSE("|O&O&:set_compute_limit", NAMES("matrix", "vector"), to_units_or_none,
               &limit.matrix, to_units_or_none, &limit.vector)) {
        return NULL;
    }
    return none_if(is_device(self) ? CALL(hr_device_set_compute_limit(handle_of(self), limit))
                                   : CALL(hr_stream_set_compute_limit(handle_of(self), limit)));
}

PyObject *limit_reset(PyObject *self, PyObject *Py_UNUSED(none)) {
    return none_if(is_device(self) ? CALL(hr_device_reset_compute_limit(handle_of(self)))
                                   : CALL(hr_stream_reset_compute_limit(handle_of(self))));
}

// ---- Shares ----

// Both are tuples, but `sizes` may be None. The arrays have room for each stream.
static PyObject *partition(PyObject *members, PyObject *sizes, hr_stream **streams,
                           int32_t *units) {
    Py_ssize_t count = PyTuple_Size(members);
    if (sizes != Py_None && PyTuple_Size(sizes) != count) {
        return PyErr_Format(PyExc_ValueError, "there are %zd streams, but %zd shares", count,
                            PyTuple_Size(sizes));
    }
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *member = PyTuple_GetItem(members, i);
        if (!PyObject_TypeCheck(member, stream_type)) return none_if(expected("a Stream", member));
        streams[i] = handle_of(member);
        if (sizes != Py_None && !to_units(PyTuple_GetItem(sizes, i), &units[i])) return NULL;
    }
    if (sizes == Py_None) units = NULL;
    if (!CALL(hr_streams_partition(streams, units, (size_t)count))) return NULL;

    PyObject *granted = PyList_New(0);
    for (Py_ssize_t i = 0; granted && i < count; i++) {
        hr_compute_limit limit;
        bool known = CALL(hr_stream_get_compute_limit(streams[i], &limit));
        list_append(&granted, known ? PyLong_FromLong(limit.vector) : NULL);
    }
    return granted;
}

static PyObject *partition_streams(PyObject *Py_UNUSED(module), PyObject *args,
                                   PyObject *keywords) {
    PyObject *members, *sizes = Py_None, *granted = NULL;
    if (!PARSE("O|O:partition_streams", NAMES("streams", "units"), &members, &sizes) ||
        !(members = PySequence_Tuple(members))) {
        return NULL;
    }
    sizes = sizes == Py_None ? Py_NewRef(sizes) : PySequence_Tuple(sizes);
    size_t count = (size_t)PyTuple_Size(members);
    hr_stream **streams = (hr_stream **)PyMem_Calloc(count, sizeof(hr_stream *));
    int32_t *units = PyMem_Calloc(count, sizeof *units);
    if (sizes) {
        granted = streams && units ? partition(members, sizes, streams, units) : PyErr_NoMemory();
    }
    PyMem_Free(units);
    PyMem_Free((void *)streams);
    Py_XDECREF(sizes);
    Py_DECREF(members);
    return granted;
}

PyMethodDef limit_functions[] = {
    {"partition_streams", METHOD(partition_streams), WITH_KEYWORDS,
     "partition_streams(streams, units=None)\n--\n\n"
     "Gives streams of one device shares that have no compute unit in common: so many `units`\n"
     "each, or even ones. Returns the sizes that were granted."},
    {0},
};

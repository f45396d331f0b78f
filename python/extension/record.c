// Recordings and timelines, which _record.py and _timeline.py of headrace.trace present.
#include "calls.h"
#include "convert.h"

#define RECORDING "headrace.recording"

// The capsule owns nothing: a recording that is never stopped lasts until the process exits.
static PyObject *start_recording(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *path;
    int stacks;
    if (!PyArg_ParseTuple(args, "O&p", PyUnicode_FSConverter, &path, &stacks)) return NULL;
    const char *text = PyBytes_AsString(path);
    hr_recording_options options = {sizeof options, stacks};
    hr_recording *recording = NULL;
    bool is_started = CALL(hr_recording_start(text, &options, &recording));
    Py_DECREF(path);
    PyObject *capsule = is_started ? PyCapsule_New(recording, RECORDING, NULL) : NULL;
    if (!capsule) RELEASE(hr_recording_stop(recording));
    return capsule;
}

static PyObject *flush_recording(PyObject *Py_UNUSED(module), PyObject *capsule) {
    hr_recording *recording = PyCapsule_GetPointer(capsule, RECORDING);
    return none_if(recording && CALL(hr_recording_flush(recording)));
}

static PyObject *stop_recording(PyObject *Py_UNUSED(module), PyObject *capsule) {
    hr_recording *recording = PyCapsule_GetPointer(capsule, RECORDING);
    return none_if(recording && PyCapsule_SetName(capsule, NULL) == 0 &&
                   CALL(hr_recording_stop(recording)));
}

static PyObject *start_timeline(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *path;
    uint64_t capacity;
    int whole_graphs;
    if (!PyArg_ParseTuple(args, "O&O&p", PyUnicode_FSConverter, &path, to_count, &capacity,
                          &whole_graphs))
        return NULL;
    const char *text = PyBytes_AsString(path);
    hr_timeline_options options = {sizeof options, capacity, whole_graphs};
    bool is_started = CALL(hr_timeline_start(text, &options));
    Py_DECREF(path);
    return none_if(is_started);
}

static PyObject *stop_timeline(PyObject *Py_UNUSED(module), PyObject *seconds) {
    uint64_t timeout;
    hr_timeline_result result = {.struct_size = sizeof result};
    if (!to_timeout(seconds, &timeout) || !CALL(hr_timeline_stop(timeout, &result))) return NULL;
    return Py_BuildValue("KK", result.kept, result.dropped);
}

static PyObject *tell(PyObject *object, void (*note)(const char *)) {
    const char *text;
    return none_if(to_text(object, (void *)&text) && CALL((note(text), HR_OK)));
}

static PyObject *note_step(PyObject *Py_UNUSED(module), PyObject *name) {
    return tell(name, hr_note_step);
}

static PyObject *note(PyObject *Py_UNUSED(module), PyObject *text) { return tell(text, hr_note); }

PyMethodDef record_functions[] = {
    {"_start_recording", start_recording, METH_VARARGS,
     "_start_recording(path, stacks, /)\n--\n\n"},
    {"_flush_recording", flush_recording, METH_O, "_flush_recording(recording, /)\n--\n\n"},
    {"_stop_recording", stop_recording, METH_O, "_stop_recording(recording, /)\n--\n\n"},
    {"_start_timeline", start_timeline, METH_VARARGS,
     "_start_timeline(path, capacity, whole_graphs, /)\n--\n\n"},
    {"_stop_timeline", stop_timeline, METH_O, "_stop_timeline(timeout, /)\n--\n\n"},
    {"_note_step", note_step, METH_O, "_note_step(name, /)\n--\n\n"},
    {"_note", note, METH_O, "_note(text, /)\n--\n\n"},
    {0},
};

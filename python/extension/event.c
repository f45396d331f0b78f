// Event.
#include "calls.h"
#include "convert.h"

static PyObject *event_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    int timing = 0, blocking = 0;
    if (!PARSE("|pp:Event", NAMES("timing", "blocking"), &timing, &blocking)) return NULL;
    unsigned flags = (timing ? HR_EVENT_TIMING : 0) | (blocking ? HR_EVENT_BLOCKING : 0);
    hr_event *event = NULL;
    PyObject *self = object_new(type);
    if (!self) return NULL;
    bool created = CALL(hr_event_create(flags, &event));
    return object_adopt(self, event, created);
}

static void event_dealloc(PyObject *self) {
    object_retire(self);
    RELEASE(hr_event_release(handle_of(self)));
    object_free(self);
}

// A record on another thread may hold the event while it waits for room in a queue.
static hr_device *recorded_device(PyObject *self) {
    PyThreadState *thread = PyEval_SaveThread();
    hr_device *device = hr_event_device(handle_of(self));
    PyEval_RestoreThread(thread);
    return device;
}

static PyObject *event_repr(PyObject *self) {
    hr_device *device = recorded_device(self);
    return device ? PyUnicode_FromFormat("<Event recorded on %s>", hr_device_name(device))
                  : PyUnicode_FromString("<Event, never recorded>");
}

static PyObject *event_get_device(PyObject *self, void *Py_UNUSED(closure)) {
    return device_object(recorded_device(self));
}

static PyObject *event_get_is_recorded(PyObject *self, void *Py_UNUSED(closure)) {
    return PyBool_FromLong(recorded_device(self) != NULL);
}

static PyObject *event_record(PyObject *self, PyObject *args, PyObject *keywords) {
    hr_stream *stream = NULL;
    return none_if(PARSE("|O&:record", NAMES("stream"), to_stream, &stream) &&
                   CALL(hr_event_record(handle_of(self), stream)));
}

static PyObject *event_query(PyObject *self, PyObject *Py_UNUSED(none)) {
    bool done;
    return CALL(hr_event_query(handle_of(self), &done)) ? PyBool_FromLong(done) : NULL;
}

static PyObject *event_synchronize(PyObject *self, PyObject *args, PyObject *keywords) {
    uint64_t timeout;
    return none_if(parse_timeout(args, keywords, &timeout) &&
                   CALL(hr_event_synchronize(handle_of(self), timeout)));
}

static PyObject *event_elapsed_time(PyObject *self, PyObject *args, PyObject *keywords) {
    PyObject *end;
    double milliseconds;
    if (!PARSE("O!:elapsed_time", NAMES("end"), event_type, &end)) return NULL;
    if (!CALL(hr_event_elapsed(handle_of(self), handle_of(end), &milliseconds))) return NULL;
    return PyFloat_FromDouble(milliseconds);
}

static PyGetSetDef event_properties[] = {
    {"device", event_get_device, NULL, "The device of the latest record, or None.", NULL},
    {"is_recorded", event_get_is_recorded, NULL, "Whether it has ever been recorded.", NULL},
    {0},
};

static PyMethodDef event_methods[] = {
    {"record", METHOD(event_record), WITH_KEYWORDS,
     "record($self, /, stream=None)\n--\n\nMarks the end of the work queued so far on `stream`."},
    {"query", event_query, METH_NOARGS,
     "query($self, /)\n--\n\nWhether that work has ended. True if it was never recorded."},
    {"synchronize", METHOD(event_synchronize), WITH_KEYWORDS,
     "synchronize($self, /, timeout=None)\n--\n\n"
     "Waits for that work, for at most `timeout` seconds, and raises its failure."},
    {"elapsed_time", METHOD(event_elapsed_time), WITH_KEYWORDS,
     "elapsed_time($self, /, end)\n--\n\n"
     "Milliseconds from this event to `end`. Both must have timing, and be done."},
    {0},
};

static PyType_Slot event_slots[] = {
    {Py_tp_doc, "Event(timing=False, blocking=False)\n--\n\n"
                "A point in a stream's work, to wait for or to time.\n\n"
                "With `blocking`, the host sleeps at once when it waits, without spinning first."},
    {Py_tp_new, event_new},
    {Py_tp_dealloc, event_dealloc},
    {Py_tp_repr, event_repr},
    {Py_tp_members, handle_members},
    {Py_tp_getset, event_properties},
    {Py_tp_methods, event_methods},
    {0},
};

PyType_Spec event_spec = {"headrace.Event", sizeof(handle_object), 0,
                          TYPE_FLAGS | Py_TPFLAGS_BASETYPE, event_slots};

// Device, and the functions that find devices and back ends.
#include "calls.h"
#include "convert.h"
#include "limit.h"
#include "scope.h"
#include "statistics.h"

// A device lasts as long as the process, and this list gives its object the same life.
static PyObject *devices;

PyObject *known_devices(void) {
    if (!devices) devices = PyList_New(0);
    return devices;
}

PyObject *device_object(hr_device *device) {
    if (!device) return Py_NewRef(Py_None);
    if (!known_devices()) return NULL;
    for (Py_ssize_t i = 0; i < PyList_Size(devices); i++) {
        PyObject *known = PyList_GetItem(devices, i);
        if (handle_of(known) == device) return Py_NewRef(known);
    }
    PyObject *self = object_new(device_type);
    return self ? object_adopt(self, device, PyList_Append(devices, self) == 0) : NULL;
}

// Reads (device, index=None), where an index goes with a bare type, as in ("GPU", 1).
static bool parse_device(PyObject *args, PyObject *keywords, hr_device **out_device) {
    PyObject *device = Py_None, *index = Py_None;
    if (!PARSE("|OO:Device", NAMES("device", "index"), &device, &index)) return false;
    if (index == Py_None) return to_device(device, (void *)out_device);
    if (!PyUnicode_Check(device)) return expected("a type such as 'gpu' with an index", device);
    PyObject *digits = PyNumber_ToBase(index, 10);
    PyObject *name = digits ? PyUnicode_FromFormat("%U:%U", device, digits) : NULL;
    bool found = name && to_device(name, (void *)out_device);
    Py_XDECREF(name);
    Py_XDECREF(digits);
    return found;
}

static PyObject *get_current_device(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    hr_device *device;
    return CALL(hr_current_device(&device)) ? device_object(device) : NULL;
}

static PyObject *device_new(PyTypeObject *Py_UNUSED(type), PyObject *args, PyObject *keywords) {
    hr_device *device = NULL;
    if (!parse_device(args, keywords, &device)) return NULL;
    return device ? device_object(device) : get_current_device(NULL, NULL);
}

static PyObject *device_get_type(PyObject *self, void *Py_UNUSED(closure)) {
    return text_object(hr_device_type(handle_of(self)));
}

static PyObject *device_get_target(PyObject *self, void *Py_UNUSED(closure)) {
    return call_package("headrace._default_device", "target_of", "(s)",
                        hr_device_type(handle_of(self)));
}

static PyObject *device_get_index(PyObject *self, void *Py_UNUSED(closure)) {
    return PyLong_FromLong(hr_device_index(handle_of(self)));
}

static PyObject *device_str(PyObject *self) { return text_object(hr_device_name(handle_of(self))); }

static PyObject *device_get_name(PyObject *self, void *Py_UNUSED(closure)) {
    return device_str(self);
}

static PyObject *device_repr(PyObject *self) {
    return PyUnicode_FromFormat("Device('%s')", hr_device_name(handle_of(self)));
}

static PyObject *device_reduce(PyObject *self, PyObject *Py_UNUSED(none)) {
    return Py_BuildValue("O(N)", device_type, device_str(self));
}

static PyObject *capability_names(uint64_t capabilities) {
    PyObject *names = PyList_New(0);
    for (uint64_t bit = 1; names && bit != 0; bit <<= 1) {
        const char *name = hr_capability_name(capabilities & bit);
        if (name) list_append(&names, text_object(name));
    }
    PyObject *tuple = names ? PyList_AsTuple(names) : NULL;
    Py_XDECREF(names);
    return tuple;
}

static PyObject *device_get_properties(PyObject *self, void *Py_UNUSED(closure)) {
    const hr_device_properties *facts = hr_device_get_properties(handle_of(self));
    return record_new(
        "DeviceProperties", "{sNsNsKsKsisisisisisisssKsisNsNsi}", "name", text_object(facts->name),
        "capabilities", capability_names(facts->capabilities), "total_memory", facts->total_memory,
        "page_size", facts->page_size, "compute_units", facts->compute_units, "major", facts->major,
        "minor", facts->minor, "highest_priority", facts->highest_priority, "lowest_priority",
        facts->lowest_priority, "warp_size", facts->warp_size, "pci_address", facts->pci_address,
        "padding", facts->padding, "dlpack_type", facts->dlpack_type, "driver",
        text_object(facts->driver), "architecture", text_object(facts->architecture),
        "matrix_units", facts->matrix_units);
}

static PyObject *device_get_supplied_waits(PyObject *self, void *Py_UNUSED(closure)) {
    return PyLong_FromUnsignedLongLong(hr_device_supplied_waits(handle_of(self)));
}

static PyObject *device_get_is_started(PyObject *self, void *Py_UNUSED(closure)) {
    return PyBool_FromLong(hr_device_is_started(handle_of(self)));
}

// The closure of these two is the accessor to call.
static PyObject *device_get_stream(PyObject *self, void *closure) {
    hr_status (*accessor)(hr_device *, hr_stream **) = closure;
    hr_stream *stream;
    return CALL(accessor(handle_of(self), &stream)) ? stream_object(stream) : NULL;
}

static PyObject *device_get_pool(PyObject *self, void *closure) {
    hr_status (*accessor)(hr_device *, hr_pool **) = closure;
    hr_pool *pool;
    return CALL(accessor(handle_of(self), &pool)) ? pool_object(pool) : NULL;
}

static PyObject *device_configure(PyObject *self, PyObject *args) {
    const char *option, *text;
    PyObject *value;
    if (!PyArg_ParseTuple(args, "sO:configure", &option, &value)) return NULL;
    if (!(value = option_text(value))) return NULL;
    bool done =
        to_text(value, (void *)&text) && CALL(hr_device_configure(handle_of(self), option, text));
    Py_DECREF(value);
    return none_if(done);
}

static PyObject *device_synchronize(PyObject *self, PyObject *args, PyObject *keywords) {
    uint64_t timeout;
    return none_if(parse_timeout(args, keywords, &timeout) &&
                   CALL(hr_device_synchronize(handle_of(self), timeout)));
}

// The exceptions of host functions can hold buffers, and are all there only once it has waited.
static PyObject *device_release(PyObject *self, PyObject *Py_UNUSED(none)) {
    hr_device *device = handle_of(self);
    hr_status status = HR_OK;
    if (!CALL((status = hr_device_release(device)) == HR_ERROR_STATE ? HR_OK : status)) return NULL;
    PyObject *none = call_package("headrace._failures", "forget_device", "(O)", self);
    Py_XDECREF(none);
    return none_if(none && (status == HR_OK || CALL(hr_device_release(device))));
}

static PyObject *device_memory_info(PyObject *self, PyObject *Py_UNUSED(none)) {
    uint64_t available, total;
    if (!CALL(hr_device_get_memory_info(handle_of(self), &available, &total))) return NULL;
    return Py_BuildValue("KK", available, total);
}

static PyObject *device_empty_cache(PyObject *self, PyObject *Py_UNUSED(none)) {
    uint64_t released;
    if (!CALL(hr_device_empty_cache(handle_of(self), &released))) return NULL;
    return PyLong_FromUnsignedLongLong(released);
}

static PyGetSetDef device_properties[] = {
    {"type", device_get_type, NULL, "Such as 'gpu'.", NULL},
    {"index", device_get_index, NULL, "Its number among the devices of its type.", NULL},
    {"name", device_get_name, NULL, "Such as 'gpu:1', or just 'cpu'.", NULL},
    {"device_target", device_get_target, NULL, "Its type as MindSpore spells it: 'GPU'.", NULL},
    {"device_id", device_get_index, NULL, "MindSpore's name for `index`.", NULL},
    {"properties", device_get_properties, NULL, "What it is and can do.", NULL},
    {"is_started", device_get_is_started, NULL, "Whether it holds threads or a context.", NULL},
    {"supplied_waits", device_get_supplied_waits, NULL,
     "How many waits Headrace has added to all the streams that it has had.", NULL},
    {"default_stream", device_get_stream, NULL, "The stream of threads that chose no other.",
     hr_default_stream},
    {"communication_stream", device_get_stream, NULL, "Where collectives go by default.",
     hr_communication_stream},
    {"current_stream", device_get_stream, NULL, "Where this thread's or task's work goes.",
     hr_current_stream},
    {"pool", device_get_pool, NULL, "The pool of threads that chose no other.", hr_default_pool},
    {"current_pool", device_get_pool, NULL, "Where this thread's or task's buffers come from.",
     hr_current_pool},
    {"pinned_pool", device_get_pool, NULL, "Host memory that it copies without staging.",
     hr_pinned_pool},
    {"limit", pool_get_option, pool_set_option,
     "The most that all its pools but the pinned one may reserve together, or None.",
     &(hr_pool_option){HR_POOL_DEVICE_LIMIT}},
    LIMIT_PROPERTY,
    {0},
};

static PyMethodDef device_methods[] = {
    {"configure", device_configure, METH_VARARGS,
     "configure($self, option, value, /)\n--\n\nSets an option that its back end defines."},
    {"synchronize", METHOD(device_synchronize), WITH_KEYWORDS,
     "synchronize($self, /, timeout=None)\n--\n\n"
     "Waits for all its streams, and raises the first failure among them."},
    {"release", device_release, METH_NOARGS,
     "release($self, /)\n--\n\n"
     "Waits, then gives back its threads, memory and context, and forgets its failures.\n\n"
     "Refused while any of its buffers is held. The next use starts it again."},
    {"memory_info", device_memory_info, METH_NOARGS,
     "memory_info($self, /)\n--\n\nThe driver's free and total bytes. Starts the device."},
    {"empty_cache", device_empty_cache, METH_NOARGS,
     "empty_cache($self, /)\n--\n\nGives its pools' idle memory back, and returns the bytes."},
    {"__reduce__", device_reduce, METH_NOARGS, NULL},
    LIMIT_METHODS,
    STATISTICS_METHODS,
    SCOPE_METHODS,
    {0},
};

static PyType_Slot device_slots[] = {
    {Py_tp_doc,
     "Device(device=None, index=None)\n--\n\n"
     "The device named 'cpu', 'gpu:1' or ('GPU', 1), or the current one.\n\n"
     "Each device has one object. `with device:` makes it current in this thread or task."},
    {Py_tp_new, device_new},
    {Py_tp_repr, device_repr},
    {Py_tp_str, device_str},
    {Py_tp_members, handle_members},
    {Py_tp_getset, device_properties},
    {Py_tp_methods, device_methods},
    {0},
};

PyType_Spec device_spec = {"headrace.Device", sizeof(handle_object), 0, TYPE_FLAGS, device_slots};

static PyObject *set_device(PyObject *Py_UNUSED(module), PyObject *object) {
    hr_device *device = NULL;
    if (!to_device(object, (void *)&device)) return NULL;
    hr_set_device(device);
    return none_if(true);
}

// What is current where no `with` block is open.
static PyObject *default_device(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    if (!call_begin()) return NULL;
    hr_device *own = hr_swap_thread_device(NULL), *device = NULL;
    hr_status status = hr_current_device(&device);
    hr_swap_thread_device(own);
    return call_end(status) ? device_object(device) : NULL;
}

static bool count_devices(PyObject *type, int *out_count, const char **out_reason) {
    const char *name;
    return to_text(type, (void *)&name) && CALL(hr_device_count(name, out_count, out_reason));
}

static PyObject *device_count(PyObject *Py_UNUSED(module), PyObject *type) {
    int count;
    return count_devices(type, &count, NULL) ? PyLong_FromLong(count) : NULL;
}

static PyObject *backend_absence(PyObject *Py_UNUSED(module), PyObject *type) {
    int count;
    const char *reason;
    return count_devices(type, &count, &reason) ? text_object(reason) : NULL;
}

PyMethodDef device_functions[] = {
    {"_set_device", set_device, METH_O, NULL},
    {"_get_default_device", default_device, METH_NOARGS, NULL},
    {"get_current_device", get_current_device, METH_NOARGS,
     "get_current_device()\n--\n\n"
     "The device of the innermost `with`, else that of set_device, else that of\n"
     "HEADRACE_DEVICE, else the first GPU, else the CPU."},
    {"device_count", device_count, METH_O,
     "device_count(type, /)\n--\n\nHow many devices a back end, such as 'gpu', has."},
    {"_backend_absence", backend_absence, METH_O, "_backend_absence(type, /)\n--\n\n"},
    {0},
};

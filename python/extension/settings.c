// What configures the whole process: settings and plug-ins.
#include "calls.h"
#include "convert.h"

// Collects what `name_of` gives for 0, 1, 2... up to its first NULL.
static PyObject *list_names(const char *(*name_of)(size_t index)) {
    PyObject *names = PyList_New(0);
    for (size_t index = 0; names; index++) {
        const char *name;
        WITHOUT_GIL(name = name_of(index)); // the first call may load plug-ins
        if (!name) break;
        list_append(&names, text_object(name));
    }
    return names;
}

static PyObject *backend_names(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    return list_names(hr_backend_name);
}

static PyObject *plugin_refusals(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    return list_names(hr_plugin_refusal);
}

static PyObject *setting_names(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    return list_names(hr_setting_name);
}

static PyObject *load_plugin(PyObject *Py_UNUSED(module), PyObject *file) {
    PyObject *path;
    if (!PyUnicode_FSConverter(file, (void *)&path)) return NULL;
    const char *text = PyBytes_AsString(path), *type;
    bool loaded = CALL(hr_plugin_load(text, &type));
    Py_DECREF(path);
    return loaded ? text_object(type) : NULL;
}

static PyObject *set_setting(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *name, *text;
    PyObject *value;
    if (!PyArg_ParseTuple(args, "sO:set_setting", &name, &value)) return NULL;
    if (value == Py_None) return none_if(CALL(hr_setting_set(name, NULL)));
    if (!(value = option_text(value))) return NULL;
    bool done = to_text(value, (void *)&text) && CALL(hr_setting_set(name, text));
    Py_DECREF(value);
    return none_if(done);
}

static PyObject *get_setting(PyObject *Py_UNUSED(module), PyObject *name) {
    const char *text, *value;
    if (!to_text(name, (void *)&text) || !CALL(hr_setting_get(text, &value))) return NULL;
    return text_object(value);
}

static PyObject *parse_size(PyObject *Py_UNUSED(module), PyObject *size) {
    uint64_t bytes;
    return to_size(size, &bytes) ? PyLong_FromUnsignedLongLong(bytes) : NULL;
}

PyMethodDef settings_functions[] = {
    {"load_plugin", load_plugin, METH_O,
     "load_plugin(path, /)\n--\n\nLoads a back end from a shared library, and returns its type."},
    {"plugin_refusals", plugin_refusals, METH_NOARGS,
     "plugin_refusals()\n--\n\nWhy files of the plugin_path setting were refused."},
    {"set_setting", set_setting, METH_VARARGS,
     "set_setting(name, value, /)\n--\n\n"
     "Changes one setting, such as 'launch_blocking'. None restores its default."},
    {"get_setting", get_setting, METH_O,
     "get_setting(name, /)\n--\n\nA setting's value, as set_setting would take it."},
    {"parse_size", parse_size, METH_O,
     "parse_size(size, /)\n--\n\nThe bytes in '512MiB' or '80g'. Every unit is a power of 1024."},
    {"_backend_names", backend_names, METH_NOARGS, "_backend_names()\n--\n\n"},
    {"_setting_names", setting_names, METH_NOARGS, "_setting_names()\n--\n\n"},
    {0},
};

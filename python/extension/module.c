// Module.
#include "calls.h"
#include "convert.h"
#include "kernel.h"

typedef struct module_instance {
    handle_object base;
    PyObject *name;    // a str or None
    PyObject *kernels; // a dict by name, so that `module[name].launch()` is cheap in a loop
} module_instance;

static PyObject *create(hr_device *device, const hr_module_desc *desc) {
    hr_module *module = NULL;
    module_instance *self = (module_instance *)object_new(module_type);
    if (!self) return NULL;
    bool created = (self->name = text_or_none(desc->name)) && (self->kernels = PyDict_New()) &&
                   CALL(hr_module_create(device, desc, &module));
    return object_adopt((PyObject *)self, module, created);
}

static PyObject *module_new(PyTypeObject *Py_UNUSED(type), PyObject *args, PyObject *keywords) {
    hr_module_desc desc = {.struct_size = sizeof desc, .format = HR_MODULE_SOURCE};
    hr_device *device = NULL;
    const char *source;
    if (!PARSE("s|O&$zz:Module", NAMES("source", "device", "name", "options"), &source, to_device,
               &device, &desc.name, &desc.options)) {
        return NULL;
    }
    desc.data = source;
    return create(device, &desc);
}

static PyObject *module_from_binary(PyObject *Py_UNUSED(none), PyObject *args, PyObject *keywords) {
    hr_module_desc desc = {.struct_size = sizeof desc, .format = HR_MODULE_BINARY};
    hr_device *device = NULL;
    Py_buffer data;
    if (!PARSE("y*|O&$zz:from_binary", NAMES("data", "device", "name", "options"), &data, to_device,
               &device, &desc.name, &desc.options)) {
        return NULL;
    }
    desc.data = data.buf;
    desc.size = (size_t)data.len;
    PyObject *self = create(device, &desc);
    PyBuffer_Release(&data);
    return self;
}

static void module_dealloc(PyObject *self) {
    object_retire(self);
    Py_XDECREF(((module_instance *)self)->kernels);
    Py_XDECREF(((module_instance *)self)->name);
    RELEASE(hr_module_release(handle_of(self)));
    object_free(self);
}

static PyObject *module_repr(PyObject *self) {
    PyObject *name = ((module_instance *)self)->name;
    const char *device = hr_device_name(hr_module_device(handle_of(self)));
    return name == Py_None ? PyUnicode_FromFormat("<Module on %s>", device)
                           : PyUnicode_FromFormat("<Module %R on %s>", name, device);
}

static PyObject *module_get_device(PyObject *self, void *Py_UNUSED(closure)) {
    return device_object(hr_module_device(handle_of(self)));
}

static PyObject *module_kernel(PyObject *self, PyObject *args, PyObject *keywords) {
    hr_kernel_desc desc = {.struct_size = sizeof desc, .module = handle_of(self)};
    int is_matrix = false;
    if (!PARSE("s|z$Lp:kernel", NAMES("name", "signature", "grain", "matrix"), &desc.name,
               &desc.signature, &desc.grain, &is_matrix)) {
        return NULL;
    }
    desc.is_matrix = is_matrix;
    return kernel_new(NULL, &desc);
}

static void raise_as_key_error(void) {
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyObject *message = PyObject_Str(error);
    if (message) PyErr_SetObject(PyExc_KeyError, message);
    Py_XDECREF(message);
    Py_XDECREF(traceback);
    Py_XDECREF(error);
    Py_XDECREF(type);
}

static PyObject *module_subscript(PyObject *self, PyObject *name) {
    PyObject *kernels = ((module_instance *)self)->kernels;
    PyObject *kernel = PyDict_GetItemWithError(kernels, name);
    if (kernel || PyErr_Occurred()) return Py_XNewRef(kernel);
    hr_kernel_desc desc = {.struct_size = sizeof desc, .module = handle_of(self)};
    if (!to_text(name, (void *)&desc.name)) return NULL;
    kernel = kernel_new(NULL, &desc);
    if (!kernel && PyErr_ExceptionMatches(PyExc_ValueError)) raise_as_key_error();
    if (kernel && PyDict_SetItem(kernels, name, kernel) < 0) Py_CLEAR(kernel);
    return kernel;
}

static PyGetSetDef module_properties[] = {
    {"device", module_get_device, NULL, "The device that it was compiled for.", NULL},
    {0},
};

static PyMethodDef module_methods[] = {
    {"from_binary", METHOD(module_from_binary), WITH_KEYWORDS | METH_STATIC,
     "from_binary(data, device=None, *, name=None, options=None)\n--\n\n"
     "Loads the bytes of a shared library, PTX, a cubin or an OpenCL program binary."},
    {"kernel", METHOD(module_kernel), WITH_KEYWORDS,
     "kernel($self, /, name, signature=None, *, grain=0, matrix=False)\n--\n\n"
     "A kernel with its own grain, or one made without kernel.h, which needs its signature.\n\n"
     "`matrix` marks it as matrix work, which has a compute limit of its own."},
    {0},
};

static PyType_Slot module_slots[] = {
    {Py_tp_doc, "Module(source, device=None, *, name=None, options=None)\n--\n\n"
                "Code compiled for one device, and cached on disk. `module[name]` is a Kernel.\n\n"
                "The source may include <headrace/kernel.h>. `options` go to the compiler."},
    {Py_tp_new, module_new},
    {Py_tp_dealloc, module_dealloc},
    {Py_tp_repr, module_repr},
    {Py_mp_subscript, module_subscript},
    {Py_tp_members, handle_members},
    {Py_tp_getset, module_properties},
    {Py_tp_methods, module_methods},
    {0},
};

PyType_Spec module_spec = {"headrace.Module", sizeof(module_instance), 0, TYPE_FLAGS, module_slots};

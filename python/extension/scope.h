// `with` blocks, which change the calling thread's current device, stream or pool.
#ifndef HEADRACE_PYTHON_SCOPE_H
#define HEADRACE_PYTHON_SCOPE_H

#include "objects.h"

// The __enter__ of a Device, a Stream and a Pool, and the __exit__ of all three.
PyObject *scope_enter_device(PyObject *self, PyObject *none);
PyObject *scope_enter_stream(PyObject *self, PyObject *none);
PyObject *scope_enter_pool(PyObject *self, PyObject *none);
PyObject *scope_exit(PyObject *self, PyObject *exception);

#define SCOPE_METHODS(enter) \
    {"__enter__", enter, METH_NOARGS, "__enter__($self, /)\n--\n\n"}, { \
        "__exit__", scope_exit, METH_VARARGS, "__exit__($self, /, *exception)\n--\n\n" \
    }

#endif

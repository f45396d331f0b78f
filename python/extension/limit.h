// The compute limits that Device and Stream share.
#ifndef HEADRACE_PYTHON_LIMIT_H
#define HEADRACE_PYTHON_LIMIT_H

#include "objects.h"

PyObject *limit_get(PyObject *self, void *closure);
PyObject *limit_set(PyObject *self, PyObject *args, PyObject *keywords);
PyObject *limit_reset(PyObject *self, PyObject *none);

// clang-format off
#define LIMIT_PROPERTY \
    {"compute_limit", limit_get, NULL, "The units that one kernel may occupy, as granted.", NULL}

#define LIMIT_METHODS \
    {"set_compute_limit", METHOD(limit_set), WITH_KEYWORDS, \
     "set_compute_limit($self, /, matrix=None, vector=None)\n--\n\n" \
     "Caps the compute units of the matrix kernels, and of the others, that are queued from\n" \
     "now on. None leaves a number as it is. A stream's own numbers override its device's."}, \
    {"reset_compute_limit", limit_reset, METH_NOARGS, \
     "reset_compute_limit($self, /)\n--\n\nDrops its own compute limit."}
// clang-format on

#endif

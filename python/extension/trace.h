// Memory traces. A trace object's handle is its `const hr_trace *`.
#ifndef HEADRACE_PYTHON_TRACE_H
#define HEADRACE_PYTHON_TRACE_H

#include "objects.h"

extern PyType_Spec trace_spec, trace_builder_spec;
extern PyTypeObject *trace_type, *trace_builder_type;

int to_trace(PyObject *object, void *out_trace);

// A headrace.trace.Trace, which takes over `trace` even if this fails.
PyObject *trace_object(const hr_trace *trace);

#endif

// Crossing between Python and the C library, in both directions.
//
// Nearly any call of the library may wait for a host function, which needs the GIL, so every call
// that returns a status or releases something is made without it.
#ifndef HEADRACE_PYTHON_CALLS_H
#define HEADRACE_PYTHON_CALLS_H

#include "objects.h"

// For a thread's variable that every call reads. musl cannot load a module that has one.
#ifdef __GLIBC__
#define FAST_TLS __attribute__((tls_model("initial-exec")))
#else
#define FAST_TLS
#endif

// Evaluates `call` without the GIL, so it must not use Python, while answering Ctrl-C. True if it
// gave HR_OK, and otherwise raises.
#define CALL(call) (call_begin() && call_end(call))
__attribute__((warn_unused_result)) bool call_begin(void);
bool call_end(hr_status status);

// CALL for one that allocates no buffer, and so has no use for a whole call stack.
#define LAUNCH(call) (launch_begin() && call_end(call))
__attribute__((warn_unused_result)) bool launch_begin(void);

// From Python code that runs inside a CALL of this thread, has that raise `error` when it ends.
// False, with no exception, if there is no such call.
bool call_raise_at_end(PyObject *error);

// Raises the exception for a status and this thread's message. Always false.
bool raise_status(hr_status status);

// For what raises nothing, such as a query that takes one of the library's locks.
#define WITHOUT_GIL(statement) \
    do { \
        PyThreadState *released_ = PyEval_SaveThread(); \
        statement; \
        PyEval_RestoreThread(released_); \
    } while (0)

// CALL for a release, which cannot fail and leaves any exception alone. Once the interpreter is
// finalizing it is left out: the process is about to give everything back.
#define RELEASE(call) \
    do { \
        if (!Py_IsInitialized()) break; \
        const hr_site *outer_site_ = hr_site_set(hr_site_ask_innermost()); \
        WITHOUT_GIL((void)(call); hr_site_set(outer_site_)); \
    } while (0)

typedef struct callback {
    PyGILState_STATE gil;
    int call_count;
    const hr_site *site;
} callback;

// Takes the GIL on any thread that the library calls back on. False, with no exception, once the
// interpreter has begun to exit; Python must then not be touched.
bool callback_begin(callback *state);
void callback_end(callback *state);

// Makes callback_begin false from now on, since the interpreter is about to go. Then, unless
// `timeout` is 0, it waits that long on each device for those that have begun: one that is stopped
// while it prints would abort the interpreter.
void callbacks_end(uint64_t timeout);

// An hr_release_function for a reference to a Python object.
void release_reference(void *object);

// Calls `function(fraction)`, unless that is None, from inside CALL. False after an exception, as
// from Ctrl-C, which stays set for CALL to find.
bool report_fraction(void *function, double fraction);

// Installs the interrupt check.
bool calls_init(void);

// Has Python's frames supplied as call sites (site.c).
bool sites_init(void);

#endif

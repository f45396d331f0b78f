// The GIL, Ctrl-C, exceptions and the interpreter's exit.
#include "calls.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

// How long an exit waits, on each device, for work that has already started.
#define EXIT_PATIENCE_NS 1000000000

// Set while this thread is inside CALL, and not back in Python through a callback.
static _Thread_local PyThreadState *caller;

// A thread that asks for the GIL after the interpreter has gone crashes. So a callback counts
// itself in `arriving` before it looks at `exiting`, and the exit sets `exiting` before it looks at
// `arriving`: one of the two always sees the other.
static atomic_bool exiting;
static atomic_int arriving;
static _Thread_local bool leads_exit;

// Work was still running when the exit stopped waiting, and may now never end.
static atomic_bool stranded;

// That of _errors.py. It is kept, since a finalizer may fail when nothing can be imported any more.
static PyObject *exception_for;

void call_begin(void) { call_begin_at(hr_site_ask()); }

void call_begin_at(const hr_site *site) {
    hr_site_set(site);
    caller = PyEval_SaveThread();
}

static void raise_status(hr_status status) {
    // The exit skips a daemon thread's host functions, and the thread should then end quietly.
    if (status == HR_ERROR_EXECUTION && atomic_load(&exiting) && !leads_exit) {
        PyErr_SetNone(PyExc_SystemExit);
        return;
    }
    // Copied first, since a collection can release something, and so replace the message.
    PyObject *message = text_object(hr_error_message());
    PyObject *error = PyObject_CallFunction(exception_for, "sN", hr_status_name(status), message);
    if (!error) return;
    PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_DECREF(error);
}

bool call_end(hr_status status) {
    PyThreadState *thread = caller;
    caller = NULL;
    hr_site_set(NULL);
    PyEval_RestoreThread(thread);
    if (PyErr_Occurred()) return false; // from a signal handler
    if (status != HR_OK) raise_status(status);
    return status == HR_OK;
}

bool callback_begin(callback *state) {
    atomic_fetch_add(&arriving, 1);
    bool allowed = !atomic_load(&exiting);
    if (allowed) *state = (callback){PyGILState_Ensure(), caller, hr_site_set(NULL)};
    atomic_fetch_sub(&arriving, 1);
    if (allowed) caller = NULL;
    return allowed;
}

void callback_end(callback *state) {
    caller = state->caller;
    hr_site_set(state->site);
    PyGILState_Release(state->gil);
}

void release_reference(void *object) {
    callback state;
    if (!callback_begin(&state)) return;
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    Py_DECREF((PyObject *)object);
    PyErr_Restore(type, error, traceback);
    callback_end(&state);
}

// Other users of the library in this process could not report an exception, so only our own calls
// are interrupted.
static bool is_interrupted(void) {
    if (!caller) return false;
    callback state;
    if (!callback_begin(&state)) return atomic_load(&stranded);
    bool raised = PyErr_Occurred() || PyErr_CheckSignals() < 0;
    callback_end(&state);
    return raised;
}

// Host functions that have not started are skipped from here on. Those that have are given a
// moment, since one that is stopped while it prints would abort the interpreter.
static PyObject *prepare_exit(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    leads_exit = true;
    atomic_store(&exiting, true);
    PyObject *devices = known_devices();
    for (Py_ssize_t i = 0; i < PyList_Size(devices); i++) {
        hr_device *device = handle_of(PyList_GetItem(devices, i));
        PyThreadState *thread = PyEval_SaveThread();
        if (hr_device_is_started(device) &&
            hr_device_synchronize(device, EXIT_PATIENCE_NS) == HR_ERROR_TIMEOUT) {
            atomic_store(&stranded, true);
        }
        PyEval_RestoreThread(thread);
    }
    PyThreadState *thread = PyEval_SaveThread();
    while (atomic_load(&arriving) > 0) sched_yield();
    PyEval_RestoreThread(thread);
    return none_if(true);
}

static void after_fork_in_child(void) { atomic_store(&arriving, 0); }

bool calls_init(void) {
    static PyMethodDef handler = {"headrace_exit", prepare_exit, METH_NOARGS, NULL};
    if (!(exception_for = import_from("headrace._errors", "exception_for"))) return false;
    PyObject *registered =
        call_package("atexit", "register", "(N)", PyCFunction_New(&handler, NULL));
    if (!registered) return false;
    Py_DECREF(registered);
    if (pthread_atfork(NULL, NULL, after_fork_in_child) != 0) return PyErr_NoMemory() != NULL;
    hr_set_interrupt_check(is_interrupted);
    return sites_init();
}

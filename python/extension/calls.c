// The GIL, Ctrl-C and exceptions.
#include "calls.h"

#include "scope.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

// This thread's calls in progress, which are hidden from our own callbacks. They nest when someone
// else's, such as a ctypes function, takes the thread back into Python.
static _Thread_local struct {
    PyThreadState *thread; // valid while there are any
    int count;
    PyObject *raised; // by someone else's callback, for the call to raise when it ends
} calls FAST_TLS;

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

static bool begin_at(const hr_site *site) {
    hr_site_set(site);
    calls.count++;
    calls.thread = PyEval_SaveThread();
    return true;
}

bool call_begin(void) { return scope_follow() && begin_at(hr_site_ask()); }
bool launch_begin(void) { return scope_follow() && begin_at(hr_site_ask_innermost()); }

bool raise_status(hr_status status) {
    // The exit skips a daemon thread's host functions, and the thread should then end quietly.
    if (status == HR_ERROR_EXECUTION && atomic_load(&exiting) && !leads_exit) {
        PyErr_SetNone(PyExc_SystemExit);
        return false;
    }
    // Copied first, since a collection can release something, and so replace the message.
    PyObject *message = text_object(hr_error_message());
    PyObject *error = PyObject_CallFunction(exception_for, "sN", hr_status_name(status), message);
    if (error) PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    return false;
}

static __attribute__((noinline)) bool raise_from_callback(void) {
    PyObject *error = calls.raised;
    calls.raised = NULL;
    if (!PyErr_Occurred()) PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_DECREF(error);
    return false;
}

bool call_raise_at_end(PyObject *error) {
    if (calls.count == 0) return false;
    if (!calls.raised) calls.raised = Py_NewRef(error);
    return true;
}

bool call_end(hr_status status) {
    PyThreadState *thread = calls.thread;
    calls.count--;
    hr_site_set(NULL);
    PyEval_RestoreThread(thread);
    if (calls.raised) return raise_from_callback();
    if (PyErr_Occurred()) return false; // from a signal handler
    return status == HR_OK || raise_status(status);
}

bool callback_begin(callback *state) {
    atomic_fetch_add(&arriving, 1);
    bool allowed = !atomic_load(&exiting);
    if (allowed) *state = (callback){PyGILState_Ensure(), calls.count, hr_site_set(NULL)};
    atomic_fetch_sub(&arriving, 1);
    if (allowed) calls.count = 0;
    return allowed;
}

void callback_end(callback *state) {
    calls.count = state->call_count;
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

bool report_fraction(void *function, double fraction) {
    callback state;
    if (!callback_begin(&state)) return false;
    if (PyErr_CheckSignals() == 0 && function != Py_None)
        Py_XDECREF(PyObject_CallFunction(function, "d", fraction));
    bool goes_on = !PyErr_Occurred();
    callback_end(&state);
    return goes_on;
}

// Other users of the library in this process could not report an exception, so only our own calls
// are interrupted.
static bool is_interrupted(void) {
    if (calls.count == 0) return false;
    callback state;
    if (!callback_begin(&state)) return atomic_load(&stranded);
    bool raised = PyErr_Occurred() || PyErr_CheckSignals() < 0;
    callback_end(&state);
    return raised;
}

void callbacks_end(uint64_t timeout) {
    leads_exit = true;
    atomic_store(&exiting, true);
    PyObject *devices = known_devices();
    for (Py_ssize_t i = 0; i < PyList_Size(devices); i++) {
        hr_device *device = handle_of(PyList_GetItem(devices, i));
        hr_status status = HR_OK;
        if (timeout && hr_device_is_started(device))
            WITHOUT_GIL(status = hr_device_synchronize(device, timeout));
        if (status == HR_ERROR_TIMEOUT) atomic_store(&stranded, true);
    }
    WITHOUT_GIL(while (atomic_load(&arriving) > 0) sched_yield());
}

static void after_fork_in_child(void) { atomic_store(&arriving, 0); }

bool calls_init(void) {
    if (!(exception_for = import_from("headrace._errors", "exception_for"))) return false;
    if (pthread_atfork(NULL, NULL, after_fork_in_child) != 0) return PyErr_NoMemory() != NULL;
    hr_set_interrupt_check(is_interrupted);
    return sites_init();
}

// Each thread's stack of open `with` blocks.
#include "scope.h"

#include "calls.h"

typedef enum choice { CHOICE_DEVICE, CHOICE_STREAM, CHOICE_POOL } choice;

// One change to one of the thread's choices. It lives on the thread rather than on the object, so
// an object may be entered again, and by several threads at once.
typedef struct change {
    struct change *outer;
    PyObject *owner; // the object of the `with` block; owned
    choice choice;
    hr_device *device; // whose stream or pool it is; NULL for CHOICE_DEVICE
    void *previous;    // a stream or pool is retained; a device may be NULL
} change;

static _Thread_local change *innermost;

// These two run without the GIL.
static hr_status apply(change *entry, void *chosen) {
    if (entry->choice == CHOICE_DEVICE) {
        entry->previous = hr_swap_thread_device(chosen);
        return HR_OK;
    }
    hr_status status;
    if (entry->choice == CHOICE_STREAM) {
        hr_stream *stream;
        if ((status = hr_current_stream(entry->device, &stream)) != HR_OK) return status;
        hr_stream_retain(entry->previous = stream);
        if ((status = hr_set_current_stream(chosen)) != HR_OK) hr_stream_release(stream);
    } else {
        hr_pool *pool;
        if ((status = hr_current_pool(entry->device, &pool)) != HR_OK) return status;
        hr_pool_retain(entry->previous = pool);
        if ((status = hr_set_current_pool(chosen)) != HR_OK) hr_pool_release(pool);
    }
    return status;
}

// Restoring cannot fail, since the thread already has a place for this choice.
static void undo(const change *entry, bool restore) {
    if (entry->choice == CHOICE_DEVICE) {
        if (restore) hr_swap_thread_device(entry->previous);
    } else if (entry->choice == CHOICE_STREAM) {
        if (restore) (void)hr_set_current_stream(entry->previous);
        hr_stream_release(entry->previous);
    } else {
        if (restore) (void)hr_set_current_pool(entry->previous);
        hr_pool_release(entry->previous);
    }
}

static bool push(PyObject *owner, choice kind, hr_device *device, void *chosen) {
    change *entry = PyMem_Malloc(sizeof *entry);
    if (!entry) return PyErr_NoMemory() != NULL;
    *entry = (change){.outer = innermost, .owner = owner, .choice = kind, .device = device};
    if (!CALL(apply(entry, chosen))) {
        PyMem_Free(entry);
        return false;
    }
    Py_INCREF(owner);
    innermost = entry;
    return true;
}

// Generators and coroutines can leave blocks out of order. A block that is still open inside this
// one then stays in force, and inherits what this one would have restored.
static bool pop(PyObject *owner, choice kind) {
    change **link = &innermost;
    while (*link && ((*link)->owner != owner || (*link)->choice != kind)) link = &(*link)->outer;
    change *entry = *link, *heir = NULL;
    if (!entry) {
        PyErr_Format(PyExc_RuntimeError, "%R was not entered on this thread", owner);
        return false;
    }
    for (change *inner = innermost; inner != entry; inner = inner->outer) {
        if (inner->choice == kind && inner->device == entry->device) heir = inner;
    }
    if (heir) {
        void *replaced = heir->previous;
        heir->previous = entry->previous;
        entry->previous = replaced;
    }
    *link = entry->outer;
    RELEASE(undo(entry, heir == NULL));
    PyMem_Free(entry);
    Py_DECREF(owner);
    return true;
}

PyObject *scope_enter_device(PyObject *self, PyObject *Py_UNUSED(none)) {
    return push(self, CHOICE_DEVICE, NULL, handle_of(self)) ? Py_NewRef(self) : NULL;
}

PyObject *scope_enter_stream(PyObject *self, PyObject *Py_UNUSED(none)) {
    hr_device *device = hr_stream_device(handle_of(self));
    if (!push(self, CHOICE_STREAM, device, handle_of(self))) return NULL;
    if (push(self, CHOICE_DEVICE, NULL, device)) return Py_NewRef(self);
    pop(self, CHOICE_STREAM);
    return NULL;
}

PyObject *scope_enter_pool(PyObject *self, PyObject *Py_UNUSED(none)) {
    hr_pool *pool = handle_of(self);
    return push(self, CHOICE_POOL, hr_pool_device(pool), pool) ? Py_NewRef(self) : NULL;
}

PyObject *scope_exit(PyObject *self, PyObject *Py_UNUSED(exception)) {
    if (PyObject_TypeCheck(self, pool_type)) return none_if(pop(self, CHOICE_POOL));
    bool is_stream = PyObject_TypeCheck(self, stream_type);
    return none_if(pop(self, CHOICE_DEVICE) && (!is_stream || pop(self, CHOICE_STREAM)));
}

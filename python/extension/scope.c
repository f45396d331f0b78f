// A context variable holds a tuple of blocks, outermost first. For each choice, the last block that
// makes it is in force.
#include "scope.h"

#include "calls.h"

#include <pthread.h>
#include <string.h>

// CHOICE_NONE is for a block of the package's, such as a capture, which only needs to be found.
typedef enum choice_kind { CHOICE_NONE, CHOICE_DEVICE, CHOICE_STREAM, CHOICE_POOL } choice_kind;

// One entry into a `with` block, or one make_current. Tasks share the blocks that they were created
// in, so leaving a block only takes it out of the context that leaves it.
typedef struct block {
    PyObject_HEAD
    PyObject *owner; // the object of the `with`, which keeps `handle` alive
    PyObject *state; // what leaving gives back; NULL unless it is open
    choice_kind kind;
    hr_device *device;
    void *handle;

    bool is_setting;      // it is a make_current, which lasts as long as `within` does
    struct block *within; // the innermost `with` for the same choice, or NULL; owned

    // It was left in another context than it was entered in, as an abandoned generator's is. That
    // one cannot be reached, so the block stops counting in all of them.
    bool is_void;

    // While it is open:
    PyObject *token; // from entering, which tells whether a context is that same one
    unsigned long thread;
    struct block *older, *newer; // in open_blocks, which owns a reference
} block;

static PyTypeObject *block_type;
static block *open_blocks; // the newest, of all contexts
static PyObject *variable, *set_name, *reset_name;

// Changes whenever a tuple is made or a block becomes void, so that a tuple's address and this
// number together stand for one set of choices. It is 0 until the first.
static uint64_t version;

// ContextVar.get, without the interpreter's dispatch, since every launch calls it.
static PyObject *(*get_variable)(PyObject *, PyObject *const *, Py_ssize_t);

static PyObject *get_variable_slowly(PyObject *self, PyObject *const *Py_UNUSED(arguments),
                                     Py_ssize_t Py_UNUSED(count)) {
    return PyObject_CallMethod(self, "get", NULL);
}

static PyObject *context_blocks(void) { return get_variable(variable, NULL, 0); }

static block *block_at(PyObject *blocks, Py_ssize_t index) {
    return (block *)PyTuple_GetItem(blocks, index);
}

static bool counts(const block *self) {
    return !self->is_void && !(self->within && self->within->is_void);
}

// ---- Following the context ----

// One of the thread's choices, which some context has made.
typedef struct binding {
    struct binding *next;
    choice_kind kind;
    hr_device *device; // NULL for CHOICE_DEVICE
    void *chosen;      // NULL while the thread has its own
    void *own;         // what the thread had before, as from C code; a stream or pool is retained
    bool is_stale;     // it has been chosen again, and C code may have changed it meanwhile
} binding;

static pthread_key_t bindings_key; // the thread's list

// What the thread's bindings were last made to match.
static _Thread_local struct {
    const PyObject *blocks;
    uint64_t version;
} followed FAST_TLS;

// These three run without the GIL.
static void release_choice(choice_kind kind, void *handle) {
    if (kind == CHOICE_STREAM) hr_stream_release(handle);
    if (kind == CHOICE_POOL) hr_pool_release(handle);
}

static void release_bindings(void *first) {
    for (binding *each = first, *next; each; each = next) {
        next = each->next;
        release_choice(each->kind, each->own);
        free(each);
    }
}

// What was current is retained, so that no finalizer runs before the binding has been updated.
static hr_status swap_choice(const binding *place, void *handle, void **out_previous) {
    hr_status status = HR_OK;
    if (place->kind == CHOICE_DEVICE) {
        *out_previous = hr_swap_thread_device(handle);
    } else if (place->kind == CHOICE_STREAM) {
        hr_stream *stream;
        if ((status = hr_current_stream(place->device, &stream)) != HR_OK) return status;
        hr_stream_retain(*out_previous = stream);
        if ((status = hr_set_current_stream(handle)) != HR_OK) hr_stream_release(stream);
    } else {
        hr_pool *pool;
        if ((status = hr_current_pool(place->device, &pool)) != HR_OK) return status;
        hr_pool_retain(*out_previous = pool);
        if ((status = hr_set_current_pool(handle)) != HR_OK) hr_pool_release(pool);
    }
    return status;
}

static binding *find_binding(choice_kind kind, const hr_device *device) {
    binding *each = pthread_getspecific(bindings_key);
    while (each && (each->kind != kind || each->device != device)) each = each->next;
    return each;
}

static bool chooses_device(const block *self) {
    return self->kind == CHOICE_DEVICE || (self->kind == CHOICE_STREAM && !self->is_setting);
}

// NULL if the blocks leave that choice to the thread.
static void *choice_of(PyObject *blocks, const binding *place) {
    for (Py_ssize_t i = PyTuple_Size(blocks); i-- > 0;) {
        const block *each = block_at(blocks, i);
        if (!counts(each)) continue;
        if (place->kind == CHOICE_DEVICE && chooses_device(each)) return each->device;
        if (place->kind == each->kind && place->device == each->device) return each->handle;
    }
    return NULL;
}

static bool add_binding(choice_kind kind, hr_device *device) {
    if (find_binding(kind, device)) return true;
    binding *added = calloc(1, sizeof *added);
    if (!added) return PyErr_NoMemory() != NULL;
    *added = (binding){.next = pthread_getspecific(bindings_key), .kind = kind, .device = device};
    if (pthread_setspecific(bindings_key, added) == 0) return true;
    free(added);
    return PyErr_NoMemory() != NULL;
}

static bool add_bindings(PyObject *blocks) {
    for (Py_ssize_t i = 0; i < PyTuple_Size(blocks); i++) {
        const block *each = block_at(blocks, i);
        if (chooses_device(each) && !add_binding(CHOICE_DEVICE, NULL)) return false;
        if (each->kind > CHOICE_DEVICE && !add_binding(each->kind, each->device)) return false;
    }
    return true;
}

static bool rebind(binding *place, void *wanted) {
    void *previous = NULL, *restored = wanted ? NULL : place->own;
    hr_status status;
    WITHOUT_GIL(status = swap_choice(place, wanted ? wanted : restored, &previous));
    if (status != HR_OK) return raise_status(status);
    bool was_own = !place->chosen;
    if (was_own || !wanted) place->own = was_own ? previous : NULL;
    place->chosen = wanted;
    place->is_stale = false;
    if (!was_own) {
        RELEASE((release_choice(place->kind, previous), release_choice(place->kind, restored)));
    }
    return true;
}

// A change can run finalizers that enter or leave blocks, so each is followed by a fresh look.
static __attribute__((noinline)) bool follow_slowly(void) {
    followed.blocks = NULL;
    for (bool is_changed = true; is_changed;) {
        PyObject *blocks = context_blocks();
        if (!blocks) return false;
        bool succeeded = add_bindings(blocks);
        is_changed = false;
        for (binding *each = pthread_getspecific(bindings_key); each && succeeded && !is_changed;
             each = each->next) {
            void *wanted = choice_of(blocks, each);
            is_changed = wanted != each->chosen || (wanted && each->is_stale);
            if (is_changed) succeeded = rebind(each, wanted);
        }
        followed.blocks = succeeded && !is_changed ? blocks : NULL;
        followed.version = version;
        Py_DECREF(blocks);
        if (!succeeded) return false;
    }
    return true;
}

bool scope_follow(void) {
    if (version == 0) return true;
    PyObject *blocks = context_blocks();
    if (!blocks) return false;
    Py_DECREF(blocks); // the context keeps it
    return (blocks == followed.blocks && version == followed.version) || follow_slowly();
}

// ---- Changing the context ----

static bool is_same_choice(const block *a, const block *b) {
    return a->kind == b->kind && a->device == b->device;
}

// Whether the block at `index` can never be in force again. Without this, tasks that each start the
// next inside a block would pile them up.
static bool is_spent(PyObject *blocks, Py_ssize_t index, const block *removed) {
    const block *self = block_at(blocks, index);
    if (!counts(self)) return true;
    if (self->state) return false;
    for (Py_ssize_t i = index + 1; i < PyTuple_Size(blocks); i++) {
        const block *later = block_at(blocks, i);
        bool stays = later != removed && !later->state && !later->is_setting && counts(later);
        if (stays && is_same_choice(self, later)) return true;
    }
    return self->kind == CHOICE_NONE;
}

static bool is_replaced_by(const block *self, const block *added) {
    return added && added->is_setting && self->is_setting && is_same_choice(self, added) &&
           self->within == added->within;
}

// Gives the context `blocks`, with one added or removed, and returns the token.
static PyObject *store(PyObject *blocks, block *added, const block *removed) {
    PyObject *list = PyList_New(0);
    for (Py_ssize_t i = 0; list && i < PyTuple_Size(blocks); i++) {
        block *each = block_at(blocks, i);
        if (removed && (each == removed || each->within == removed)) continue;
        if (is_spent(blocks, i, removed) || is_replaced_by(each, added)) continue;
        list_append(&list, Py_NewRef((PyObject *)each));
    }
    if (list && added) list_append(&list, Py_NewRef((PyObject *)added));
    PyObject *tuple = list ? PyList_AsTuple(list) : NULL;
    Py_XDECREF(list);
    version++;
    PyObject *token = tuple ? PyObject_CallMethodObjArgs(variable, set_name, tuple, NULL) : NULL;
    Py_XDECREF(tuple);
    return token;
}

static block *block_new(PyObject *owner) {
    block *self = (block *)object_new(block_type);
    if (!self) return NULL;
    self->owner = Py_NewRef(owner);
    if (Py_IS_TYPE(owner, device_type)) {
        self->kind = CHOICE_DEVICE;
        self->device = self->handle = handle_of(owner);
    } else if (PyObject_TypeCheck(owner, stream_type)) {
        self->kind = CHOICE_STREAM;
        self->device = hr_stream_device(self->handle = handle_of(owner));
    } else if (PyObject_TypeCheck(owner, pool_type)) {
        self->kind = CHOICE_POOL;
        self->device = hr_pool_device(self->handle = handle_of(owner));
    }
    return self;
}

static void mark_stale(choice_kind kind, const hr_device *device) {
    binding *place = find_binding(kind, device);
    if (place) place->is_stale = true;
}

static void open_block(block *self, PyObject *state, PyObject *token) {
    self->state = Py_NewRef(state);
    self->token = Py_NewRef(token);
    self->thread = PyThread_get_thread_ident();
    if ((self->older = open_blocks)) open_blocks->newer = self;
    open_blocks = (block *)Py_NewRef((PyObject *)self);
}

// Adds a block that stays open with `state`, or a setting if that is NULL. In this function and in
// `leave`, a collection could close a generator between the reading and the storing of the tuple.
static bool add(PyObject *owner, PyObject *state) {
    block *self = block_new(owner);
    if (!self) return false;
    bool was_collecting = PyGC_Disable();
    PyObject *blocks = context_blocks();
    self->is_setting = !state;
    for (Py_ssize_t i = blocks && !state ? PyTuple_Size(blocks) : 0; !self->within && i-- > 0;) {
        block *each = block_at(blocks, i);
        if (!each->is_setting && counts(each) && is_same_choice(each, self))
            self->within = (block *)Py_NewRef((PyObject *)each);
    }
    PyObject *token = blocks ? store(blocks, self, NULL) : NULL;
    if (token && state) open_block(self, state, token);
    if (chooses_device(self)) mark_stale(CHOICE_DEVICE, NULL);
    mark_stale(self->kind, self->device);
    if (was_collecting) PyGC_Enable();
    Py_XDECREF(token);
    Py_XDECREF(blocks);
    Py_DECREF(self);
    return token != NULL;
}

// The owner's innermost open block in this context, or else its latest on this thread.
static block *find_open(PyObject *blocks, const PyObject *owner) {
    unsigned long thread = PyThread_get_thread_ident();
    for (Py_ssize_t i = PyTuple_Size(blocks); i-- > 0;) {
        block *each = block_at(blocks, i);
        if (each->owner == owner && each->state) return each;
    }
    block *each = open_blocks;
    while (each && (each->owner != owner || each->thread != thread)) each = each->older;
    return each;
}

// Returns the block's state. Generators can leave blocks out of order; those that are still open
// then stay in force.
static PyObject *leave(PyObject *owner) {
    PyObject *blocks = context_blocks();
    block *self = blocks ? find_open(blocks, owner) : NULL;
    if (!self) {
        if (blocks) PyErr_Format(PyExc_RuntimeError, "%R was not entered on this thread", owner);
        Py_XDECREF(blocks);
        return NULL;
    }
    PyObject *state = self->state;
    self->state = NULL;
    *(self->newer ? &self->newer->older : &open_blocks) = self->older;
    if (self->older) self->older->newer = self->newer;

    bool was_collecting = PyGC_Disable();
    PyObject *reset = PyObject_CallMethodObjArgs(variable, reset_name, self->token, NULL);
    PyObject *token = reset ? store(blocks, NULL, self) : NULL;
    if (!token) {
        PyErr_Clear();
        self->is_void = true;
        version++;
    }
    if (was_collecting) PyGC_Enable();
    Py_XDECREF(reset);
    Py_XDECREF(token);
    Py_CLEAR(self->token);
    Py_DECREF(self);
    Py_DECREF(blocks);
    return state;
}

// Each of these three follows at once, for the sake of C code that the program calls itself.
PyObject *scope_enter(PyObject *self, PyObject *Py_UNUSED(none)) {
    if (!add(self, Py_None)) return NULL;
    if (scope_follow()) return Py_NewRef(self);
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    Py_XDECREF(leave(self));
    PyErr_Restore(type, error, traceback);
    return NULL;
}

PyObject *scope_exit(PyObject *self, PyObject *Py_UNUSED(exception)) {
    PyObject *none = leave(self);
    if (none && !scope_follow()) Py_CLEAR(none);
    return none;
}

PyObject *scope_make_current(PyObject *self, PyObject *Py_UNUSED(none)) {
    return none_if(add(self, NULL) && scope_follow());
}

static PyObject *enter_block(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *owner, *state;
    return none_if(PyArg_ParseTuple(args, "OO", &owner, &state) && add(owner, state));
}

static PyObject *leave_block(PyObject *Py_UNUSED(module), PyObject *owner) { return leave(owner); }

// Gives the running context no blocks, as a new one has.
static PyObject *forget_blocks(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    PyObject *empty = PyTuple_New(0), *token = empty ? store(empty, NULL, NULL) : NULL;
    Py_XDECREF(empty);
    Py_XDECREF(token);
    return none_if(token != NULL);
}

PyMethodDef scope_functions[] = {
    {"_forget_blocks", forget_blocks, METH_NOARGS, NULL},
    {"_enter_block", enter_block, METH_VARARGS, NULL},
    {"_leave_block", leave_block, METH_O, NULL},
    {0},
};

// ---- The type ----

static int block_traverse(PyObject *object, visitproc visit, void *arg) {
    block *self = (block *)object;
    Py_VISIT(Py_TYPE(object));
    Py_VISIT(self->owner);
    Py_VISIT(self->within);
    return 0;
}

static void block_dealloc(PyObject *object) {
    block *self = (block *)object;
    PyObject_GC_UnTrack(object);
    Py_DECREF(self->owner);
    Py_XDECREF((PyObject *)self->within);
    object_free(object);
}

static bool find_getter(void) {
    PyObject *method = PyObject_GetAttrString(variable, "get");
    if (!method) return false;
    get_variable = get_variable_slowly;
    if (PyCFunction_Check(method) && PyCFunction_GetFlags(method) == METH_FASTCALL) {
        PyCFunction function = PyCFunction_GetFunction(method);
        memcpy((void *)&get_variable, (void *)&function, sizeof function);
    }
    Py_DECREF(method);
    return true;
}

bool scope_init(void) {
    static PyType_Slot slots[] = {
        {Py_tp_traverse, block_traverse}, {Py_tp_dealloc, block_dealloc}, {0}};
    static PyType_Spec spec = {"headrace._Block", sizeof(block), 0,
                               TYPE_FLAGS | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                               slots};
    if (pthread_key_create(&bindings_key, release_bindings) != 0) return PyErr_NoMemory() != NULL;
    PyObject *type = import_from("contextvars", "ContextVar");
    PyObject *args = type ? Py_BuildValue("(s)", "headrace") : NULL;
    PyObject *keywords = args ? Py_BuildValue("{s()}", "default") : NULL;
    variable = keywords ? PyObject_Call(type, args, keywords) : NULL;
    Py_XDECREF(keywords);
    Py_XDECREF(args);
    Py_XDECREF(type);
    return variable && find_getter() && (set_name = PyUnicode_InternFromString("set")) &&
           (reset_name = PyUnicode_InternFromString("reset")) &&
           (block_type = (PyTypeObject *)PyType_FromSpec(&spec));
}

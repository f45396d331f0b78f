// Python's frames as call sites. They are found before a call enters the library, since no thread
// may ask for the GIL while it holds one of the library's locks.
#include "calls.h"

#include <string.h>

// What an instruction was last found to be.
typedef struct known_place {
    PyObject *code; // owned, so that its address is not reused
    long instruction;
    const hr_site *frame;
    bool is_own;
} known_place;

static known_place known_places[1 << 12];
static PyObject *package_folder; // with its final slash
static PyObject *f_back, *f_lasti;

// As UTF-8 that keeps a file name's undecodable bytes.
static PyObject *encoded(PyObject *text) {
    return text ? PyUnicode_AsEncodedString(text, "utf-8", "surrogateescape") : NULL;
}

static bool describe(PyObject *frame, known_place *place) {
    PyObject *file = PyObject_GetAttrString(place->code, "co_filename");
    PyObject *function = file ? PyObject_GetAttrString(place->code, "co_qualname") : NULL;
    PyObject *file_bytes = function ? encoded(file) : NULL;
    PyObject *function_bytes = file_bytes ? encoded(function) : NULL;
    if (function_bytes) {
        int line = PyFrame_GetLineNumber((PyFrameObject *)frame);
        place->is_own = PyUnicode_Tailmatch(file, package_folder, 0, PY_SSIZE_T_MAX, -1) == 1;
        place->frame = hr_site_of_source((hr_source_line){PyBytes_AsString(file_bytes),
                                                          PyBytes_AsString(function_bytes),
                                                          line > 0 ? (uint32_t)line : 0});
    }
    Py_XDECREF(file);
    Py_XDECREF(function);
    Py_XDECREF(file_bytes);
    Py_XDECREF(function_bytes);
    return place->frame;
}

// Its `frame` is NULL if that cannot be told.
static known_place place_of(PyObject *frame) {
    PyObject *instruction = PyObject_GetAttr(frame, f_lasti);
    if (!instruction) return (known_place){0};
    known_place place = {.code = (PyObject *)PyFrame_GetCode((PyFrameObject *)frame),
                         .instruction = PyLong_AsLong(instruction)};
    Py_DECREF(instruction);
    size_t hash = ((uintptr_t)place.code >> 4) * 31 + (size_t)place.instruction / 2;
    known_place *known = &known_places[hash % COUNT_OF(known_places)];
    PyObject *spare = place.code;
    if (known->code == place.code && known->instruction == place.instruction) {
        place = *known;
    } else if (describe(frame, &place)) {
        spare = known->code;
        *known = place;
    }
    Py_XDECREF(spare);
    return place;
}

static size_t walk(const hr_site **frames, size_t most) {
    size_t count = 0;
    PyObject *frame = Py_XNewRef((PyObject *)PyEval_GetFrame());
    while (frame && frame != Py_None) {
        known_place place = place_of(frame);
        if (!place.frame) break;
        if (!place.is_own) frames[count++] = place.frame;
        if (count == most) break;
        PyObject *back = PyObject_GetAttr(frame, f_back);
        Py_DECREF(frame);
        frame = back;
    }
    Py_XDECREF(frame);
    return count;
}

// An allocator hook may get here in the middle of anything, so no finalizer runs and no exception
// changes. A thread that Python does not know has no frames, and never waits for the GIL.
static size_t provide_frames(const hr_site **frames, size_t most) {
    callback state;
    if (!Py_IsInitialized() || !PyGILState_GetThisThreadState() || !callback_begin(&state))
        return 0;
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    bool was_collecting = PyGC_Disable();
    size_t count = walk(frames, most);
    if (was_collecting) PyGC_Enable();
    PyErr_Restore(type, error, traceback);
    callback_end(&state);
    return count;
}

// HEADRACE_CHECK takes effect within the first call, whose frames have to be found before it.
static bool will_check(void) {
    const char *value;
    return getenv("HEADRACE_CHECK") && // NOLINT(concurrency-mt-unsafe): under the GIL
           hr_setting_get("check", &value) == HR_OK && strcmp(value, "0") != 0;
}

bool sites_init(void) {
    PyObject *file = import_from("headrace._errors", "__file__");
    if (!file) return false;
    Py_ssize_t slash = PyUnicode_FindChar(file, '/', 0, PY_SSIZE_T_MAX, -1);
    package_folder = slash < 0 ? Py_NewRef(file) : PyUnicode_Substring(file, 0, slash + 1);
    Py_DECREF(file);
    if (!package_folder || !(f_back = PyUnicode_InternFromString("f_back")) ||
        !(f_lasti = PyUnicode_InternFromString("f_lasti")))
        return false;
    hr_site_set_provider(provide_frames);
    if (will_check()) hr_site_want(HR_SITE_INNERMOST);
    return true;
}

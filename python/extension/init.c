// The module headrace._native. Like the library, it has one state for the whole process.
#include "calls.h"
#include "keeper.h"
#include "scope.h"
#include "trace.h"

PyTypeObject *device_type, *stream_type, *event_type, *pool_type, *watcher_type, *buffer_type,
    *module_type, *kernel_type, *graph_type, *comm_type, *operand_type, *trace_type,
    *trace_builder_type;

static bool add_functions(PyObject *module) {
    PyMethodDef *const tables[] = {affinity_functions, check_functions,  device_functions,
                                   exchange_functions, exit_functions,   file_functions,
                                   foreign_functions,  limit_functions,  numpy_functions,
                                   plan_functions,     record_functions, replay_functions,
                                   analysis_functions, scope_functions,  settings_functions};
    for (size_t i = 0; i < COUNT_OF(tables); i++) {
        if (PyModule_AddFunctions(module, tables[i]) < 0) return false;
    }
    return true;
}

static bool add_types(PyObject *module) {
    static const struct {
        PyType_Spec *spec;
        PyTypeObject **type;
    } types[] = {
        {&device_spec, &device_type},
        {&stream_spec, &stream_type},
        {&event_spec, &event_type},
        {&pool_spec, &pool_type},
        {&watcher_spec, &watcher_type},
        {&buffer_spec, &buffer_type},
        {&module_spec, &module_type},
        {&kernel_spec, &kernel_type},
        {&graph_spec, &graph_type},
        {&comm_spec, &comm_type},
        {&operand_spec, &operand_type},
        {&trace_spec, &trace_type},
        {&trace_builder_spec, &trace_builder_type},
    };
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        *types[i].type = (PyTypeObject *)PyType_FromSpec(types[i].spec);
        if (!*types[i].type || PyModule_AddType(module, *types[i].type) < 0) return false;
    }
    return true;
}

// The module counts on the GIL, which free-threaded Python turns on for it unless told never to.
static bool has_gil(void) {
#ifdef Py_GIL_DISABLED
    PyObject *answer = call_package("sys", "_is_gil_enabled", "()");
    if (answer == Py_False) {
        PyErr_SetString(PyExc_ImportError,
                        "Headrace needs the GIL; run without PYTHON_GIL=0 and -X gil=0");
    }
    Py_XDECREF(answer);
    return answer == Py_True;
#else
    return true;
#endif
}

PyMODINIT_FUNC PyInit__native(void); // NOLINT(bugprone-reserved-identifier): Python's choice

PyMODINIT_FUNC PyInit__native(void) {
    static PyModuleDef definition = {
        PyModuleDef_HEAD_INIT,
        .m_name = "headrace._native",
        .m_doc = "The C library's objects.",
        .m_size = -1,
    };
    PyObject *module = has_gil() ? PyModule_Create(&definition) : NULL;
    bool ready = module && add_functions(module) &&
                 PyModule_AddStringConstant(module, "__version__", hr_version()) == 0 &&
                 PyModule_AddIntConstant(module, "_MOST_STREAMS", HR_MAX_GRAPH_STREAMS) == 0 &&
                 add_types(module) && objects_init() && known_devices() && scope_init() &&
                 keepers_init() && calls_init();
    if (!ready) Py_CLEAR(module);
    return module;
}

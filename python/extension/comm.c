// _Communicator, on which _comm.py builds the public class.
#include "calls.h"
#include "convert.h"
#include "graph.h"
#include "host_function.h"

#include <headrace/backend.h>
#include <stdio.h>

// ---- A host transport that is a Python object; see _torchrun.py ----

static PyObject *view_of(hr_address address, uint64_t size) {
    enum { WRITABLE = 0x200 }; // PyBUF_WRITE
    static char nothing;
    char *start = size ? (char *)(uintptr_t)address : &nothing; // NOLINT(performance-no-int-to-ptr)
    return PyMemoryView_FromMemory(start, (Py_ssize_t)size, WRITABLE);
}

static hr_status transport_run(void *object, const hr_collective_command *c) {
    callback state;
    if (!callback_begin(&state)) return hr_fail(HR_ERROR_EXECUTION, SKIPPED_AT_EXIT);
    char cause[512] = "";
    PyObject *result = PyObject_CallMethod(
        object, "run", "iiiiiNNI", c->kind, c->dtype, c->reduction, c->to, c->from,
        view_of(c->target, c->target_size), view_of(c->source, c->source_size), c->shape_hash);
    if (result != Py_None) {
        const char *text = result ? PyUnicode_AsUTF8AndSize(result, NULL) : NULL;
        if (!text) PyErr_WriteUnraisable(object);
        snprintf(cause, sizeof cause, "%s", text ? text : "the transport raised an exception");
    }
    Py_XDECREF(result);
    callback_end(&state);
    return *cause ? hr_fail(HR_ERROR_EXECUTION, "%s", cause) : HR_OK;
}

static void transport_abandon(void *object, const char *cause) {
    callback state;
    if (!callback_begin(&state)) return;
    PyObject *result = PyObject_CallMethod(object, "abandon", "N", text_object(cause));
    if (!result) PyErr_WriteUnraisable(object);
    Py_XDECREF(result);
    callback_end(&state);
}

// ---- Communicators ----

static PyObject *comm_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    hr_comm_desc desc = {.struct_size = sizeof desc};
    hr_device *device;
    uint64_t mpi_comm;
    const char *id;
    Py_ssize_t id_size;
    PyObject *host;
    if (!PyArg_ParseTuple(args, "O&iO&O&z#iiIO", to_device, &device, &desc.transport, to_timeout,
                          &desc.timeout, to_count, &mpi_comm, &id, &id_size, &desc.rank, &desc.size,
                          &desc.flags, &host))
        return NULL;
    if (id && id_size != sizeof(hr_comm_id)) {
        return PyErr_Format(PyExc_ValueError, "an id has %zu bytes, not %zd", sizeof(hr_comm_id),
                            id_size);
    }
    desc.id = (const hr_comm_id *)id;
    desc.mpi_comm = (const void *)(uintptr_t)mpi_comm; // NOLINT(performance-no-int-to-ptr)
    hr_comm *comm = NULL;
    PyObject *self = object_new(type);
    if (!self) return NULL;
    hr_host_transport transport = {sizeof transport, host, transport_run, transport_abandon,
                                   release_reference};
    if (host != Py_None) {
        desc.host_transport = &transport;
        Py_INCREF(host);
    }
    bool created = CALL(hr_comm_create(device, &desc, &comm));
    return object_adopt(self, comm, created);
}

static void comm_dealloc(PyObject *self) {
    object_retire(self);
    RELEASE(hr_comm_release(handle_of(self)));
    object_free(self);
}

static PyObject *comm_get_device(PyObject *self, void *Py_UNUSED(closure)) {
    return device_object(hr_comm_device(handle_of(self)));
}

static PyObject *comm_get_rank(PyObject *self, void *Py_UNUSED(closure)) {
    return PyLong_FromLong(hr_comm_rank(handle_of(self)));
}

static PyObject *comm_get_size(PyObject *self, void *Py_UNUSED(closure)) {
    return PyLong_FromLong(hr_comm_size(handle_of(self)));
}

static PyObject *comm_get_transport(PyObject *self, void *Py_UNUSED(closure)) {
    return PyLong_FromLong(hr_comm_transport(handle_of(self)));
}

static PyObject *comm_wait(PyObject *self, PyObject *args, PyObject *keywords) {
    hr_stream *stream = NULL;
    return none_if(PARSE("|O&:wait", NAMES("stream"), to_stream, &stream) &&
                   CALL(hr_comm_wait(handle_of(self), stream)));
}

// `where` is a Graph, a Stream or None.
static PyObject *comm_issue(PyObject *self, PyObject *args) {
    hr_collective work = {.struct_size = sizeof work};
    PyObject *where, *tuples[2];
    hr_stream *stream = NULL;
    if (!PyArg_ParseTuple(args, "OiiiiiO!O!I", &where, &work.kind, &work.dtype, &work.reduction,
                          &work.to, &work.from, &PyTuple_Type, &tuples[0], &PyTuple_Type,
                          &tuples[1], &work.shape_hash))
        return NULL;
    bool is_node = PyObject_TypeCheck(where, graph_type);
    operands targets = {0}, sources = {0};
    bool is_done = (is_node || to_stream(where, (void *)&stream)) &&
                   operands_open(&targets, NULL, tuples[0]) &&
                   operands_open(&sources, NULL, tuples[1]);
    work.targets = targets.args, work.target_count = targets.count;
    work.sources = sources.args, work.source_count = sources.count;
    hr_comm *comm = handle_of(self);
    is_done = is_done && CALL(is_node ? hr_graph_add_collective(handle_of(where), comm, &work)
                                      : hr_comm_launch(comm, stream, &work));
    operands_close(&targets);
    operands_close(&sources);
    return is_done && is_node ? graph_node_added(where) : none_if(is_done);
}

static PyObject *comm_make_id(PyObject *Py_UNUSED(none), PyObject *args, PyObject *keywords) {
    hr_device *device = NULL;
    hr_comm_id id;
    if (!PARSE("|O&:make_id", NAMES("device"), to_device, &device)) return NULL;
    if (!CALL(hr_comm_make_id(device, &id))) return NULL;
    return PyBytes_FromStringAndSize(id.bytes, sizeof id.bytes);
}

static PyObject *comm_check(PyObject *Py_UNUSED(none), PyObject *args) {
    hr_device *device;
    hr_transport transport;
    return none_if(PyArg_ParseTuple(args, "O&i", to_device, &device, &transport) &&
                   CALL(hr_transport_check(device, transport)));
}

static PyObject *comm_job(PyObject *Py_UNUSED(none), PyObject *Py_UNUSED(nothing)) {
    hr_job job = {.struct_size = sizeof job};
    if (!CALL(hr_job_get(&job))) return NULL;
    return Py_BuildValue("Niiii", text_or_none(job.launcher), job.rank, job.size, job.local_rank,
                         job.local_size);
}

static PyGetSetDef comm_properties[] = {
    {"device", comm_get_device, NULL, "The device whose buffers it takes.", NULL},
    {"rank", comm_get_rank, NULL, "This process's number, from 0.", NULL},
    {"size", comm_get_size, NULL, "How many ranks there are.", NULL},
    {"_transport", comm_get_transport, NULL, NULL, NULL},
    {0},
};

static PyMethodDef comm_methods[] = {
    {"wait", METHOD(comm_wait), WITH_KEYWORDS,
     "wait($self, /, stream=None)\n--\n\n"
     "Makes `stream` follow the communication stream. The host does not wait."},
    {"make_id", METHOD(comm_make_id), WITH_KEYWORDS | METH_STATIC,
     "make_id(device=None)\n--\n\nAn id, for one rank to make and pass to the others."},
    {"_issue", comm_issue, METH_VARARGS, NULL},
    {"_check", comm_check, METH_VARARGS | METH_STATIC, NULL},
    {"_job", comm_job, METH_NOARGS | METH_STATIC, NULL},
    {0},
};

static PyType_Slot comm_slots[] = {
    {Py_tp_doc,
     "_Communicator(device, transport, timeout, mpi_comm, id, rank, size, flags, host, /)\n--\n\n"},
    {Py_tp_new, comm_new},
    {Py_tp_dealloc, comm_dealloc},
    {Py_tp_members, handle_members},
    {Py_tp_getset, comm_properties},
    {Py_tp_methods, comm_methods},
    {0},
};

PyType_Spec comm_spec = {"headrace._native._Communicator", sizeof(handle_object), 0,
                         TYPE_FLAGS | Py_TPFLAGS_BASETYPE, comm_slots};

// CPU affinity. affinity.py is the public face of these; sets cross as lists of numbers.
#include "calls.h"
#include "convert.h"

static PyObject *list_of(const hr_cpu_set *set) {
    PyObject *list = PyList_New(0);
    for (int cpu = 0; list && cpu < HR_MAX_CPUS; cpu++) {
        if (hr_cpu_set_has(set, cpu)) list_append(&list, PyLong_FromLong(cpu));
    }
    return list;
}

static void add_member(hr_cpu_set *set, PyObject *item) {
    uint64_t number;
    if (!to_count(item, &number)) return;
    if (number < HR_MAX_CPUS) {
        hr_cpu_set_add(set, (int)number);
    } else {
        PyErr_Format(PyExc_ValueError, "%R is not the number of a CPU or a node", item);
    }
}

// From a list such as "0-3,8", or from numbers.
static int to_cpu_set(PyObject *object, void *out_set) {
    const char *text;
    if (PyUnicode_Check(object)) {
        return to_text(object, (void *)&text) && CALL(hr_cpu_set_parse(text, out_set));
    }
    *(hr_cpu_set *)out_set = (hr_cpu_set){0};
    PyObject *items = PyObject_GetIter(object), *item;
    while (items && !PyErr_Occurred() && (item = PyIter_Next(items))) {
        add_member(out_set, item);
        Py_DECREF(item);
    }
    Py_XDECREF(items);
    return !PyErr_Occurred();
}

static PyObject *parse_cpus(PyObject *Py_UNUSED(module), PyObject *cpus) {
    hr_cpu_set set;
    return to_cpu_set(cpus, &set) ? list_of(&set) : NULL;
}

static PyObject *format_cpus(PyObject *Py_UNUSED(module), PyObject *cpus) {
    hr_cpu_set set;
    if (!to_cpu_set(cpus, &set)) return NULL;
    size_t size = hr_cpu_set_format(&set, NULL, 0) + 1;
    char *text = PyMem_Malloc(size);
    if (!text) return PyErr_NoMemory();
    hr_cpu_set_format(&set, text, size);
    PyObject *result = text_object(text);
    PyMem_Free(text);
    return result;
}

static PyObject *inherited_cpus(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    hr_cpu_set set;
    return CALL(hr_affinity_get_inherited(&set)) ? list_of(&set) : NULL;
}

static PyObject *affinity_absence(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    const char *absence = hr_affinity_absence();
    return text_or_none(absence ? absence : "");
}

// (shares, the own rank or -1, notes), where each share is a tuple of Share's fields.
static PyObject *describe(const hr_affinity_plan *plan) {
    PyObject *shares = PyList_New(0);
    const hr_share *share, *own = hr_affinity_plan_own_share(plan);
    for (size_t i = 0; shares && (share = hr_affinity_plan_share(plan, i)); i++) {
        list_append(&shares, Py_BuildValue("iNNiNO", share->rank, list_of(&share->cpus),
                                           list_of(&share->numa_nodes), share->core_count,
                                           text_or_none(share->pci_address),
                                           share->is_local ? Py_True : Py_False));
    }
    return Py_BuildValue("NiN", shares, own ? own->rank : -1,
                         text_object(hr_affinity_plan_notes(plan)));
}

static PyObject *plan_affinity(PyObject *Py_UNUSED(module), PyObject *args) {
    hr_affinity_desc desc = {.struct_size = sizeof desc};
    hr_cpu_set set;
    PyObject *topology, *cpus, *addresses;
    if (!PyArg_ParseTuple(args, "OOiIO!", &topology, &cpus, &desc.rank_count, &desc.flags,
                          &PyTuple_Type, &addresses))
        return NULL;
    if (topology != Py_None &&
        PyBytes_AsStringAndSize(topology, (char **)&desc.topology, NULL) < 0) {
        return NULL;
    }
    if (cpus != Py_None && !to_cpu_set(cpus, &set)) return NULL;
    desc.cpus = cpus == Py_None ? NULL : &set;

    desc.pci_address_count = (size_t)PyTuple_Size(addresses);
    const char **texts = (const char **)PyMem_Calloc(desc.pci_address_count, sizeof *texts);
    if (!texts) return PyErr_NoMemory();
    desc.pci_addresses = texts;
    bool is_ready = true;
    for (size_t i = 0; is_ready && i < desc.pci_address_count; i++) {
        is_ready = to_text(PyTuple_GetItem(addresses, (Py_ssize_t)i), (void *)&texts[i]);
    }
    hr_affinity_plan *plan = NULL;
    PyObject *result =
        is_ready && CALL(hr_affinity_plan_create(&desc, &plan)) ? describe(plan) : NULL;
    hr_affinity_plan_release(plan);
    PyMem_Free((void *)texts);
    return result;
}

static PyObject *bind_roles(PyObject *Py_UNUSED(module), PyObject *args) {
    unsigned roles;
    PyObject *cpus;
    hr_cpu_set set;
    if (!PyArg_ParseTuple(args, "IO", &roles, &cpus)) return NULL;
    if (cpus != Py_None && !to_cpu_set(cpus, &set)) return NULL;
    return none_if(CALL(hr_affinity_bind(roles, cpus == Py_None ? NULL : &set)));
}

static PyObject *enrol(PyObject *Py_UNUSED(module), PyObject *number) {
    uint32_t role;
    return none_if(to_uint32(number, &role) && CALL(hr_affinity_enrol((hr_thread_role)role)));
}

static PyObject *prefer_memory(PyObject *Py_UNUSED(module), PyObject *nodes) {
    hr_cpu_set set;
    return none_if(to_cpu_set(nodes, &set) && CALL(hr_affinity_prefer_memory(&set)));
}

PyMethodDef affinity_functions[] = {
    {"_parse_cpus", parse_cpus, METH_O, "_parse_cpus(cpus, /)\n--\n\n"},
    {"_format_cpus", format_cpus, METH_O, "_format_cpus(cpus, /)\n--\n\n"},
    {"_inherited_cpus", inherited_cpus, METH_NOARGS, "_inherited_cpus()\n--\n\n"},
    {"_affinity_absence", affinity_absence, METH_NOARGS, "_affinity_absence()\n--\n\n"},
    {"_plan_affinity", plan_affinity, METH_VARARGS,
     "_plan_affinity(topology, cpus, ranks, flags, devices, /)\n--\n\n"},
    {"_bind_roles", bind_roles, METH_VARARGS, "_bind_roles(roles, cpus, /)\n--\n\n"},
    {"_enrol", enrol, METH_O, "_enrol(role, /)\n--\n\n"},
    {"_prefer_memory", prefer_memory, METH_O, "_prefer_memory(nodes, /)\n--\n\n"},
    {0},
};

// Modules: loading their code, and loading it again after the device has been released.
#include "launch/module.h"

#include "stream/retire.h"
#include "stream/stream.h"

// Code that the driver has loaded. It holds the device.
typedef struct loaded_code {
    hr_device *device;
    void *handle;
} loaded_code;

// Invariant: its symbols have entries only while it has code.
struct hr_module {
    hr_refcount references;
    hr_resource_list *owner; // of all the device's modules; its lock is not held while compiling
    hr_module_desc desc;     // it owns the strings and the data
    loaded_code *code;       // owner->lock
    hr_link link;            // owner->lock; listed while it has code
    hr_link symbols;         // owner->lock
};

static void unload(void *object) {
    loaded_code *code = object;
    code->device->backend->module_unload(code->handle);
    hr_device_drop(code->device);
    free(code);
}

static bool lacks_kernel_header(const hr_module_desc *desc) {
    const char *text = desc->data;
    return desc->format == HR_MODULE_SOURCE && !strstr(text, "kernel.h") &&
           (strstr(text, "HR_KERNEL") || strstr(text, "HR_GROUP_KERNEL"));
}

static hr_status load(const hr_module *module, loaded_code **out_code) {
    hr_device *device = module->owner->device;
    if (!device->backend->module_load) {
        return HR_ERROR(HR_ERROR_UNSUPPORTED,
                        "%s cannot load kernels; make native calls to its vendor's library instead",
                        device->name);
    }
    HR_TRY(hr_device_hold(device));
    loaded_code *code = *out_code = malloc(sizeof *code);
    hr_status status =
        code ? device->backend->module_load(device->handle, &module->desc, &code->handle)
             : HR_NO_HOST_MEMORY();
    if (status == HR_OK) {
        code->device = device;
        return HR_OK;
    }
    free(code);
    hr_device_drop(device);
    // A compiler's log names the module itself.
    if (status != HR_ERROR_COMPILE) {
        (void)hr_explain(status, "%s", module->desc.name);
    } else if (lacks_kernel_header(&module->desc)) {
        (void)hr_explain(status, "the source uses kernel.h without #include <headrace/kernel.h>");
    }
    return status;
}

// On success the owner is locked, and the module has code.
static hr_status lock_loaded(hr_module *module) {
    hr_resource_list *owner = module->owner;
    HR_TRY(hr_device_check_process(owner->device));
    hr_mutex_lock(&owner->lock);
    while (!module->code) {
        hr_mutex_unlock(&owner->lock);
        loaded_code *code;
        HR_TRY(load(module, &code));
        hr_mutex_lock(&owner->lock);
        if (module->code) { // another thread was quicker
            unload(code);
        } else {
            module->code = code;
            hr_list_insert_before(&owner->members, &module->link);
        }
    }
    return HR_OK;
}

// The caller holds the owner's lock.
static loaded_code *take_code(hr_module *module) {
    loaded_code *code = module->code;
    if (code) hr_list_remove(&module->link);
    module->code = NULL;
    HR_LIST_EACH (hr_symbol, symbol, &module->symbols, link) symbol->entry = NULL;
    return code;
}

static hr_status release_resources(hr_layer_state *state) {
    hr_resource_list *owner = (hr_resource_list *)state;
    for (;;) {
        loaded_code *code = NULL;
        hr_mutex_lock(&owner->lock);
        if (!hr_list_is_empty(&owner->members)) {
            code = take_code(HR_CONTAINER_OF(owner->members.next, hr_module, link));
        }
        hr_mutex_unlock(&owner->lock);
        if (!code) return HR_OK;
        // A launch on another thread may just have read an entry.
        hr_streams_await_submissions(owner->device);
        hr_retire(owner->device, unload, code);
    }
}

static void init_state(hr_layer_state *state, hr_device *device) {
    hr_resource_list_init(state, device, release_resources);
}

// ---- Modules ----

static hr_status copy_desc(hr_module_desc *copy, const hr_module_desc *desc) {
    size_t size = desc->size ? desc->size : strlen(desc->data);
    char *data = size < SIZE_MAX ? malloc(size + 1) : NULL;
    *copy = (hr_module_desc){sizeof *copy, strdup(desc->name ? desc->name : "module"),
                             desc->format, data,
                             size,         strdup(desc->options ? desc->options : "")};
    if (!data || !copy->name || !copy->options) return HR_NO_HOST_MEMORY();
    memcpy(data, desc->data, size);
    data[size] = '\0';
    return HR_OK;
}

hr_status hr_module_create(hr_device *device, const hr_module_desc *desc, hr_module **out_module) {
    HR_REQUIRE(desc);
    HR_REQUIRE(out_module);
    hr_module_desc wanted;
    HR_TRY(hr_struct_read(&wanted, sizeof wanted, desc, "hr_module_desc"));
    if (wanted.format != HR_MODULE_SOURCE && wanted.format != HR_MODULE_BINARY) {
        return HR_ERROR(HR_ERROR_INVALID, "%d is not a module format", (int)wanted.format);
    }
    if (!wanted.data) return HR_ERROR(HR_ERROR_INVALID, "the module's data is NULL");
    if (wanted.format == HR_MODULE_BINARY && wanted.size == 0) {
        return HR_ERROR(HR_ERROR_INVALID, "the size of a binary module is 0");
    }
    if (wanted.format == HR_MODULE_BINARY && wanted.options && *wanted.options) {
        return HR_ERROR(HR_ERROR_INVALID, "a binary module takes no options, but got '%s'",
                        wanted.options);
    }
    HR_TRY(hr_device_resolve(&device));
    hr_layer_state *state;
    HR_TRY(hr_device_get_state(device, HR_STATE_MODULES, sizeof(hr_resource_list), init_state,
                               &state));

    hr_module *module = malloc(sizeof *module);
    if (!module) return HR_NO_HOST_MEMORY();
    *module = (hr_module){.references = 1, .owner = (hr_resource_list *)state};
    hr_list_init(&module->symbols);
    hr_status status = copy_desc(&module->desc, &wanted);
    if (status == HR_OK) status = lock_loaded(module);
    if (status != HR_OK) {
        hr_module_release(module);
        return status;
    }
    hr_mutex_unlock(&module->owner->lock);
    *out_module = module;
    return HR_OK;
}

hr_status hr_module_create_from_source(hr_device *device, const char *source,
                                       hr_module **out_module) {
    HR_REQUIRE(source);
    hr_module_desc desc = {.struct_size = sizeof desc, .data = source};
    return hr_module_create(device, &desc, out_module);
}

void hr_module_retain(hr_module *module) {
    if (module) hr_refcount_retain(&module->references);
}

static void destroy(void *object) {
    hr_module *module = object;
    hr_mutex_lock(&module->owner->lock);
    loaded_code *code = take_code(module);
    hr_mutex_unlock(&module->owner->lock);
    if (code) unload(code);
    free((void *)module->desc.name);
    free((void *)module->desc.data);
    free((void *)module->desc.options);
    free(module);
}

void hr_module_release(hr_module *module) {
    if (!module || !hr_refcount_release(&module->references)) return;
    if (module->owner->device->is_lost_by_fork) return;
    // Its kernels have outlived their launches, but this may be a host function, which the driver
    // or the holder of the owner's lock may be waiting for.
    hr_retire_after(module->owner->device, (hr_points){0}, destroy, module);
}

hr_device *hr_module_device(const hr_module *module) { return module->owner->device; }

// ---- Symbols ----

// The caller holds the owner's lock, and the module has code.
static hr_status find(hr_symbol *symbol, const char **out_signature) {
    const loaded_code *code = symbol->module->code;
    void *entry;
    hr_status status =
        code->device->backend->module_find(code->handle, symbol->name, &entry, out_signature);
    if (status != HR_OK) return hr_explain(status, "%s", symbol->module->desc.name);
    atomic_store_explicit(&symbol->entry, entry, memory_order_release);
    return HR_OK;
}

hr_status hr_symbol_attach(hr_symbol *symbol, hr_module *module, const char *name,
                           char **out_signature) {
    HR_TRY(lock_loaded(module));
    symbol->module = module;
    symbol->name = name;
    hr_module_retain(module);
    hr_list_insert_before(&module->symbols, &symbol->link);
    const char *signature = NULL;
    hr_status status = find(symbol, &signature);
    if (status == HR_OK && signature && !(*out_signature = strdup(signature))) {
        status = HR_NO_HOST_MEMORY();
    }
    hr_mutex_unlock(&module->owner->lock);
    return status;
}

void hr_symbol_detach(hr_symbol *symbol) {
    hr_module *module = symbol->module;
    if (!module) return;
    hr_mutex_lock(&module->owner->lock);
    hr_list_remove(&symbol->link);
    hr_mutex_unlock(&module->owner->lock);
    hr_module_release(module);
}

hr_status hr_symbol_reload(hr_symbol *symbol) {
    HR_TRY(lock_loaded(symbol->module));
    const char *signature;
    hr_status status = find(symbol, &signature);
    hr_mutex_unlock(&symbol->module->owner->lock);
    return status;
}

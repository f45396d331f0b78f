// Loads host modules, from the cache where it can.
#include "host/module.h"

#include "base/library.h"
#include "base/text.h"
#include "host/compiler.h"
#include "host/module_cache.h"

static hr_status open_image(const void *data, size_t size, void **out_module) {
    hr_path folder, path;
    HR_TRY(hr_scratch_create(&folder));
    hr_status status = hr_path_format(&path, "%s/module.so", folder.text);
    if (status == HR_OK) status = hr_file_write(path.text, data, size, NULL, 0);
    if (status == HR_OK) status = hr_library_open_file(path.text, out_module);
    if (status == HR_ERROR_NOT_FOUND) status = hr_explain(HR_ERROR_COMPILE, "it does not link");
    hr_scratch_remove(&folder);
    return status;
}

hr_status hr_host_module_load(const hr_module_desc *desc, void **out_module) {
    if (desc->format == HR_MODULE_BINARY) return open_image(desc->data, desc->size, out_module);

    char target[HR_COMPILER_TARGET_SIZE];
    hr_compiler_describe_target(target);
    hr_module_cache_entry entry;
    hr_module_cache_locate(desc, target, &entry);
    hr_bytes image;
    bool is_cached = hr_module_cache_load(&entry, &image);
    if (!is_cached) {
        HR_TRY(hr_compiler_run(desc, &image));
        is_cached = hr_module_cache_store(&entry, image.data, image.size);
    }
    // From the cache's own file if possible, where debuggers and profilers can find its symbols.
    hr_status status = HR_OK;
    if (!is_cached || hr_library_open(entry.path.text, out_module) != HR_OK) {
        status = open_image(image.data, image.size, out_module);
    }
    free(image.data);
    return status;
}

void hr_host_module_unload(void *module) { hr_library_close(module); }

static bool find_prefixed(void *module, const char *prefix, const char *name, void *out_pointer) {
    char symbol[512] = "";
    hr_append(symbol, sizeof symbol, "%s%s", prefix, name);
    return hr_library_find_own(module, symbol, out_pointer);
}

hr_status hr_host_module_find(void *module, const char *name, void **out_entry,
                              const char **out_signature) {
    bool is_portable = find_prefixed(module, "hr_signature_", name, out_signature);
    if (find_prefixed(module, is_portable ? "hr_entry_" : "", name, out_entry)) return HR_OK;
    return HR_ERROR(HR_ERROR_NOT_FOUND, "there is no kernel '%s'", name);
}

// Back ends in shared libraries.
#include "base/builtin.h"
#include "base/library.h"
#include "base/settings.h"
#include "device/registry.h"

#include <dirent.h>
#include <errno.h>
#include <unistd.h>

// Filled while the registry starts, and fixed from then on.
static char **refusals;
static size_t refusal_count, refusal_capacity;

static hr_status register_entry(const hr_backend *(*entry)(const hr_core *), void *library,
                                hr_platform **out_platform) {
    (void)hr_fail(HR_ERROR_STATE, "it gave no reason");
    const hr_backend *table = entry(hr_core_services);
    if (!table) return hr_explain(HR_ERROR_STATE, "it declined");
    return hr_registry_add(table, library, out_platform);
}

// An adapted plug-in has no kernels, so it never takes the place of a built-in back end.
static hr_status register_adapted(void *library, hr_platform **out_platform) {
    const hr_backend *table;
    HR_TRY(hr_builtin_adapter.adapt(library, hr_core_services, &table));
    if (!table) {
        return HR_ERROR(HR_ERROR_INVALID, "it is no plug-in: it does not define hr_plugin_entry");
    }
    hr_status status =
        hr_builtin_yields(table->type)
            ? HR_ERROR(HR_ERROR_STATE, "Headrace has its own back end for '%s'", table->type)
            : hr_registry_add(table, library, out_platform);
    if (status != HR_OK) hr_builtin_adapter.discard(table);
    return status;
}

static hr_status register_library(void *library, hr_platform **out_platform) {
    if ((*out_platform = hr_registry_find_library(library))) return HR_OK;
    const hr_backend *(*entry)(const hr_core *);
    if (!hr_library_find_own(library, "hr_plugin_entry", (void *)&entry)) {
        return register_adapted(library, out_platform);
    }
    return register_entry(entry, library, out_platform);
}

static hr_status load(const char *path, hr_platform **out_platform) {
    void *library = NULL;
    hr_status status = hr_library_open_file(path, &library);
    if (status == HR_OK) status = register_library(library, out_platform);
    if (status != HR_OK && library) hr_library_close(library);
    return hr_explain(status, "cannot load the plug-in %s", path);
}

hr_status hr_plugin_load(const char *path, const char **out_type) {
    HR_REQUIRE(path);
    HR_TRY(hr_registry_start());
    hr_platform *platform = NULL;
    HR_TRY(load(path, &platform));
    if (out_type) *out_type = platform->type;
    return HR_OK;
}

hr_status hr_plugin_load_bundled(const char *type, hr_platform **out_platform) {
    hr_path folder, path;
    *out_platform = NULL;
    for (const hr_linked_plugin *linked = hr_linked_plugins; linked && linked->type; linked++) {
        if (strcmp(linked->type, type) != 0) continue;
        return hr_explain(register_entry(linked->entry, (void *)linked, out_platform),
                          "cannot load the plug-in %s", type);
    }
    if (hr_library_own_folder(&folder) != HR_OK ||
        hr_path_format(&path, "%s/headrace/%s.so", folder.text, type) != HR_OK ||
        access(path.text, F_OK) != 0)
        return HR_OK;
    return load(path.text, out_platform);
}

// ---- The search path ----

static hr_status note_if_refused(hr_status status) {
    if (status == HR_OK || status == HR_ERROR_OUT_OF_MEMORY) return status;
    char *message = strdup(hr_error_message());
    if (!message || HR_RESERVE(refusals, refusal_capacity, refusal_count + 1) != HR_OK) {
        free(message);
        return HR_NO_HOST_MEMORY();
    }
    refusals[refusal_count++] = message;
    return HR_OK;
}

static int is_library_name(const struct dirent *entry) {
    const char *dot = strrchr(entry->d_name, '.');
    return dot && strcmp(dot, ".so") == 0;
}

static hr_status load_from_folder(const char *folder, const char *name) {
    hr_path file;
    hr_platform *platform;
    HR_TRY(hr_path_format(&file, "%s/%s", folder, name));
    return load(file.text, &platform);
}

static hr_status load_file_or_folder(const char *variable, const char *path) {
    hr_platform *platform;
    struct dirent **entries;
    int count = scandir(path, &entries, is_library_name, alphasort);
    if (count < 0) {
        return errno == ENOTDIR ? load(path, &platform)
                                : hr_fail_errno(errno, "%s: %s", variable, path);
    }
    hr_status status = HR_OK;
    for (int i = 0; i < count; i++) {
        if (status == HR_OK) status = note_if_refused(load_from_folder(path, entries[i]->d_name));
        free(entries[i]);
    }
    free(entries);
    return status;
}

hr_status hr_plugins_search(void) {
    while (refusal_count > 0) free(refusals[--refusal_count]);
    hr_setting_freeze(HR_SETTING_PLUGIN_PATH);
    for (const char *rest = hr_setting_text(HR_SETTING_PLUGIN_PATH); *rest;) {
        // An empty entry is skipped, rather than read as the working directory.
        size_t length = strcspn(rest, ":");
        hr_path path;
        hr_status status = hr_path_format(&path, "%.*s", (int)length, rest);
        if (status == HR_OK && length > 0)
            status = load_file_or_folder("HEADRACE_PLUGIN_PATH", path.text);
        HR_TRY(note_if_refused(status));
        rest += length + (rest[length] == ':');
    }
    const char *variable = hr_builtin_adapter.variable, *folder = secure_getenv(variable);
    return folder && *folder ? note_if_refused(load_file_or_folder(variable, folder)) : HR_OK;
}

const char *hr_plugin_refusal(size_t index) {
    return hr_registry_start() == HR_OK && index < refusal_count ? refusals[index] : NULL;
}

// Files named by a hash of what was compiled.
#include "host/module_cache.h"

#include "base/settings.h"

// FNV-1a, 128 bits wide. It guards against accidents only: the folder is the user's own.
__extension__ typedef unsigned __int128 digest;

#define FNV_BASIS ((digest)0x6c62272e07bb0142U << 64 | 0x62b821756295c58dU)
#define FNV_PRIME ((digest)1 << 88 | 0x13bU)

static digest absorb(digest hash, const void *data, size_t size) {
    for (size_t i = 0; i < size; i++) hash = (hash ^ ((const uint8_t *)data)[i]) * FNV_PRIME;
    return (hash ^ size) * FNV_PRIME;
}

static bool may_include_own_files(const hr_module_desc *desc) {
    if (strstr(desc->options, "-I") || strstr(desc->options, "-i")) return true;
    for (const char *at = desc->data; (at = strstr(at, "include"));) {
        at += strlen("include");
        at += strspn(at, " \t");
        bool is_quoted = at[0] == '"' && strncmp(at, "\"headrace/", strlen("\"headrace/")) != 0;
        if (is_quoted || strncmp(at, "</", 2) == 0) return true;
    }
    return false;
}

static bool find_folder(hr_path *out_folder) {
    const char *chosen = hr_setting_text(HR_SETTING_CACHE_DIR);
    const char *caches = secure_getenv("XDG_CACHE_HOME");
    const char *home = secure_getenv("HOME");
    if (*chosen) return hr_path_format(out_folder, "%s", chosen) == HR_OK;
    if (caches && *caches == '/') return hr_path_format(out_folder, "%s/headrace", caches) == HR_OK;
    return home && *home == '/' && hr_path_format(out_folder, "%s/.cache/headrace", home) == HR_OK;
}

void hr_module_cache_locate(const hr_module_desc *desc, const char *target,
                            hr_module_cache_entry *out_entry) {
    digest hash = absorb(FNV_BASIS, desc->data, desc->size);
    hash = absorb(hash, desc->options, strlen(desc->options));
    hash = absorb(hash, target, strlen(target));
    hash = absorb(hash, hr_kernel_header, strlen(hr_kernel_header));

    hr_path folder;
    if (may_include_own_files(desc) || !find_folder(&folder) ||
        hr_folder_create(folder.text) != HR_OK ||
        hr_path_format(&out_entry->path, "%s/%016" PRIx64 "%016" PRIx64 ".module", folder.text,
                       (uint64_t)(hash >> 64), (uint64_t)hash) != HR_OK) {
        out_entry->path.text[0] = '\0';
    }
}

bool hr_module_cache_load(const hr_module_cache_entry *entry, hr_bytes *out_bytes) {
    hr_bytes file;
    if (!entry->path.text[0] || hr_file_read(entry->path.text, &file) != HR_OK) return false;
    if (file.size > sizeof(digest)) {
        file.size -= sizeof(digest);
        digest checksum = absorb(FNV_BASIS, file.data, file.size);
        if (memcmp(&checksum, file.data + file.size, sizeof checksum) == 0) {
            file.data[file.size] = '\0';
            *out_bytes = file;
            return true;
        }
    }
    free(file.data);
    return false;
}

bool hr_module_cache_store(const hr_module_cache_entry *entry, const void *data, size_t size) {
    digest checksum = absorb(FNV_BASIS, data, size);
    return entry->path.text[0] &&
           hr_file_write(entry->path.text, data, size, &checksum, sizeof checksum) == HR_OK;
}

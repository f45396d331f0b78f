// Files named by a hash of what was compiled.
#include "host/module_cache.h"

#include "base/settings.h"

static bool find_folder(hr_path *out_folder) {
    const char *chosen = hr_setting_text(HR_SETTING_CACHE_DIR);
    const char *caches = secure_getenv("XDG_CACHE_HOME");
    const char *home = secure_getenv("HOME");
    if (*chosen) return hr_path_format(out_folder, "%s", chosen) == HR_OK;
    if (caches && *caches == '/') return hr_path_format(out_folder, "%s/headrace", caches) == HR_OK;
    return home && *home == '/' && hr_path_format(out_folder, "%s/.cache/headrace", home) == HR_OK;
}

static bool locate(hr_digest name, const char *suffix, hr_path *out_path) {
    hr_path folder;
    return find_folder(&folder) && hr_folder_create(folder.text) == HR_OK &&
           hr_path_format(out_path, "%s/%s.%s", folder.text, hr_digest_format(name).text, suffix) ==
               HR_OK;
}

static bool load(hr_digest name, const char *suffix, hr_bytes *out_bytes, hr_path *out_path) {
    hr_bytes file;
    if (!locate(name, suffix, out_path) || hr_file_read(out_path->text, &file) != HR_OK)
        return false;
    if (file.size > sizeof(hr_digest)) {
        file.size -= sizeof(hr_digest);
        hr_digest checksum = hr_digest_add(HR_DIGEST_START, file.data, file.size);
        if (memcmp(&checksum, file.data + file.size, sizeof checksum) == 0) {
            file.data[file.size] = '\0';
            *out_bytes = file;
            return true;
        }
    }
    free(file.data);
    return false;
}

static bool store(hr_digest name, const char *suffix, hr_bytes bytes, hr_path *out_path) {
    hr_digest checksum = hr_digest_add(HR_DIGEST_START, bytes.data, bytes.size);
    return locate(name, suffix, out_path) && hr_file_write(out_path->text, bytes.data, bytes.size,
                                                           &checksum, sizeof checksum) == HR_OK;
}

hr_digest hr_module_cache_key(const hr_module_desc *desc, const char *target) {
    const char *texts[] = {desc->name, desc->options, target, hr_kernel_header};
    hr_digest key = hr_digest_add(HR_DIGEST_START, desc->data, desc->size);
    for (size_t i = 0; i < HR_COUNT_OF(texts); i++) key = hr_digest_add_text(key, texts[i]);
    return key;
}

// An empty manifest is not stored.
bool hr_module_cache_load(hr_digest key, hr_bytes *out_image, hr_path *out_path) {
    hr_path path;
    hr_bytes manifest = {0};
    bool is_current =
        !load(key, "manifest", &manifest, &path) || hr_manifest_is_current(manifest.data);
    hr_digest name = hr_digest_add(key, manifest.data, manifest.size);
    free(manifest.data);
    return is_current && load(name, "module", out_image, out_path ? out_path : &path);
}

bool hr_module_cache_store(hr_digest key, hr_manifest *manifest, hr_bytes image,
                           hr_path *out_path) {
    if (manifest && !hr_manifest_seal(manifest)) return false;
    hr_path path;
    hr_bytes text = manifest ? manifest->text : (hr_bytes){0};
    hr_digest name = hr_digest_add(key, text.data, text.size);
    return store(name, "module", image, out_path ? out_path : &path) &&
           (text.size == 0 || store(key, "manifest", text, &path));
}

hr_status hr_module_cache_compile(const hr_module_desc *desc, const char *target,
                                  hr_compile_function compile, void *user, void **out_image,
                                  size_t *out_size) {
    if (hr_module_may_read_files(desc)) return compile(desc, user, out_image, out_size);
    hr_digest key = hr_module_cache_key(desc, target);
    hr_bytes image;
    if (hr_module_cache_load(key, &image, NULL)) {
        *out_image = image.data;
        *out_size = image.size;
        return HR_OK;
    }
    HR_TRY(compile(desc, user, out_image, out_size));
    hr_module_cache_store(key, NULL, (hr_bytes){.data = *out_image, .size = *out_size}, NULL);
    return HR_OK;
}

// The dynamic loader.
#include "base/library.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <sys/stat.h>
#include <unistd.h>

// ---- Opening ----

// fenv.h would do this, but is in libm.
static void *open_keeping_float_modes(const char *name, int flags) {
#if defined(__x86_64__)
    uint32_t sse;
    uint16_t x87;
    __asm__ volatile("stmxcsr %0; fnstcw %1" : "=m"(sse), "=m"(x87) : : "memory");
    void *library = dlopen(name, flags);
    __asm__ volatile("ldmxcsr %0; fldcw %1" : : "m"(sse), "m"(x87) : "memory");
#elif defined(__aarch64__)
    uint64_t modes;
    __asm__ volatile("mrs %0, fpcr" : "=r"(modes) : : "memory");
    void *library = dlopen(name, flags);
    __asm__ volatile("msr fpcr, %0" : : "r"(modes) : "memory");
#else
    void *library = dlopen(name, flags);
#endif
    return library;
}

hr_status hr_library_open(const char *name, void **out_library) {
    *out_library = open_keeping_float_modes(name, RTLD_NOW | RTLD_LOCAL);
    return *out_library ? HR_OK : HR_ERROR(HR_ERROR_NOT_FOUND, "%s", dlerror());
}

bool hr_library_open_in(const char *folder, const char *name, void **out_library) {
    hr_path path;
    return hr_path_format(&path, "%s%s%s", folder, *folder ? "/" : "", name) == HR_OK &&
           hr_library_open(path.text, out_library) == HR_OK;
}

bool hr_library_open_loaded(const char *name, void **out_library) {
    return (*out_library = dlopen(name, RTLD_NOW | RTLD_LOCAL | RTLD_NOLOAD)) != NULL;
}

// The loader maps a file without checking its length, and faults on what is missing.
static bool is_whole_elf(int file) {
    struct stat status;
    ElfW(Ehdr) header;
    if (fstat(file, &status) != 0 || pread(file, &header, sizeof header, 0) != sizeof header ||
        memcmp(header.e_ident, ELFMAG, SELFMAG) != 0)
        return false;
    uint64_t size = (uint64_t)status.st_size;
    for (size_t i = 0; i < header.e_phnum; i++) {
        ElfW(Phdr) segment;
        off_t at = (off_t)(header.e_phoff + i * sizeof segment);
        if (pread(file, &segment, sizeof segment, at) != sizeof segment ||
            segment.p_offset > size || segment.p_filesz > size - segment.p_offset)
            return false;
    }
    return true;
}

hr_status hr_library_open_file(const char *path, void **out_library) {
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) return HR_ERROR(HR_ERROR_NOT_FOUND, "%s", strerror(errno));
    bool is_whole = is_whole_elf(file);
    close(file);
    if (!is_whole) return HR_ERROR(HR_ERROR_INVALID, "it is not a whole shared library");
    hr_path explicit;
    HR_TRY(hr_path_format(&explicit, "%s%s", strchr(path, '/') ? "" : "./", path));
    return hr_library_open(explicit.text, out_library);
}

// ---- Closing ----

// The names that the library imports, exports and depends on, each ending with a NUL.
static hr_bytes names_of(const struct link_map *map) {
    hr_bytes names = {0};
    for (const ElfW(Dyn) *entry = map->l_ld; entry && entry->d_tag != DT_NULL; entry++) {
        hr_address value = entry->d_un.d_ptr;
        if (entry->d_tag == DT_STRSZ) names.size = value;
        // Not every loader has relocated it.
        if (entry->d_tag == DT_STRTAB)
            names.data = hr_pointer_of(value < map->l_addr ? value + map->l_addr : value);
    }
    return names;
}

// OpenMP's runtime, for one, leaves its threads running when it is unloaded.
// NOLINTNEXTLINE(misc-no-recursion)
static void keep_threaded_dependencies(void *library, int depth) {
    enum { DEEPEST = 4 }; // libraries may depend on each other
    static const char symbol[] = "pthread_create";
    struct link_map *map = NULL;
    if (dlinfo(library, RTLD_DI_LINKMAP, (void *)&map) != 0) return;
    hr_bytes names = names_of(map);
    if (!names.data) return;
    if (depth > 0 && memmem(names.data, names.size, symbol, sizeof symbol)) {
        (void)dlopen(map->l_name, RTLD_LAZY | RTLD_NOLOAD); // and never closed
        return;
    }
    for (const ElfW(Dyn) *entry = map->l_ld; depth < DEEPEST && entry->d_tag != DT_NULL; entry++) {
        if (entry->d_tag != DT_NEEDED) continue;
        void *needed = dlopen(names.data + entry->d_un.d_val, RTLD_LAZY | RTLD_NOLOAD);
        if (!needed) continue;
        keep_threaded_dependencies(needed, depth + 1);
        dlclose(needed);
    }
}

void hr_library_close(void *library) {
    keep_threaded_dependencies(library, 0);
    dlclose(library);
}

// ---- Finding ----

bool hr_library_find(void *library, const char *symbol, void *out_pointer) {
    void *address = dlsym(library, symbol);
    memcpy(out_pointer, &address, sizeof address);
    return address != NULL;
}

bool hr_library_find_own(void *library, const char *symbol, void *out_pointer) {
    void *address = dlsym(library, symbol);
    struct link_map *map = NULL;
    Dl_info own, holder;
    if (!address || dlinfo(library, RTLD_DI_LINKMAP, &map) != 0 || !dladdr(map->l_ld, &own) ||
        !dladdr(address, &holder) || holder.dli_fbase != own.dli_fbase) {
        address = NULL;
    }
    memcpy(out_pointer, &address, sizeof address);
    return address != NULL;
}

const char *hr_library_bind(void *library, const hr_library_symbol *symbols, size_t count) {
    const char *missing = NULL;
    for (size_t i = 0; i < count; i++) {
        if (!hr_library_find(library, symbols[i].name, symbols[i].pointer) && !missing)
            missing = symbols[i].name;
    }
    return missing;
}

const char *hr_library_path(void *library) {
    struct link_map *map = NULL;
    return dlinfo(library, RTLD_DI_LINKMAP, &map) == 0 ? map->l_name : "";
}

bool hr_library_file_is_named(void *library, const char *prefix) {
    hr_path real;
    return realpath(hr_library_path(library), real.text) &&
           strncmp(strrchr(real.text, '/') + 1, prefix, strlen(prefix)) == 0;
}

const char *hr_library_path_of(const void *address) {
    Dl_info info;
    return dladdr(address, &info) && info.dli_fname ? info.dli_fname : "";
}

typedef struct library_cursor {
    size_t skips;
    hr_path *path;
} library_cursor;

static int take_path(struct dl_phdr_info *info, size_t size, void *argument) {
    (void)size;
    library_cursor *cursor = argument;
    return cursor->skips-- == 0 && hr_path_format(cursor->path, "%s", info->dlpi_name) == HR_OK;
}

// One walk for each library, since dlopen inside a walk takes the loader's locks out of order.
bool hr_library_find_other(const char *symbol, const void *known, hr_path *out_path) {
    for (size_t i = 0; dl_iterate_phdr(take_path, &(library_cursor){i, out_path}); i++) {
        void *library = dlopen(out_path->text, RTLD_LAZY | RTLD_NOLOAD), *address;
        if (!library) continue;
        bool is_other = hr_library_find_own(library, symbol, &address) && address != known;
        dlclose(library);
        if (is_other) return true;
    }
    return false;
}

hr_status hr_library_own_folder(hr_path *out_folder) {
    static const char anchor = 0;
    const char *path = hr_library_path_of(&anchor), *slash = strrchr(path, '/');
    if (!slash) return HR_ERROR(HR_ERROR_NOT_FOUND, "cannot tell where Headrace is installed");
    return hr_path_format(out_folder, "%.*s", (int)(slash - path), path);
}

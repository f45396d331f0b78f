// Source lines, from the loader and from elfutils' libdw, which is loaded on first use.
#include "host/symbols.h"

#include "base/library.h"
#include "base/text.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <unistd.h>

// Dwarf_Die: an entry of the debug information.
typedef struct entry {
    void *fields[4];
} entry;

enum { DWARF_READ = 0, TAG_INLINED_SUBROUTINE = 0x1d, TAG_SUBPROGRAM = 0x2e };

static struct {
    void *(*begin)(int file, int command);
    int (*end)(void *dwarf);
    int (*nextcu)(void *dwarf, uint64_t offset, uint64_t *next, size_t *header_size,
                  uint64_t *abbreviations, uint8_t *address_size, uint8_t *offset_size);
    entry *(*offdie)(void *dwarf, uint64_t offset, entry *out);
    int (*haspc)(entry *unit, uint64_t address);
    void *(*getsrc_die)(entry *unit, uint64_t address);
    const char *(*linesrc)(void *line, uint64_t *time, uint64_t *size);
    int (*lineno)(void *line, int *out);
    int (*getscopes)(entry *unit, uint64_t address, entry **out_scopes);
    int (*tag)(entry *scope);
    const char *(*diename)(entry *scope);
} dw;

static bool has_libdw;

#define FIND(name) hr_library_find(library, "dwarf_" #name, (void *)&dw.name)

static void load_libdw(void) {
    void *library = dlopen("libdw.so.1", RTLD_NOW | RTLD_LOCAL); // its absence is no error
    has_libdw = library && FIND(begin) && FIND(end) && FIND(nextcu) && FIND(offdie) &&
                FIND(haspc) && FIND(getsrc_die) && FIND(linesrc) && FIND(lineno) &&
                FIND(getscopes) && FIND(tag) && FIND(diename);
}

void hr_symbols_prepare(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_libdw);
}

static void replace(char *buffer, size_t capacity, const char *text) {
    buffer[0] = '\0';
    hr_append(buffer, capacity, "%s", text);
}

static void read_unit(entry *unit, uint64_t address, hr_code_place *place) {
    void *line = dw.getsrc_die(unit, address);
    const char *file = line ? dw.linesrc(line, NULL, NULL) : NULL;
    int number = 0;
    if (!file || dw.lineno(line, &number) != 0) return;
    replace(place->file.text, sizeof place->file.text, file);
    place->line = (uint32_t)number;

    entry *scopes = NULL;
    int count = dw.getscopes(unit, address, &scopes);
    for (int i = 0; i < count; i++) {
        int tag = dw.tag(&scopes[i]);
        if (tag != TAG_SUBPROGRAM && tag != TAG_INLINED_SUBROUTINE) continue;
        const char *name = dw.diename(&scopes[i]);
        if (name) replace(place->function, sizeof place->function, name);
        break;
    }
    free(scopes);
}

// Tries each unit, since not every compiler writes an index of their addresses.
static void read_module(const char *path, uint64_t address, hr_code_place *place) {
    int file = has_libdw ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (file < 0) return;
    void *dwarf = dw.begin(file, DWARF_READ);
    size_t header_size;
    for (uint64_t at = 0, next;
         dwarf && dw.nextcu(dwarf, at, &next, &header_size, NULL, NULL, NULL) == 0; at = next) {
        entry unit;
        if (!dw.offdie(dwarf, at + header_size, &unit) || dw.haspc(&unit, address) != 1) continue;
        read_unit(&unit, address, place);
        break;
    }
    if (dwarf) dw.end(dwarf);
    close(file);
}

typedef struct module_search {
    uintptr_t address; // then relative to the module
    hr_path path;      // empty for the program itself
} module_search;

static int find_module(struct dl_phdr_info *module, size_t size, void *argument) {
    (void)size;
    module_search *search = argument;
    for (size_t i = 0; i < module->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &module->dlpi_phdr[i];
        uintptr_t offset = search->address - module->dlpi_addr - segment->p_vaddr;
        if (segment->p_type != PT_LOAD || offset >= segment->p_memsz) continue;
        search->address -= module->dlpi_addr;
        replace(search->path.text, sizeof search->path.text, module->dlpi_name);
        return 1;
    }
    return 0;
}

void hr_symbols_find(const void *code, bool may_wait, hr_code_place *out_place) {
    *out_place = (hr_code_place){0};
    char *file = out_place->file.text;
    module_search search = {.address = (uintptr_t)code};
    if (!dl_iterate_phdr(find_module, &search)) {
        hr_append(file, sizeof(hr_path), "%p", code);
        return;
    }
    const char *path = search.path.text;
    hr_append(file, sizeof(hr_path), "%s+%#" PRIxPTR, *path ? path : program_invocation_name,
              search.address);
    Dl_info info;
    if (may_wait && dladdr(code, &info) && info.dli_sname) {
        replace(out_place->function, sizeof out_place->function, info.dli_sname);
    }
    read_module(*path ? path : "/proc/self/exe", search.address, out_place);
}

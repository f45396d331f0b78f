// Every version of every entry point is exported. One that no other file defines complains by name
// when it is called: it is either superseded, or something that the double lacks.
#include "entries.h"

static CUresult call_missing(const char *symbol) {
    ENTER(NOTHING);
    current_call = symbol;
    return MISUSE(NOT_SUPPORTED, "an old version of an entry point, or one that the double lacks");
}

// The labels keep cuda.h's macros and prototypes out of it.
#define ENTRY(name, version, symbol) \
    __attribute__((weak, visibility("default"))) CUresult weak_##symbol(void) __asm__(#symbol); \
    CUresult weak_##symbol(void) { return call_missing(#symbol); }
#include "entries.inc"
#undef ENTRY

// A name's versions are together, oldest first.
static const struct {
    const char *name;
    int version;
    CUresult (*function)(void);
} table[] = {
#define ENTRY(name, version, symbol) {#name, version, weak_##symbol},
#include "entries.inc"
};

CUdriverProcAddressQueryResult find_entry_point(const char *name, int version, void **found) {
    CUdriverProcAddressQueryResult status = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    *found = NULL;
    for (size_t i = 0; i < sizeof table / sizeof *table; i++) {
        if (strcmp(table[i].name, name) != 0 || table[i].version > configured()->version) continue;
        if (table[i].version <= version) *found = (void *)table[i].function;
        status = *found ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
    }
    return status;
}

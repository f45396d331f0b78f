// The back ends that are compiled into the library. backends/builtin.c lists them.
#ifndef HR_BASE_BUILTIN_H
#define HR_BASE_BUILTIN_H

#include <headrace/backend.h>

// Ends with NULL. Each has the contract of hr_plugin_entry.
extern const hr_backend *(*const hr_builtin_backends[])(const hr_core *core);

// Whether the type is a word that other vendors use too, so that a plug-in may take it over.
bool hr_builtin_yields(const char *type);

// Makes back ends of another framework's plug-ins.
typedef struct hr_plugin_adapter {
    const char *variable; // names the folder that holds them

    // Gives NULL if the library is not one of them. The table lasts until it is discarded.
    hr_status (*adapt)(void *library, const hr_core *core, const hr_backend **out_table);
    void (*discard)(const hr_backend *table);
} hr_plugin_adapter;

extern const hr_plugin_adapter hr_builtin_adapter;

#endif

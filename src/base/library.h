// Shared libraries that are loaded at run time.
#ifndef HR_BASE_LIBRARY_H
#define HR_BASE_LIBRARY_H

#include "base/file.h"

#include <headrace/backend_helpers.h>

// As dlopen takes `name`. The library's symbols stay its own, and all are resolved at once.
// The thread keeps its floating-point modes, which a library built with -ffast-math may set.
hr_status hr_library_open(const char *name, void **out_library);
// Opens `name` in a folder, or by the loader's own search if that is empty.
bool hr_library_open_in(const char *folder, const char *name, void **out_library);
// True only if the process has loaded it already.
bool hr_library_open_loaded(const char *name, void **out_library);
// Opens the file at `path`, even if that has no slash, having checked that it is whole.
hr_status hr_library_open_file(const char *path, void **out_library);
// Of the libraries that it depends on, those that can start threads stay loaded.
void hr_library_close(void *library);

// Stores the symbol's address, or NULL, in the object or function pointer at `out_pointer`.
bool hr_library_find(void *library, const char *symbol, void *out_pointer);

// Likewise, but not what the library merely gets from those that it depends on.
bool hr_library_find_own(void *library, const char *symbol, void *out_pointer);

// Finds each symbol, and returns the name of the first that is missing, or NULL.
const char *hr_library_bind(void *library, const hr_library_symbol *symbols, size_t count);

// The file that it came from. It lasts until the library is closed.
const char *hr_library_path(void *library);
// Likewise, of the one that holds `address`. Empty if that is not known.
const char *hr_library_path_of(const void *address);

// Whether the name of that file starts with `prefix`, once links have been followed.
bool hr_library_file_is_named(void *library, const char *prefix);

// Finds a loaded library, global or not, that defines `symbol` somewhere other than at `known`.
bool hr_library_find_other(const char *symbol, const void *known, hr_path *out_path);

// The folder that holds Headrace's own library.
hr_status hr_library_own_folder(hr_path *out_folder);

#endif

// The disk cache of compiled modules. It only saves time: a file that is missing, damaged or
// cannot be written is a miss, never an error.
#ifndef HR_HOST_MODULE_CACHE_H
#define HR_HOST_MODULE_CACHE_H

#include "base/file.h"

#include <headrace/launch.h>

// The text of kernel.h, which the build embeds.
extern const char hr_kernel_header[];

typedef struct hr_module_cache_entry {
    hr_path path; // empty if this module is not to be cached
} hr_module_cache_entry;

// The entry for compiling `desc` with kernel.h for `target`, which must name all else that shapes
// the result: compiler, flags and hardware. A module that may include files of the user's own is
// not cached, since those could change unseen.
void hr_module_cache_locate(const hr_module_desc *desc, const char *target,
                            hr_module_cache_entry *out_entry);

// The file holds the bytes and then their checksum, which loaders of ELF files ignore.
bool hr_module_cache_load(const hr_module_cache_entry *entry, hr_bytes *out_bytes);
bool hr_module_cache_store(const hr_module_cache_entry *entry, const void *data, size_t size);

#endif

// The disk cache of compiled code. It only saves time: a file that is missing, damaged or cannot be
// written is a miss, never an error.
//
// The key is all that is known before compiling. It names the manifest of the latest compilation,
// and the two together name its image. So a path stands for one image, as dlopen assumes.
#ifndef HR_HOST_MODULE_CACHE_H
#define HR_HOST_MODULE_CACHE_H

#include "host/digest.h"
#include "host/manifest.h"

#include <headrace/backend_helpers.h>

// The text of kernel.h, which the build embeds.
extern const char hr_kernel_header[];

// The key for compiling `desc` with kernel.h for `target`, which names the compiler, its flags and
// the hardware.
hr_digest hr_module_cache_key(const hr_module_desc *desc, const char *target);

// Both give the image's path, unless `out_path` is NULL. Its file ends with a checksum, which
// loaders of ELF files ignore.
bool hr_module_cache_load(hr_digest key, hr_bytes *out_image, hr_path *out_path);

// It seals the manifest. NULL is for a compiler that read no file.
bool hr_module_cache_store(hr_digest key, hr_manifest *manifest, hr_bytes image, hr_path *out_path);

// All of that, for a compiler that does not say what it reads. backend_helpers.h has the contract.
hr_status hr_module_cache_compile(const hr_module_desc *desc, const char *target,
                                  hr_compile_function compile, void *user, void **out_image,
                                  size_t *out_size);

#endif

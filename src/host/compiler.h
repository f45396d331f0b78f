// The host's C compiler, run as a child process.
#ifndef HR_HOST_COMPILER_H
#define HR_HOST_COMPILER_H

#include "base/file.h"

#include <headrace/launch.h>

#define HR_COMPILER_TARGET_SIZE 8192

// Names the compiler, its flags and this CPU's features, without running anything, so that cached
// modules load where there is no compiler.
void hr_compiler_describe_target(char out_text[HR_COMPILER_TARGET_SIZE]);

// Compiles source into the bytes of a shared library for this CPU.
hr_status hr_compiler_run(const hr_module_desc *desc, hr_bytes *out_image);

#endif

// HIP C++ to a code object. It needs no GPU.
#ifndef HR_HIP_COMPILER_H
#define HR_HIP_COMPILER_H

#include "base/file.h"

#include <headrace/launch.h>

// Uses the hiprtc that lies in `folder` beside the runtime of ROCm `major`, and no other: hiprtc
// crashes on an architecture that it does not know, and the runtime lists only GPUs that its own
// does. The code comes from the disk cache if it can. `desc` is complete.
hr_status hr_hip_compile(const hr_module_desc *desc, const char *folder, int major,
                         const char *architecture, hr_bytes *out_image);

#endif

// Compiled code, as users hand it over.
#ifndef HR_GPU_IMAGE_H
#define HR_GPU_IMAGE_H

#include "base/common.h"

// The driver is not told an image's size, and reads as far as its headers say. This refuses a
// cubin or a fatbin that is cut short. Anything else is taken for PTX, which ends at its NUL.
hr_status hr_gpu_image_check(const void *image, size_t size);

#endif

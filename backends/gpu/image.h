// Compiled code, as users hand it over.
#ifndef HR_GPU_IMAGE_H
#define HR_GPU_IMAGE_H

#include "base/common.h"

// The driver is not told an image's size, and reads as far as its headers say. This refuses one
// that is cut short. What has no header that we know is taken for PTX, which ends at its NUL.
hr_status hr_gpu_image_check(const void *image, size_t size);

// Whether it is an ELF file or a bundle of them. A NUL follows it.
bool hr_gpu_image_suits_hip(const char *image);

#endif

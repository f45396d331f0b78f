// driver.h's functions, on HIP.
#ifndef HR_HIP_ADAPTERS_H
#define HR_HIP_ADAPTERS_H

#include "../gpu/rtc.h"
#include "api.h"

extern struct hr_hip { HR_HIP_FUNCTIONS(HR_RTC_DECLARE) } hr_hip;

// Fills in hr_hip and hr_gpu. Returns the first symbol that is missing, or NULL.
const char *hr_hip_bind(void *library);

// As in vendor.h.
const char *hr_hip_translate(const char *what);
void hr_hip_restore_context(cu_context previous);

#endif

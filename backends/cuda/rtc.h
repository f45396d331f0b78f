// The rest of what we use of nvrtc.h, and the search for NVRTC.
#ifndef HR_CUDA_RTC_H
#define HR_CUDA_RTC_H

#include "../gpu/rtc.h"

#define HR_CUDA_OLDEST_MAJOR 12

#define HR_NVRTC_FUNCTIONS(X) \
    X(GetNumSupportedArchs, unsigned, (int *)) \
    X(GetSupportedArchs, unsigned, (int *)) \
    X(GetCUBINSize, unsigned, (rtc_program, size_t *)) \
    X(GetCUBIN, unsigned, (rtc_program, char *)) \
    X(GetPTXSize, unsigned, (rtc_program, size_t *)) \
    X(GetPTX, unsigned, (rtc_program, char *))

typedef struct hr_nvrtc {
    hr_rtc rtc;
    HR_NVRTC_FUNCTIONS(HR_RTC_DECLARE)
    int architecture; // the newest that it knows, up to the one that was asked for
} hr_nvrtc;

// Loads the newest NVRTC whose output will run under a driver for CUDA `driver_major`, on a GPU of
// `architecture` (90 for sm_90). It stays loaded. A failure says what to install.
hr_status hr_nvrtc_find(int driver_major, int architecture, hr_nvrtc *out_nvrtc);

// Where pip would have put the libraries of one of NVIDIA's wheels, such as "nccl".
hr_status hr_cuda_wheel_folder(const char *package, hr_path *out_folder);

#endif

// Looks for libnvrtc: where the loader would, in NVIDIA's wheels, and in toolkits.
#include "rtc.h"

#include "base/library.h"

enum { MOST_ARCHITECTURES = 256 };

// Headrace's own wheel puts this library in site-packages/headrace/lib.
hr_status hr_cuda_wheel_folder(const char *package, hr_path *out_folder) {
    hr_path own;
    HR_TRY(hr_library_own_folder(&own));
    return hr_path_format(out_folder, "%s/../../nvidia/%s/lib", own.text, package);
}

// `folder` is empty for the loader's own search.
static bool load_from(const char *folder, int major, hr_nvrtc *nvrtc) {
    hr_path name;
    void *library;
    if (hr_path_format(&name, "libnvrtc.so.%d", major) != HR_OK ||
        !hr_library_open_in(folder, name.text, &library))
        return false;
    hr_rtc *rtc = &nvrtc->rtc;
#define COMMON(name, result, parameters) {"nvrtc" #name, &rtc->name},
#define OWN(name, result, parameters) {"nvrtc" #name, &nvrtc->name},
    const hr_library_symbol symbols[] = {HR_RTC_FUNCTIONS(COMMON) HR_NVRTC_FUNCTIONS(OWN)};
    if (hr_library_bind(library, symbols, HR_COUNT_OF(symbols)) ||
        rtc->Version(&rtc->major, &rtc->minor) != HR_RTC_SUCCESS)
        return false;
    rtc->title = "NVRTC";
    rtc->path = hr_library_path(library);

    // NVRTC opens this by its bare name, which the loader may know only if it is loaded already.
    if (hr_path_format(&name, "libnvrtc-builtins.so.%d.%d", rtc->major, rtc->minor) == HR_OK) {
        hr_library_open_in(folder, name.text, &library);
    }
    return true;
}

// From CUDA 13 on, the wheels of one version share a folder.
static bool load_from_wheel(int major, hr_nvrtc *nvrtc) {
    hr_path shared, folder;
    return hr_path_format(&shared, "cu%d", major) == HR_OK &&
           hr_cuda_wheel_folder(major == 12 ? "cuda_nvrtc" : shared.text, &folder) == HR_OK &&
           load_from(folder.text, major, nvrtc);
}

static bool load_from_toolkit(const char *toolkit, int major, hr_nvrtc *nvrtc) {
    static const char *const folders[] = {"lib64", "lib"};
    for (size_t i = 0; toolkit && *toolkit && i < HR_COUNT_OF(folders); i++) {
        hr_path folder;
        if (hr_path_format(&folder, "%s/%s", toolkit, folders[i]) == HR_OK &&
            load_from(folder.text, major, nvrtc))
            return true;
    }
    return false;
}

static bool load(int major, hr_nvrtc *nvrtc) {
    return load_from("", major, nvrtc) || load_from_wheel(major, nvrtc) ||
           load_from_toolkit(secure_getenv("CUDA_HOME"), major, nvrtc) ||
           load_from_toolkit(secure_getenv("CUDA_PATH"), major, nvrtc) ||
           load_from_toolkit("/usr/local/cuda", major, nvrtc);
}

// 0 if all that it knows are newer.
static int nearest_architecture(const hr_nvrtc *nvrtc, int wanted) {
    int known[MOST_ARCHITECTURES], count = 0, nearest = 0;
    if (nvrtc->GetNumSupportedArchs(&count) != HR_RTC_SUCCESS || count > MOST_ARCHITECTURES ||
        nvrtc->GetSupportedArchs(known) != HR_RTC_SUCCESS)
        return 0;
    for (int i = 0; i < count; i++) {
        if (known[i] <= wanted && known[i] > nearest) nearest = known[i];
    }
    return nearest;
}

hr_status hr_nvrtc_find(int driver_major, int architecture, hr_nvrtc *out_nvrtc) {
    int advised = driver_major; // the newest that is not known to have dropped this GPU
    for (int major = driver_major; major >= HR_CUDA_OLDEST_MAJOR; major--) {
        if (!load(major, out_nvrtc)) continue;
        out_nvrtc->architecture = nearest_architecture(out_nvrtc, architecture);
        if (out_nvrtc->architecture != 0) return HR_OK;
        advised = major - 1;
    }
    if (advised < HR_CUDA_OLDEST_MAJOR) {
        return HR_ERROR(HR_ERROR_COMPILE, "NVRTC no longer compiles for sm_%d", architecture);
    }
    hr_path wheel;
    HR_TRY(advised == 12 ? hr_path_format(&wheel, "nvidia-cuda-nvrtc-cu12")
                         : hr_path_format(&wheel, "'nvidia-cuda-nvrtc==%d.*'", advised));
    return HR_ERROR(HR_ERROR_COMPILE,
                    "compiling for sm_%d under this driver needs libnvrtc.so.%d: run pip install "
                    "%s, or set CUDA_HOME to a CUDA %d toolkit",
                    architecture, advised, wheel.text, advised);
}

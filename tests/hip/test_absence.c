// Which driver `gpu` means, what its other names mean, and why a driver is refused.
#include "support.h"

#include <dlfcn.h>

#define CUDA BUILD_FOLDER "/cuda_double/libcuda.so.1"
#define HIP BUILD_FOLDER "/hip_double/libamdhip64.so.7"

// Headrace then finds it by its name.
static void load(const char *path) { assert_non_null(dlopen(path, RTLD_NOW)); }

static void load_as(const char *path, const char *name) {
    char command[1024];
    snprintf(command, sizeof command, "cp '%s' '%s'", path, scratch_path(name));
    assert_int_equal(system(command), 0);
    load(scratch_path(name));
}

static const char *driver_of(const char *name) {
    return hr_device_get_properties(device_named(name))->driver;
}

static const char *absence(void) {
    int count;
    const char *reason;
    assert_ok(hr_device_count("gpu", &count, &reason));
    assert_int_equal(count, 0);
    return reason;
}

TEST(nvidias_gpus_come_first_and_go_by_none_of_amds_names) {
    load(CUDA);
    load(HIP);
    assert_string_equal(driver_of("gpu"), "cuda");
    const char *const names[] = {"dcu", "DCU:1", "hip", "rocm:0"};
    for (size_t i = 0; i < COUNT(names); i++) {
        assert_fails(hr_device_find(names[i], &(hr_device *){0}), HR_ERROR_NOT_FOUND,
                     "(CUDA test double) is cuda", "HEADRACE_GPU_DRIVER=hip");
    }
    assert_fails(hr_setting_set("gpu_driver", "hip"), HR_ERROR_STATE, "too late");
}

TEST(amds_are_taken_if_nvidias_driver_has_none) {
    setenv("CUDA_DOUBLE_DEVICES", "0", 1);
    unsetenv("HEADRACE_DEVICE");
    load(CUDA);
    load(HIP);
    hr_device *device;
    assert_ok(hr_current_device(&device));
    assert_string_equal(hr_device_get_properties(device)->driver, "hip");
    const char *const names[] = {"gpu", "cuda", "dcu", "hip", "ROCm:0"};
    for (size_t i = 0; i < COUNT(names); i++) assert_ptr_equal(device_named(names[i]), device);
}

TEST(a_setting_chooses_between_them) {
    load(CUDA);
    load(HIP);
    assert_fails(hr_setting_set("gpu_driver", "amd"), HR_ERROR_INVALID, "not any, cuda or hip");
    assert_ok(hr_setting_set("gpu_driver", "hip"));
    assert_string_equal(driver_of("gpu:1"), "hip");
}

TEST(with_no_gpu_each_driver_gives_its_reason) {
    setenv("CUDA_DOUBLE_DEVICES", "0", 1);
    setenv("HIP_DOUBLE_DEVICES", "0", 1);
    setenv("ROCR_VISIBLE_DEVICES", "7", 1);
    load(CUDA);
    load(HIP);
    assert_contains(absence(), "the NVIDIA driver finds no GPU");
    assert_contains(absence(), "HIP runtime finds no GPU with ROCR_VISIBLE_DEVICES='7'");
}

TEST(an_old_rocm_is_refused) {
    setenv("HIP_DOUBLE_VERSION", "50731921", 1);
    setenv("HEADRACE_GPU_DRIVER", "hip", 1);
    load(HIP);
    assert_contains(absence(), "is of ROCm 5; install ROCm 6 or later");
}

TEST(hygons_runtime_is_refused_by_name) {
    setenv("HEADRACE_GPU_DRIVER", "hip", 1);
    load_as(HIP, "libgalaxyhip.so.5");
    assert_contains(absence(), "Hygon's libgalaxyhip");
    assert_fails(hr_device_find("dcu", &(hr_device *){0}), HR_ERROR_NOT_FOUND, "Hygon", "plug-in");
}

TEST(kunluns_libcuda_is_refused_by_name) {
    setenv("HEADRACE_GPU_DRIVER", "cuda", 1);
    load_as(CUDA, "libxpucuda.so.515.58.kunlun");
    assert_contains(absence(), "Kunlun's libxpucuda");
}

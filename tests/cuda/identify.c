// Says which driver and NVRTC the gpu back end has really loaded, for tools/gpu-check.sh's report.
#include <headrace/headrace.h>

#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int print_if_nvrtc(struct dl_phdr_info *library, size_t size, void *unused) {
    (void)size, (void)unused;
    if (strstr(library->dlpi_name, "/libnvrtc.so")) printf("NVRTC: %s\n", library->dlpi_name);
    return 0;
}

static int identify_nvrtc(hr_device *gpu) {
    hr_module *module;
    if (hr_module_create_from_source(gpu, "__global__ void nothing() {}", &module) != HR_OK) {
        printf("NVRTC: none that works: %s\n", hr_error_message());
        return EXIT_FAILURE;
    }
    hr_module_release(module);
    dl_iterate_phdr(print_if_nvrtc, NULL);
    return EXIT_SUCCESS;
}

int main(void) {
    hr_device *gpu;
    if (hr_device_find("gpu", &gpu) != HR_OK) {
        printf("Ran on: no GPU: %s\n", hr_error_message());
        return EXIT_FAILURE;
    }
    void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    void *symbol = driver ? dlsym(driver, "cuDriverGetVersion") : NULL;
    Dl_info file;
    int version;
    if (!symbol || !dladdr(symbol, &file) || ((int (*)(int *))symbol)(&version) != 0) {
        puts("Ran on: a driver that cannot be identified");
        return EXIT_FAILURE;
    }
    const hr_device_properties *properties = hr_device_get_properties(gpu);
    printf("Ran on: %s%s (sm_%d%d), CUDA %d.%d, through %s\n",
           dlsym(driver, "cuda_double_count") ? "THE TEST DOUBLE, NOT A GPU: " : "",
           properties->name, properties->major, properties->minor, version / 1000,
           version % 1000 / 10, file.dli_fname);
    return identify_nvrtc(gpu);
}

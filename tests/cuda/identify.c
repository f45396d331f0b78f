// Says which driver the gpu back end has really loaded, for the report of tools/gpu-check.sh.
#include <headrace/headrace.h>

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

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
    return EXIT_SUCCESS;
}

// Says which accelerator, driver and compiler have really been loaded, for tools/gpu-check.sh.
#include <headrace/headrace.h>

#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct vendor {
    const char *driver, *title, *library, *compiler, *double_symbol, *version_symbol;
    int per_major, per_minor;
} vendors[] = {
    {"cuda", "CUDA", "/libcuda.so", "/libnvrtc.so", "cuda_double_count", "cuDriverGetVersion", 1000,
     10},
    {"hip", "HIP", "/libamdhip64.so", "/libhiprtc.so", "hip_double_count", "hipRuntimeGetVersion",
     10000000, 100000},
    {"ascend", "AscendCL", "/libascendcl.so", NULL, "ascend_double_count", NULL, 0, 0},
};

static int match(struct dl_phdr_info *library, size_t size, void *argument) {
    (void)size;
    const char **name = argument;
    if (!strstr(library->dlpi_name, *name)) return 0;
    *name = library->dlpi_name;
    return 1;
}

// NULL unless such a library is loaded.
static const char *path_of(const char *name) {
    return dl_iterate_phdr(match, (void *)&name) ? name : NULL;
}

static void print_driver(const struct vendor *vendor, const hr_device_properties *device,
                         int count) {
    const char *path = path_of(vendor->library);
    void *library = path ? dlopen(path, RTLD_NOW | RTLD_NOLOAD) : NULL;
    if (!library) {
        puts("Ran on: a driver that cannot be identified");
        exit(EXIT_FAILURE);
    }
    printf("Ran on: %s%d x %s",
           dlsym(library, vendor->double_symbol) ? "THE TEST DOUBLE, NOT A GPU: " : "", count,
           device->name);
    if (*device->architecture) printf(" (%s)", device->architecture);
    printf(", %s", vendor->title);
    int version,
        (*ask)(int *) = vendor->version_symbol ? dlsym(library, vendor->version_symbol) : NULL;
    if (ask && ask(&version) == 0)
        printf(" %d.%d", version / vendor->per_major,
               version % vendor->per_major / vendor->per_minor);
    printf(", through %s\n", path);
}

static int print_compiler(const struct vendor *vendor, hr_device *device) {
    hr_module *module;
    if (!vendor->compiler) {
        puts("Compiler: none, as it takes binary kernels only");
    } else if (hr_module_create_from_source(device, "__global__ void nothing() {}", &module) ==
               HR_OK) {
        hr_module_release(module);
        printf("Compiler: %s\n", path_of(vendor->compiler));
    } else {
        printf("Compiler: none that works: %s\n", hr_error_message());
        return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}

static int identify(hr_device *device) {
    const hr_device_properties *properties = hr_device_get_properties(device);
    const char *type = hr_device_type(device);
    const char *driver = strcmp(type, "npu") == 0 ? "ascend" : properties->driver;
    const struct vendor *vendor = vendors;
    while (strcmp(vendor->driver, driver) != 0) vendor++;
    int count = 0;
    (void)hr_device_count(type, &count, NULL);
    printf("Accelerator: %s %s\n", type, driver);
    print_driver(vendor, properties, count);
    printf("It has %llu MiB, %d units, and:", (unsigned long long)properties->total_memory >> 20,
           properties->compute_units);
    for (uint64_t bit = 1; bit; bit <<= 1) {
        const char *name = hr_capability_name(properties->capabilities & bit);
        if (name) printf(" %s", name);
    }
    putchar('\n');
    return print_compiler(vendor, device);
}

int main(void) {
    hr_device *device;
    if (hr_device_find("gpu", &device) == HR_OK) return identify(device);
    char no_gpu[1024];
    snprintf(no_gpu, sizeof no_gpu, "%s", hr_error_message());
    if (hr_device_find("npu", &device) == HR_OK) return identify(device);
    printf("Ran on: no accelerator: %s. And %s\n", no_gpu, hr_error_message());
    return EXIT_FAILURE;
}

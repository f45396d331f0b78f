// The driver as a whole, and what it says of its devices: H100s, with few multiprocessors.
#include "cuda_double.h"
#include "engine.h"

#include <elf.h>

// PTX is compiled for any later GPU, but a cubin keeps to its major version.
static bool runs(unsigned built, bool was_ptx) {
    const unsigned device = (unsigned)configured()->architecture;
    return built <= device && (was_ptx || built / 10 == device / 10);
}

const struct vendor vendor = {.name = "CUDA",
                              .hardware_queues_variable = "CUDA_DEVICE_MAX_CONNECTIONS",
                              .hardware_queues = 8,
                              .version = CUDA_VERSION,
                              .architecture = 90,
                              .warp_size = 32,
                              .machine = EM_CUDA,
                              .runs = runs};

DEFINE_CONTROLS(cuda_double)

CUstream cuda_double_latest_launch(void) {
    pthread_mutex_lock(&lock);
    CUstream found = latest_launch_stream;
    pthread_mutex_unlock(&lock);
    return found;
}

CUresult cuDriverGetVersion(int *driverVersion) {
    ENTER(NOTHING);
    REQUIRE(driverVersion);
    *driverVersion = configured()->version;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
    ENTER(DRIVER);
    *count = configured()->devices;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    ENTER(DRIVER);
    TRY(check_device(ordinal));
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int len, CUdevice dev) {
    ENTER(DRIVER);
    TRY(check_device(dev));
    snprintf(name, (size_t)len, "CUDA test double");
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice dev) {
    ENTER(DRIVER);
    TRY(check_device(dev));
    for (int i = 0; i < 16; i++) uuid->bytes[i] = (char)(0x80 + 16 * dev + i);
    return CUDA_SUCCESS;
}

static int bus_of(CUdevice device) { return 0x1a + device; }

CUresult cuDeviceGetPCIBusId(char *pciBusId, int len, CUdevice dev) {
    ENTER(DRIVER);
    TRY(check_device(dev));
    snprintf(pciBusId, (size_t)len, "0000:%02X:00.0", bus_of(dev));
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice dev) {
    ENTER(DRIVER);
    TRY(check_device(dev));
    *bytes = configured()->memory;
    return CUDA_SUCCESS;
}

CUresult cuDeviceCanAccessPeer(int *canAccessPeer, CUdevice dev, CUdevice peerDev) {
    ENTER(DRIVER);
    TRY(check_device(dev));
    TRY(check_device(peerDev));
    *canAccessPeer = configured()->peers && dev != peerDev;
    return CUDA_SUCCESS;
}

// Any other attribute is 0: the double does not have that feature.
CUresult cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib, CUdevice dev) {
    ENTER(DRIVER);
    TRY(check_device(dev));
    REQUIRE(pi && attrib > 0 && attrib < CU_DEVICE_ATTRIBUTE_MAX);
#define IS(name) [CU_DEVICE_ATTRIBUTE_##name]
    const int values[CU_DEVICE_ATTRIBUTE_MAX] = {
        IS(COMPUTE_CAPABILITY_MAJOR) = configured()->architecture / 10,
        IS(COMPUTE_CAPABILITY_MINOR) = configured()->architecture % 10,
        IS(MULTIPROCESSOR_COUNT) = configured()->multiprocessors,
        IS(WARP_SIZE) = 32,
        IS(MAX_THREADS_PER_BLOCK) = MAX_THREADS,
        IS(MAX_THREADS_PER_MULTIPROCESSOR) = 2 * MAX_THREADS,
        IS(MAX_BLOCKS_PER_MULTIPROCESSOR) = 32,
        IS(MAX_BLOCK_DIM_X) = MAX_THREADS,
        IS(MAX_BLOCK_DIM_Y) = MAX_THREADS,
        IS(MAX_BLOCK_DIM_Z) = 64,
        IS(MAX_GRID_DIM_X) = INT32_MAX,
        IS(MAX_GRID_DIM_Y) = UINT16_MAX,
        IS(MAX_GRID_DIM_Z) = UINT16_MAX,
        IS(MAX_SHARED_MEMORY_PER_BLOCK) = MAX_SHARED,
        IS(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN) = MAX_SHARED_OPT_IN,
        IS(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR) = MAX_SHARED_OPT_IN + 1024,
        IS(MAX_REGISTERS_PER_BLOCK) = 65536,
        IS(MAX_REGISTERS_PER_MULTIPROCESSOR) = 65536,
        IS(TOTAL_CONSTANT_MEMORY) = 65536,
        IS(L2_CACHE_SIZE) = 50 << 20,
        IS(CLOCK_RATE) = 1980000,
        IS(MEMORY_CLOCK_RATE) = 2619000,
        IS(GLOBAL_MEMORY_BUS_WIDTH) = 5120,
        IS(TEXTURE_ALIGNMENT) = 512,
        IS(PCI_BUS_ID) = bus_of(dev),
        IS(HOST_NUMA_ID) = -1,
        IS(ASYNC_ENGINE_COUNT) = 3,
        IS(CONCURRENT_KERNELS) = 1,
        IS(UNIFIED_ADDRESSING) = 1,
        IS(CAN_MAP_HOST_MEMORY) = 1,
        IS(HOST_REGISTER_SUPPORTED) = 1,
        IS(READ_ONLY_HOST_REGISTER_SUPPORTED) = configured()->read_only_host,
        IS(CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM) = 1,
        IS(STREAM_PRIORITIES_SUPPORTED) = 1,
        IS(VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) = configured()->mapping,
        IS(GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED) = configured()->sharing,
        IS(HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED) = configured()->sharing,
        IS(CAN_USE_64_BIT_STREAM_MEM_OPS) = configured()->stream_values,
        IS(CAN_USE_STREAM_WAIT_VALUE_NOR) = configured()->stream_values,
    };
    *pi = values[attrib];
    return CUDA_SUCCESS;
}

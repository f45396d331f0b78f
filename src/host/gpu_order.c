// Asking the drivers. Their libraries are never closed, since they may have started threads.
#include "host/gpu_order.h"

#include "base/library.h"
#include "base/text.h"
#include "host/sysfs.h"

#include <errno.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

// `ask` writes the count last, so a driver that crashes or hangs gives no order.
static void ask_in_child(void (*ask)(const void *driver, hr_gpu_order *), const void *driver,
                         hr_gpu_order *out_order) {
    enum { CHILD_SECONDS = 60 };
    hr_gpu_order *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED) return;
    pid_t child = fork();
    if (child == 0) {
        sigset_t none;
        sigemptyset(&none);
        sigprocmask(SIG_SETMASK, &none, NULL);
        (void)signal(SIGINT, SIG_DFL);
        (void)signal(SIGALRM, SIG_DFL);
        alarm(CHILD_SECONDS);
        ask(driver, shared);
        _exit(0);
    }
    while (child > 0 && waitpid(child, NULL, 0) < 0 && errno == EINTR) continue;
    *out_order = *shared;
    munmap(shared, sizeof *shared);
}

// ---- NVIDIA: the fastest come first ----

// Each gives 0 on success.
typedef struct cuda_driver {
    int (*start)(unsigned flags);
    int (*count)(int *out_count);
    int (*get)(int *out_device, int index);
    int (*address)(char *out_text, int capacity, int device);
} cuda_driver;

// Fails if the driver has not been started.
static bool list_cuda(const cuda_driver *cuda, hr_gpu_order *order) {
    int count = 0, device = 0;
    if (cuda->count(&count) != 0 || (size_t)count > HR_MAX_GPUS) return false;
    for (int i = 0; i < count; i++) {
        if (cuda->get(&device, i) != 0 ||
            cuda->address(order->addresses[i], sizeof order->addresses[i] - 1, device) != 0)
            return false;
    }
    order->count = (size_t)count;
    return true;
}

static void start_and_list_cuda(const void *driver, hr_gpu_order *order) {
    const cuda_driver *cuda = driver;
    unsetenv(HR_CUDA_VISIBLE_DEVICES);
    if (cuda->start(0) == 0) list_cuda(cuda, order);
}

void hr_gpu_order_of_nvidia(hr_gpu_order *order) {
    void *library;
    cuda_driver cuda;
    if (hr_library_open("libcuda.so.1", &library) != HR_OK ||
        !hr_library_find(library, "cuInit", &cuda.start) ||
        !hr_library_find(library, "cuDeviceGetCount", &cuda.count) ||
        !hr_library_find(library, "cuDeviceGet", &cuda.get) ||
        !hr_library_find(library, "cuDeviceGetPCIBusId", &cuda.address))
        return;
    order->is_selection = secure_getenv(HR_CUDA_VISIBLE_DEVICES) != NULL;
    if (!list_cuda(&cuda, order)) ask_in_child(start_and_list_cuda, &cuda, order);
}

// ---- AMD: the kernel driver's nodes, less those that this process may not open ----

// Each line has a name and a number. 0 if there is none.
static unsigned property_of(const hr_sysfs_text *node, const char *name) {
    for (const char *line = node->text; *line; line += strspn(line, "\n")) {
        if (hr_skip_prefix(&line, name) && *line == ' ') return (unsigned)strtoul(line, NULL, 10);
        line += strcspn(line, "\n");
    }
    return 0;
}

void hr_gpu_order_of_amd(hr_gpu_order *order) {
    enum { MOST_NODES = 2 * HR_MAX_GPUS }; // processors are nodes too
    hr_sysfs_text node;
    hr_path file;
    for (int i = 0; i < MOST_NODES && order->count < HR_MAX_GPUS; i++) {
        if (!hr_sysfs_text_read(&node, "/sys/class/kfd/kfd/topology/nodes/%d/properties", i) ||
            !property_of(&node, "simd_count") ||
            hr_path_format(&file, "%s/dev/dri/renderD%u", hr_sysfs_root(),
                           property_of(&node, "drm_render_minor")) != HR_OK ||
            access(file.text, R_OK | W_OK) != 0)
            continue;
        // The parts of a partitioned GPU are numbered where its function would be.
        unsigned location = property_of(&node, "location_id");
        hr_append(order->addresses[order->count++], sizeof order->addresses[0], HR_PCI_FORMAT,
                  property_of(&node, "domain"), location >> 8 & 0xff, location >> 3 & 0x1f, 0);
    }
}

// ---- Ascend: the logical ids of the driver's management interface, DCMI ----

typedef struct dcmi_pci {
    unsigned ids[4];
    unsigned domain, bus, slot, function;
    unsigned char reserved[32];
} dcmi_pci;

// Each gives 0 on success.
typedef struct dcmi_driver {
    int (*start)(void);
    int (*get)(int *out_card, int *out_chip, unsigned logical_id);
    int (*address)(int card, int chip, dcmi_pci *out_pci);
} dcmi_driver;

static void start_and_list_dcmi(const void *driver, hr_gpu_order *order) {
    const dcmi_driver *dcmi = driver;
    if (dcmi->start() != 0) return;
    unsigned count = 0;
    for (int card, chip; count < HR_MAX_GPUS && dcmi->get(&card, &chip, count) == 0; count++) {
        dcmi_pci pci;
        if (dcmi->address(card, chip, &pci) != 0) return;
        hr_append(order->addresses[count], sizeof order->addresses[0], HR_PCI_FORMAT, pci.domain,
                  pci.bus, pci.slot, pci.function);
    }
    order->count = count;
}

void hr_gpu_order_of_ascend(hr_gpu_order *order) {
    void *library;
    dcmi_driver dcmi;
    if ((hr_library_open("libdcmi.so", &library) == HR_OK ||
         hr_library_open("/usr/local/dcmi/libdcmi.so", &library) == HR_OK) &&
        hr_library_find(library, "dcmi_init", &dcmi.start) &&
        hr_library_find(library, "dcmi_get_card_id_device_id_from_logicid", &dcmi.get) &&
        hr_library_find(library, "dcmi_get_device_pcie_info_v2", &dcmi.address))
        ask_in_child(start_and_list_dcmi, &dcmi, order);
}

// What the environment asks of a double, and its start.
#include "engine.h"

#include <ctype.h>

static bool initialised, is_forked;

const char *variable(const char *name) {
    char whole[64];
    snprintf(whole, sizeof whole, "%s_DOUBLE_%s", vendor.name, name);
    for (char *at = whole; *at; at++) *at = (char)toupper(*at);
    return getenv(whole);
}

static long long parse(const char *name, const char *text, long long otherwise, long long most) {
    if (!text) return otherwise;
    char *end;
    const long long value = strtoll(text, &end, 10);
    if (end == text || *end || value < 0 || value > most)
        report(true, "%s is %s, and not a number up to %lld", name, text, most);
    return value;
}

static long long number(const char *name, long long otherwise, long long most) {
    return parse(name, variable(name), otherwise, most);
}

const settings *configured(void) {
    static settings values;
    static bool is_read;
    if (is_read) return &values;
    is_read = true;
    const char *without = variable("WITHOUT"), *queues = vendor.hardware_queues_variable;
    if (!without) without = "";
    values = (settings){.devices = (int)number("DEVICES", DEVICES, DEVICES),
                        .version = (int)number("VERSION", vendor.version, INT32_MAX),
                        .architecture = (int)number("ARCHITECTURE", vendor.architecture, INT32_MAX),
                        .multiprocessors = (int)number("MULTIPROCESSORS", 4, MAX_MULTIPROCESSORS),
                        .hardware_queues = (int)parse(queues, queues ? getenv(queues) : NULL,
                                                      vendor.hardware_queues, MAX_HARDWARE_QUEUES),
                        .memory = (size_t)number("MEMORY", 4LL << 30, INT64_MAX),
                        .delay = (long)number("DELAY", 0, INT32_MAX),
                        .sharing = !strstr(without, "sharing"),
                        .mapping = !strstr(without, "mapping"),
                        .peers = !strstr(without, "peers"),
                        .read_only_host = !strstr(without, "read_only_host"),
                        .stream_values = !strstr(without, "stream_values")};
    return &values;
}

static void before_fork(void) { pthread_mutex_lock(&lock); }
static void after_fork(void) { pthread_mutex_unlock(&lock); }

static void in_child(void) {
    is_forked = true;
    after_fork();
}

CUresult check_initialised(void) {
    if (is_forked) return REFUSE(NOT_INITIALIZED, "the process has forked since cuInit");
    return initialised ? CUDA_SUCCESS : REFUSE(NOT_INITIALIZED, "cuInit has not succeeded");
}

CUresult cuInit(unsigned Flags) {
    ENTER(NOTHING);
    REQUIRE(Flags == 0);
    if (configured()->devices == 0) return CUDA_ERROR_NO_DEVICE;
    if (!initialised) {
        pthread_atfork(before_fork, after_fork, in_child);
        catch_faults();
    }
    initialised = true;
    return check_initialised();
}

CUresult check_device(CUdevice device) {
    if (device >= 0 && device < configured()->devices) return CUDA_SUCCESS;
    return REFUSE(INVALID_DEVICE, "there is no device %d", device);
}

// Faults: by request, by bad work and by misuse. And options, which can ask for them.
#include "device.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const hr_core *sim_core;
pthread_mutex_t sim_lock = PTHREAD_MUTEX_INITIALIZER;

// ---- Faults ----

static const struct {
    const char *name;
    hr_status failure;
} calls[SIM_CALL_COUNT] = {
    [HR_COMMAND_LAUNCH] = {"launch", HR_ERROR_SYSTEM},
    [HR_COMMAND_COPY] = {"copy", HR_ERROR_SYSTEM},
    [HR_COMMAND_FILL] = {"fill", HR_ERROR_SYSTEM},
    [HR_COMMAND_CALL] = {"call", HR_ERROR_SYSTEM},
    [HR_COMMAND_WAIT] = {"wait", HR_ERROR_SYSTEM},
    [HR_COMMAND_NATIVE] = {"native", HR_ERROR_SYSTEM},
    [SIM_CALL_LIMIT] = {"limit", HR_ERROR_SYSTEM},
    [SIM_CALL_OPEN] = {"open", HR_ERROR_SYSTEM},
    [SIM_CALL_QUEUE] = {"queue", HR_ERROR_SYSTEM},
    [SIM_CALL_FENCE] = {"fence", HR_ERROR_SYSTEM},
    [SIM_CALL_STAMP] = {"stamp", HR_ERROR_SYSTEM},
    [SIM_CALL_MODULE] = {"module", HR_ERROR_SYSTEM},
    [SIM_CALL_ALLOCATE] = {"allocate", HR_ERROR_OUT_OF_MEMORY},
    [SIM_CALL_RESERVE] = {"reserve", HR_ERROR_OUT_OF_MEMORY},
    [SIM_CALL_MAP] = {"map", HR_ERROR_OUT_OF_MEMORY},
    [SIM_CALL_PIN] = {"pin", HR_ERROR_OUT_OF_MEMORY},
    [SIM_CALL_ANY] = {"any", HR_OK},
};

const char *sim_call_name(sim_call call) { return calls[call].name; }

static bool fires(sim_fault *fault) {
    if (fault->countdown == 1 && fault->is_lasting) return true;
    return fault->countdown > 0 && --fault->countdown == 0;
}

hr_status sim_inject(sim_device *device, sim_call call) {
    bool own_fires = fires(&device->faults[call]);
    bool any_fires = fires(&device->faults[SIM_CALL_ANY]);
    if (!own_fires && !any_fires) return HR_OK;
    return sim_core->fail(calls[call].failure, "injected fault in '%s'", calls[call].name);
}

hr_status sim_admit(sim_device *device, sim_call call) {
    if (sim_is_lost(device)) return sim_core->fail(HR_ERROR_DEVICE_LOST, "%s", device->loss);
    return sim_inject(device, call);
}

void sim_lose(sim_device *device, const char *format, ...) {
    if (sim_is_lost(device)) return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(device->loss, sizeof device->loss, format, arguments);
    va_end(arguments);
}

void sim_misuse(sim_device *device, const char *function, const char *mistake) {
    if (device->is_loss_final) return;
    snprintf(device->loss, sizeof device->loss, "%s was misused: %s", function, mistake);
    device->is_loss_final = true;
}

// ---- Options, from hr_device_configure and from the environment ----

#define VARIABLE "HEADRACE_SIM"

enum { DEFAULT_DEVICE_COUNT = 2, MOST_COMPUTE_UNITS = 1024 };

static const sim_device defaults = {
    .capabilities = HR_CAN_HOST_KERNELS | HR_CAN_MAP_PAGES | HR_CAN_PIN_MEMORY | HR_CAN_PRIORITIZE |
                    HR_CAN_TIME | HR_CAN_SKIP_WORK | HR_CAN_CALL_NATIVE | HR_CAN_COPY_PEER |
                    HR_CAN_BLOCK_CALLS | HR_CAN_LIMIT_UNITS | HR_CAN_TAKE_TABLES,
    .compute_units = 16,
    .capacity = (uint64_t)8 << 30,
    .queue_depth = 65536,
};

// ---- Values ----

// Returns what follows the digits, or NULL if they make no number.
static const char *read_digits(const char *text, uint64_t *out_number) {
    char *rest;
    errno = 0;
    *out_number = strtoull(text, &rest, 10);
    return isdigit((unsigned char)*text) && errno == 0 ? rest : NULL;
}

static hr_status parse_number(const char *text, uint64_t least, uint64_t most, uint64_t *out) {
    uint64_t number;
    const char *rest = read_digits(text, &number);
    if (!rest || *rest || number < least || number > most) {
        return sim_core->fail(HR_ERROR_INVALID, "'%s' is not a number from %" PRIu64 " to %" PRIu64,
                              text, least, most);
    }
    *out = number;
    return HR_OK;
}

static hr_status parse_switch(const char *text, bool *out_is_on) {
    *out_is_on = strcmp(text, "on") == 0;
    if (*out_is_on || strcmp(text, "off") == 0) return HR_OK;
    return sim_core->fail(HR_ERROR_INVALID, "'%s' is neither on nor off", text);
}

// ---- Options. One that fails changes nothing. ----

static hr_status set_capacity(sim_device *device, const char *value) {
    uint64_t bytes;
    hr_status status = sim_core->parse_size(value, &bytes);
    if (status == HR_OK) device->capacity = bytes;
    return status;
}

static hr_status set_launch_cost(sim_device *device, const char *value) {
    static const char *const units[] = {"ns", "us", "ms"};
    uint64_t count, unit = 1;
    const char *rest = read_digits(value, &count);
    for (size_t i = 0; rest && i < SIM_COUNT_OF(units); i++, unit *= 1000) {
        bool has_unit = strcmp(rest, units[i]) == 0 || (count == 0 && !*rest);
        if (!has_unit || count > SIM_SECOND / unit) continue;
        device->launch_cost = count * unit;
        return HR_OK;
    }
    return sim_core->fail(HR_ERROR_INVALID, "'%s' is not a time from 0 to 1000ms, such as 5us",
                          value);
}

static hr_status set_copy_bandwidth(sim_device *device, const char *value) {
    uint64_t bytes = 0;
    char size[32];
    size_t length = strcspn(value, "/");
    if (length < sizeof size && strcmp(value + length, "/s") == 0) {
        snprintf(size, sizeof size, "%.*s", (int)length, value);
        if (sim_core->parse_size(size, &bytes) != HR_OK) bytes = 0;
    }
    if (bytes == 0 && strcmp(value, "off") != 0) {
        return sim_core->fail(HR_ERROR_INVALID,
                              "'%s' is neither off nor a positive rate, such as 12GiB/s", value);
    }
    device->copy_bandwidth = bytes;
    return HR_OK;
}

static hr_status set_queue_depth(sim_device *device, const char *value) {
    return parse_number(value, 1, UINT32_MAX, &device->queue_depth);
}

static hr_status set_reorder(sim_device *device, const char *value) {
    bool is_off = strcmp(value, "off") == 0;
    hr_status status = is_off ? HR_OK : parse_number(value, 0, UINT64_MAX, &device->random_state);
    if (status == HR_OK) device->reorders = !is_off;
    return status;
}

static hr_status set_address_only(sim_device *device, const char *value) {
    bool is_on;
    hr_status status = parse_switch(value, &is_on);
    if (status != HR_OK) return status;
    if (is_on != device->is_address_only && device->bytes_taken > 0) {
        return sim_core->fail(HR_ERROR_STATE, "it cannot change while the device holds memory");
    }
    device->is_address_only = is_on;
    return HR_OK;
}

static hr_status set_fail(sim_device *device, const char *value) {
    if (strcmp(value, "off") == 0) {
        memset(device->faults, 0, sizeof device->faults);
        return HR_OK;
    }
    char kinds[SIM_MESSAGE_SIZE] = "";
    for (sim_call call = 0; call < SIM_CALL_COUNT; call++) {
        const char *name = sim_call_name(call);
        snprintf(strchr(kinds, '\0'), sizeof kinds - strlen(kinds), " %s", name);
        size_t length = strlen(name);
        if (strncmp(value, name, length) != 0 || value[length] != ':') continue;
        uint64_t nth;
        const char *rest = read_digits(value + length + 1, &nth);
        if (!rest || nth == 0 || (*rest && strcmp(rest, "+") != 0)) continue;
        device->faults[call] = (sim_fault){nth, *rest == '+'};
        return HR_OK;
    }
    return sim_core->fail(HR_ERROR_INVALID,
                          "'%s' is not off, KIND:N or KIND:N+, with N from 1 and a kind among:%s",
                          value, kinds);
}

static hr_status set_lose(sim_device *device, const char *value) {
    if (strcmp(value, "now") == 0) {
        sim_lose(device, "injected loss");
    } else if (strcmp(value, "off") == 0) {
        device->work_until_loss = 0;
    } else {
        return parse_number(value, 1, UINT64_MAX, &device->work_until_loss);
    }
    return HR_OK;
}

static hr_status set_compute_units(sim_device *device, const char *value) {
    return parse_number(value, 1, MOST_COMPUTE_UNITS, &device->compute_units);
}

static hr_status set_unit_group(sim_device *device, const char *value) {
    return parse_number(value, 0, MOST_COMPUTE_UNITS, &device->unit_group);
}

static hr_status set_padding(sim_device *device, const char *value) {
    return parse_number(value, 0, HR_MAX_PADDING, &device->padding);
}

static hr_status set_compiler(sim_device *device, const char *value) {
    bool is_on;
    hr_status status = parse_switch(value, &is_on);
    if (status == HR_OK) device->lacks_compiler = !is_on;
    return status;
}

static hr_status set_capability(sim_device *device, uint64_t capability, const char *value) {
    bool is_on;
    hr_status status = parse_switch(value, &is_on);
    if (status != HR_OK) return status;
    device->capabilities = (device->capabilities & ~capability) | (is_on ? capability : 0);
    return HR_OK;
}

static const struct option {
    const char *name;
    hr_status (*set)(sim_device *device, const char *value);
    uint64_t capability; // switched on or off, where there is no `set`
    bool is_property;    // the core reads properties once, so only the variable can set it
} options[] = {
    {"capacity", set_capacity, 0, false},
    {"launch_cost", set_launch_cost, 0, false},
    {"copy_bandwidth", set_copy_bandwidth, 0, false},
    {"queue_depth", set_queue_depth, 0, false},
    {"reorder", set_reorder, 0, false},
    {"address_only", set_address_only, 0, false},
    {"fail", set_fail, 0, false},
    {"lose", set_lose, 0, false},
    {"compute_units", set_compute_units, 0, true},
    {"unit_group", set_unit_group, 0, true},
    {"padding", set_padding, 0, true},
    {"compiler", set_compiler, 0, true},
    {"host_kernels", NULL, HR_CAN_HOST_KERNELS, true},
    {"map_pages", NULL, HR_CAN_MAP_PAGES, true},
    {"pin_memory", NULL, HR_CAN_PIN_MEMORY, true},
    {"prioritize", NULL, HR_CAN_PRIORITIZE, true},
    {"time", NULL, HR_CAN_TIME, true},
    {"skip_work", NULL, HR_CAN_SKIP_WORK, true},
    {"take_tables", NULL, HR_CAN_TAKE_TABLES, true},
    {"call_native", NULL, HR_CAN_CALL_NATIVE, true},
    {"copy_peer", NULL, HR_CAN_COPY_PEER, true},
    {"block_calls", NULL, HR_CAN_BLOCK_CALLS, true},
    {"limit_units", NULL, HR_CAN_LIMIT_UNITS, true},
};

static hr_status refuse_late(const char *name) {
    return sim_core->fail(HR_ERROR_STATE, "%s is fixed by now; set it in " VARIABLE, name);
}

static hr_status set(sim_device *device, const char *name, const char *value, bool is_starting) {
    char names[SIM_MESSAGE_SIZE] = "";
    for (const struct option *option = options; option < options + SIM_COUNT_OF(options);
         option++) {
        snprintf(strchr(names, '\0'), sizeof names - strlen(names), " %s", option->name);
        if (strcmp(name, option->name) != 0) continue;
        if (option->is_property && !is_starting) return refuse_late(name);
        hr_status status = option->set ? option->set(device, value)
                                       : set_capability(device, option->capability, value);
        if (status == HR_OK) return HR_OK;
        return sim_core->fail(status, "%s: %s", name, sim_core->error_message());
    }
    return sim_core->fail(HR_ERROR_NOT_FOUND, "there is no option '%s' among:%s", name, names);
}

hr_status sim_option_set(sim_device *device, const char *option, const char *value) {
    return strcmp(option, "devices") == 0 ? refuse_late(option) : set(device, option, value, false);
}

// ---- The variable ----

// Applies "devices=N", "option=value" or "index:option=value". `*needed` rises to cover the index.
static hr_status apply(char *entry, sim_device *devices, uint64_t *count, uint64_t *needed) {
    char *value = strchr(entry, '=');
    if (!value) return sim_core->fail(HR_ERROR_INVALID, "'%s' is not option=value", entry);
    *value++ = '\0';
    if (strcmp(entry, "devices") == 0) return parse_number(value, 1, SIM_MOST_DEVICES, count);

    uint64_t index;
    const char *rest = read_digits(entry, &index);
    if (rest && *rest == ':' && index < SIM_MOST_DEVICES) {
        if (index >= *needed) *needed = index + 1;
        return set(&devices[index], rest + 1, value, true);
    }
    hr_status status = HR_OK;
    for (int i = 0; i < SIM_MOST_DEVICES && status == HR_OK; i++) {
        status = set(&devices[i], entry, value, true);
    }
    return status;
}

hr_status sim_options_load(sim_device *devices, int *out_count) {
    for (int i = 0; i < SIM_MOST_DEVICES; i++) devices[i] = defaults;
    const char *variable = getenv(VARIABLE);
    char *text = strdup(variable ? variable : "");
    if (!text) return sim_no_host_memory();

    uint64_t count = DEFAULT_DEVICE_COUNT, needed = 0;
    hr_status status = HR_OK;
    for (char *rest = *text ? text : NULL; rest && status == HR_OK;) {
        status = apply(strsep(&rest, ","), devices, &count, &needed);
    }
    free(text);
    if (status == HR_OK && needed > count) {
        status = sim_core->fail(HR_ERROR_INVALID, "there is no device %" PRIu64, needed - 1);
    }
    if (status != HR_OK) return sim_core->fail(status, VARIABLE ": %s", sim_core->error_message());
    *out_count = (int)count;
    return HR_OK;
}

// From a name, an address or nothing to a device.
#include "device/lookup.h"

#include "base/settings.h"
#include "base/text.h"
#include "base/thread.h"
#include "device/registry.h"

#include <headrace/exchange.h>

// An alias with a driver is only for that driver's devices.
static const struct alias {
    const char *name, *type, *driver;
} aliases[] = {{"cuda", "gpu", NULL},
               {"hip", "gpu", "hip"},
               {"rocm", "gpu", "hip"},
               {"dcu", "gpu", "hip"},
               {"ascend", "npu", NULL}};

// Types that frameworks have, and for which no back end is to come.
static const struct {
    const char *type, *reason;
} unsupported[] = {
    {"xpu", "Kunlun's runtime is not published under a licence that lets us build on it. A plug-in "
            "that is built against its SDK would work. For an Intel GPU, use 'opencl'"},
    {"ipu", "Graphcore's Poplar runs one static program, and has no allocations or streams for a "
            "runtime to manage. Use Poplar, or a framework's own support for it"},
};

static const char *why_unsupported(const char *type) {
    for (size_t i = 0; i < HR_COUNT_OF(unsupported); i++) {
        if (strcmp(type, unsupported[i].type) == 0) return unsupported[i].reason;
    }
    return NULL;
}

static hr_status check_driver(const struct alias *alias, const hr_platform *platform) {
    if (!alias || !alias->driver || platform->device_count == 0) return HR_OK;
    const hr_device_properties *first = &platform->devices[0].properties;
    if (strcmp(first->driver, alias->driver) == 0) return HR_OK;
    return HR_ERROR(HR_ERROR_NOT_FOUND,
                    "'%s' means a GPU whose driver is %s, but that of %s:0 (%s) is %s. Write '%s' "
                    "for it, or set HEADRACE_GPU_DRIVER=%s",
                    alias->name, alias->driver, alias->type, first->name, first->driver,
                    alias->type, alias->driver);
}

static void explain_unknown_type(const char *type) {
    char present[512] = "";
    for (hr_platform *platform = hr_registry_first(); platform; platform = platform->next) {
        if (hr_platform_enumerate(platform) != HR_OK || platform->device_count == 0) continue;
        hr_append(present, sizeof present, "%s%s", *present ? ", " : "", platform->type);
    }
    const char *reason = why_unsupported(type);
    (void)hr_fail(HR_ERROR_NOT_FOUND,
                  "there is no back end for the device type '%s'%s%s. The types present are: %s. "
                  "Others join as plug-ins: list their libraries in HEADRACE_PLUGIN_PATH%s%s",
                  type, reason ? ": " : "", reason ? reason : "", present,
                  hr_plugin_refusal(0) ? ". One there was refused: " : "",
                  hr_plugin_refusal(0) ? hr_plugin_refusal(0) : "");
}

// Finds the type spelt by the first `length` characters of `name`, and its devices.
static hr_status find_platform(const char *name, size_t length, hr_platform **out_platform) {
    HR_TRY(hr_registry_start());
    char spelt[HR_TYPE_NAME_SIZE] = "";
    for (size_t i = 0; i < length && length < sizeof spelt; i++) spelt[i] = hr_lower(name[i]);
    if (length == 0 || strspn(spelt, HR_TYPE_NAME_LETTERS) != length) {
        return HR_ERROR(HR_ERROR_INVALID,
                        "'%s' is not a device's name; write a type and perhaps an index, as in "
                        "'cpu' or 'gpu:1'",
                        name);
    }

    const char *type = spelt;
    hr_platform *platform = hr_registry_find(type);
    const struct alias *alias = NULL;
    for (size_t i = 0; !platform && i < HR_COUNT_OF(aliases); i++) {
        if (strcmp(spelt, aliases[i].name) != 0) continue;
        alias = &aliases[i];
        platform = hr_registry_find(type = alias->type);
    }
    if (!platform) HR_TRY(hr_plugin_load_bundled(type, &platform));
    if (!platform) {
        explain_unknown_type(type);
        return HR_ERROR_NOT_FOUND;
    }
    *out_platform = platform;
    HR_TRY(hr_platform_enumerate(platform));
    return check_driver(alias, platform);
}

static hr_status read_selected_index(const char *type, uint64_t *out_index) {
    char variable[HR_TYPE_NAME_SIZE + 32] = "";
    hr_append(variable, sizeof variable, "FLAGS_selected_%ss", type);
    const char *list = secure_getenv(variable);
    *out_index = 0;
    if (!list || !*list) return HR_OK;
    list += strspn(list, " ");
    size_t length = strcspn(list, ", ");
    if (hr_parse_natural(list, length, INT32_MAX, out_index)) return HR_OK;
    return HR_ERROR(HR_ERROR_INVALID, "%s: '%.*s' is not a device's index", variable, (int)length,
                    list);
}

static hr_status device_at(const hr_platform *platform, uint64_t index, hr_device **out_device) {
    int count = platform->device_count;
    if (count == 0) {
        return HR_ERROR(HR_ERROR_NOT_FOUND, "there is no %s device: %s", platform->type,
                        platform->absence);
    }
    if (index >= (uint64_t)count) {
        return HR_ERROR(HR_ERROR_NOT_FOUND, "there is no %s:%" PRIu64 "; the last is %s:%d",
                        platform->type, index, platform->type, count - 1);
    }
    *out_device = &platform->devices[index];
    return HR_OK;
}

hr_status hr_device_find(const char *name, hr_device **out_device) {
    HR_REQUIRE(name);
    HR_REQUIRE(out_device);
    const char *colon = strchrnul(name, ':');
    uint64_t index = 0;
    if (*colon && !hr_parse_natural(colon + 1, strlen(colon + 1), INT32_MAX, &index)) {
        return HR_ERROR(HR_ERROR_INVALID, "'%s' is not a device's name: '%s' is not an index", name,
                        colon + 1);
    }
    hr_platform *platform;
    HR_TRY(find_platform(name, (size_t)(colon - name), &platform));
    if (!*colon) HR_TRY(read_selected_index(platform->type, &index));
    hr_status status = device_at(platform, index, out_device);
    if (*colon || platform->device_count == 0) return status;
    return hr_explain(status, "FLAGS_selected_%ss", platform->type);
}

hr_status hr_device_locate(const char *type, hr_address address, hr_device **out_device) {
    HR_REQUIRE(type);
    HR_REQUIRE(out_device);
    hr_platform *platform;
    hr_device *first;
    HR_TRY(find_platform(type, strlen(type), &platform));
    HR_TRY(device_at(platform, 0, &first));
    if (!platform->backend.memory_locate) {
        return HR_ERROR(HR_ERROR_UNSUPPORTED, "%s cannot tell whose memory an address is", type);
    }
    HR_TRY(hr_device_check_process(first));
    int index;
    HR_TRY(platform->backend.memory_locate(address, &index));
    return device_at(platform, (uint64_t)index, out_device);
}

hr_status hr_device_count(const char *type, int *out_count, const char **out_reason) {
    HR_REQUIRE(type);
    HR_REQUIRE(out_count);
    hr_platform *platform;
    HR_TRY(find_platform(type, strlen(type), &platform));
    *out_count = platform->device_count;
    if (out_reason) *out_reason = platform->absence ? platform->absence : "";
    return HR_OK;
}

// ---- The current device ----

static _Atomic(hr_device *) chosen_default;
static _Atomic(hr_device *) natural_default;

static hr_status find_natural_default(hr_device **out_device) {
    HR_TRY(hr_registry_start());
    const char *name = hr_setting_text(HR_SETTING_DEVICE);
    if (*name) {
        HR_TRY(hr_explain(hr_device_find(name, out_device), "HEADRACE_DEVICE"));
    } else {
        hr_platform *gpus = hr_registry_find("gpu");
        if (gpus) HR_TRY(hr_platform_enumerate(gpus));
        HR_TRY(hr_device_find(gpus && gpus->device_count > 0 ? "gpu" : "cpu", out_device));
    }
    hr_setting_freeze(HR_SETTING_DEVICE);
    natural_default = *out_device;
    return HR_OK;
}

hr_status hr_current_device(hr_device **out_device) {
    HR_REQUIRE(out_device);
    hr_device *device = hr_this_thread.device;
    if (!device) device = chosen_default;
    if (!device) device = natural_default;
    if (!device) return find_natural_default(out_device);
    *out_device = device;
    return HR_OK;
}

void hr_set_device(hr_device *device) { chosen_default = device; }

hr_device *hr_swap_thread_device(hr_device *device) {
    hr_device *previous = hr_this_thread.device;
    hr_this_thread.device = device;
    return previous;
}

hr_status hr_device_configure(hr_device *device, const char *option, const char *value) {
    HR_REQUIRE(option);
    HR_REQUIRE(value);
    HR_TRY(hr_device_resolve(&device));
    HR_TRY(hr_device_check_process(device));
    if (!device->backend->device_configure) {
        return HR_ERROR(HR_ERROR_NOT_FOUND, "%s has no option '%s', nor any other", device->name,
                        option);
    }
    return hr_explain(device->backend->device_configure(device->index, option, value), "%s",
                      device->name);
}

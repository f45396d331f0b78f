// The options `memory` and `lanes`.
#include "options.h"

#include "base/text.h"

static bool is_word(const char *text, const char *word) {
    return hr_is_word(text, strlen(text), word);
}

static hr_status set_memory(hr_cl_device *device, const char *value) {
    bool svm = is_word(value, "auto") ? device->has_svm : is_word(value, "svm");
    if (!svm && !is_word(value, "auto") && !is_word(value, "buffers")) {
        return HR_ERROR(HR_ERROR_INVALID, "'%s' is not auto, svm or buffers", value);
    }
    if (svm && !device->has_svm) {
        return HR_ERROR(HR_ERROR_UNSUPPORTED, "the device has no shared virtual memory");
    }
    hr_mutex_lock(&device->lock);
    if (!device->context) device->uses_svm = svm;
    bool is_set = device->uses_svm == svm;
    hr_mutex_unlock(&device->lock);
    if (is_set) return HR_OK;
    return HR_ERROR(HR_ERROR_STATE, "the device has started with %s; release it first",
                    svm ? "buffers" : "svm");
}

static hr_status set_lanes(hr_cl_device *device, const char *value) {
    // A CPU runs a group's lanes in turn, and each would stride over the whole row.
    uint64_t lanes = device->is_cpu ? 1 : HR_GROUP_LANES;
    if (!is_word(value, "auto") &&
        (!hr_parse_natural(value, strlen(value), HR_GROUP_LANES, &lanes) || lanes == 0)) {
        return HR_ERROR(HR_ERROR_INVALID, "'%s' is not auto or a whole number from 1 to %d", value,
                        HR_GROUP_LANES);
    }
    device->group_lanes = lanes;
    return HR_OK;
}

static const struct option {
    const char *name, *variable;
    hr_status (*set)(hr_cl_device *device, const char *value);
} options[] = {
    {"memory", "HEADRACE_OPENCL_MEMORY", set_memory},
    {"lanes", "HEADRACE_OPENCL_LANES", set_lanes},
};

hr_status hr_cl_options_init(hr_cl_device *device) {
    for (size_t i = 0; i < HR_COUNT_OF(options); i++) {
        const char *value = secure_getenv(options[i].variable);
        hr_status status = options[i].set(device, value && *value ? value : "auto");
        HR_TRY(hr_explain(status, "%s", options[i].variable));
    }
    return HR_OK;
}

hr_status hr_cl_option_set(hr_cl_device *device, const char *name, const char *value) {
    for (size_t i = 0; i < HR_COUNT_OF(options); i++) {
        if (!is_word(name, options[i].name)) continue;
        return hr_explain(options[i].set(device, value), "option %s", options[i].name);
    }
    return HR_ERROR(HR_ERROR_NOT_FOUND, "there is no option '%s'; the options are memory and lanes",
                    name);
}

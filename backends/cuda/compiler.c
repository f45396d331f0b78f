// Runs NVRTC, with kernel.h from memory.
#include "compiler.h"

#include "base/text.h"
#include "host/module_cache.h"
#include "rtc.h"

enum { MOST_OPTIONS = 256, SHORT_TEXT_SIZE = 64 };

static hr_status check(const hr_nvrtc *nvrtc, unsigned result) {
    if (result == HR_NVRTC_SUCCESS) return HR_OK;
    return hr_fail(
        result == HR_NVRTC_ERROR_OUT_OF_MEMORY ? HR_ERROR_OUT_OF_MEMORY : HR_ERROR_COMPILE,
        "NVRTC %d.%d refused it (%s)", nvrtc->major, nvrtc->minor, nvrtc->GetErrorString(result));
}

// Each of a program's products is read through such a pair. `data` is NULL if there is none.
static hr_status read_product(const hr_nvrtc *nvrtc, rtc_program program,
                              unsigned (*get_size)(rtc_program, size_t *),
                              unsigned (*get)(rtc_program, char *), hr_bytes *out_bytes) {
    *out_bytes = (hr_bytes){0};
    HR_TRY(check(nvrtc, get_size(program, &out_bytes->size)));
    if (out_bytes->size == 0) return HR_OK;
    char *data = calloc(1, out_bytes->size + 1);
    if (!data) return HR_NO_HOST_MEMORY();
    hr_status status = check(nvrtc, get(program, data));
    if (status == HR_OK) {
        out_bytes->data = data;
    } else {
        free(data);
    }
    return status;
}

static hr_status build(const hr_nvrtc *nvrtc, rtc_program program, const char *const *options,
                       int option_count, hr_bytes *out_image) {
    unsigned result = nvrtc->CompileProgram(program, option_count, options);
    if (result != HR_NVRTC_SUCCESS) {
        hr_bytes log;
        HR_TRY(read_product(nvrtc, program, nvrtc->GetProgramLogSize, nvrtc->GetProgramLog, &log));
        hr_status status = check(nvrtc, result);
        hr_fail(status, "%s:\n%s", hr_error_message(), log.data ? log.data : "");
        free(log.data);
        return status;
    }
    HR_TRY(read_product(nvrtc, program, nvrtc->GetCUBINSize, nvrtc->GetCUBIN, out_image));
    if (out_image->data) return HR_OK;
    HR_TRY(read_product(nvrtc, program, nvrtc->GetPTXSize, nvrtc->GetPTX, out_image));
    if (out_image->data) return HR_OK;
    return HR_ERROR(HR_ERROR_COMPILE, "with these options NVRTC makes neither a cubin nor PTX");
}

static bool names_architecture(const char *option) {
    return hr_skip_prefix(&option, "-arch") || hr_skip_prefix(&option, "--gpu-architecture");
}

// Splits `text`, the user's options, in place.
static hr_status compile(const hr_nvrtc *nvrtc, const hr_module_desc *desc, char *text,
                         const char *architecture, hr_bytes *out_image) {
    const char *options[MOST_OPTIONS + 1];
    int count = 0;
    for (char *word; (word = strsep(&text, " \t\n"));) {
        if (!*word) continue;
        if (count == MOST_OPTIONS) {
            return HR_ERROR(HR_ERROR_INVALID, "there are more than %d compiler options", count);
        }
        if (names_architecture(word)) architecture = NULL;
        options[count++] = word;
    }
    if (architecture) options[count++] = architecture;

    const char *const header = hr_kernel_header, *const header_name = "headrace/kernel.h";
    rtc_program program;
    HR_TRY(check(nvrtc,
                 nvrtc->CreateProgram(&program, desc->data, desc->name, 1, &header, &header_name)));
    hr_status status = build(nvrtc, program, options, count, out_image);
    nvrtc->DestroyProgram(&program);
    return status;
}

hr_status hr_cuda_compile(const hr_module_desc *desc, int driver_major, int architecture,
                          hr_bytes *out_image) {
    hr_nvrtc nvrtc;
    HR_TRY(hr_nvrtc_find(driver_major, architecture, &nvrtc));
    // A cubin is preferred: it loads at once, and a driver refuses PTX that is newer than itself.
    char option[SHORT_TEXT_SIZE] = "", target[2 * SHORT_TEXT_SIZE] = "";
    hr_append(option, sizeof option, "--gpu-architecture=%s_%d",
              nvrtc.architecture == architecture ? "sm" : "compute", nvrtc.architecture);
    hr_append(target, sizeof target, "NVRTC %d.%d %s", nvrtc.major, nvrtc.minor, option);

    hr_module_cache_entry entry;
    hr_module_cache_locate(desc, target, &entry);
    if (hr_module_cache_load(&entry, out_image)) return HR_OK;
    char *options = strdup(desc->options);
    if (!options) return HR_NO_HOST_MEMORY();
    hr_status status = compile(&nvrtc, desc, options, option, out_image);
    free(options);
    if (status == HR_OK) hr_module_cache_store(&entry, out_image->data, out_image->size);
    return status;
}

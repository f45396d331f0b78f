// Runs NVRTC, with kernel.h from memory.
#include "compiler.h"

#include "base/text.h"
#include "host/module_cache.h"
#include "rtc.h"

enum { SHORT_TEXT_SIZE = 64 };

// ---- What it read ----

// From 12.8, NVRTC can write a profile of itself, as JSON, with an event for each header. It has no
// other way to list them.
#define TRACE_OPTION "--fdevice-time-trace="
#define HEADER_EVENT "\"name\":\"Processing Header File\""
#define DETAIL "{\"args\":{\"detail\":\""

// False unless it has the event for NVRTC's built-in header, and so is in a form that we know.
static bool read_trace(char *trace, hr_manifest *manifest) {
    bool is_known = false;
    for (char *event = strstr(trace, DETAIL), *next; event; event = next) {
        char *path = event + strlen(DETAIL);
        next = strstr(path, DETAIL);
        if (next) next[-1] = '\0';
        if (!strstr(path, HEADER_EVENT)) continue;
        // One with an escape in it is then not found, which leaves the module uncached.
        path[strcspn(path, "\"")] = '\0';
        if (hr_starts_with(path, strlen(path), "__nv_")) {
            is_known = true;
        } else if (strcmp(path, HR_RTC_KERNEL_HEADER) != 0) {
            hr_manifest_add_header(manifest, path);
        }
    }
    return is_known;
}

// A quoted name is first looked for in the folder that the module's own name gives.
static void add_search_folders(const hr_module_desc *desc, const char *const *options, int count,
                               hr_manifest *manifest) {
    const char *slash = strrchr(desc->name, '/');
    hr_path own = {"."};
    if (slash) snprintf(own.text, sizeof own.text, "%.*s", (int)(slash - desc->name), desc->name);
    hr_manifest_add(manifest, HR_INPUT_FOLDER, own.text);
    for (int i = 0; i < count; i++) {
        const char *folder = options[i];
        if (!hr_skip_prefix(&folder, "-I") && !hr_skip_prefix(&folder, "--include-path")) continue;
        folder += *folder == '=';
        hr_manifest_add(manifest, HR_INPUT_FOLDER,
                        *folder || i + 1 == count ? folder : options[i + 1]);
    }
}

// TRACE_OPTION goes before the options, so that the user's own overrides it. Returns NVRTC's
// result.
static unsigned run(const hr_rtc_job *job, const hr_module_desc *desc, hr_manifest *manifest) {
    const char **options = job->options;
    int count = job->option_count;
    hr_path folder, option, path;
    unsigned result = HR_RTC_ERROR_INVALID_OPTION;
    hr_bytes trace = {0};
    bool may_read = hr_module_may_read_files(desc);
    if (may_read && hr_scratch_create(&folder) == HR_OK) {
        if (hr_path_format(&option, TRACE_OPTION "%s/trace", folder.text) == HR_OK &&
            hr_path_format(&path, "%s/trace.json", folder.text) == HR_OK) {
            options[-1] = option.text;
            result = job->rtc->CompileProgram(job->program, count + 1, options - 1);
            options[-1] = NULL;
            if (result == HR_RTC_SUCCESS) (void)hr_file_read(path.text, &trace);
        }
        hr_scratch_remove(&folder);
    }
    if (may_read) {
        add_search_folders(desc, options, count, manifest);
        if (!trace.data || !read_trace(trace.data, manifest)) manifest->is_incomplete = true;
        free(trace.data);
    }
    if (result != HR_RTC_ERROR_INVALID_OPTION) return result;
    return job->rtc->CompileProgram(job->program, count, options);
}

// ---- Compiling ----

static hr_status read_image(const hr_nvrtc *nvrtc, const hr_rtc_job *job, hr_bytes *out_image) {
    HR_TRY(hr_rtc_read(job, nvrtc->GetCUBINSize, nvrtc->GetCUBIN, out_image));
    if (out_image->data) return HR_OK;
    HR_TRY(hr_rtc_read(job, nvrtc->GetPTXSize, nvrtc->GetPTX, out_image));
    if (out_image->data) return HR_OK;
    return HR_ERROR(HR_ERROR_COMPILE, "with these options NVRTC makes neither a cubin nor PTX");
}

static bool names_architecture(const char *option) {
    return hr_skip_prefix(&option, "-arch") || hr_skip_prefix(&option, "--gpu-architecture");
}

static hr_status compile(const hr_nvrtc *nvrtc, const hr_module_desc *desc,
                         const char *architecture, hr_manifest *manifest, hr_bytes *out_image) {
    hr_rtc_job job;
    HR_TRY(hr_rtc_begin(&nvrtc->rtc, desc, &job));
    for (int i = 0; i < job.option_count; i++) {
        if (names_architecture(job.options[i])) architecture = NULL;
    }
    if (architecture) job.options[job.option_count++] = architecture;
    hr_status status = hr_rtc_check_compiled(&job, run(&job, desc, manifest));
    if (status == HR_OK) status = read_image(nvrtc, &job, out_image);
    hr_rtc_end(&job);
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
    hr_append(target, sizeof target, "NVRTC %d.%d %s", nvrtc.rtc.major, nvrtc.rtc.minor, option);

    // The version leaves out the patch level, which the library's own file stands for.
    hr_digest key = hr_digest_add_text(hr_module_cache_key(desc, target), nvrtc.rtc.path);
    if (hr_module_cache_load(key, out_image, NULL)) return HR_OK;
    hr_manifest manifest = hr_manifest_begin();
    hr_manifest_add(&manifest, HR_INPUT_FILE, nvrtc.rtc.path);
    hr_manifest_add_unreported(&manifest, desc->data);
    hr_status status = compile(&nvrtc, desc, option, &manifest, out_image);
    if (status == HR_OK) hr_module_cache_store(key, &manifest, *out_image, NULL);
    free(manifest.text.data);
    return status;
}

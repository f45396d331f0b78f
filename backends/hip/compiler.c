// Finds hiprtc, and runs it.
#include "compiler.h"

#include "../gpu/rtc.h"
#include "api.h"
#include "base/library.h"
#include "base/text.h"
#include "host/module_cache.h"

typedef struct compiler {
    hr_rtc rtc;
    HR_HIPRTC_FUNCTIONS(HR_RTC_DECLARE)
    char target[96]; // the option
} compiler;

// PyTorch's wheels have it without a version.
static hr_status find(const char *folder, int major, compiler *self) {
    char file[32] = "";
    hr_append(file, sizeof file, "libhiprtc.so.%d", major);
    void *library;
    if (!hr_library_open_in(folder, file, &library) &&
        !hr_library_open_in(folder, "libhiprtc.so", &library)) {
        return HR_ERROR(HR_ERROR_COMPILE,
                        "compiling needs %s beside the HIP runtime, in %s: install the whole of "
                        "that ROCm's runtime",
                        file, folder);
    }
#define COMMON(name, result, parameters) {"hiprtc" #name, &self->rtc.name},
#define OWN(name, result, parameters) {"hiprtc" #name, &self->name},
    const hr_library_symbol symbols[] = {HR_RTC_FUNCTIONS(COMMON) HR_HIPRTC_FUNCTIONS(OWN)};
    const char *missing = hr_library_bind(library, symbols, HR_COUNT_OF(symbols));
    self->rtc.title = "hiprtc";
    self->rtc.path = hr_library_path(library);
    if (missing) return HR_ERROR(HR_ERROR_COMPILE, "%s lacks %s", self->rtc.path, missing);
    self->rtc.Version(&self->rtc.major, &self->rtc.minor);
    return HR_OK;
}

static hr_status check_option(const char *option) {
    const char *rest = option;
    if (!hr_skip_prefix(&rest, "--offload-arch") && !hr_skip_prefix(&rest, "--gpu-architecture") &&
        !hr_skip_prefix(&rest, "-mcpu"))
        return HR_OK;
    return HR_ERROR(HR_ERROR_INVALID,
                    "leave out the option %s: an AMD GPU runs only code for its own architecture",
                    option);
}

static hr_status compile(const hr_module_desc *desc, void *user, void **out_image,
                         size_t *out_size) {
    const compiler *self = user;
    hr_rtc_job job;
    HR_TRY(hr_rtc_begin(&self->rtc, desc, &job));
    hr_status status = HR_OK;
    for (int i = 0; i < job.option_count && status == HR_OK; i++)
        status = check_option(job.options[i]);
    job.options[job.option_count++] = self->target;
    if (status == HR_OK) {
        status = hr_rtc_check_compiled(
            &job, self->rtc.CompileProgram(job.program, job.option_count, job.options));
    }
    hr_bytes code = {0};
    if (status == HR_OK) status = hr_rtc_read(&job, self->GetCodeSize, self->GetCode, &code);
    hr_rtc_end(&job);
    HR_TRY(status);
    *out_image = code.data;
    *out_size = code.size;
    return code.data ? HR_OK
                     : HR_ERROR(HR_ERROR_COMPILE, "with these options hiprtc makes no code");
}

hr_status hr_hip_compile(const hr_module_desc *desc, const char *folder, int major,
                         const char *architecture, hr_bytes *out_image) {
    compiler self = {0};
    HR_TRY(find(folder, major, &self));
    hr_append(self.target, sizeof self.target, "--offload-arch=%s", architecture);

    // hiprtc's version does not tell its release, so its file stands for that.
    struct stat file = {0};
    hr_path key;
    stat(self.rtc.path, &file);
    HR_TRY(hr_path_format(&key, "%s %jd %jd %s", self.rtc.path, (intmax_t)file.st_size,
                          (intmax_t)file.st_mtime, self.target));
    void *image;
    HR_TRY(hr_module_cache_compile(desc, key.text, compile, &self, &image, &out_image->size));
    out_image->data = image;
    return HR_OK;
}

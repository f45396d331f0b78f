// One compilation, from its options to its products.
#include "rtc.h"

#include "host/module_cache.h"

static hr_status check(const hr_rtc *rtc, unsigned result) {
    if (result == HR_RTC_SUCCESS) return HR_OK;
    return hr_fail(result == HR_RTC_ERROR_OUT_OF_MEMORY ? HR_ERROR_OUT_OF_MEMORY : HR_ERROR_COMPILE,
                   "%s %d.%d refused it (%s)", rtc->title, rtc->major, rtc->minor,
                   rtc->GetErrorString(result));
}

static hr_status split_options(hr_rtc_job *job) {
    for (char *rest = job->text, *word; (word = strsep(&rest, " \t\n"));) {
        if (!*word) continue;
        if (job->option_count == HR_RTC_MOST_OPTIONS) {
            return HR_ERROR(HR_ERROR_INVALID, "there are more than %d compiler options",
                            HR_RTC_MOST_OPTIONS);
        }
        job->options[job->option_count++] = word;
    }
    return HR_OK;
}

hr_status hr_rtc_begin(const hr_rtc *rtc, const hr_module_desc *desc, hr_rtc_job *out_job) {
    *out_job = (hr_rtc_job){.rtc = rtc, .options = out_job->places + 1};
    if (!(out_job->text = strdup(desc->options))) return HR_NO_HOST_MEMORY();
    const char *const header = hr_kernel_header, *const name = HR_RTC_KERNEL_HEADER;
    hr_status status = split_options(out_job);
    if (status == HR_OK) {
        status = check(
            rtc, rtc->CreateProgram(&out_job->program, desc->data, desc->name, 1, &header, &name));
    }
    if (status != HR_OK) free(out_job->text);
    return status;
}

void hr_rtc_end(hr_rtc_job *job) {
    job->rtc->DestroyProgram(&job->program);
    free(job->text);
}

hr_status hr_rtc_check_compiled(const hr_rtc_job *job, unsigned result) {
    if (result == HR_RTC_SUCCESS) return HR_OK;
    hr_bytes log;
    HR_TRY(hr_rtc_read(job, job->rtc->GetProgramLogSize, job->rtc->GetProgramLog, &log));
    hr_status status = check(job->rtc, result);
    (void)hr_fail(status, "%s:\n%s", hr_error_message(), log.data ? log.data : "");
    free(log.data);
    return status;
}

hr_status hr_rtc_read(const hr_rtc_job *job, unsigned (*get_size)(rtc_program, size_t *),
                      unsigned (*get)(rtc_program, char *), hr_bytes *out_bytes) {
    *out_bytes = (hr_bytes){0};
    HR_TRY(check(job->rtc, get_size(job->program, &out_bytes->size)));
    if (out_bytes->size == 0) return HR_OK;
    char *data = calloc(1, out_bytes->size + 1);
    if (!data) return HR_NO_HOST_MEMORY();
    hr_status status = check(job->rtc, get(job->program, data));
    if (status == HR_OK) {
        out_bytes->data = data;
    } else {
        free(data);
    }
    return status;
}

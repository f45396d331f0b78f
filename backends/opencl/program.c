// Drives the driver's compiler.
#include "program.h"

#include "base/text.h"
#include "host/module_cache.h"
#include "limit.h"

#include <stdio.h>

// With it, module.c can check a plain kernel's parameters against its signature.
#define FLAGS "-cl-kernel-arg-info"

// Replaces the message, if there is a log.
static void report_log(const hr_cl_device *device, cl_program program) {
    size_t size = 0;
    hr_cl.GetProgramBuildInfo(program, device->id, CL_PROGRAM_BUILD_LOG, 0, NULL, &size);
    char *log = calloc(size + 1, 1);
    if (log) hr_cl.GetProgramBuildInfo(program, device->id, CL_PROGRAM_BUILD_LOG, size, log, NULL);
    if (log && *log) (void)hr_fail(HR_ERROR_COMPILE, "the compiler refused it:\n%s", log);
    free(log);
}

// Releases the program if it fails.
static hr_status build(const hr_cl_device *device, cl_program program, const char *options) {
    char *all;
    hr_status status;
    if (asprintf(&all, FLAGS " %s", options) < 0) {
        status = HR_NO_HOST_MEMORY();
    } else {
        status = HR_CL(BuildProgram, program, 1, &device->id, all, NULL, NULL);
        free(all);
    }
    if (status == HR_ERROR_COMPILE) report_log(device, program);
    if (status != HR_OK) hr_cl.ReleaseProgram(program);
    return status;
}

static hr_status build_binary(const hr_cl_device *device, const unsigned char *data, size_t size,
                              const char *options, cl_program *out_program) {
    hr_status status = HR_CL_MAKE(*out_program, CreateProgramWithBinary, device->context, 1,
                                  &device->id, &size, &data, NULL);
    HR_TRY(hr_explain(status, "it is not a program binary for this device"));
    return build(device, *out_program, options);
}

// ---- Source ----

static const char *after(const char *text, const char *word) {
    if (!text) return NULL;
    text += strspn(text, " \t");
    return hr_skip_prefix(&text, word) ? text : NULL;
}

// Blanks each directive that includes kernel.h, and says whether there was one. Drivers differ on
// headers that are given from memory or in folders, so the header goes before the source instead.
static bool remove_includes(char *source) {
    bool found = false;
    for (char *line = source; *line; line += strcspn(line, "\n"), line += *line == '\n') {
        const char *file = after(after(line, "#"), "include");
        const char *end = after(file, "<headrace/kernel.h>");
        if (!end) end = after(file, "\"headrace/kernel.h\"");
        if (!end) continue;
        memset(line, ' ', (size_t)(end - line));
        found = true;
    }
    return found;
}

// Makes the log give the module's own name and line numbers.
typedef struct line_directive {
    char text[256];
} line_directive;

static line_directive restart_lines(const char *name) {
    line_directive directive = {"#line 1 \""};
    char *at = directive.text + strlen(directive.text);
    for (; *name && at < directive.text + sizeof directive.text - sizeof "\"\n"; name++) {
        *at++ = (char)(*name == '"' || *name == '\\' || (uint8_t)*name < ' ' ? '_' : *name);
    }
    memcpy(at, "\"\n", sizeof "\"\n");
    return directive;
}

static hr_status build_source(const hr_cl_device *device, const hr_module_desc *desc,
                              cl_program *out_program) {
    char *source = strdup(desc->data);
    if (!source) return HR_NO_HOST_MEMORY();
    line_directive directive = restart_lines(desc->name);
    const char *parts[] = {remove_includes(source) ? hr_kernel_header : "\n", directive.text,
                           source};
    hr_status status = HR_CL_MAKE(*out_program, CreateProgramWithSource, device->context,
                                  HR_COUNT_OF(parts), parts, NULL);
    free(source);
    return status == HR_OK ? build(device, *out_program, desc->options) : status;
}

// ---- The cache ----

// Each device of the context has a binary. Only the first is kept, but Intel's driver skips none.
static void store(hr_digest key, cl_program program) {
    size_t sizes[HR_CL_MOST_IN_CONTEXT] = {0}, total = 0;
    hr_cl.GetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, HR_CL_INTO(sizes));
    for (size_t i = 0; i < HR_COUNT_OF(sizes); i++) total += sizes[i];
    char *binaries[HR_CL_MOST_IN_CONTEXT] = {sizes[0] > 0 ? malloc(total) : NULL};
    if (!binaries[0]) return;
    for (size_t i = 1; i < HR_COUNT_OF(sizes); i++) binaries[i] = binaries[i - 1] + sizes[i - 1];
    if (hr_cl.GetProgramInfo(program, CL_PROGRAM_BINARIES, HR_CL_INTO(binaries)) == CL_SUCCESS) {
        hr_module_cache_store(key, NULL, (hr_bytes){binaries[0], sizes[0]}, NULL);
    }
    free(binaries[0]);
}

hr_status hr_cl_program_build(const hr_cl_device *device, const hr_module_desc *desc,
                              cl_program *out_program) {
    if (desc->format == HR_MODULE_BINARY) {
        return build_binary(device, desc->data, desc->size, desc->options, out_program);
    }
    // No driver says which files it read.
    if (hr_module_may_read_files(desc)) return build_source(device, desc, out_program);
    char target[HR_CL_TARGET_SIZE];
    hr_cl_device_describe_target(device, target);
    hr_digest key = hr_module_cache_key(desc, target);
    hr_bytes cached;
    if (hr_module_cache_load(key, &cached, NULL)) {
        hr_status status = build_binary(device, (unsigned char *)cached.data, cached.size,
                                        desc->options, out_program);
        free(cached.data);
        if (status == HR_OK) return HR_OK;
    }
    HR_TRY(build_source(device, desc, out_program));
    store(key, *out_program);
    return HR_OK;
}

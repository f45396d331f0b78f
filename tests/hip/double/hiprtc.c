// A stand-in for hiprtc, whose code objects are host builds of the program.
#define __HIP_PLATFORM_AMD__ // NOLINT(bugprone-reserved-identifier): AMD's headers ask for it
#pragma GCC visibility push(default)
#include <hiprtc.h>
#pragma GCC visibility pop

#include "build.h"

#include <elf.h>
#include <string.h>

static rtc_program *own(hiprtcProgram handle) { return (rtc_program *)handle; }

hiprtcResult hiprtcVersion(int *major, int *minor) {
    *major = 9;
    *minor = 0;
    return HIPRTC_SUCCESS;
}

const char *hiprtcGetErrorString(hiprtcResult result) {
    return result == HIPRTC_ERROR_COMPILATION ? "HIPRTC_ERROR_COMPILATION" : "HIPRTC_ERROR unknown";
}

hiprtcResult hiprtcCreateProgram(hiprtcProgram *made, const char *source, const char *name,
                                 int count, const char **headers, const char **names) {
    *made = (hiprtcProgram)new_rtc_program(source, name, count, headers, names);
    return HIPRTC_SUCCESS;
}

hiprtcResult hiprtcDestroyProgram(hiprtcProgram *handle) {
    free_rtc_program(own(*handle));
    return HIPRTC_SUCCESS;
}

// The real one crashes on an architecture that it does not know.
static unsigned parse_architecture(const char *name) {
    const unsigned number = name ? (unsigned)strtoul(name, NULL, 10) : 0;
    if (number == 908 || number == 942 || number == 1100) return number;
    fprintf(stderr, "HIP double: misuse: hiprtc was given no architecture that it knows\n");
    abort();
}

hiprtcResult hiprtcCompileProgram(hiprtcProgram handle, int count, const char **options) {
    forget_results(own(handle));
    text flags = {0};
    FILE *out = open_memstream(&flags.bytes, &flags.size);
    const char *architecture = NULL;
    for (int i = 0; i < count; i++) {
        const char *name = after(options[i], "--offload-arch=gfx", NULL);
        if (name) architecture = name;
        if (!name && !pass_on(options[i], out)) fputs(" --not-for-the-stand-in", out);
    }
    fputs(" -D__HIPCC_RTC__", out);
    fclose(out);
    const bool is_built =
        build(own(handle), flags.bytes, EM_AMDGPU, parse_architecture(architecture));
    free(flags.bytes);
    return is_built ? HIPRTC_SUCCESS : HIPRTC_ERROR_COMPILATION;
}

// Defines hiprtcGet<Name>Size and hiprtcGet<Name>. Unlike NVRTC's, no size counts a final NUL.
#define RESULT(Name, member) \
    hiprtcResult hiprtcGet##Name##Size(hiprtcProgram handle, size_t *size) { \
        *size = own(handle)->member.size; \
        return HIPRTC_SUCCESS; \
    } \
    hiprtcResult hiprtcGet##Name(hiprtcProgram handle, char *out) { \
        memcpy(out, own(handle)->member.bytes, own(handle)->member.size); \
        return HIPRTC_SUCCESS; \
    }

RESULT(Code, image)
RESULT(ProgramLog, log)

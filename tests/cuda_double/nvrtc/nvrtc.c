// A stand-in for NVRTC, whose images hold a host build of the program. See kernel_abi.h.
#pragma GCC visibility push(default)
#include <nvrtc.h>
#pragma GCC visibility pop

#include "build.h"
#include "kernel_abi.h"

#include <elf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static rtc_program *own(nvrtcProgram handle) { return (rtc_program *)handle; }

static const int architectures[] = {75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121};
enum { ARCHITECTURES = sizeof architectures / sizeof *architectures };

// In a cache, this keeps images apart from a real NVRTC's and from an older stand-in's.
nvrtcResult nvrtcVersion(int *major, int *minor) {
    *major = 13;
    *minor = DOUBLE_ABI;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetNumSupportedArchs(int *numArchs) {
    *numArchs = ARCHITECTURES;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetSupportedArchs(int *supportedArchs) {
    memcpy(supportedArchs, architectures, sizeof architectures);
    return NVRTC_SUCCESS;
}

const char *nvrtcGetErrorString(nvrtcResult result) {
    return result == NVRTC_SUCCESS                 ? "NVRTC_SUCCESS"
           : result == NVRTC_ERROR_COMPILATION     ? "NVRTC_ERROR_COMPILATION"
           : result == NVRTC_ERROR_INVALID_OPTION  ? "NVRTC_ERROR_INVALID_OPTION"
           : result == NVRTC_ERROR_INVALID_INPUT   ? "NVRTC_ERROR_INVALID_INPUT"
           : result == NVRTC_ERROR_INVALID_PROGRAM ? "NVRTC_ERROR_INVALID_PROGRAM"
                                                   : "NVRTC_ERROR unknown";
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram *prog, const char *src, const char *name,
                               int numHeaders, const char *const *headers,
                               const char *const *includeNames) {
    if (!prog) return NVRTC_ERROR_INVALID_PROGRAM;
    if (!src || numHeaders < 0 || (numHeaders && (!headers || !includeNames)))
        return NVRTC_ERROR_INVALID_INPUT;
    *prog = (nvrtcProgram)new_rtc_program(src, name, numHeaders, headers, includeNames);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram *prog) {
    if (!prog || !*prog) return NVRTC_ERROR_INVALID_PROGRAM;
    free_rtc_program(own(*prog));
    *prog = NULL;
    return NVRTC_SUCCESS;
}

// ---- Compiling ----

typedef struct target {
    long architecture;
    bool is_virtual; // compute_N, which gives no cubin
} target;

static bool parse_option(const char *option, target *chosen, FILE *flags) {
    // Real options that mean nothing to a host build. Each may also have a second dash.
    static const char *const harmless[] = {"-std=c++",
                                           "-fmad=",
                                           "-ftz=",
                                           "-prec-div=",
                                           "-prec-sqrt=",
                                           "-use_fast_math",
                                           "-lineinfo",
                                           "-generate-line-info",
                                           "-default-device",
                                           "-device-as-default-execution-space",
                                           "-dopt=",
                                           "-restrict",
                                           "-extra-device-vectorization",
                                           "-minimal",
                                           "-diag-suppress="};
    const char *value;
    if ((value = after(option, "--gpu-architecture=", "-arch="))) {
        chosen->is_virtual = *value == 'c';
        value = after(value, "sm_", "compute_");
        chosen->architecture = value ? strtol(value, NULL, 10) : 0;
        for (int i = 0; i < ARCHITECTURES; i++)
            if (architectures[i] == chosen->architecture) return true;
        return false;
    }
    if (pass_on(option, flags)) return true;
    for (size_t i = 0; i < sizeof harmless / sizeof *harmless; i++)
        if (after(option + (strncmp(option, "--", 2) == 0), harmless[i], NULL)) return true;
    return false;
}

static void make_ptx(rtc_program *self, target chosen) {
    FILE *ptx = open_memstream(&self->ptx.bytes, &self->ptx.size);
    fprintf(ptx, "//\n\n.version 9.0\n.target sm_%ld\n.address_size 64\n" DOUBLE_PTX_MARK,
            chosen.architecture);
    for (size_t i = 0; i < self->image.size; i++)
        fprintf(ptx, "%02x", (unsigned char)self->image.bytes[i]);
    fputc('\n', ptx);
    fclose(ptx);
    if (chosen.is_virtual) self->image.size = 0;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram prog, int numOptions, const char *const *options) {
    if (!prog) return NVRTC_ERROR_INVALID_PROGRAM;
    forget_results(own(prog));
    target chosen = {75, true};
    text flags = {0};
    FILE *out = open_memstream(&flags.bytes, &flags.size);
    int parsed = 0;
    while (parsed < numOptions && parse_option(options[parsed], &chosen, out)) parsed++;
    fprintf(out, " -D__CUDA_ARCH__=%ld0", chosen.architecture);
    fclose(out);

    nvrtcResult result = NVRTC_SUCCESS;
    if (parsed < numOptions) {
        out = open_memstream(&own(prog)->log.bytes, &own(prog)->log.size);
        fprintf(out, "nvrtc: error: the stand-in does not know the option %s\n", options[parsed]);
        fclose(out);
        result = NVRTC_ERROR_INVALID_OPTION;
    } else if (build(own(prog), flags.bytes, EM_CUDA, (unsigned)chosen.architecture)) {
        make_ptx(own(prog), chosen);
    } else {
        result = NVRTC_ERROR_COMPILATION;
    }
    free(flags.bytes);
    return result;
}

// ---- Results ----

// Defines nvrtcGet<Name>Size and nvrtcGet<Name>. `nul` is 1 where the size counts a final NUL.
#define RESULT(Name, member, nul) \
    nvrtcResult nvrtcGet##Name##Size(nvrtcProgram prog, size_t *size) { \
        if (!prog) return NVRTC_ERROR_INVALID_PROGRAM; \
        *size = own(prog)->member.size + (nul); \
        return NVRTC_SUCCESS; \
    } \
    nvrtcResult nvrtcGet##Name(nvrtcProgram prog, char *out) { \
        if (!prog) return NVRTC_ERROR_INVALID_PROGRAM; \
        memcpy(out, own(prog)->member.bytes ? own(prog)->member.bytes : "", \
               own(prog)->member.size + (nul)); \
        return NVRTC_SUCCESS; \
    }

RESULT(CUBIN, image, 0)
RESULT(PTX, ptx, 1)
RESULT(ProgramLog, log, 1)

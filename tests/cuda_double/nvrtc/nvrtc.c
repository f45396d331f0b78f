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

struct _nvrtcProgram { // NOLINT(bugprone-reserved-identifier): nvrtc.h names it
    text cubin, ptx, log;
    int count;
    source_file files[];
};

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
    nvrtcProgram self = calloc(1, sizeof *self + (size_t)(numHeaders + 1) * sizeof(source_file));
    self->count = numHeaders + 1;
    self->files[0] = (source_file){strdup(name && *name ? name : "default_program"), strdup(src)};
    for (int i = 0; i < numHeaders; i++)
        self->files[i + 1] = (source_file){strdup(includeNames[i]), strdup(headers[i])};
    *prog = self;
    return NVRTC_SUCCESS;
}

static void forget_results(nvrtcProgram self) {
    free(self->cubin.bytes);
    free(self->ptx.bytes);
    free(self->log.bytes);
    self->cubin = self->ptx = self->log = (text){0};
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram *prog) {
    if (!prog || !*prog) return NVRTC_ERROR_INVALID_PROGRAM;
    forget_results(*prog);
    for (int i = 0; i < (*prog)->count; i++) {
        free((*prog)->files[i].name);
        free((*prog)->files[i].contents);
    }
    free(*prog);
    *prog = NULL;
    return NVRTC_SUCCESS;
}

// ---- Compiling ----

typedef struct target {
    long architecture;
    bool is_virtual; // compute_N, which gives no cubin
} target;

// What follows either spelling of an option, or NULL.
static const char *after(const char *option, const char *spelling, const char *other) {
    if (strncmp(option, spelling, strlen(spelling)) == 0) return option + strlen(spelling);
    return other ? after(option, other, NULL) : NULL;
}

static void add_flag(FILE *flags, const char *flag, const char *value) {
    fprintf(flags, " %s'", flag);
    for (; *value; value++) *value == '\'' ? fputs("'\\''", flags) : fputc(*value, flags);
    fputc('\'', flags);
}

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
    if ((value = after(option, "--define-macro=", "-D"))) return add_flag(flags, "-D", value), true;
    if ((value = after(option, "--include-path=", "-I"))) return add_flag(flags, "-I", value), true;
    for (size_t i = 0; i < sizeof harmless / sizeof *harmless; i++)
        if (after(option + (strncmp(option, "--", 2) == 0), harmless[i], NULL)) return true;
    return false;
}

static void make_images(nvrtcProgram self, text library, target chosen) {
    self->cubin = library;
    Elf64_Ehdr *header = (Elf64_Ehdr *)self->cubin.bytes;
    header->e_ident[EI_ABIVERSION] = DOUBLE_ABI;
    header->e_machine = EM_CUDA;
    header->e_flags = (Elf64_Word)chosen.architecture;

    FILE *ptx = open_memstream(&self->ptx.bytes, &self->ptx.size);
    fprintf(ptx, "//\n\n.version 9.0\n.target sm_%ld\n.address_size 64\n" DOUBLE_PTX_MARK,
            chosen.architecture);
    for (size_t i = 0; i < self->cubin.size; i++)
        fprintf(ptx, "%02x", (unsigned char)self->cubin.bytes[i]);
    fputc('\n', ptx);
    fclose(ptx);
    if (chosen.is_virtual) self->cubin.size = 0;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram prog, int numOptions, const char *const *options) {
    if (!prog) return NVRTC_ERROR_INVALID_PROGRAM;
    forget_results(prog);
    target chosen = {75, true};
    text flags = {0}, library = {0};
    FILE *out = open_memstream(&flags.bytes, &flags.size);
    int parsed = 0;
    while (parsed < numOptions && parse_option(options[parsed], &chosen, out)) parsed++;
    fprintf(out, " -D__CUDA_ARCH__=%ld0", chosen.architecture);
    fclose(out);

    nvrtcResult result = NVRTC_SUCCESS;
    if (parsed < numOptions) {
        out = open_memstream(&prog->log.bytes, &prog->log.size);
        fprintf(out, "nvrtc: error: the stand-in does not know the option %s\n", options[parsed]);
        fclose(out);
        result = NVRTC_ERROR_INVALID_OPTION;
    } else if (build(prog->files, prog->count, flags.bytes, &library, &prog->log)) {
        make_images(prog, library, chosen);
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
        *size = prog->member.size + (nul); \
        return NVRTC_SUCCESS; \
    } \
    nvrtcResult nvrtcGet##Name(nvrtcProgram prog, char *out) { \
        if (!prog) return NVRTC_ERROR_INVALID_PROGRAM; \
        memcpy(out, prog->member.bytes ? prog->member.bytes : "", prog->member.size + (nul)); \
        return NVRTC_SUCCESS; \
    }

RESULT(CUBIN, cubin, 0)
RESULT(PTX, ptx, 1)
RESULT(ProgramLog, log, 1)

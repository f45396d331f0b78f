// AMD's real runtime, as far as it goes without a GPU, and its real compiler.
#include "../../backends/gpu/image.h"
#include "../../backends/hip/adapters.h"
#include "../../backends/hip/compiler.h"
#include "../cuda/sources.h"
#include "base/settings.h"
#include "host/kernel_failure.h"
#include "support.h"

#include <elf.h>

#define INCLUDE "#include <headrace/kernel.h>\n"
#define SAMPLE INCLUDE "HR_KERNEL(put, HR_OUT(int32_t, y)) { HR_FOR(i) y[i] = VALUE; }"

static int installed_major(void) {
    if (access(ROCM "/lib/libhiprtc.so.7", F_OK) == 0) return 7;
    if (access(ROCM "/lib/libhiprtc.so.6", F_OK) == 0) return 6;
    fail_because("AMD's runtime is not installed; see tools/install-hip.sh");
}

TEST(the_runtime_has_every_function_and_says_that_it_has_no_gpu) {
    int major = installed_major();
    setenv("ROCM_PATH", ROCM, 1);
    setenv("HEADRACE_GPU_DRIVER", "hip", 1);
    setenv("HIP_VISIBLE_DEVICES", "-1", 1);
    int count;
    const char *reason;
    assert_ok(hr_device_count("gpu", &count, &reason));
    assert_int_equal(count, 0);
    assert_contains(reason, "AMD's HIP runtime finds no GPU with HIP_VISIBLE_DEVICES='-1'");
    assert_int_equal(hr_gpu.major, major);
    assert_fails(hr_gpu_fail(HR_CUDA_ERROR_OUT_OF_MEMORY, "cuMemAlloc"), HR_ERROR_OUT_OF_MEMORY,
                 "hipMalloc: out of memory (hipErrorOutOfMemory, 2)");
}

// ---- The compiler ----

static hr_status compile(const char *name, const char *source, const char *options,
                         const char *architecture, hr_bytes *out_image) {
    int major = installed_major();
    setenv("HEADRACE_CACHE_DIR", scratch_path("cache"), 1);
    assert_ok(hr_settings_load());
    hr_module_desc desc = {.name = name,
                           .data = source,
                           .size = strlen(source),
                           .options = options},
                   marked;
    assert_ok(hr_source_mark_failures(&desc, &marked));
    defer(free, (void *)marked.data);
    hr_status status = hr_hip_compile(&marked, ROCM "/lib", major, architecture, out_image);
    if (status == HR_OK) defer(free, out_image->data);
    return status;
}

// Of a symbol that the runtime can look up, or -1.
static int64_t size_of_symbol(hr_bytes image, const char *name) {
    const Elf64_Ehdr *header = (const Elf64_Ehdr *)image.data;
    assert_int_equal(header->e_machine, EM_AMDGPU);
    const Elf64_Shdr *sections = (const Elf64_Shdr *)(image.data + header->e_shoff);
    for (const Elf64_Shdr *table = sections; table < sections + header->e_shnum; table++) {
        const Elf64_Sym *symbols = (const Elf64_Sym *)(image.data + table->sh_offset);
        for (size_t i = 0; table->sh_type == SHT_DYNSYM && i < table->sh_size / sizeof *symbols;
             i++) {
            if (strcmp(image.data + sections[table->sh_link].sh_offset + symbols[i].st_name,
                       name) == 0)
                return (int64_t)symbols[i].st_size;
        }
    }
    return -1;
}

static const char *target;

static void compile_source(const char *path, const char *source) {
    hr_bytes image;
    assert_ok(compile(path, source, "", target, &image));
    assert_ok(hr_gpu_image_check(image.data, image.size));
    assert_int_equal(size_of_symbol(image, "hr_outcomes"), strstr(source, "HR_FAIL(") ? 2 : 1);
    assert_non_null(memmem(image.data, image.size, target, strcspn(target, ":")));
    printf("%s for %s: %zu bytes\n", path, target, image.size);
}

static void compile_all_for(const char *architecture) {
    target = architecture;
    each_portable_source("examples", 4, compile_source);
    each_portable_source("conformance", 1, compile_source);
}

// As devices name themselves.
TEST(the_projects_kernels_compile_for_gfx90a) { compile_all_for("gfx90a:sramecc+:xnack-"); }
TEST(the_projects_kernels_compile_for_gfx942) { compile_all_for("gfx942:sramecc+:xnack-"); }
TEST(the_projects_kernels_compile_for_gfx1100) { compile_all_for("gfx1100"); }

TEST(a_code_object_has_what_the_back_end_looks_for) {
    hr_bytes image;
    assert_ok(compile("sample", SAMPLE, "-DVALUE=1", "gfx942", &image));
    assert_true(size_of_symbol(image, "hr_entry_put") > 0);
    assert_int_equal(size_of_symbol(image, "hr_signature_put"), sizeof "items:, out int32_t y");
    assert_true(hr_gpu_image_suits_hip(image.data));
    assert_fails(hr_gpu_image_check(image.data, image.size - 1), HR_ERROR_INVALID, "cut short");
}

TEST(an_error_has_the_compilers_log) {
    assert_fails(compile("sample", SAMPLE, "", "gfx942", &(hr_bytes){0}), HR_ERROR_COMPILE,
                 "hiprtc", "sample:2:", "undeclared identifier 'VALUE'");
}

TEST(an_option_cannot_name_an_architecture_that_would_crash_the_compiler) {
    assert_fails(
        compile("sample", SAMPLE, "-DVALUE=1 --offload-arch=gfx936", "gfx942", &(hr_bytes){0}),
        HR_ERROR_INVALID, "leave out the option --offload-arch=gfx936");
}

TEST(a_compiler_of_another_release_is_not_used) {
    const hr_module_desc desc = {.name = "sample", .data = "", .options = ""};
    assert_fails(hr_hip_compile(&desc, scratch_path(""), 6, "gfx942", &(hr_bytes){0}),
                 HR_ERROR_COMPILE, "libhiprtc.so.6 beside the HIP runtime");
}

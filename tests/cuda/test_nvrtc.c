// The real NVRTC, which needs no GPU: our use of it, and every portable kernel in the project.
#include "../../backends/cuda/compiler.h"
#include "../../backends/cuda/rtc.h"
#include "../../backends/gpu/image.h"
#include "base/settings.h"
#include "host/kernel_failure.h"
#include "sources.h"
#include "support.h"

#include <elf.h>
#include <glob.h>
#include <sys/stat.h>
#include <unistd.h>

#define INCLUDE "#include <headrace/kernel.h>"
#define SAMPLE INCLUDE "\nHR_KERNEL(put, HR_OUT(int32_t, y)) { HR_FOR(i) y[i] = VALUE; }"

enum { DRIVER = 13, HOPPER = 90 };

static hr_status compile(const char *name, const char *source, const char *options,
                         int architecture, hr_bytes *out_image) {
    assert_ok(hr_settings_load());
    hr_module_desc desc = {
        .name = name, .data = source, .size = strlen(source), .options = options};
    hr_status status = hr_cuda_compile(&desc, DRIVER, architecture, out_image);
    if (status == HR_OK) defer(free, out_image->data);
    return status;
}

static hr_bytes compile_sample(const char *options, int architecture) {
    hr_bytes image;
    assert_ok(compile("sample", SAMPLE, options, architecture, &image));
    return image;
}

static bool is_cubin(hr_bytes image) {
    return image.size > sizeof(Elf64_Ehdr) && memcmp(image.data, ELFMAG, SELFMAG) == 0 &&
           ((const Elf64_Ehdr *)image.data)->e_machine == EM_CUDA;
}

static bool holds(hr_bytes image, const char *text) {
    return memmem(image.data, image.size, text, strlen(text) + 1) != NULL;
}

// ---- The project's kernels ----

static void compile_source(const char *path, const char *source) {
    hr_bytes image;
    assert_ok(compile(path, source, "", HOPPER, &image));
    assert_true(is_cubin(image));
    assert_non_null(memmem(image.data, image.size, "hr_signature_", strlen("hr_signature_")));
    printf("%s: %zu bytes\n", path, image.size);
}

static void compile_all_in(const char *path, int at_least) {
    each_portable_source(path, at_least, compile_source);
}

TEST(the_kernels_of_the_examples_compile) { compile_all_in("examples", 4); }
TEST(the_kernels_of_the_conformance_suite_compile) { compile_all_in("conformance", 1); }
TEST(the_kernels_of_the_python_tests_compile) { compile_all_in("tests/python/conftest.py", 1); }
TEST(the_kernels_of_these_tests_compile) { compile_all_in("tests/cuda", 1); }

// ---- What comes out ----

TEST(a_cubin_holds_the_entry_and_the_signature_that_the_back_end_looks_for) {
    hr_bytes image = compile_sample("-DVALUE=1", HOPPER);
    assert_true(is_cubin(image));
    assert_true(holds(image, "hr_entry_put"));
    assert_true(holds(image, "hr_signature_put"));
    assert_true(holds(image, "items:, out int32_t y"));
}

TEST(a_gpu_that_the_compiler_does_not_know_gets_the_nearest_ptx) {
    hr_bytes image = compile_sample("-DVALUE=1", HOPPER + 5);
    assert_contains(image.data, ".target sm_90\n");
    assert_contains(image.data, ".entry hr_entry_put");
    assert_ok(hr_gpu_image_check(image.data, image.size));
}

TEST(the_options_may_name_the_architecture) {
    hr_bytes image = compile_sample("  -DVALUE=12345 \t-arch=compute_80", HOPPER);
    assert_contains(image.data, ".target sm_80\n");
    assert_contains(image.data, "12345");
}

TEST(a_cubin_that_is_cut_short_anywhere_is_refused) {
    hr_bytes image = compile_sample("-DVALUE=1", HOPPER);
    assert_ok(hr_gpu_image_check(image.data, image.size));
    for (size_t size = SELFMAG; size < image.size; size++) {
        assert_fails(hr_gpu_image_check(image.data, size), HR_ERROR_INVALID, "cut short");
    }
}

TEST(a_fatbin_that_is_cut_short_is_refused) {
    const unsigned char fatbin[24] = {0x50, 0xed, 0x55, 0xba, 1, 0, 16, 0, 8};
    assert_ok(hr_gpu_image_check(fatbin, sizeof fatbin));
    assert_fails(hr_gpu_image_check(fatbin, sizeof fatbin - 1), HR_ERROR_INVALID, "23 bytes");
    assert_fails(hr_gpu_image_check(fatbin, 4), HR_ERROR_INVALID, "cut short");
}

// Storing an entry again would replace its file.
static ino_t only_cached_file(void) {
    glob_t found;
    struct stat status;
    assert_int_equal(glob(scratch_path("cache/*.module"), 0, NULL, &found), 0);
    assert_int_equal(found.gl_pathc, 1);
    assert_int_equal(stat(found.gl_pathv[0], &status), 0);
    globfree(&found);
    return status.st_ino;
}

TEST(the_cache_is_used_for_the_same_gpu_only) {
    hr_bytes first = compile_sample("-DVALUE=1", HOPPER);
    ino_t file = only_cached_file();
    hr_bytes again = compile_sample("-DVALUE=1", HOPPER);
    assert_int_equal(only_cached_file(), file);
    assert_int_equal(again.size, first.size);
    assert_memory_equal(again.data, first.data, first.size);

    hr_bytes other = compile_sample("-DVALUE=1", 80);
    assert_true(other.size != first.size || memcmp(other.data, first.data, first.size) != 0);
}

static bool holds_value(const char *prelude, const char *options, const char *value) {
    char source[256], all[256];
    snprintf(source, sizeof source, "%s\n" SAMPLE, prelude);
    snprintf(all, sizeof all, "-arch=compute_80 %s", options);
    hr_bytes image;
    assert_ok(compile("sample", source, all, HOPPER, &image));
    return strstr(image.data, value) != NULL;
}

TEST(the_cache_follows_the_headers_that_were_read) {
    assert_int_equal(chdir(scratch_path("")), 0);
    assert_int_equal(mkdir("early", 0700) | mkdir("late", 0700), 0);
    const char *prelude = "#include HEADER", *options = "-DHEADER=<outer.h> -Iearly -I late";
    scratch_file("late/outer.h", "#include <inner.h>");
    scratch_file("late/inner.h", "#define VALUE 1111");
    assert_true(holds_value(prelude, options, "1111"));
    ino_t file = only_cached_file();
    assert_true(holds_value(prelude, options, "1111"));
    assert_int_equal(only_cached_file(), file);

    scratch_file("late/inner.h", "#define VALUE 2222");
    assert_true(holds_value(prelude, options, "2222"));
    scratch_file("early/inner.h", "#define VALUE 3333");
    assert_true(holds_value(prelude, options, "3333"));
    assert_true(holds_value("", "--pre-include=early/inner.h", "3333"));
    scratch_file("early/inner.h", "#define VALUE 4444");
    assert_true(holds_value("", "--pre-include=early/inner.h", "4444"));
}

// ---- What goes wrong ----

TEST(a_mistake_is_reported_with_its_place) {
    hr_bytes image;
    assert_fails(compile("mine", SAMPLE, "", HOPPER, &image), HR_ERROR_COMPILE, "mine(2)",
                 "\"VALUE\" is undefined");
    assert_fails(compile("mine", SAMPLE, "--colour", HOPPER, &image), HR_ERROR_COMPILE, "--colour");
}

TEST(a_missing_compiler_is_named_with_the_way_to_get_it) {
    hr_nvrtc nvrtc;
    if (hr_nvrtc_find(DRIVER - 1, HOPPER, &nvrtc) == HR_OK) skip_because("NVRTC 12 is installed");
    assert_fails(hr_nvrtc_find(DRIVER - 1, HOPPER, &nvrtc), HR_ERROR_COMPILE, "libnvrtc.so.12",
                 "pip install nvidia-cuda-nvrtc-cu12");
    // NVRTC 13 is here, but has dropped this GPU.
    assert_fails(hr_nvrtc_find(DRIVER, 70, &nvrtc), HR_ERROR_COMPILE, "sm_70", "libnvrtc.so.12");
}

TEST(a_newer_driver_takes_an_older_compiler) {
    hr_nvrtc nvrtc;
    assert_ok(hr_nvrtc_find(DRIVER + 2, HOPPER, &nvrtc));
    assert_in_range(nvrtc.rtc.major, DRIVER, DRIVER + 2);
    assert_int_equal(nvrtc.architecture, HOPPER);
}

TEST(a_module_has_a_second_outcome_only_if_an_hr_fail_is_compiled) {
    const hr_module_desc desc = {.data = SAMPLE " // \\"};
    hr_module_desc marked;
    assert_ok(hr_source_mark_failures(&desc, &marked));
    defer(free, (void *)marked.data);
    hr_bytes ptx;
    assert_ok(compile("sample", marked.data, "-arch=compute_90 -DVALUE=1", HOPPER, &ptx));
    assert_contains(ptx.data, " hr_outcomes[1]");
    assert_null(strstr(ptx.data, "atom."));
    assert_ok(compile("sample", marked.data,
                      "-arch=compute_90 -std=c++11 -DVALUE=1;HR_FAIL(\"why\")", HOPPER, &ptx));
    assert_contains(ptx.data, " hr_outcomes[2]");
    assert_null(strstr(ptx.data, "trap;"));
    assert_ok(compile("sample", marked.data, "-DVALUE=1", HOPPER, &ptx));
    assert_true(holds(ptx, "hr_outcomes"));
}

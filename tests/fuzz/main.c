// Usage: headrace-fuzz                                       lists the targets
//        headrace-fuzz --TARGET [OPTION...] FOLDER           adds the seeds to a corpus, and fuzzes
//        headrace-fuzz --TARGET FILE...                      runs those inputs again
// The options are libFuzzer's, which ignores those that start with two dashes.
#include "fuzz.h"

#include "base/file.h"

#include <sys/stat.h>

int LLVMFuzzerInitialize(int *count, char ***arguments);
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

static const fuzz_target *chosen;
static hr_path folder;

static void remove_folder(void) { hr_scratch_remove(&folder); }

static void write_seeds(const char *corpus) {
    for (size_t i = 0; i < chosen->seed_count; i++) {
        hr_path path;
        assert_ok(hr_path_format(&path, "%s/seed-%zu", corpus, i));
        assert_ok(hr_file_write(path.text, chosen->seeds[i].bytes, chosen->seeds[i].size, "", 0));
    }
}

int LLVMFuzzerInitialize(int *count, char ***arguments) {
    const char *first = *count > 1 ? (*arguments)[1] : "", *last = (*arguments)[*count - 1];
    for (const fuzz_target *target = fuzz_targets; target; target = target->next) {
        if (*count == 1) puts(target->name);
        if (strncmp(first, "--", 2) == 0 && strcmp(first + 2, target->name) == 0) chosen = target;
    }
    if (!chosen && *count > 1)
        fprintf(stderr, "'%s' is not --TARGET; no argument lists them\n", first);
    if (!chosen) exit(*count > 1 ? 2 : 0);

    struct stat facts;
    if (stat(last, &facts) == 0 && S_ISDIR(facts.st_mode)) write_seeds(last);
    assert_ok(hr_scratch_create(&folder));
    atexit(remove_folder);
    prepare_to_fuzz(folder.text);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    run_input(chosen, (input){(const char *)bytes, size});
    return 0;
}

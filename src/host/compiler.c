// Runs the C compiler in a scratch folder, with no shell.
#include "host/compiler.h"

#include "base/settings.h"
#include "base/text.h"
#include "host/module_cache.h"
#include "host/resources.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#if defined(__x86_64__)
#define NATIVE_FLAG "-march=native"
#else
#define NATIVE_FLAG "-mcpu=native"
#endif

// Vectorises without reordering arithmetic. A module's own functions bind to each other, not to
// the process's, and an undeclared one fails here, with a log, rather than at load.
#define FLAGS \
    "-std=gnu11 -O3 " NATIVE_FLAG " -ffp-contract=fast -fno-math-errno -fno-trapping-math " \
    "-fPIC -shared -Wl,-Bsymbolic -Werror=implicit-function-declaration"

enum { MOST_WORDS = 256 };

void hr_compiler_describe_target(char out_text[HR_COMPILER_TARGET_SIZE]) {
    static const char *const fields[] = {"model name", "CPU part", "flags", "Features"};
    out_text[0] = '\0';
    for (size_t i = 0; i < HR_COUNT_OF(fields); i++) {
        char value[HR_COMPILER_TARGET_SIZE / 2];
        if (!hr_host_cpu_field(fields[i], value, sizeof value)) continue;
        hr_append(out_text, HR_COMPILER_TARGET_SIZE, "%s\n", value);
    }
    hr_append(out_text, HR_COMPILER_TARGET_SIZE, "%s " FLAGS, hr_setting_text(HR_SETTING_CC));
}

typedef struct workshop {
    hr_path folder, source, output, log;
} workshop;

static hr_status write_inputs(const hr_module_desc *desc, workshop *shop) {
    const char *folder = shop->folder.text;
    HR_TRY(hr_path_format(&shop->source, "%s/module.c", folder));
    HR_TRY(hr_path_format(&shop->output, "%s/module.so", folder));
    HR_TRY(hr_path_format(&shop->log, "%s/log", folder));

    hr_path path;
    HR_TRY(hr_path_format(&path, "%s/headrace", folder));
    HR_TRY(hr_folder_create(path.text));
    HR_TRY(hr_path_format(&path, "%s/headrace/kernel.h", folder));
    HR_TRY(hr_file_write(path.text, hr_kernel_header, strlen(hr_kernel_header), NULL, 0));
    return hr_file_write(shop->source.text, desc->data, desc->size, NULL, 0);
}

// Splits `text` in place, at spaces.
static bool add_words(char *text, char **words, size_t *count) {
    for (char *word; (word = strsep(&text, " \t\n"));) {
        if (*count == MOST_WORDS) return false;
        if (*word) words[(*count)++] = word;
    }
    return true;
}

static hr_status spawn_and_wait(char **words, const char *log, int *out_status) {
    posix_spawn_file_actions_t actions;
    if (posix_spawn_file_actions_init(&actions) != 0) return HR_NO_HOST_MEMORY();
    pid_t child = 0;
    int error = posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    if (!error) {
        error = posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log, O_WRONLY | O_CREAT,
                                                 S_IRUSR | S_IWUSR);
    }
    if (!error) error = posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
    if (!error) error = posix_spawnp(&child, words[0], &actions, NULL, words, environ);
    posix_spawn_file_actions_destroy(&actions);
    if (error == EAGAIN || error == ENOMEM)
        return hr_fail_errno(error, "cannot start the compiler");
    if (error) {
        return HR_ERROR(HR_ERROR_COMPILE,
                        "cannot run the C compiler '%s' (%s); install gcc or clang, or name one "
                        "in HEADRACE_CC",
                        words[0], strerror(error));
    }
    // If the program ignores SIGCHLD there is no status, and the output file alone tells.
    *out_status = 0;
    while (waitpid(child, out_status, 0) < 0 && errno == EINTR) {
    }
    return HR_OK;
}

// Fails with the log, in which the module's own name replaces the scratch file's.
static hr_status fail_with_log(const hr_module_desc *desc, const workshop *shop, int exit_status) {
    hr_bytes log;
    HR_TRY(hr_file_read(shop->log.text, &log));
    char *text = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&text, &size);
    if (out) {
        const char *rest = log.data;
        for (const char *at; (at = strstr(rest, shop->source.text));) {
            (void)fprintf(out, "%.*s%s", (int)(at - rest), rest, desc->name);
            rest = at + strlen(shop->source.text);
        }
        (void)fputs(rest, out);
        (void)fclose(out);
    }
    if (WIFSIGNALED(exit_status)) {
        hr_fail(HR_ERROR_COMPILE, "the compiler was ended by signal %d", WTERMSIG(exit_status));
    } else {
        hr_fail(HR_ERROR_COMPILE, "the compiler refused it:\n%s", text ? text : log.data);
    }
    free(text);
    free(log.data);
    return HR_ERROR_COMPILE;
}

static hr_status compile(const hr_module_desc *desc, workshop *shop, hr_bytes *out_image) {
    HR_TRY(write_inputs(desc, shop));
    char *command;
    if (asprintf(&command, "%s " FLAGS " %s -lm", hr_setting_text(HR_SETTING_CC), desc->options) <
        0)
        return HR_NO_HOST_MEMORY();

    // The paths may hold spaces, so they are added whole: before the options, where -l belongs.
    char *options = strstr(command, FLAGS) + strlen(FLAGS);
    *options++ = '\0';
    char *paths[] = {"-I", shop->folder.text, shop->source.text, "-o", shop->output.text};
    char *words[MOST_WORDS + 1] = {0};
    size_t count = 0;
    bool fits = add_words(command, words, &count) && count + HR_COUNT_OF(paths) <= MOST_WORDS;
    for (size_t i = 0; fits && i < HR_COUNT_OF(paths); i++) words[count++] = paths[i];
    fits = fits && add_words(options, words, &count);

    int exit_status = 0;
    hr_status status =
        fits ? spawn_and_wait(words, shop->log.text, &exit_status)
             : HR_ERROR(HR_ERROR_INVALID, "there are more than %d compiler options", MOST_WORDS);
    free(command);
    if (status != HR_OK) return status;
    if (exit_status == 0) {
        status = hr_file_read(shop->output.text, out_image);
        if (status == HR_OK || status == HR_ERROR_OUT_OF_MEMORY) return status;
    }
    return fail_with_log(desc, shop, exit_status);
}

hr_status hr_compiler_run(const hr_module_desc *desc, hr_bytes *out_image) {
    workshop shop;
    HR_TRY(hr_scratch_create(&shop.folder));
    hr_status status = compile(desc, &shop, out_image);
    hr_scratch_remove(&shop.folder);
    return status;
}

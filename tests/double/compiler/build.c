#include "build.h"

#include "kernel_abi.h"

#include <ctype.h>
#include <elf.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

extern const char kernel_abi_text[], prelude_text[];

// ---- Programs and their options ----

rtc_program *new_rtc_program(const char *source, const char *name, int count,
                             const char *const *headers, const char *const *names) {
    rtc_program *self = calloc(1, sizeof *self + (size_t)(count + 1) * sizeof(source_file));
    self->count = count + 1;
    self->files[0] =
        (source_file){strdup(name && *name ? name : "default_program"), strdup(source)};
    for (int i = 0; i < count; i++)
        self->files[i + 1] = (source_file){strdup(names[i]), strdup(headers[i])};
    return self;
}

void forget_results(rtc_program *self) {
    free(self->image.bytes);
    free(self->ptx.bytes);
    free(self->log.bytes);
    self->image = self->ptx = self->log = (text){0};
}

void free_rtc_program(rtc_program *self) {
    forget_results(self);
    for (int i = 0; i < self->count; i++) {
        free(self->files[i].name);
        free(self->files[i].contents);
    }
    free(self);
}

const char *after(const char *option, const char *spelling, const char *other) {
    if (strncmp(option, spelling, strlen(spelling)) == 0) return option + strlen(spelling);
    return other ? after(option, other, NULL) : NULL;
}

static void add_flag(FILE *flags, const char *flag, const char *value) {
    fprintf(flags, " %s'", flag);
    for (; *value; value++) *value == '\'' ? fputs("'\\''", flags) : fputc(*value, flags);
    fputc('\'', flags);
}

bool pass_on(const char *option, FILE *flags) {
    const char *value;
    if ((value = after(option, "--define-macro=", "-D"))) return add_flag(flags, "-D", value), true;
    if ((value = after(option, "--include-path=", "-I"))) return add_flag(flags, "-I", value), true;
    return false;
}

// ---- Building ----

static FILE *open_in(const char *folder, const char *name, const char *mode) {
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    for (char *slash = path + strlen(folder); (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    FILE *file = fopen(path, mode);
    if (!file) {
        perror(path);
        abort();
    }
    return file;
}

static void write_file(const char *folder, const char *name, const char *contents) {
    FILE *file = open_in(folder, name, "we");
    fputs(contents, file);
    fclose(file);
}

static text read_file(const char *folder, const char *name) {
    FILE *file = open_in(folder, name, "re");
    fseek(file, 0, SEEK_END);
    text all = {.size = (size_t)ftell(file)};
    rewind(file);
    all.bytes = calloc(all.size + 1, 1);
    all.size = fread(all.bytes, 1, all.size, file);
    fclose(file);
    return all;
}

static bool run_compiler(const char *folder, const char *arguments, const char *flags) {
    char *command;
    if (asprintf(&command, "cd '%s' && c++ -x c++ -std=c++17 -nostdinc -w %s %s 2>>log", folder,
                 arguments, flags) < 0)
        abort();
    const int status = system(command);
    free(command);
    return status == 0;
}

static const char *skip_parentheses(const char *at) {
    for (int depth = 0; *at; at++) {
        depth += (*at == '(') - (*at == ')');
        if (*at == ')' && depth == 0) return at + 1;
    }
    return at;
}

// `at` follows a __global__. The kernel's name is the first other word that opens a parenthesis.
static void describe_kernel(const char *at, FILE *out) {
    const char *bounds = "(1024)", *word = at;
    int length = 0;
    while (*at) {
        if (isalpha(*at) || *at == '_') {
            for (word = at; isalnum(*at) || *at == '_';) at++;
            length = (int)(at - word);
        } else if (*at != '(') {
            at++;
        } else if (strncmp(word, "__", 2) == 0) {
            if (strncmp(word, "__launch_bounds__", (size_t)length) == 0) bounds = at;
            at = skip_parentheses(at);
        } else {
            break;
        }
    }
    if (*at != '(' || *(skip_parentheses(at) + strspn(skip_parentheses(at), " \n")) == ';') return;
    fprintf(out, "DESCRIBE(%.*s, %.*s\n", length, word,
            (int)(skip_parentheses(bounds) - bounds - 1), bounds + 1);
}

static void describe_kernels(const char *folder) {
    const text program = read_file(folder, "expanded");
    FILE *out = open_in(folder, "expanded", "ae");
    fputs("#define DESCRIBE(name, ...) extern \"C\" constexpr double_kernel "
          "double_kernel_##name = stand_in::describe<name>(name, __VA_ARGS__);\n",
          out);
    for (const char *at = program.bytes; (at = strstr(at, "__global__"));)
        describe_kernel(at += strlen("__global__"), out);
    fclose(out);
    free(program.bytes);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk) {
    (void)status, (void)type, (void)walk;
    return remove(path);
}

bool build(rtc_program *self, const char *flags, unsigned machine, unsigned architecture) {
    const source_file *files = self->files;
    char folder[PATH_MAX];
    const char *temporary = getenv("TMPDIR");
    snprintf(folder, sizeof folder, "%s/test-double-XXXXXX", temporary ? temporary : "/tmp");
    if (!mkdtemp(folder)) {
        perror(folder);
        abort();
    }
    write_file(folder, "kernel_abi.h", kernel_abi_text);
    write_file(folder, "prelude.h", prelude_text);
    for (int i = 1; i < self->count; i++) write_file(folder, files[i].name, files[i].contents);
    FILE *program = open_in(folder, "program", "we");
    fprintf(program, "#line 1 \"%s\"\n%s\n", files[0].name, files[0].contents);
    fclose(program);

    bool built = run_compiler(
        folder, "-E -I. -include kernel_abi.h -include prelude.h program -o expanded", flags);
    if (built) {
        describe_kernels(folder);
        built = run_compiler(folder,
                             "-D__global__= '-D__launch_bounds__(...)=' -O2 -fno-strict-aliasing "
                             "-fno-math-errno -fno-exceptions -fno-semantic-interposition -fPIC "
                             "-shared -nodefaultlibs -Wl,-Bsymbolic,-z,defs expanded -o library",
                             "-lm -lc -lgcc");
    }
    self->log = read_file(folder, "log");
    if (built) {
        self->image = read_file(folder, "library");
        Elf64_Ehdr *header = (Elf64_Ehdr *)self->image.bytes;
        header->e_ident[EI_ABIVERSION] = DOUBLE_ABI;
        header->e_machine = (Elf64_Half)machine;
        header->e_flags = architecture;
    }
    nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    return built;
}

// Finds kernels in files of their own, and in the strings of C and Python.
#include "sources.h"

#include "base/file.h"
#include "support.h"

#include <ftw.h>

#define INCLUDE "#include <headrace/kernel.h>"

static void (*user)(const char *path, const char *source);
static int found;

static void use(const char *path, const char *source) {
    user(path, source);
    found++;
}

// Joins, in place, the run of C string literals whose first character is at `text`. Returns what
// follows them.
static char *join_literals(char *text) {
    for (char *in = text, *out = text;; in++) {
        for (; *in && *in != '"'; in++) {
            bool is_escaped = *in == '\\';
            in += is_escaped;
            *out++ = (char)(is_escaped && *in == 'n' ? '\n' : *in);
        }
        assert_int_equal(*in, '"');
        *out = '\0';
        in += 1 + strspn(in + 1, " \n");
        if (*in != '"') return in;
    }
}

// A portable source is a file that includes kernel.h and nothing else, or a string of C or Python
// that starts by including it.
static void find_sources_in(const char *path, char *text) {
    char *first = strstr(text, "#include");
    if (!first) return;
    if (!strstr(path, ".py") && first == strstr(text, INCLUDE "\n") &&
        !strstr(first + 1, "#include")) {
        use(path, text);
        return;
    }
    for (char *at = text; (at = strstr(at, "\"" INCLUDE "\\n\"\n"));) {
        char *source = at + 1;
        at = join_literals(source);
        use(path, source);
        text = at;
    }
    for (char *at = text, *end; (at = strstr(at, "\"\"\"\n" INCLUDE)); at = end + 1) {
        at += strlen("\"\"\"");
        assert_non_null(end = strstr(at, "\"\"\""));
        *end = '\0';
        use(path, at);
    }
}

static int visit(const char *path, const struct stat *status, int type) {
    (void)status;
    if (type != FTW_F || strstr(path, "__pycache__")) return 0;
    hr_bytes file;
    assert_ok(hr_file_read(path, &file));
    find_sources_in(path, file.data);
    free(file.data);
    return 0;
}

void each_portable_source(const char *path, int at_least,
                          void (*function)(const char *path, const char *source)) {
    user = function;
    found = 0;
    assert_int_equal(chdir(PROJECT_FOLDER), 0);
    assert_int_equal(ftw(path, visit, 16), 0);
    if (found < at_least) fail_because("%s has %d sources", path, found);
}

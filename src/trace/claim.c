// Claiming files: by an advisory lock, or by a name that nobody has.
#include "trace/claim.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum { FLAGS = O_WRONLY | O_CREAT | O_CLOEXEC, MODE = 0666 };

static bool is_special(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && !S_ISREG(status.st_mode);
}

// Processes of different hosts or containers may have the same id.
static hr_status open_new(const char *path, hr_claim *claim) {
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    const char *dot = *name ? strrchr(name + 1, '.') : NULL, *end = dot ? dot : strchr(name, '\0');
    for (unsigned attempt = 1;; attempt++) {
        claim->file = open(claim->path.text, FLAGS | O_EXCL, MODE);
        if (claim->file >= 0 || errno != EEXIST) return HR_OK;
        HR_TRY(attempt == 1 ? hr_path_format(&claim->path, "%.*s.%d%s", (int)(end - path), path,
                                             getpid(), end)
                            : hr_path_format(&claim->path, "%.*s.%d-%u%s", (int)(end - path), path,
                                             getpid(), attempt, end));
    }
}

hr_status hr_claim_open(const char *path, bool is_from_setting, hr_claim *out_claim) {
    out_claim->is_from_setting = is_from_setting;
    HR_TRY(hr_path_format(&out_claim->path, "%s", path));
    bool is_regular = !is_special(path);
    if (is_from_setting && is_regular) {
        HR_TRY(open_new(path, out_claim));
    } else {
        out_claim->file = open(path, FLAGS, MODE);
    }
    int file = out_claim->file;
    path = out_claim->path.text;
    if (file < 0) return hr_fail_errno(errno, "cannot write %s", path);

    hr_status status = HR_OK;
    if (is_regular && flock(file, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        status = HR_ERROR(HR_ERROR_STATE, "another recording or timeline is writing %s", path);
    } else if (is_regular && ftruncate(file, 0) != 0) {
        status = hr_fail_errno(errno, "cannot write %s", path);
    }
    if (status != HR_OK) close(file);
    return status;
}

int hr_claim_write(const hr_claim *claim, const void *data, size_t size) {
    for (const char *next = data, *end = next + size; next < end;) {
        ssize_t count = write(claim->file, next, (size_t)(end - next));
        if (count < 0 && errno != EINTR) return errno;
        if (count > 0) next += count;
    }
    return 0;
}

int hr_claim_close(hr_claim *claim) {
    int file = claim->file;
    claim->file = -1;
    return file < 0 || close(file) == 0 ? 0 : errno;
}

void hr_claim_report_at_exit(const hr_claim *claim) {
    if (claim->is_from_setting) (void)fprintf(stderr, "headrace: %s\n", hr_error_message());
}

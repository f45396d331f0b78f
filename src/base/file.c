// Whole files and folders, through POSIX.
#include "base/file.h"

#include "base/thread.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/vfs.h>
#include <unistd.h>

hr_status hr_path_format(hr_path *out_path, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(out_path->text, sizeof out_path->text, format, arguments);
    va_end(arguments);
    if (length >= 0 && (size_t)length < sizeof out_path->text) return HR_OK;
    return HR_ERROR(HR_ERROR_INVALID, "the path '%.80s...' is too long", out_path->text);
}

hr_status hr_file_read(const char *path, hr_bytes *out_bytes) {
    enum { MIN_READ = 4096 };
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) return hr_fail_errno(errno, "cannot open %s", path);
    hr_bytes bytes = {0};
    size_t capacity = 0;
    hr_status status;
    while ((status = HR_RESERVE(bytes.data, capacity, bytes.size + MIN_READ)) == HR_OK) {
        ssize_t count = read(file, bytes.data + bytes.size, capacity - bytes.size - 1);
        if (count == 0) break;
        if (count > 0) {
            bytes.size += (size_t)count;
        } else if (errno != EINTR) {
            status = hr_fail_errno(errno, "cannot read %s", path);
            break;
        }
    }
    close(file);
    if (status == HR_OK) {
        *out_bytes = bytes;
    } else {
        free(bytes.data);
    }
    return status;
}

// ---- Writing bytes ----

// Both signals go to the thread that wrote. So it blocks them, and takes one that it has caused.
ssize_t hr_write_quietly(int file, const void *data, size_t size) {
    sigset_t ours, mask, pending;
    sigemptyset(&ours);
    sigaddset(&ours, SIGPIPE);
    sigaddset(&ours, SIGXFSZ);
    pthread_sigmask(SIG_BLOCK, &ours, &mask);
    sigpending(&pending);
    ssize_t count = write(file, data, size);
    int error = errno;
    if (count != (ssize_t)size) { // a pipe that closes halfway gives the signal and no error
        if (sigismember(&pending, SIGPIPE)) sigdelset(&ours, SIGPIPE);
        if (sigismember(&pending, SIGXFSZ)) sigdelset(&ours, SIGXFSZ);
        sigtimedwait(&ours, NULL, &(struct timespec){0});
    }
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
    errno = error;
    return count;
}

int hr_write_all(int file, const void *data, size_t size) {
    for (const char *next = data, *end = next + size; next < end;) {
        ssize_t count = hr_write_quietly(file, next, (size_t)(end - next));
        if (count < 0 && errno != EINTR) return errno;
        if (count > 0) next += count;
        if (next < end && hr_wait_is_interrupted()) return EINTR;
    }
    return 0;
}

typedef struct printer {
    hr_write_function write;
    void *to;
    int error;
} printer;

static ssize_t write_cookie(void *cookie, const char *data, size_t size) {
    printer *self = cookie;
    if (!self->error) self->error = self->write(self->to, data, size);
    return self->error ? 0 : (ssize_t)size;
}

int hr_print_through(hr_write_function write, void *to, hr_print_function print, void *user) {
    printer self = {write, to, 0};
    FILE *out = fopencookie(&self, "w", (cookie_io_functions_t){.write = write_cookie});
    if (!out) return ENOMEM;
    print(user, out);
    (void)fclose(out);
    return self.error;
}

// ---- Names ----

static hr_status write_error(int error, const char *path) {
    if (error == EINTR) return HR_ERROR(HR_ERROR_INTERRUPTED, "writing %s was interrupted", path);
    return hr_fail_errno(error, "cannot write %s", path);
}

// With the final slash.
static int folder_length(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? (int)(slash - path) + 1 : 0;
}

static bool holds_descriptors(const char *folder) {
    enum { PROCFS = 0x9fa0 };
    struct statfs system;
    return statfs(folder, &system) == 0 && system.f_type == PROCFS;
}

// realpath alone would not do: it fails for a file that is yet to exist, and sees through /proc.
hr_status hr_path_resolve(const char *path, hr_path *out_target) {
    enum { MAX_LINKS = 40 };
    hr_path next, folder, link;
    struct stat facts;
    HR_TRY(hr_path_format(&next, "%s", path));
    *out_target->text = '\0';
    if (stat(path, &facts) == 0 ? !S_ISREG(facts.st_mode) : errno != ENOENT) return HR_OK;
    for (int links = 0; links < MAX_LINKS; links++) {
        int length = folder_length(next.text);
        const char *name = next.text + length;
        HR_TRY(hr_path_format(&link, "%.*s.", length, next.text));
        if (!realpath(link.text, folder.text)) return write_error(errno, path);
        if (!*name || holds_descriptors(folder.text)) return HR_OK;
        ssize_t size = readlink(next.text, link.text, sizeof link.text - 1);
        if (size < 0) return hr_path_format(out_target, "%s/%s", folder.text, name);
        link.text[size] = '\0';
        HR_TRY(hr_path_format(&next, "%s/%s", *link.text == '/' ? "" : folder.text, link.text));
    }
    return write_error(ELOOP, path);
}

// ---- Writing a whole file: a temporary file beside it, which then takes its name ----

static int write_to(void *file, const void *data, size_t size) {
    return hr_write_all(*(int *)file, data, size);
}

static int print_and_close(int file, bool syncs, hr_print_function print, void *user) {
    int error = hr_print_through(write_to, &file, print, user);
    if (!error && syncs && fdatasync(file) != 0 && errno != EINVAL) error = errno;
    return close(file) != 0 && !error ? errno : error;
}

// Opening /dev/stdout opens its file anew, which would lose the `>>` of the shell.
static bool is_appended_to(const char *path) {
    struct stat named, open;
    for (int file = STDOUT_FILENO; file <= STDERR_FILENO && stat(path, &named) == 0; file++) {
        if (fstat(file, &open) == 0 && open.st_dev == named.st_dev && open.st_ino == named.st_ino)
            return fcntl(file, F_GETFL) & O_APPEND;
    }
    return false;
}

static int print_in_place(const char *path, hr_print_function print, void *user) {
    int file, mode = is_appended_to(path) ? O_APPEND : O_TRUNC;
    while ((file = open(path, O_WRONLY | mode | O_CLOEXEC)) < 0) {
        if (errno != EINTR) return errno;
        if (hr_wait_is_interrupted()) return EINTR;
    }
    return print_and_close(file, false, print, user);
}

// mkstemp would not do, since its file ignores the umask.
static int open_temporary(const char *target, mode_t mode, hr_path *out_temporary) {
    for (;;) {
        errno = ENAMETOOLONG;
        if (snprintf(out_temporary->text, sizeof out_temporary->text, "%.*s.headrace-%d-%" PRIx64,
                     folder_length(target), target, getpid(), hr_now()) >= PATH_MAX)
            return -1;
        int file = open(out_temporary->text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
        if (file >= 0 || errno != EEXIST) return file;
    }
}

// A user's `old` file, unless NULL, hands on its permissions, and goes only once the disk has the
// new one.
static int replace(const char *target, mode_t mode, const struct stat *old, hr_print_function print,
                   void *user) {
    hr_path temporary;
    int file = open_temporary(target, mode, &temporary);
    if (file < 0) return errno;
    if (old) hr_file_inherit(file, old);
    int error = print_and_close(file, old != NULL, print, user);
    if (!error && rename(temporary.text, target) != 0) error = errno;
    if (error) unlink(temporary.text);
    return error;
}

void hr_file_inherit(int file, const struct stat *old) {
    bool has_group =
        fchown(file, old->st_uid, old->st_gid) == 0 || fchown(file, (uid_t)-1, old->st_gid) == 0;
    (void)fchmod(file, old->st_mode & (has_group ? 0777 : 0707));
}

int hr_file_replace(const char *target, hr_print_function print, void *user) {
    struct stat old;
    if (stat(target, &old) != 0) return replace(target, 0666, NULL, print, user);
    if (access(target, W_OK) != 0) return errno;
    return replace(target, S_IRUSR | S_IWUSR, &old, print, user);
}

hr_status hr_file_print(const char *path, hr_print_function print, void *user) {
    hr_path target;
    HR_TRY(hr_path_resolve(path, &target));
    int error = *target.text ? hr_file_replace(target.text, print, user)
                             : print_in_place(path, print, user);
    return error ? write_error(error, path) : HR_OK;
}

typedef struct parts {
    const void *data, *trailer;
    size_t size, trailer_size;
} parts;

static void print_parts(void *user, FILE *out) {
    const parts *self = user;
    if (self->size) (void)fwrite(self->data, 1, self->size, out);
    if (self->trailer_size) (void)fwrite(self->trailer, 1, self->trailer_size, out);
}

hr_status hr_file_save(const char *path, const void *data, size_t size) {
    HR_REQUIRE(path);
    if (size) HR_REQUIRE(data);
    return hr_file_print(path, print_parts, &(parts){.data = data, .size = size});
}

hr_status hr_file_write(const char *path, const void *data, size_t size, const void *trailer,
                        size_t trailer_size) {
    parts whole = {data, trailer, size, trailer_size};
    int error = replace(path, S_IRUSR | S_IWUSR, NULL, print_parts, &whole);
    return error ? write_error(error, path) : HR_OK;
}

// ---- Folders ----

hr_status hr_folder_create(const char *path) {
    hr_path parents;
    HR_TRY(hr_path_format(&parents, "%s/", path));
    for (char *slash = strchr(parents.text + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(parents.text, S_IRWXU) != 0 && errno != EEXIST) {
            return hr_fail_errno(errno, "cannot create the folder %s", parents.text);
        }
        *slash = '/';
    }
    return HR_OK;
}

hr_status hr_scratch_create(hr_path *out_folder) {
    const char *parent = secure_getenv("TMPDIR");
    if (!parent || !*parent) parent = "/tmp";
    HR_TRY(hr_path_format(out_folder, "%s/headrace-XXXXXX", parent));
    if (mkdtemp(out_folder->text)) return HR_OK;
    return hr_fail_errno(errno, "cannot create a folder in %s (TMPDIR chooses another)", parent);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk) {
    (void)status, (void)type, (void)walk;
    (void)remove(path);
    return 0;
}

void hr_scratch_remove(const hr_path *folder) {
    enum { OPEN_FOLDERS = 4 };
    nftw(folder->text, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
}

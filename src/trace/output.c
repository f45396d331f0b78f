// Exclusive use of a file, by an advisory lock or by a name that nobody has, and writing to pipes.
#include "trace/output.h"

#include "base/text.h"
#include "base/thread.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/file.h>
#include <unistd.h>

// docs/recording.md states these.
#define LONGEST_QUEUE (16 * HR_MIB)
#define STALL_SECONDS 5

#define STALL_TIMEOUT (STALL_SECONDS * HR_SECOND)

enum { FLAGS = O_WRONLY | O_CREAT | O_CLOEXEC | O_NONBLOCK, STALLED = EAGAIN };

// ---- Names ----

// Creates "run.LABEL.json" for "run.json", or if that exists "run.LABEL-2.json" and so on.
static int open_labelled(const char *path, const char *label, hr_path *out_path) {
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    const char *dot = *name ? strrchr(name + 1, '.') : NULL, *end = dot ? dot : strchr(name, '\0');
    for (unsigned attempt = 1;; attempt++) {
        char number[16] = "";
        if (attempt > 1) hr_append(number, sizeof number, "-%u", attempt);
        errno = ENAMETOOLONG;
        if (snprintf(out_path->text, sizeof out_path->text, "%.*s.%s%s%s", (int)(end - path), path,
                     label, number, end) >= PATH_MAX)
            return -1;
        int file = open(out_path->text, FLAGS | O_EXCL, 0666);
        if (file >= 0 || errno != EEXIST) return file;
    }
}

// Renames the target, and replaces nothing. After a failure `out_path` is empty.
static int move_aside(const hr_output *output, const char *label, hr_path *out_path) {
    int file = open_labelled(output->target.text, label, out_path);
    int error = file >= 0 && rename(output->target.text, out_path->text) == 0 ? 0 : errno;
    if (file >= 0) close(file);
    if (file >= 0 && error) unlink(out_path->text);
    if (error) *out_path->text = '\0';
    return error;
}

static void put_back_earlier(hr_output *output) {
    if (*output->earlier.text) (void)rename(output->earlier.text, output->target.text);
}

// ---- Opening ----

static hr_status refuse(const hr_output *output, int error) {
    return hr_output_fail(output, error, "cannot write ", "");
}

// A named pipe's reader may be starting at the same time.
static hr_status open_special(hr_output *output, bool is_pipe) {
    uint64_t deadline = hr_now() + STALL_TIMEOUT;
    while ((output->file = open(output->path.text, FLAGS, 0666)) < 0) {
        if (errno != ENXIO || !is_pipe) return refuse(output, errno);
        if (hr_now() > deadline) return refuse(output, STALLED);
        hr_sleep(HR_LONGEST_POLL_GAP);
    }
    return HR_OK;
}

// Locks a file that has just been opened. Another writer may have moved it aside in between.
static hr_status lock(const hr_output *output, struct stat *out_facts) {
    if (output->file < 0 || fstat(output->file, out_facts) != 0) return refuse(output, errno);
    struct stat named;
    if ((flock(output->file, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) &&
        stat(output->path.text, &named) == 0 && named.st_ino == out_facts->st_ino) {
        *out_facts = named;
        return HR_OK;
    }
    return HR_ERROR(HR_ERROR_STATE, "another recording or timeline is writing %s",
                    output->path.text);
}

// Processes of different hosts or containers may have the same id.
static hr_status open_new(const char *path, hr_output *output) {
    char id[16] = "";
    hr_append(id, sizeof id, "%d", getpid());
    output->file = open(path, FLAGS | O_EXCL, 0666);
    if (output->file < 0 && errno == EEXIST) output->file = open_labelled(path, id, &output->path);
    HR_TRY(lock(output, &(struct stat){0}));
    return hr_path_resolve(output->path.text, &output->target);
}

// The old file is locked first, so that one which another process is writing is never moved. It is
// moved rather than written beside, since a killed program must leave its output under that name.
static hr_status open_replacing(hr_output *output) {
    struct stat old = {0};
    HR_TRY(hr_path_resolve(output->path.text, &output->target));
    output->file = open(output->path.text, FLAGS, 0666);
    HR_TRY(lock(output, &old));
    if (old.st_size == 0) return HR_OK;
    if (!*output->target.text)
        return ftruncate(output->file, 0) == 0 ? HR_OK : refuse(output, errno);

    int error = move_aside(output, "old", &output->earlier);
    if (error) return refuse(output, error);
    close(output->file);
    output->file = open(output->target.text, FLAGS | O_EXCL, S_IRUSR | S_IWUSR);
    bool may_be_taken = output->file >= 0 || errno == EEXIST;
    hr_status status = lock(output, &(struct stat){0});
    if (status == HR_OK) hr_file_inherit(output->file, &old);
    if (status != HR_OK && !may_be_taken)
        put_back_earlier(output); // or it would replace the other's
    return status;
}

hr_status hr_output_open(const char *path, bool is_from_setting, hr_output *out_output) {
    *out_output = (hr_output){.file = -1};
    HR_TRY(hr_path_format(&out_output->path, "%s", path));
    struct stat facts;
    if (stat(path, &facts) == 0 && !S_ISREG(facts.st_mode)) {
        return open_special(out_output, S_ISFIFO(facts.st_mode));
    }
    hr_status status = is_from_setting ? open_new(path, out_output) : open_replacing(out_output);
    if (status != HR_OK) hr_output_close_in_child(out_output);
    return status;
}

// ---- Writing ----

// Advances `*sent` until the file would block.
static int send_some(int file, const char *data, size_t size, size_t *sent) {
    while (*sent < size) {
        ssize_t count = hr_write_quietly(file, data + *sent, size - *sent);
        if (count < 0 && errno != EINTR) return errno == EAGAIN ? 0 : errno;
        if (count > 0) *sent += (size_t)count;
    }
    return 0;
}

static size_t queued(const hr_output *output) { return output->queue.size - output->queue.sent; }

static int send_queue(hr_output *output, size_t most_left) {
    for (uint64_t deadline = 0; queued(output);) {
        size_t before = queued(output);
        int error =
            send_some(output->file, output->queue.data, output->queue.size, &output->queue.sent);
        if (error || queued(output) <= most_left) return error;
        if (!deadline || queued(output) < before) deadline = hr_deadline_after(STALL_TIMEOUT);
        uint64_t timeout = hr_min(hr_time_until(deadline), HR_INTERRUPT_CHECK_PERIOD);
        int milliseconds = (int)(timeout / HR_MILLISECOND);
        if (milliseconds == 0) return STALLED;
        if (output->is_interruptible && hr_wait_is_interrupted()) return EINTR;
        (void)poll(&(struct pollfd){.fd = output->file, .events = POLLOUT}, 1, milliseconds);
    }
    return 0;
}

static int enqueue(hr_output *output, const char *data, size_t size) {
    size_t left = queued(output);
    if (output->queue.sent > left) { // so that each byte moves once on average
        memcpy(output->queue.data, output->queue.data + output->queue.sent, left);
        output->queue.sent = 0;
        output->queue.size = left;
    }
    if (HR_RESERVE(output->queue.data, output->queue.capacity, output->queue.size + size) != HR_OK)
        return ENOMEM;
    memcpy(output->queue.data + output->queue.size, data, size);
    output->queue.size += size;
    return 0;
}

int hr_output_write(hr_output *output, const void *data, size_t size) {
    size_t sent = 0;
    int error = send_queue(output, LONGEST_QUEUE);
    if (!error && !queued(output)) error = send_some(output->file, data, size, &sent);
    return error || sent == size ? error : enqueue(output, (const char *)data + sent, size - sent);
}

int hr_output_drain(hr_output *output) { return send_queue(output, 0); }

// ---- Closing ----

void hr_output_close_in_child(hr_output *output) {
    if (output->file >= 0) close(output->file);
    output->file = -1;
}

static int close_file(hr_output *output) {
    int error = close(output->file) == 0 ? 0 : errno;
    output->file = -1;
    free(output->queue.data);
    memset(&output->queue, 0, sizeof output->queue);
    return error;
}

int hr_output_finish(hr_output *output, int error) {
    if (!error) error = hr_output_drain(output);
    if (*output->earlier.text) {
        if (!error && fdatasync(output->file) != 0 && errno != EINVAL) error = errno;
        if (!error) unlink(output->earlier.text);
        if (error && move_aside(output, "partial", &output->partial) == 0) put_back_earlier(output);
    }
    int last_error = close_file(output);
    return error ? error : last_error;
}

void hr_output_cancel(hr_output *output) {
    put_back_earlier(output);
    (void)close_file(output);
}

hr_status hr_output_fail(const hr_output *output, int error, const char *before,
                         const char *after) {
    const char *path = output->path.text;
    if (error == STALLED) {
        return HR_ERROR(HR_ERROR_SYSTEM, "%s%s%s: nothing has read from it for %d seconds", before,
                        path, after, STALL_SECONDS);
    }
    if (error == EINTR)
        return HR_ERROR(HR_ERROR_INTERRUPTED, "%s%s%s: interrupted", before, path, after);
    hr_status status = hr_fail_errno(error, "%s%s%s", before, path, after);
    if (!*output->partial.text) return status;
    return hr_fail(status, "%s; the earlier file is unchanged, and what was written is in %s",
                   hr_error_message(), output->partial.text);
}

void hr_output_report_at_exit(void) {
    char line[3 * PATH_MAX] = "";
    hr_append(line, sizeof line, "headrace: %s\n", hr_error_message());
    (void)hr_write_quietly(STDERR_FILENO, line, strlen(line));
}

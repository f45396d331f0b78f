// Opening a trace file, and the chain of readers from its stored bytes to its content.
#include "trace/source.h"

#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#define PROGRESS_STEP (4 * HR_MIB)

hr_status hr_read_fully(hr_byte_source source, void *buffer, size_t size, size_t *out_count) {
    *out_count = 0;
    for (size_t count = 1; count && *out_count < size; *out_count += count) {
        HR_TRY(source.read(source.user, (char *)buffer + *out_count, size - *out_count, &count));
    }
    return HR_OK;
}

static hr_status peek(hr_peeked *self, hr_byte_source source) {
    *self = (hr_peeked){.rest = source};
    return hr_read_fully(source, self->head, sizeof self->head, &self->count);
}

static hr_status read_peeked(void *user, char *buffer, size_t capacity, size_t *out_count) {
    hr_peeked *self = user;
    if (self->taken == sizeof self->head)
        return self->rest.read(self->rest.user, buffer, capacity, out_count);
    *out_count = hr_min(capacity, self->count - self->taken);
    memcpy(buffer, self->head + self->taken, *out_count);
    self->taken += *out_count;
    return HR_OK;
}

static hr_status refuse_size(const hr_source *self) {
    return HR_ERROR(HR_ERROR_INVALID, "it holds more than %s, the limit for such a file",
                    HR_SIZE(self->limit));
}

static hr_status read_stored(void *user, char *buffer, size_t capacity, size_t *out_count) {
    hr_source *self = user;
    HR_TRY(hr_bytes_of_file(&self->file).read(&self->file, buffer, capacity, out_count));
    self->file_read += *out_count;
    return self->file_read > self->limit ? refuse_size(self) : HR_OK;
}

static hr_status read_content(void *user, char *buffer, size_t capacity, size_t *out_count) {
    hr_source *self = user;
    HR_TRY(read_peeked(&self->content, buffer, hr_min(capacity, PROGRESS_STEP), out_count));
    uint64_t before = self->given;
    self->given += *out_count;
    if (self->given > self->limit) return refuse_size(self);
    if (self->given > HR_GZIP_ALLOWANCE + HR_GZIP_MOST_RATIO * self->file_read) {
        return HR_ERROR(HR_ERROR_INVALID,
                        "it unpacks to more than %d times its size, the limit against gzip bombs; "
                        "if you trust it, unpack it first",
                        HR_GZIP_MOST_RATIO);
    }
    if (!self->options->progress || before / PROGRESS_STEP == self->given / PROGRESS_STEP)
        return HR_OK;
    uint64_t done = hr_min(self->file_read, self->file_size);
    if (self->options->progress(self->options->user,
                                (double)done / (double)hr_max(self->file_size, 1)))
        return HR_OK;
    return HR_ERROR(HR_ERROR_INTERRUPTED, "reading was interrupted");
}

hr_byte_source hr_source_bytes(hr_source *self) { return (hr_byte_source){read_content, self}; }

hr_status hr_source_limit(hr_source *self, uint64_t limit) {
    self->limit = limit;
    return self->file_size > limit ? refuse_size(self) : HR_OK;
}

hr_status hr_source_open(hr_source *self, const char *path, const hr_trace_options *options) {
    *self = (hr_source){.options = options, .file = open(path, O_RDONLY | O_CLOEXEC)};
    struct stat facts;
    if (self->file < 0 || fstat(self->file, &facts) != 0)
        return hr_fail_errno(errno, "cannot open it");
    if (S_ISREG(facts.st_mode)) self->file_size = (uint64_t)facts.st_size;
    HR_TRY(hr_source_limit(self, HR_LARGEST_TRACE_FILE));
    HR_TRY(peek(&self->stored, (hr_byte_source){read_stored, self}));
    hr_byte_source bytes = {read_peeked, &self->stored};
    if (memcmp(self->stored.head, "\x1f\x8b", 2) == 0) {
        HR_TRY(hr_gunzip_open(bytes, &self->gunzip));
        bytes = hr_gunzip_bytes(self->gunzip);
    }
    return peek(&self->content, bytes);
}

void hr_source_close(hr_source *self) {
    hr_gunzip_close(self->gunzip);
    if (self->file >= 0) close(self->file);
}

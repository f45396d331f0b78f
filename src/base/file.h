// Whole files and folders.
#ifndef HR_BASE_FILE_H
#define HR_BASE_FILE_H

#include "base/common.h"

#include <limits.h>
#include <stdio.h>

// The owner frees `data`. A NUL that `size` does not count follows it.
typedef struct hr_bytes {
    char *data;
    size_t size;
} hr_bytes;

typedef struct hr_path {
    char text[PATH_MAX];
} hr_path;

hr_status hr_path_format(hr_path *out_path, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

// Also reads files that report no size, as those of /proc do.
hr_status hr_file_read(const char *path, hr_bytes *out_bytes);

// Writes `data` and then `trailer`. Readers see the old file or the whole new one.
hr_status hr_file_write(const char *path, const void *data, size_t size, const void *trailer,
                        size_t trailer_size);

// Writes what `print` prints to a path of the user's, which may be a pipe or a link. A regular file
// that is there already is replaced only by a whole one, since it may be the command's own input.
hr_status hr_file_print(const char *path, void (*print)(void *user, FILE *out), void *user);

// Creates the folder and its missing parents, for this user alone.
hr_status hr_folder_create(const char *path);

// A new private folder under TMPDIR, and its removal with all that it holds.
hr_status hr_scratch_create(hr_path *out_folder);
void hr_scratch_remove(const hr_path *folder);

#endif

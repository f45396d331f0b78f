// Comparisons that fail the case, and capabilities that skip it.
#include "suite.h"

bool can(hr_capability capability) {
    return (hr_device_get_properties(device)->capabilities & capability) != 0;
}

void need(hr_capability capability) {
    if (!can(capability)) skip("%s is not claimed", hr_capability_name(capability));
}

void check_equal(uint64_t actual, uint64_t expected, const char *what, const char *file, int line) {
    if (actual == expected) return;
    fail_at(file, line, "%s is %" PRIu64 ", not %" PRIu64, what, actual, expected);
}

void check_bytes(const void *actual, const void *expected, size_t size, const char *file,
                 int line) {
    if (memcmp(actual, expected, size) == 0) return;
    const uint8_t *got = actual, *wanted = expected;
    size_t first = 0, wrong = 0;
    for (size_t i = size; i-- > 0;) {
        if (got[i] != wanted[i]) first = i, wrong++;
    }
    fail_at(file, line, "%zu of %zu bytes are wrong; the first, at %zu, is 0x%02x and not 0x%02x",
            wrong, size, first, got[first], wanted[first]);
}

void check_contents(hr_stream *stream, hr_buffer buffer, const void *expected, size_t size,
                    const char *file, int line) {
    void *actual = malloc(size);
    EXPECT(actual);
    hr_status status = hr_copy_to_host(stream, actual, hr_whole(buffer), size, HR_FOREVER);
    check_status(status, HR_OK, "", "hr_copy_to_host", file, line);
    check_bytes(actual, expected, size, file, line);
    free(actual);
}

void check_status(hr_status actual, hr_status expected, const char *text, const char *call,
                  const char *file, int line) {
    const char *message = actual == HR_OK ? "" : hr_error_message();
    if (actual != expected) {
        fail_at(file, line, "%s gave %s, not %s%s%s", call, hr_status_name(actual),
                hr_status_name(expected), *message ? ": " : "", message);
    }
    if (!strstr(message, text)) {
        fail_at(file, line, "the message of %s lacks '%s': %s", call, text, message);
    }
}

// Reading numbers and building messages.
#ifndef HR_BASE_TEXT_H
#define HR_BASE_TEXT_H

#include "base/common.h"

// Reads `length` decimal digits and nothing else. False if they are not that, or exceed `most`.
bool hr_parse_natural(const char *text, size_t length, uint64_t most, uint64_t *out_value);

#define HR_BLANKS " \t\r\n"
#define HR_DIGITS "0123456789"

// Moves `*text` past `prefix`, if it starts with that.
static inline bool hr_skip_prefix(const char **text, const char *prefix) {
    bool matches = strncmp(*text, prefix, strlen(prefix)) == 0;
    if (matches) *text += strlen(prefix);
    return matches;
}

static inline bool hr_starts_with(const void *data, size_t size, const char *magic) {
    return size >= strlen(magic) && memcmp(data, magic, strlen(magic)) == 0;
}

// Lower-cases ASCII alone, whatever the locale.
static inline char hr_lower(char c) { return (char)(c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c); }

// Whether the `length` characters of `text` are `lower_case_word`, in any letter case.
bool hr_is_word(const char *text, size_t length, const char *lower_case_word);

typedef struct hr_size_text {
    char text[24];
} hr_size_text;

// "512 B", "1.50 GiB". HR_SIZE(bytes) lasts to the end of the expression that it is in.
hr_size_text hr_format_size(uint64_t bytes);
#define HR_SIZE(bytes) (hr_format_size(bytes).text)

// Appends to the string in a fixed buffer, cutting off what does not fit.
void hr_append(char *buffer, size_t capacity, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

#endif

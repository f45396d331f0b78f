// The extent of cubins and fatbins.
#include "image.h"

#include "base/text.h"

#include <elf.h>

#define FATBIN_MAGIC "\x50\xed\x55\xba"

typedef struct fatbin_header {
    char magic[4];
    uint16_t version, header_size;
    uint64_t body_size;
} fatbin_header;

static bool fits(uint64_t offset, uint64_t length, size_t size) {
    return offset <= size && length <= size - offset;
}

// Sections are not measured one by one, since those of shared memory have a size but no bytes. In
// a cubin the two tables come after them all.
static bool is_whole_cubin(const char *image, size_t size) {
    Elf64_Ehdr header;
    if (size < sizeof header) return false;
    memcpy(&header, image, sizeof header);
    return fits(header.e_shoff, (uint64_t)header.e_shnum * header.e_shentsize, size) &&
           fits(header.e_phoff, (uint64_t)header.e_phnum * header.e_phentsize, size);
}

static bool is_whole_fatbin(const char *image, size_t size) {
    fatbin_header header;
    if (size < sizeof header) return false;
    memcpy(&header, image, sizeof header);
    return fits(header.header_size, header.body_size, size);
}

hr_status hr_gpu_image_check(const void *image, size_t size) {
    if ((hr_starts_with(image, size, ELFMAG) && !is_whole_cubin(image, size)) ||
        (hr_starts_with(image, size, FATBIN_MAGIC) && !is_whole_fatbin(image, size))) {
        return HR_ERROR(HR_ERROR_INVALID,
                        "it is cut short: its header describes more than its %zu bytes", size);
    }
    return HR_OK;
}

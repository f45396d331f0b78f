// The extent of ELF files, NVIDIA's fatbins and Clang's offload bundles.
#include "image.h"

#include "base/text.h"

#include <elf.h>

#define FATBIN_MAGIC "\x50\xed\x55\xba"
#define BUNDLE_MAGIC "__CLANG_OFFLOAD_BUNDLE__"
#define COMPRESSED_BUNDLE_MAGIC "CCOB"

typedef struct fatbin_header {
    char magic[4];
    uint16_t version, header_size;
    uint64_t body_size;
} fatbin_header;

static bool fits(uint64_t offset, uint64_t length, size_t size) {
    return offset <= size && length <= size - offset;
}

// Sections are not measured one by one, since those of shared memory have a size but no bytes. In
// a GPU's the two tables come after them all.
static bool is_whole_elf(const char *image, size_t size) {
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

// A count follows the magic. Each entry is an offset, a size, and the length of the name after it.
static bool is_whole_bundle(const char *image, size_t size) {
    uint64_t at = strlen(BUNDLE_MAGIC), count, entry[3];
    if (!fits(at, sizeof count, size)) return false;
    memcpy(&count, image + at, sizeof count);
    for (at += sizeof count; count > 0; count--, at += entry[2]) {
        if (!fits(at, sizeof entry, size)) return false;
        memcpy(entry, image + at, sizeof entry);
        at += sizeof entry;
        if (!fits(entry[0], entry[1], size) || !fits(at, entry[2], size)) return false;
    }
    return true;
}

// Its size has 32 bits in version 2, and then 64. Version 1 does not give it.
static bool is_whole_compressed_bundle(const char *image, size_t size) {
    struct {
        char magic[4];
        uint16_t version, method;
        uint64_t size;
    } header;
    if (size < sizeof header) return false;
    memcpy(&header, image, sizeof header);
    return header.version < 2 ||
           (header.version == 2 ? (uint32_t)header.size : header.size) <= size;
}

bool hr_gpu_image_suits_hip(const char *image) {
    return hr_skip_prefix(&image, ELFMAG) || hr_skip_prefix(&image, BUNDLE_MAGIC) ||
           hr_skip_prefix(&image, COMPRESSED_BUNDLE_MAGIC);
}

hr_status hr_gpu_image_check(const void *image, size_t size) {
    if ((hr_starts_with(image, size, ELFMAG) && !is_whole_elf(image, size)) ||
        (hr_starts_with(image, size, FATBIN_MAGIC) && !is_whole_fatbin(image, size)) ||
        (hr_starts_with(image, size, BUNDLE_MAGIC) && !is_whole_bundle(image, size)) ||
        (hr_starts_with(image, size, COMPRESSED_BUNDLE_MAGIC) &&
         !is_whole_compressed_bundle(image, size))) {
        return HR_ERROR(HR_ERROR_INVALID,
                        "it is cut short: its header describes more than its %zu bytes", size);
    }
    return HR_OK;
}

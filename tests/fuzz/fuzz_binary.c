// Bytes that other programs hand us: event handles, cached and GPU code, and pickles.
#include "fuzz.h"

#include "gpu/image.h"
#include "host/module_cache.h"
#include "pickle_screen.h"

#include <elf.h>

// The input is the damage done to a real handle. Its segment's id either stays or becomes negative,
// so that no other program's segment is ever named.
FUZZ_TARGET(event_handle, SEED(""), SEED("\1"), SEED("\0\0\0\0\0\0\0\0\1"),
            SEED("\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\1\0\0\0\1\0\0\0\1")) {
    enum { ID = 16 }; // where it is, after the magic number and the key
    hr_event *event, *opened = NULL;
    hr_event_handle handle, damaged, again;
    assert_ok(hr_event_create(HR_EVENT_INTERPROCESS, &event));
    assert_ok(hr_event_export(event, &handle));
    for (size_t i = 0; i < sizeof handle; i++) damaged.bytes[i] = handle.bytes[i] ^ take_byte(in);
    int64_t id, own_id;
    memcpy(&id, damaged.bytes + ID, sizeof id);
    memcpy(&own_id, handle.bytes + ID, sizeof id);
    if ((uint32_t)id != (uint32_t)own_id) id |= INT64_C(1) << 31;
    memcpy(damaged.bytes + ID, &id, sizeof id);

    if (accepts(hr_event_open(&damaged, 0, &opened))) {
        require(memcmp(&damaged, &handle, ID) == 0);
        assert_ok(hr_event_export(opened, &again));
        require(memcmp(&again, &handle, sizeof handle) == 0);
    } else {
        require(!opened && memcmp(&damaged, &handle, sizeof handle) != 0);
    }
    hr_event_release(opened);
    hr_event_release(event);
}

// A stored module has a byte damaged, or is cut short. Only an untouched one is a hit.
FUZZ_TARGET(cached_module, SEED("\0\0\0code"), SEED("\2\1\0code"), SEED("\0\0\1code")) {
    size_t place = take_byte(in), damage = take_byte(in), loss = take_byte(in);
    hr_path path;
    hr_bytes file, loaded = {0};
    assert_ok(hr_setting_set("cache_dir", path_of("")));
    require(hr_module_cache_store(0, NULL, (hr_bytes){(char *)in->bytes, in->size}, &path));
    assert_ok(hr_file_read(path.text, &file));
    ((uint8_t *)temporary(file.data))[place % file.size] ^= damage;
    write_file(strrchr(path.text, '/') + 1, file.data, hr_subtract_or_zero(file.size, loss));
    require_equal(hr_module_cache_load(0, &loaded, NULL), in->size && !damage && !loss);
    if (loaded.data)
        require(loaded.size == in->size && memcmp(loaded.data, in->bytes, in->size) == 0);
    free(loaded.data);
}

#define ZEROS "\0\0\0\0\0\0\0\0"

// Whatever a driver would read by the headers' word must be there.
FUZZ_TARGET(gpu_image, SEED(".version 8.0"), SEED("\x50\xed\x55\xba\1\0\x10\0\4\0\0\0\0\0\0\0body"),
            SEED("\177ELF\2\1\1\0" ZEROS ZEROS ZEROS ZEROS "\x40\0\0\0\0\0\0\0" ZEROS
                 "\0\0\x08\0\1\0\0\0" ZEROS)) {
    if (!accepts(hr_gpu_image_check(in->bytes, in->size)) || in->size < 4) return;
    long double size = (long double)in->size;
    if (memcmp(in->bytes, ELFMAG, 4) == 0) {
        Elf64_Ehdr header;
        require(in->size >= sizeof header);
        memcpy(&header, in->bytes, sizeof header);
        require(header.e_shoff + (long double)header.e_shnum * header.e_shentsize <= size);
        require(header.e_phoff + (long double)header.e_phnum * header.e_phentsize <= size);
    } else if (memcmp(in->bytes, "\x50\xed\x55\xba", 4) == 0) {
        uint16_t header_size;
        uint64_t body_size;
        require(in->size >= 16);
        memcpy(&header_size, in->bytes + 6, sizeof header_size);
        memcpy(&body_size, in->bytes + 8, sizeof body_size);
        require((long double)header_size + body_size <= size);
    }
}

// The length of an instruction of plain data, by the protocol's own table. No other may pass.
static size_t instruction_length(const uint8_t *at) {
    static const struct {
        const char *opcodes;
        size_t width;
        bool is_count; // of the bytes that follow
    } kinds[] = {
        {"(N\x88\x89]})\x85\x86\x87tldaesu\x94", 0, false},
        {"\x80Kqh", 1, false},
        {"M", 2, false},
        {"Jrj", 4, false},
        {"G\x95", 8, false},
        {"UC\x8a\x8c", 1, true},
        {"XBT", 4, true},
    };
    for (size_t i = 0; *at && i < COUNT(kinds); i++) {
        if (!strchr(kinds[i].opcodes, *at)) continue;
        size_t count = 0;
        for (size_t byte = kinds[i].width; kinds[i].is_count && byte; byte--)
            count = count << 8 | at[byte];
        return 1 + kinds[i].width + count;
    }
    fail_because("the instruction %#x has passed", *at);
}

FUZZ_TARGET(pickle, SEED("\x80\2}q\0(X\1\0\0\0aq\1]q\2(K\1M\1\1J\1\0\0\0Nh\1eu."),
            SEED("\x80\4\x95\x12\0\0\0\0\0\0\0}\x94\x8c\1k\x94\x8a\2\1\1\x88\x86\x94sj\0\0"),
            SEED("\x80\4\x95\x09\0\0\0\0\0\0\0]\x94(C\1x)ta."), SEED("\x80\2(G12345678U\1xl."),
            SEED("\x80\2cos\nsep\n.")) {
    const uint8_t *bytes = (const uint8_t *)in->bytes;
    size_t end, at = 0;
    if (pickle_problem(bytes, in->size, NEW(uint8_t, pickle_room(in->size) - 1), &end)) {
        require(end <= in->size);
        return;
    }
    while (bytes[at] != '.') at += instruction_length(bytes + at);
    require_equal(at + 1, end);
}

// What a device says of itself, and its life.
#include "suite.h"

CASE(properties_are_plausible) {
    const hr_device_properties *properties = hr_device_get_properties(device);
    EXPECT(properties->name[0] != '\0');
    EXPECT(properties->total_memory > 0);
    EXPECT(properties->compute_units > 0);
    EXPECT_EQUAL(properties->page_size != 0, can(HR_CAN_MAP_PAGES));
    EXPECT_EQUAL(properties->highest_priority < properties->lowest_priority,
                 can(HR_CAN_PRIORITIZE));
    for (uint64_t bit = 1; bit != 0; bit <<= 1) {
        note("the capability %#" PRIx64, bit);
        EXPECT(!(properties->capabilities & bit) || hr_capability_name(bit));
    }
}

CASE(free_memory_leaves_out_what_is_held) {
    mirror held = new_mirror(MIB, 1);
    uint64_t free_bytes, total;
    OK(hr_device_get_memory_info(device, &free_bytes, &total));
    EXPECT(free_bytes <= total && total - free_bytes >= info_of(held.buffer).size);
}

CASE(an_unknown_option_is_refused) {
    EXPECT_ERROR(hr_device_configure(device, "no_such_option", "1"), HR_ERROR_NOT_FOUND,
                 "no_such_option");
}

CASE(synchronize_covers_every_stream) {
    mirror y = new_mirror(1000, 1);
    hr_stream *busy = new_stream();
    hold(busy);
    iota(busy, y, 2);
    EXPECT_ERROR(hr_device_synchronize(device, MOMENT), HR_ERROR_TIMEOUT, "");
    let_go();
    OK(hr_device_synchronize(device, HR_FOREVER));
    EXPECT_MIRRORED(new_stream(), y);
}

CASE(it_starts_again_after_release) {
    hr_stream *stream = new_stream();
    hr_event *timed = new_event(HR_EVENT_TIMING);
    for (uint32_t round = 0; round < 2; round++) {
        mirror y = allocate_mirror(NULL, stream, 1000);
        iota(stream, y, round);
        OK(hr_event_record(timed, stream));
        EXPECT_MIRRORED(stream, y);
        OK(hr_buffer_release(y.buffer));
        if (round > 0) break;
        OK(hr_device_release(device));
        EXPECT(!hr_device_is_started(device));
    }
}

CASE(host_access) {
    mirror y = new_mirror(1000, 1);
    uint32_t *words = info_of(y.buffer).host_pointer;
    EXPECT(!words || can(HR_CAN_HOST_ACCESS));
    need(HR_CAN_HOST_ACCESS);
    EXPECT(words);
    hr_stream *stream = new_stream();
    words[7] = y.host[7] = 12345;
    mix(stream, y, new_mirror(1000, 2), 3);
    finish(stream);
    EXPECT_BYTES(words, y.host, y.words * sizeof *words);
}

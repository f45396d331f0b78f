// Building, reading and writing traces from C. tests/python has the formats' many spellings.
#include "support.h"

static hr_trace_builder *new_builder(unsigned features) {
    hr_trace_builder *builder;
    assert_ok(hr_trace_builder_create(&(hr_trace_desc){sizeof(hr_trace_desc), "test", features},
                                      &builder));
    return builder;
}

#define ADD(builder, which, ...) \
    hr_trace_add(builder, \
                 &(hr_trace_entry){sizeof(hr_trace_entry), .kind = HR_TRACE_##which, __VA_ARGS__})

static const hr_trace *finished(hr_trace_builder *builder) {
    const hr_trace *trace;
    assert_ok(hr_trace_create(builder, &trace));
    return trace;
}

static uint32_t text_of(hr_trace_builder *builder, const char *text) {
    uint32_t index;
    assert_ok(hr_trace_add_text(builder, text, strlen(text), &index));
    return index;
}

static const char *scratch_bytes(const char *bytes, size_t count) {
    const char *path = scratch_path("bytes");
    FILE *file = fopen(path, "we");
    assert_non_null(file);
    assert_int_equal(fwrite(bytes, 1, count, file), count);
    assert_int_equal(fclose(file), 0);
    return path;
}

TEST(the_source_s_numbers_become_dense_indexes) {
    hr_trace_builder *builder = new_builder(HR_TRACE_HAS_TIMES);
    assert_ok(ADD(builder, SEGMENT_ALLOCATE, .size = 4096, .stream = 70, .initial = true));
    assert_ok(ADD(builder, ALLOCATE, .block = 900, .size = 10, .stream = 70, .alignment = 4096));
    assert_ok(ADD(builder, ALLOCATE, .block = 5, .size = 20, .stream = 0, .pool = 8, .time = 33));
    assert_ok(ADD(builder, WAIT, .stream = 70, .awaited_stream = 0, .value = 4));
    assert_ok(ADD(builder, FREE_REQUESTED, .block = 5));
    assert_ok(ADD(builder, FREE, .block = 900));
    assert_ok(ADD(builder, ALLOCATE, .block = 900, .size = 10));
    const hr_trace *trace = finished(builder);
    assert_int_equal(trace->event_count, 7);
    assert_int_equal(trace->initial_event_count, 1);
    assert_int_equal(trace->peak_live_bytes, 30);
    assert_int_equal(trace->peak_event, 2);
    assert_int_equal(trace->recorded_peak_reserved_bytes, 4096);
    assert_int_equal(trace->times[2], 33);
    assert_int_equal(trace->stream_count, 2);
    assert_int_equal(trace->streams[trace->events[3].subject], 0);
    assert_int_equal(trace->pools[trace->blocks[1].pool], 8);
    assert_int_equal(trace->blocks[0].alignment_log2, 12);
    assert_int_equal(trace->blocks[0].freed, 5);
    assert_int_equal(trace->blocks[1].requested, 4);
    assert_int_equal(trace->blocks[1].freed, HR_TRACE_NONE);
    assert_int_equal(trace->events[6].subject, 2);
    hr_trace_release(trace);
}

TEST(a_refused_event_leaves_the_events_as_they_were) {
    hr_trace_builder *builder = new_builder(0);
    assert_ok(ADD(builder, ALLOCATE, .block = 1, .size = 10));
    assert_fails(ADD(builder, ALLOCATE, .block = 1), HR_ERROR_STATE, "still live");
    assert_fails(ADD(builder, FREE, .block = 2), HR_ERROR_NOT_FOUND, "not live");
    assert_fails(ADD(builder, USE, .block = 2), HR_ERROR_NOT_FOUND, "not live");
    assert_fails(ADD(builder, ALLOCATE, .size = UINT64_MAX), HR_ERROR_INVALID, "64 PiB");
    assert_fails(ADD(builder, ALLOCATE, .alignment = 3), HR_ERROR_INVALID, "power of two");
    assert_fails(ADD(builder, ALLOCATE, .stack = 1), HR_ERROR_INVALID, "never added");
    assert_fails(ADD(builder, STEP, .initial = true), HR_ERROR_INVALID, "initial");
    assert_fails(hr_trace_add(builder, &(hr_trace_entry){sizeof(hr_trace_entry), .kind = 99}),
                 HR_ERROR_INVALID, "99");
    const hr_trace *trace = finished(builder);
    assert_int_equal(trace->event_count, 1);
    assert_int_equal(trace->block_count, 1);
    assert_null(trace->times);
    hr_trace_release(trace);
}

TEST(streams_are_limited_to_what_an_index_holds) {
    hr_trace_builder *builder = new_builder(0);
    for (uint64_t i = 0; i < UINT16_MAX; i++) assert_ok(ADD(builder, COMPLETED, .stream = i));
    assert_fails(ADD(builder, COMPLETED, .stream = UINT16_MAX), HR_ERROR_INVALID, "65535 streams");
    assert_ok(ADD(builder, COMPLETED, .stream = 9));
    hr_trace_builder_release(builder);
}

TEST(the_recorded_peak_is_the_most_that_was_said_or_seen_to_be_reserved) {
    for (uint64_t said = KIB; said <= MIB; said *= KIB) {
        hr_trace_builder *builder = new_builder(0);
        hr_trace_add_reserved(builder, said);
        assert_ok(ADD(builder, SEGMENT_ALLOCATE, .size = 4 * KIB));
        hr_trace_add_reserved(builder, 1);
        const hr_trace *trace = finished(builder);
        assert_int_equal(trace->recorded_peak_reserved_bytes, said == KIB ? 4 * KIB : said);
        hr_trace_release(trace);
    }
}

TEST(blocks_are_found_however_they_come_and_go) {
    enum { NAMES = 3000 };
    static bool is_live[NAMES];
    hr_trace_builder *builder = new_builder(0);
    for (uint64_t i = 0, state = 1; i < 100000; i++) {
        uint64_t name = random_below(&state, NAMES);
        assert_ok(is_live[name]
                      ? ADD(builder, FREE, .block = name, .value = name)
                      : ADD(builder, ALLOCATE, .block = name, .value = name, .size = name));
        is_live[name] = !is_live[name];
    }
    const hr_trace *trace = finished(builder);
    for (size_t i = 0; i < trace->event_count; i++)
        assert_int_equal(trace->blocks[trace->events[i].subject].size, trace->events[i].value);
    hr_trace_release(trace);
}

TEST(equal_texts_and_stacks_are_held_once) {
    hr_trace_builder *builder = new_builder(0);
    uint32_t prefix, outer, again, inner;
    assert_ok(hr_trace_add_text(builder, "main.c", 4, &prefix));
    assert_int_equal(text_of(builder, "main"), prefix);
    assert_int_equal(text_of(builder, ""), 0);
    hr_trace_frame frame = {text_of(builder, "main.c"), prefix, 12, 0};
    assert_ok(hr_trace_add_frame(builder, &frame, &outer));
    assert_ok(hr_trace_add_frame(builder, &frame, &again));
    frame.caller = outer;
    assert_ok(hr_trace_add_frame(builder, &frame, &inner));
    assert_true(outer == again && inner > outer);
    frame.caller = inner + 1;
    assert_fails(hr_trace_add_frame(builder, &frame, &inner), HR_ERROR_INVALID, "never added");
    assert_ok(hr_trace_add_property(builder, "colour", "blue"));
    const hr_trace *trace = finished(builder);
    assert_string_equal(hr_trace_find_property(trace, "colour"), "blue");
    assert_null(hr_trace_find_property(trace, "blue"));
    hr_trace_release(trace);
}

// "action,id,size\nalloc,1,512\n"
static const char gzipped[] = "\x1f\x8b\x08\x00\x00\x00\x00\x00\x02\x03\x4b\x4c\x2e\xc9\xcc\xcf"
                              "\xd3\xc9\x4c\xd1\x29\xce\xac\x4a\xe5\x4a\xcc\xc9\xc9\x4f\xd6\x31"
                              "\xd4\x31\x35\x34\xe2\x02\x00\xfe\x6b\xca\xef\x1b\x00\x00\x00";

TEST(gzip_is_read_whole_or_not_at_all) {
    const hr_trace *trace;
    for (size_t count = 2; count < sizeof gzipped - 1; count++) {
        assert_fails(hr_trace_create_from_file(scratch_bytes(gzipped, count), NULL, &trace),
                     HR_ERROR_INVALID, "bytes: its gzip data is cut short");
    }
    assert_ok(hr_trace_create_from_file(scratch_bytes(gzipped, sizeof gzipped - 1), NULL, &trace));
    assert_int_equal(trace->peak_live_bytes, 512);
    hr_trace_release(trace);
}

static hr_status count_bytes(void *user, const char *bytes, size_t size,
                             const hr_trace **out_trace) {
    assert_memory_equal(bytes, "{}", 2);
    *(size_t *)user = size;
    return hr_trace_create(new_builder(0), out_trace);
}

TEST(a_snapshot_goes_to_the_caller_s_parser) {
    const char *path = scratch_file("snapshot", "{}\n");
    const hr_trace *trace;
    assert_fails(hr_trace_create_from_file(path, NULL, &trace), HR_ERROR_UNSUPPORTED,
                 "headrace convert");
    size_t size = 0;
    hr_trace_options options = {sizeof options, .read_snapshot = count_bytes, .user = &size};
    assert_ok(hr_trace_create_from_file(path, &options, &trace));
    assert_int_equal(size, 3);
    hr_trace_release(trace);
}

// Under the sanitizers, this is a search for stray reads and leaks too.
TEST(a_table_with_any_one_byte_changed_is_read_or_refused) {
    static const char *const tables[] = {
        "action,id,size,stream\nalloc,a,5,1\nfree,a,5,1\nstep,,,\n",
        "start_time_stamp,end_time_stamp,size,python_stack\n3,9.3E18,5,File:a;Line:1;Function:f|\n",
        "Size(KB),Allocation Time(us),Release Time(us),Device\n.5,1,2,N:1\n-1,,3,N:1\n",
    };
    for (size_t i = 0; i < COUNT(tables); i++) {
        size_t read = 0, length = strlen(tables[i]);
        for (size_t at = strcspn(tables[i], "\n"); at < length; at++) {
            for (const char *byte = "9,\"\n-"; *byte; byte++) {
                char text[128];
                memcpy(text, tables[i], length);
                text[at] = *byte;
                const hr_trace *trace = NULL;
                hr_status status =
                    hr_trace_create_from_file(scratch_bytes(text, length), NULL, &trace);
                if (status != HR_OK) assert_fails(status, HR_ERROR_INVALID, "bytes, line ");
                read += status == HR_OK;
                hr_trace_release(trace);
            }
        }
        assert_true(read > 0);
    }
}

TEST(a_written_table_reads_back) {
    hr_trace_builder *builder = new_builder(0);
    assert_ok(ADD(builder, ALLOCATE, .block = 1, .size = 10, .text = text_of(builder, "=a,\"b"),
                  .flags = HR_BUFFER_PERSISTENT));
    assert_ok(ADD(builder, FREE, .block = 1));
    const hr_trace *trace = finished(builder), *again;
    const char *path = scratch_file("out.csv", "what was there");
    assert_fails(hr_trace_write_memory_block(trace, 16, path), HR_ERROR_INVALID, "17 or 20");
    assert_ok(hr_trace_write_memory_block(trace, 20, path));
    hr_trace_options options = {sizeof options, .has_device_index = true, .device_index = -1};
    assert_fails(hr_trace_create_from_file(path, &options, &again), HR_ERROR_INVALID, "-1 is not");
    assert_ok(hr_trace_create_from_file(path, NULL, &again));
    assert_int_equal(again->event_count, 2);
    assert_int_equal(again->blocks[0].flags, HR_BUFFER_PERSISTENT);
    assert_string_equal(again->texts[again->blocks[0].tag], "=a,\"b");
    hr_trace_release(again);
    hr_trace_release(trace);
}

// Copies and fills. Each is compared over its whole buffer, so one that strays is caught too.
#include "suite.h"

enum { WORDS = 20000 };

static const struct piece {
    size_t target, source, size;
} pieces[] = {{0, 0, 1},       {1, 2, 3},        {7, 16, 64},   {512, 1024, 4096},
              {4099, 5, 1001}, {13, 511, 65537}, {79999, 0, 1}, {0, 0, WORDS * 4}};

static uint8_t *bytes_of(mirror pair, size_t offset) { return (uint8_t *)pair.host + offset; }

static void note_piece(const struct piece *piece) {
    note("%zu bytes from offset %zu to offset %zu", piece->size, piece->source, piece->target);
}

static void copy_pieces(hr_stream *stream, mirror target, mirror source) {
    hr_stream *reader = new_stream_on(info_of(target.buffer).device, 0);
    for (const struct piece *piece = pieces; piece < pieces + COUNT_OF(pieces); piece++) {
        note_piece(piece);
        OK(hr_copy(stream, hr_slice(target.buffer, piece->target, HR_TO_END),
                   hr_slice(source.buffer, piece->source, piece->size)));
        memcpy(bytes_of(target, piece->target), bytes_of(source, piece->source), piece->size);
        finish(stream);
        EXPECT_MIRRORED(reader, target);
    }
}

// Both ways, and on the streams of both devices.
static void copy_with(hr_device *other) {
    hr_stream *const streams[2] = {new_stream(), new_stream_on(other, 0)};
    for (size_t i = 0; i < 2; i++) {
        copy_pieces(streams[i], new_mirror(WORDS, 1), new_mirror_in(pool_of(other), WORDS, 2));
        copy_pieces(streams[i], new_mirror_in(pool_of(other), WORDS, 3), new_mirror(WORDS, 4));
    }
}

CASE(from_and_to_the_host) {
    hr_stream *stream = new_stream();
    mirror y = new_mirror(WORDS, 1), other = new_mirror(WORDS, 2);
    uint8_t *fetched = new_bytes(WORDS * 4 + 1);
    for (const struct piece *piece = pieces; piece < pieces + COUNT_OF(pieces); piece++) {
        note_piece(piece);
        hr_span span = hr_slice(y.buffer, piece->target, HR_TO_END);
        OK(hr_copy_from_host(stream, span, bytes_of(other, piece->source), piece->size));
        memcpy(bytes_of(y, piece->target), bytes_of(other, piece->source), piece->size);
        EXPECT_MIRRORED(stream, y);

        fetched[piece->size] = 0xa5;
        OK(hr_copy_to_host(stream, fetched, span, piece->size, HR_FOREVER));
        EXPECT_BYTES(fetched, bytes_of(y, piece->target), piece->size);
        EXPECT_EQUAL(fetched[piece->size], 0xa5);
    }
}

CASE(within_the_device) { copy_pieces(new_stream(), new_mirror(WORDS, 1), new_mirror(WORDS, 2)); }

CASE(within_one_buffer) {
    hr_stream *stream = new_stream();
    mirror y = new_mirror(WORDS, 1);
    OK(hr_copy(stream, hr_slice(y.buffer, 1003, 1000), hr_slice(y.buffer, 3, 1000)));
    memcpy(bytes_of(y, 1003), bytes_of(y, 3), 1000);
    EXPECT_MIRRORED(stream, y);
}

CASE(across_several_pages) {
    hr_stream *stream = new_stream();
    size_t words = 5 * MIB / 4 + 3;
    mirror y = new_mirror(words, 1);
    copy(stream, y, new_mirror(words, 2));
    EXPECT_MIRRORED(stream, y);
}

CASE(from_and_to_pinned_memory) {
    copy_pieces(new_stream(), new_mirror(WORDS, 1), new_mirror_in(pinned_pool(), WORDS, 2));
    copy_pieces(new_stream(), new_mirror_in(pinned_pool(), WORDS, 3), new_mirror(WORDS, 4));
}

CASE(pinned_memory_is_touched_in_stream_order) {
    hr_stream *stream = new_stream();
    mirror y = new_mirror(WORDS, 1);
    mirror in = new_mirror_in(pinned_pool(), WORDS, 2),
           out = new_mirror_in(pinned_pool(), WORDS, 3);
    uint32_t *in_words = info_of(in.buffer).host_pointer;
    uint32_t *out_words = info_of(out.buffer).host_pointer;
    hold(stream);
    OK(hr_copy(stream, hr_whole(y.buffer), hr_whole(in.buffer)));
    OK(hr_copy(stream, hr_whole(out.buffer), hr_whole(y.buffer)));
    EXPECT_BLOCKED(stream);
    EXPECT_BYTES(out_words, out.host, WORDS * 4);
    in_words[5] = in.host[5] = 12345;
    let_go();
    finish(stream);
    EXPECT_BYTES(out_words, in.host, WORDS * 4);
}

CASE(a_source_on_the_host_may_change_at_once) {
    hr_stream *stream = new_stream();
    mirror y = new_mirror(WORDS, 1); // which also leaves room for staging
    uint32_t *source = memset(new_bytes(WORDS * 4), 0x11, WORDS * 4);
    hold(stream);
    OK(hr_copy_from_host(stream, hr_whole(y.buffer), source, WORDS * 4));
    memcpy(y.host, source, WORDS * 4);
    memset(source, 0x22, WORDS * 4);
    let_go();
    EXPECT_MIRRORED(stream, y);
}

CASE(with_the_cpu) { copy_with(cpu()); }

// Direct with copy_peer, and otherwise through the host.
CASE(with_a_peer) { copy_with(peer()); }

CASE(fills_across_several_pages) {
    hr_stream *stream = new_stream();
    size_t size = 5 * MIB + 3;
    mirror y = new_mirror(size / 4 + 2, 1);
    OK(hr_fill(stream, hr_slice(y.buffer, 1, size), 0x5a));
    memset(bytes_of(y, 1), 0x5a, size);
    EXPECT_MIRRORED(stream, y);
}

CASE(fills_at_any_alignment) {
    hr_stream *stream = new_stream();
    mirror y = new_mirror(WORDS, 1);
    for (size_t i = 0; i < COUNT_OF(pieces); i++) {
        note_piece(&pieces[i]);
        uint8_t byte = (uint8_t)(0xf0 + i);
        OK(hr_fill(stream, hr_slice(y.buffer, pieces[i].target, pieces[i].size), byte));
        memset(bytes_of(y, pieces[i].target), byte, pieces[i].size);
        EXPECT_MIRRORED(stream, y);
    }
}

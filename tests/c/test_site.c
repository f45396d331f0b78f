// Call sites: native callers, a binding's frames, and how they are kept.
#include "support.h"

static const hr_site *seen;

static void note_site(void *depth, const hr_observation *observation) {
    if (observation->kind == HR_OBSERVED_ALLOCATE) seen = hr_site_here(*(hr_site_depth *)depth);
}

// Returns the line that allocates.
static __attribute__((noinline)) uint32_t allocate_watched(hr_site_depth depth) {
    hr_buffer buffer;
    assert_ok(hr_observer_add(note_site, &depth));
    uint32_t line = __LINE__ + 1;
    hr_status status = hr_buffer_allocate(NULL, 1, &buffer);
    assert_ok(status);
    hr_observer_remove(note_site, &depth);
    assert_ok(hr_buffer_release(buffer));
    return line;
}

TEST(a_native_caller_is_found_past_the_observer_and_the_library) {
    uint32_t line = allocate_watched(HR_SITE_INNERMOST);
    hr_source_line source = hr_site_source(seen);
    assert_contains(source.file, "test_site.c");
    assert_string_equal(source.function, "allocate_watched");
    assert_int_equal(source.line, line);
    assert_null(hr_site_caller(seen));

    const hr_site *first = seen;
    allocate_watched(HR_SITE_INNERMOST);
    assert_ptr_equal(seen, first);
}

TEST(a_native_stack_goes_on_to_the_callers) {
    uint32_t line = allocate_watched(HR_SITE_STACK), own_line = __LINE__;
    assert_int_equal(hr_site_source(seen).line, line);
    assert_int_equal(hr_site_source(hr_site_caller(seen)).line, own_line);
}

static size_t provide_two(const hr_site **frames, size_t most) {
    frames[0] = hr_site_of_source((hr_source_line){"model.py", "forward", 7});
    if (most > 1) frames[1] = hr_site_of_source((hr_source_line){"train.py", "main", 40});
    return most > 1 ? 2 : 1;
}

TEST(a_binding_is_asked_for_no_more_than_is_wanted) {
    hr_site_set_provider(provide_two);
    assert_null(hr_site_ask());
    hr_site_want(HR_SITE_INNERMOST);
    const hr_site *frame = hr_site_ask();
    assert_null(hr_site_caller(frame));

    hr_site_want(HR_SITE_STACK);
    assert_null(hr_site_set(hr_site_ask()));
    allocate_watched(HR_SITE_INNERMOST);
    assert_ptr_equal(seen, frame);
    allocate_watched(HR_SITE_STACK);
    assert_string_equal(hr_site_source(seen).function, "forward");
    assert_string_equal(hr_site_source(hr_site_caller(seen)).file, "train.py");

    assert_ptr_equal(hr_site_ask_innermost(), frame);
    hr_site_unwant(HR_SITE_INNERMOST);
    assert_null(hr_site_ask_innermost());
    hr_site_unwant(HR_SITE_STACK);
    assert_null(hr_site_ask());
}

TEST(the_table_is_bounded_and_keeps_what_it_has) {
    const hr_site *first = hr_site_of_source((hr_source_line){"a", "f", 0});
    for (uint32_t line = 1; line < HR_MAX_SITES; line++) {
        assert_non_null(hr_site_of_source((hr_source_line){"a", "f", line}));
    }
    assert_null(hr_site_of_source((hr_source_line){"b", "f", 0}));
    assert_ptr_equal(hr_site_of_source((hr_source_line){"a", "f", 0}), first);
    assert_string_equal(hr_site_source(NULL).file, "");
}

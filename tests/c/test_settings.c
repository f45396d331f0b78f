// Settings, the variables that they start from, and sizes written as text.
#include "support.h"

#include <ctype.h>

typedef struct setting {
    const char *name, *value;
} setting;

static const setting samples[] = {
    {"device", "cpu:0"},          {"launch_blocking", "1"},   {"spin_microseconds", "17"},
    {"cpu_threads", "3"},         {"cache_dir", "/a/folder"}, {"cc", "/a/compiler"},
    {"plugin_path", "/a/b:/a/c"},
};

static const setting malformed[] = {
    {"launch_blocking", "perhaps"}, {"launch_blocking", "2"},
    {"spin_microseconds", "-1"},    {"spin_microseconds", "5us"},
    {"spin_microseconds", "1.5"},   {"spin_microseconds", "99999999999999999999999"},
    {"cpu_threads", "many"},        {"cpu_threads", "-2"},
    {"cpu_threads", "4,"},          {"cpu_threads", "4000000000"},
    {"graph_memory", "O1"},
};

static const char *value_of(const char *name) {
    const char *value;
    assert_ok(hr_setting_get(name, &value));
    return value;
}

// Returns the variable's name.
static const char *put_in_environment(const setting *self) {
    static char variable[64];
    snprintf(variable, sizeof variable, "HEADRACE_%s", self->name);
    for (char *c = variable; *c; c++) *c = (char)toupper(*c);
    setenv(variable, self->value, 1);
    return variable;
}

TEST(every_setting_is_listed_and_takes_back_what_it_gives) {
    size_t known = 0;
    const char *name;
    for (size_t i = 0; (name = hr_setting_name(i)); i++) {
        const char *before = value_of(name);
        assert_ok(hr_setting_set(name, before));
        assert_string_equal(value_of(name), before);
        for (size_t j = 0; j < COUNT(samples); j++) known += strcmp(name, samples[j].name) == 0;
    }
    assert_int_equal(known, COUNT(samples));
    assert_null(hr_setting_name(SIZE_MAX));
}

TEST(settings_start_from_the_environment) {
    for (size_t i = 0; i < COUNT(samples); i++) put_in_environment(&samples[i]);
    for (size_t i = 0; i < COUNT(samples); i++)
        assert_string_equal(value_of(samples[i].name), samples[i].value);
}

TEST(changing_one_setting_changes_no_other) {
    const char *before[COUNT(samples)];
    for (size_t i = 0; i < COUNT(samples); i++) before[i] = value_of(samples[i].name);
    for (size_t changed = 0; changed < COUNT(samples); changed++) {
        assert_ok(hr_setting_set(samples[changed].name, samples[changed].value));
        for (size_t i = 0; i < COUNT(samples); i++)
            assert_string_equal(value_of(samples[i].name),
                                i <= changed ? samples[i].value : before[i]);
    }
}

TEST(null_restores_the_default) {
    const char *initial = value_of("spin_microseconds");
    assert_ok(hr_setting_set("spin_microseconds", "12345"));
    assert_ok(hr_setting_set("spin_microseconds", NULL));
    assert_string_equal(value_of("spin_microseconds"), initial);
}

TEST(a_setting_that_has_had_its_effect_refuses_a_change) {
    hr_device *device;
    assert_ok(hr_current_device(&device));
    const setting late[] = {{"device", "gpu"}, {"cpu_threads", "3"}, {"plugin_path", "/a"}};
    for (size_t i = 0; i < COUNT(late); i++) {
        assert_fails(hr_setting_set(late[i].name, late[i].value), HR_ERROR_STATE, late[i].name,
                     "too late");
        assert_ok(hr_setting_set(late[i].name, value_of(late[i].name)));
    }
}

TEST(a_value_is_copied_and_stays_valid) {
    char text[] = "first";
    assert_ok(hr_setting_set("cc", text));
    text[0] = 'w';
    const char *first = value_of("cc");
    assert_ok(hr_setting_set("cc", "second"));
    assert_string_equal(first, "first");
}

TEST(an_unknown_setting_is_named) {
    const char *value;
    assert_fails(hr_setting_set("spin", "1"), HR_ERROR_NOT_FOUND, "'spin'");
    assert_fails(hr_setting_get("spin", &value), HR_ERROR_NOT_FOUND, "'spin'");
}

TEST(a_malformed_value_is_named_and_changes_nothing) {
    for (size_t i = 0; i < COUNT(malformed); i++) {
        const setting *bad = &malformed[i];
        const char *before = value_of(bad->name);
        assert_fails(hr_setting_set(bad->name, bad->value), HR_ERROR_INVALID, bad->name,
                     bad->value);
        assert_string_equal(value_of(bad->name), before);
    }
}

static void look_for_a_device_with(const void *argument) {
    const setting *bad = argument;
    const char *variable = put_in_environment(bad);
    hr_device *device;
    assert_fails(hr_device_find("cpu", &device), HR_ERROR_INVALID, variable, bad->value);
}

TEST(a_malformed_variable_fails_the_first_search_for_a_device) {
    for (size_t i = 0; i < COUNT(malformed); i++)
        assert_int_equal(run_in_subprocess(look_for_a_device_with, &malformed[i]), 0);
}

TEST(a_variable_that_names_no_device_is_blamed) {
    setenv("HEADRACE_DEVICE", "abacus", 1);
    hr_device *device;
    assert_fails(hr_current_device(&device), HR_ERROR_NOT_FOUND, "HEADRACE_DEVICE", "abacus");
}

TEST(sizes_are_read_in_powers_of_1024) {
    const struct {
        const char *text;
        uint64_t bytes;
    } sizes[] = {
        {"0", 0},
        {"1048576", MIB},
        {"2KB", 2 * KIB},
        {"512MiB", 512 * MIB},
        {"3.5GB", 3584 * MIB},
        {"80g", 80 * KIB * MIB},
        {"1TiB", MIB * MIB},
        {"9007199254740993", UINT64_C(9007199254740993)}, // which no double holds
    };
    for (size_t i = 0; i < COUNT(sizes); i++) {
        uint64_t bytes;
        assert_ok(hr_parse_size(sizes[i].text, &bytes));
        assert_int_equal(bytes, sizes[i].bytes);
    }
}

TEST(a_malformed_size_is_quoted) {
    const char *texts[] = {"",
                           "GB",
                           "-1",
                           "1.2.3",
                           "12 apples",
                           "1GBs",
                           "nan",
                           "inf",
                           "0x100",
                           "1,5GB",
                           "18446744073709551616",
                           "16777216TB"};
    for (size_t i = 0; i < COUNT(texts); i++) {
        uint64_t bytes;
        assert_fails(hr_parse_size(texts[i], &bytes), HR_ERROR_INVALID, texts[i]);
    }
}

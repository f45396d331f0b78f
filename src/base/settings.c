// One table of settings, fed by the environment and by hr_setting_set.
#include "base/settings.h"

#include "base/fork.h"
#include "base/text.h"

// A COUNT is a NUMBER that is not 0.
typedef enum setting_type {
    SWITCH,
    CHECK,
    MEMORY,
    DISPATCH,
    DRIVER,
    NUMBER,
    COUNT,
    TEXT
} setting_type;

// The types whose value is a word. Its number is its position here.
static const struct {
    const char *words[3], *refusal;
} choices[NUMBER] = {
    [SWITCH] = {{"0", "1"}, "neither on (1, true) nor off (0, false)"},
    [CHECK] = {{"0", "1", "warn"}, "neither on (1, true) nor off (0, false) nor warn"},
    [MEMORY] = {{"dynamic", "planned"}, "neither dynamic nor planned"},
    [DISPATCH] = {{"nodes", "capture", "groups"}, "not nodes, capture or groups"},
    [DRIVER] = {{"any", "cuda", "hip"}, "not any, cuda or hip"},
};

static const struct definition {
    const char *name, *variable, *fallback;
    setting_type type;
    uint64_t max;
    const char *once_frozen; // why it can no longer change
} definitions[HR_SETTING_COUNT] = {
    [HR_SETTING_DEVICE] = {"device", "HEADRACE_DEVICE", "", TEXT, 0,
                           "the default device has been chosen; set the device itself instead"},
    [HR_SETTING_LAUNCH_BLOCKING] = {"launch_blocking", "HEADRACE_LAUNCH_BLOCKING", "0", SWITCH, 1,
                                    NULL},
    [HR_SETTING_SPIN_MICROSECONDS] = {"spin_microseconds", "HEADRACE_SPIN_MICROSECONDS", "50",
                                      NUMBER, 1000000, NULL},
    [HR_SETTING_CPU_THREADS] = {"cpu_threads", "HEADRACE_CPU_THREADS", "0", NUMBER, 4096,
                                "the cpu device has been sized; set it before looking for that"},
    [HR_SETTING_CACHE_DIR] = {"cache_dir", "HEADRACE_CACHE_DIR", "", TEXT, 0, NULL},
    [HR_SETTING_CC] = {"cc", "HEADRACE_CC", "cc", TEXT, 0, NULL},
    [HR_SETTING_PLUGIN_PATH] = {"plugin_path", "HEADRACE_PLUGIN_PATH", "", TEXT, 0,
                                "it has been searched; load further plug-ins by their paths"},
    [HR_SETTING_GRAPH_MEMORY] = {"graph_memory", "HEADRACE_GRAPH_MEMORY", "dynamic", MEMORY, 0,
                                 NULL},
    [HR_SETTING_GRAPH_DISPATCH] = {"graph_dispatch", "HEADRACE_GRAPH_DISPATCH", "nodes", DISPATCH,
                                   0, NULL},
    [HR_SETTING_CAPTURE_LIMIT] = {"capture_limit", "HEADRACE_CAPTURE_LIMIT", "16", COUNT, 65536,
                                  NULL},
    [HR_SETTING_CAPTURE_SKIP] = {"capture_skip", "HEADRACE_CAPTURE_SKIP", "", TEXT, 0, NULL},
    [HR_SETTING_LAUNCH_THREADS] = {"launch_threads", "HEADRACE_LAUNCH_THREADS", "2", COUNT, 64,
                                   NULL},
    [HR_SETTING_LAUNCH_GROUPS] = {"launch_groups", "HEADRACE_LAUNCH_GROUPS", "8", COUNT, 65536,
                                  NULL},
    [HR_SETTING_DISPATCH_THREADS] = {"dispatch_threads", "HEADRACE_DISPATCH_THREADS", "0", NUMBER,
                                     4096, NULL},
    [HR_SETTING_COMM_TIMEOUT_SECONDS] = {"comm_timeout_seconds", "HEADRACE_COMM_TIMEOUT_SECONDS",
                                         "300", COUNT, 100000000, NULL},
    [HR_SETTING_MPI_LIBRARY] = {"mpi_library", "HEADRACE_MPI_LIBRARY", "", TEXT, 0,
                                "MPI has been loaded; set it before asking for collectives"},
    [HR_SETTING_EXIT_TIMEOUT_SECONDS] = {"exit_timeout_seconds", "HEADRACE_EXIT_TIMEOUT_SECONDS",
                                         "300", NUMBER, 100000000, NULL},
    [HR_SETTING_RECORD] = {"record", "HEADRACE_RECORD", "", TEXT, 0,
                           "the library has started; start a recording by a call instead"},
    [HR_SETTING_RECORD_STACKS] = {"record_stacks", "HEADRACE_RECORD_STACKS", "1", SWITCH, 1,
                                  "the library has started; start a recording by a call instead"},
    [HR_SETTING_TIMELINE] = {"timeline", "HEADRACE_TIMELINE", "", TEXT, 0,
                             "the library has started; start a timeline by a call instead"},
    [HR_SETTING_CHECK] = {"check", "HEADRACE_CHECK", "0", CHECK, 0,
                          "a device has been looked for; start or stop the checker by a call"},
    [HR_SETTING_GPU_DRIVER] = {"gpu_driver", "HEADRACE_GPU_DRIVER", "any", DRIVER, 0,
                               "GPUs have been looked for"},
};

// Every distinct text that a setting has had, so that readers never see one freed.
typedef struct kept_text {
    struct kept_text *next;
    char text[];
} kept_text;

_Atomic uint64_t hr_setting_numbers[HR_SETTING_COUNT];

static hr_mutex lock;
static kept_text *kept_texts;               // lock
static const char *texts[HR_SETTING_COUNT]; // lock; NULL until loaded or set
static bool frozen[HR_SETTING_COUNT];       // lock

HR_FORK_GUARD(settings, .lock = &lock, .rank = HR_LEVEL_BASE)

static const char *keep(const char *text) {
    for (kept_text *kept = kept_texts; kept; kept = kept->next) {
        if (strcmp(kept->text, text) == 0) return kept->text;
    }
    size_t size = strlen(text) + 1;
    kept_text *kept = malloc(sizeof *kept + size);
    if (!kept) return NULL;
    kept->next = kept_texts;
    kept_texts = kept;
    return memcpy(kept->text, text, size);
}

static bool find_word(const char *text, const char *const *words, size_t count, uint64_t *out) {
    for (*out = 0; *out < count && words[*out]; ++*out) {
        if (hr_is_word(text, strlen(text), words[*out])) return true;
    }
    return false;
}

// Where a value has several spellings, `*text` becomes the usual one.
static hr_status parse(const struct definition *definition, const char **text, uint64_t *out) {
    static const char *const synonyms[] = {"false", "true", "off", "on", "no", "yes"};
    setting_type type = definition->type;
    uint64_t min = type == COUNT;
    *out = 0;
    if (type == TEXT) return HR_OK;
    if (type == NUMBER || type == COUNT) {
        if (hr_parse_natural(*text, strlen(*text), definition->max, out) && *out >= min)
            return HR_OK;
        return HR_ERROR(HR_ERROR_INVALID, "'%s' is not a whole number from %" PRIu64 " to %" PRIu64,
                        *text, min, definition->max);
    }
    if (type <= CHECK && find_word(*text, synonyms, HR_COUNT_OF(synonyms), out)) {
        *out %= 2;
    } else if (!find_word(*text, choices[type].words, HR_COUNT_OF(choices[type].words), out)) {
        return HR_ERROR(HR_ERROR_INVALID, "'%s' is %s", *text, choices[type].refusal);
    }
    *text = choices[type].words[*out];
    return HR_OK;
}

static hr_status store(hr_setting setting, const char *text) {
    const struct definition *definition = &definitions[setting];
    if (!text || !*text) text = definition->fallback;
    uint64_t number;
    HR_TRY(parse(definition, &text, &number));
    if (texts[setting] && frozen[setting] && strcmp(text, texts[setting]) != 0) {
        return HR_ERROR(HR_ERROR_STATE, "too late to change: %s", definition->once_frozen);
    }
    text = keep(text);
    if (!text) return HR_NO_HOST_MEMORY();
    texts[setting] = text;
    atomic_store_explicit(&hr_setting_numbers[setting], number, memory_order_relaxed);
    return HR_OK;
}

// A bad variable fails every time, until it or its setting is corrected.
static hr_status load(hr_setting setting) {
    if (texts[setting]) return HR_OK;
    const char *variable = definitions[setting].variable;
    return hr_explain(store(setting, secure_getenv(variable)), "%s", variable);
}

hr_status hr_settings_load(void) {
    hr_status status = HR_OK;
    hr_mutex_lock(&lock);
    for (int i = 0; i < HR_SETTING_COUNT && status == HR_OK; i++) status = load(i);
    hr_mutex_unlock(&lock);
    return status;
}

const char *hr_setting_text(hr_setting setting) {
    hr_mutex_lock(&lock);
    const char *text = texts[setting];
    hr_mutex_unlock(&lock);
    return text;
}

void hr_setting_freeze(hr_setting setting) {
    hr_mutex_lock(&lock);
    frozen[setting] = true;
    hr_mutex_unlock(&lock);
}

static hr_status find(const char *name, hr_setting *out_setting) {
    char known[512] = "";
    for (int i = 0; i < HR_SETTING_COUNT; i++) {
        *out_setting = i;
        if (hr_is_word(name, strlen(name), definitions[i].name)) return HR_OK;
        hr_append(known, sizeof known, "%s%s", i ? ", " : "", definitions[i].name);
    }
    return HR_ERROR(HR_ERROR_NOT_FOUND, "there is no setting '%s'; the settings are %s", name,
                    known);
}

hr_status hr_setting_set(const char *name, const char *value) {
    HR_REQUIRE(name);
    hr_setting setting;
    HR_TRY(find(name, &setting));
    hr_mutex_lock(&lock);
    hr_status status = store(setting, value);
    hr_mutex_unlock(&lock);
    return hr_explain(status, "setting %s", definitions[setting].name);
}

hr_status hr_setting_get(const char *name, const char **out_value) {
    HR_REQUIRE(name);
    HR_REQUIRE(out_value);
    hr_setting setting;
    HR_TRY(find(name, &setting));
    hr_mutex_lock(&lock);
    hr_status status = load(setting);
    if (status == HR_OK) *out_value = texts[setting];
    hr_mutex_unlock(&lock);
    return status;
}

const char *hr_setting_name(size_t index) {
    return index < HR_SETTING_COUNT ? definitions[index].name : NULL;
}

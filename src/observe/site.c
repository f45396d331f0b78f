// The table of call sites. It only grows and has no lock, so any thread may use it in any state,
// under other locks or after a fork.
#include "base/thread.h"
#include "host/symbols.h"

#include <headrace/site.h>

#include <link.h>

// One of three things: a line of source, a return address, or one of those with its callers.
// Fixed once it is in the table, but for `resolved`.
struct hr_site {
    hr_source_line source;             // of a line; else its strings are empty
    const void *address;               // of a return address
    const hr_site *frame, *caller;     // of a stack; else NULL
    _Atomic(const hr_site *) resolved; // the line that `address` was found to be
    hr_site *next;                     // in its bucket
    char text[];                       // what `source` points to
};

enum { BUCKET_BITS = 16 };

static _Atomic(hr_site *) buckets[1 << BUCKET_BITS];
static _Atomic size_t site_count;

static _Atomic(hr_site_provider) provider;
static _Atomic size_t wants[HR_SITE_STACK + 1];

#define NO_SOURCE ((hr_source_line){"", "", 0})

static uint64_t mix(uint64_t hash, uint64_t value) { return (hash ^ value) * 0x9e3779b97f4a7c15; }

static size_t bucket_of(const hr_site *key) {
    uint64_t hash = mix(mix(0, hr_address_of(key->frame)), hr_address_of(key->caller));
    hash = mix(mix(hash, hr_address_of(key->address)), key->source.line);
    for (const char *c = key->source.file; *c; c++) hash = mix(hash, (uint8_t)*c);
    return hash >> (64 - BUCKET_BITS);
}

static bool is_same(const hr_site *a, const hr_site *b) {
    if (a->frame != b->frame || a->caller != b->caller || a->address != b->address) return false;
    return a->frame || a->address ||
           (a->source.line == b->source.line && strcmp(a->source.file, b->source.file) == 0 &&
            strcmp(a->source.function, b->source.function) == 0);
}

static hr_site *copy_of(const hr_site *key) {
    if (atomic_load_explicit(&site_count, memory_order_relaxed) >= HR_MAX_SITES) return NULL;
    size_t file_size = strlen(key->source.file) + 1;
    size_t function_size = strlen(key->source.function) + 1;
    hr_site *site = malloc(sizeof *site + file_size + function_size);
    if (!site) return NULL;
    *site = *key;
    site->source.file = memcpy(site->text, key->source.file, file_size);
    site->source.function = memcpy(site->text + file_size, key->source.function, function_size);
    return site;
}

static const hr_site *intern(const hr_site *key) {
    _Atomic(hr_site *) *bucket = &buckets[bucket_of(key)];
    hr_site *first = atomic_load(bucket), *made = NULL; // acquires the exchange below
    do {
        for (hr_site *site = first; site; site = site->next) {
            if (!is_same(site, key)) continue;
            free(made);
            return site;
        }
        if (!made && !(made = copy_of(key))) return NULL;
        made->next = first;
    } while (!atomic_compare_exchange_weak(bucket, &first, made));
    site_count++;
    return made;
}

// `frames` are innermost first.
static const hr_site *stack_of(const hr_site *const *frames, size_t count) {
    const hr_site *stack = NULL;
    while (count--) {
        const hr_site *frame = frames[count];
        if (!frame) return NULL;
        stack = stack ? intern(&(hr_site){NO_SOURCE, .frame = frame, .caller = stack}) : frame;
        if (!stack) return NULL;
    }
    return stack;
}

static const hr_site *innermost(const hr_site *site) { return site->frame ? site->frame : site; }

// ---- Native callers ----

// Empty where the library is linked into the program, whose frames cannot then be told from ours.
static uintptr_t own_code_start, own_code_size;

static int find_own_code(struct dl_phdr_info *module, size_t size, void *unused) {
    (void)size, (void)unused;
    for (size_t i = 0; *module->dlpi_name && i < module->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &module->dlpi_phdr[i];
        uintptr_t start = module->dlpi_addr + segment->p_vaddr;
        if (segment->p_type != PT_LOAD || (uintptr_t)find_own_code - start >= segment->p_memsz) {
            continue;
        }
        own_code_start = start;
        own_code_size = segment->p_memsz;
    }
    return own_code_size != 0;
}

static void prepare_unwinding(void) {
    void *address;
    hr_backtrace(&address, 1); // the first call loads the unwinder
    // A static library shares its segment with the program, so cmake/static.ld marks its bounds.
    extern HR_INTERNAL const char hr_code_start[] __attribute__((weak));
    extern HR_INTERNAL const char hr_code_end[] __attribute__((weak));
    own_code_start = (uintptr_t)hr_code_start;
    own_code_size = (uintptr_t)hr_code_end - own_code_start;
    if (!own_code_size) dl_iterate_phdr(find_own_code, NULL);
    hr_symbols_prepare();
}

static void ensure_unwinding(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, prepare_unwinding);
}

static bool is_own(const void *address) {
    return (uintptr_t)address - own_code_start < own_code_size;
}

static int skip(void *const *addresses, int at, int end, bool own) {
    while (at < end && is_own(addresses[at]) == own) at++;
    return at;
}

// The user's frames among the innermost `reach`. They follow the library's own, which are broken
// by an observer's if it is the user's code that asks. It is the unwinding that costs.
static size_t unwind(int reach, bool is_from_observer, const hr_site **frames, size_t most) {
    void *addresses[2 * HR_MAX_SITE_FRAMES];
    int end = hr_backtrace(addresses, reach), at = 0;
    for (int runs = 1 + is_from_observer; own_code_size && runs; runs--) {
        at = skip(addresses, skip(addresses, at, end, false), end, true);
    }
    size_t count = 0;
    while (at < end && count < most) {
        frames[count++] = intern(&(hr_site){NO_SOURCE, .address = addresses[at++]});
    }
    return count;
}

// ---- The interface ----

void hr_site_want(hr_site_depth depth) {
    ensure_unwinding();
    wants[depth == HR_SITE_STACK]++;
}

void hr_site_unwant(hr_site_depth depth) { wants[depth == HR_SITE_STACK]--; }

HR_NOINLINE const hr_site *hr_site_here(hr_site_depth depth) {
    const hr_site *said = hr_this_thread.site;
    if (said) return depth == HR_SITE_STACK ? said : innermost(said);
    enum { USUAL_REACH = 12 };
    ensure_unwinding();
    const hr_site *frames[HR_MAX_SITE_FRAMES];
    size_t most = depth == HR_SITE_STACK ? HR_MAX_SITE_FRAMES : 1;
    bool is_from_observer = hr_this_thread.is_observing && !is_own(__builtin_return_address(0));
    size_t count = most == 1 ? unwind(USUAL_REACH, is_from_observer, frames, 1) : 0;
    if (!count) count = unwind(2 * HR_MAX_SITE_FRAMES, is_from_observer, frames, most);
    return stack_of(frames, count);
}

const hr_site *hr_site_caller(const hr_site *site) { return site ? site->caller : NULL; }

hr_source_line hr_site_source(const hr_site *site) {
    if (!site) return NO_SOURCE;
    hr_site *frame = (hr_site *)innermost(site);
    if (!frame->address) return frame->source;
    const hr_site *resolved = frame->resolved;
    if (!resolved) {
        hr_code_place place;
        const char *call = (const char *)frame->address - 1;
        hr_symbols_find(call, !hr_this_thread.is_observing, &place);
        frame->resolved = resolved =
            hr_site_of_source((hr_source_line){place.file.text, place.function, place.line});
    }
    return resolved ? resolved->source : NO_SOURCE;
}

const hr_site *hr_site_of_source(hr_source_line source) {
    if (!source.file) source.file = "";
    if (!source.function) source.function = "";
    return intern(&(hr_site){.source = source});
}

void hr_site_set_provider(hr_site_provider function) { provider = function; }

static const hr_site *ask(size_t most) {
    hr_site_provider function = most ? provider : NULL;
    if (HR_LIKELY(!function)) return NULL;
    const hr_site *frames[HR_MAX_SITE_FRAMES];
    return stack_of(frames, function(frames, most));
}

const hr_site *hr_site_ask_innermost(void) { return ask(wants[HR_SITE_INNERMOST] != 0); }

const hr_site *hr_site_ask(void) {
    return ask(wants[HR_SITE_STACK] ? HR_MAX_SITE_FRAMES : wants[HR_SITE_INNERMOST] != 0);
}

const hr_site *hr_site_set(const hr_site *site) {
    const hr_site *before = hr_this_thread.site;
    hr_this_thread.site = site;
    return before;
}

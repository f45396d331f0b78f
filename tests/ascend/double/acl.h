// What the double's entry points share.
#ifndef ASCEND_DOUBLE_ACL_H
#define ASCEND_DOUBLE_ACL_H

#include "ascend_double.h"
#include "engine.h"

enum {
    ALREADY_INITIALISED = 100002,
    INVALID = 107000,
    NO_SUCH_DEVICE = 107001,
    NO_CONTEXT = 107002,
    OTHER_CONTEXT = 107003,
    UNSUPPORTED = 207000,
    NO_MEMORY = 207001,
    NO_DEVICES = 207004,
    NO_STREAMS = 207008,
    VECTOR_CORE_FAULT = 507035,
    INTERNAL = 507899,
};

// An engine's result as AscendCL's.
int code_of(CUresult result);

#define ENTRY DOUBLE_API int
#define BEGIN(needs) ENTER_AS(code_of, needs)

#define PASS(call) \
    do { \
        const int passed_ = code_of(call); \
        if (passed_) return passed_; \
    } while (0)
#define DENY(code, ...) (report(false, __VA_ARGS__), code)
#define EXPECT(condition) \
    do { \
        if (!(condition)) return DENY(INVALID, "%s", "not " #condition); \
    } while (0)

// For a call that gives something back, which a context that has failed still takes.
#define BEGIN_RELEASE \
    BEGIN(DRIVER); \
    if (!current()) return DENY(NO_CONTEXT, "no context is current"); \
    if (current()->failure) return 0

// Finds a stream, which must be of the current context.
int find_own_stream(void *handle, stream **found);
#define OWN_STREAM(name, handle) \
    stream *name = NULL; /* NOLINT(bugprone-macro-parentheses) */ \
    do { \
        const int found_ = find_own_stream(handle, &(name)); \
        if (found_) return found_; \
    } while (0)

enum { CUBE, VECTOR };

typedef struct chip {
    const char *name;
    uint32_t cores[2];
    long events;
    bool maps_pages;
} chip;

const chip *the_chip(void);

void forget_streams_of(const context *owner);

#endif

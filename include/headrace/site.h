// Call sites: where in the user's program something was asked for. Observers ask; a language
// binding supplies its own frames; any other caller is found by its return addresses.
#ifndef HEADRACE_SITE_H
#define HEADRACE_SITE_H

#include <headrace/status.h>

HR_BEGIN_DECLS

// A frame, together with those that called it. Sites last as long as the process, and equal ones
// have the same address. NULL is an unknown site, which is what any new one becomes once there are
// HR_MAX_SITES or the host has no memory.
typedef struct hr_site hr_site;

#define HR_MAX_SITES (1 << 19) // in a process
#define HR_MAX_SITE_FRAMES 64  // a deeper stack loses its outermost frames

typedef enum hr_site_depth {
    HR_SITE_INNERMOST = 0, // the first frame that is not Headrace's own
    HR_SITE_STACK = 1,     // and all its callers
} hr_site_depth;

// ---- For observers ----

// Bindings find their frames only while someone wants them. Each want needs its own unwant.
HR_API void hr_site_want(hr_site_depth depth);
HR_API void hr_site_unwant(hr_site_depth depth);

// Where the calling thread's present call was made. While any sites are wanted it waits for
// nothing, so observers may call it, as they may hr_site_caller and hr_site_source.
HR_API const hr_site *hr_site_here(hr_site_depth depth);

// NULL after the outermost frame.
HR_API const hr_site *hr_site_caller(const hr_site *site);

// The strings are never NULL, and last as long as the process.
typedef struct hr_source_line {
    const char *file; // for native code without debug information, "module+0xoffset"
    const char *function;
    uint32_t line; // 0 if unknown
} hr_source_line;

// The site's innermost frame. The first call for a native frame reads the module's debug
// information with libdw, if that is installed, which takes milliseconds.
HR_API hr_source_line hr_site_source(const hr_site *site);

// ---- For language bindings and allocator hooks ----

// One frame with no callers. The strings are copied.
HR_API const hr_site *hr_site_of_source(hr_source_line source);

// Fills in at most `most` of the calling thread's frames, from hr_site_of_source and innermost
// first, and returns how many. It runs only inside the two asks below, so it may take a binding's
// lock.
typedef size_t (*hr_site_provider)(const hr_site **frames, size_t most);

// Sets the one provider of the process. NULL removes it.
HR_API void hr_site_set_provider(hr_site_provider provider);

// The provider's frames, as many as are wanted. NULL at once if none are. Not for observers.
HR_API const hr_site *hr_site_ask(void);

// For a call that allocates nothing. Whole stacks are for allocations, so wants of them do not
// count.
HR_API const hr_site *hr_site_ask_innermost(void);

// Says where the calling thread's calls come from until the next call of this, and returns what was
// said before. With NULL, return addresses say it. So a hook that a binding's code may reach is
//
//     const hr_site *outer = hr_site_set(hr_site_ask());
//     hr_status status = hr_buffer_allocate(stream, size, &buffer);
//     hr_site_set(outer);
HR_API const hr_site *hr_site_set(const hr_site *site);

HR_END_DECLS
#endif

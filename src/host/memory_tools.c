// AddressSanitizer's entry points, which are NULL without it, and Valgrind's client requests.
#include "host/memory_tools.h"

#if __has_include(<valgrind/memcheck.h>)
#include <valgrind/memcheck.h>
#else
#define RUNNING_ON_VALGRIND 0
#define VALGRIND_MAKE_MEM_NOACCESS(start, size) 0
#define VALGRIND_MAKE_MEM_UNDEFINED(start, size) 0
#define VALGRIND_MAKE_MEM_DEFINED(start, size) 0
#endif

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the sanitizer's names
#define IF_PRESENT __attribute__((weak, visibility("default")))
IF_PRESENT void __asan_poison_memory_region(const volatile void *start, size_t size);
IF_PRESENT void __asan_unpoison_memory_region(const volatile void *start, size_t size);
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

bool hr_has_memory_tool(void) { return __asan_poison_memory_region || RUNNING_ON_VALGRIND; }

void hr_memory_mark(hr_address start, hr_address end, hr_memory_marking marking) {
    if (start >= end) return;
    void *pointer = hr_pointer_of(start);
    size_t size = end - start;
    if (marking == HR_MARK_FORBIDDEN) {
        if (__asan_poison_memory_region) __asan_poison_memory_region(pointer, size);
        (void)VALGRIND_MAKE_MEM_NOACCESS(pointer, size);
        return;
    }
    if (__asan_unpoison_memory_region) __asan_unpoison_memory_region(pointer, size);
    if (marking == HR_MARK_DEFINED) {
        (void)VALGRIND_MAKE_MEM_DEFINED(pointer, size);
    } else {
        (void)VALGRIND_MAKE_MEM_UNDEFINED(pointer, size);
    }
}

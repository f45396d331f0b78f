// AddressSanitizer's entry points, which are NULL without it, and Valgrind's client requests.
#include "host/memory_tools.h"

// Memcheck's requests are numbered from its initials.
enum { IS_RUNNING = 0x1001, MAKE_FORBIDDEN = 'M' << 24 | 'C' << 16, MAKE_UNDEFINED, MAKE_DEFINED };

// Valgrind watches for these instructions, which otherwise change nothing. Without it this gives 0.
static uint64_t ask_valgrind(uint64_t request, hr_address start, uint64_t size) {
    const uint64_t words[6] = {request, start, size};
#if defined(__x86_64__)
    uint64_t answer = 0;
    __asm__ volatile("rolq $3, %%rdi; rolq $13, %%rdi; rolq $61, %%rdi; rolq $51, %%rdi;"
                     "xchgq %%rbx, %%rbx"
                     : "+d"(answer)
                     : "a"(words)
                     : "cc", "memory");
#elif defined(__aarch64__)
    register uint64_t answer __asm__("x3") = 0;
    register const uint64_t *argument __asm__("x4") = words;
    __asm__ volatile("ror x12, x12, #3; ror x12, x12, #13; ror x12, x12, #51; ror x12, x12, #61;"
                     "orr x10, x10, x10"
                     : "+r"(answer)
                     : "r"(argument)
                     : "cc", "memory");
#else
    uint64_t answer = 0;
    (void)words;
#endif
    return answer;
}

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the sanitizer's names
#define IF_PRESENT __attribute__((weak, visibility("default")))
IF_PRESENT void __asan_poison_memory_region(const volatile void *start, size_t size);
IF_PRESENT void __asan_unpoison_memory_region(const volatile void *start, size_t size);
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

bool hr_has_memory_tool(void) {
    return __asan_poison_memory_region || ask_valgrind(IS_RUNNING, 0, 0);
}

void hr_memory_mark(hr_address start, hr_address end, hr_memory_marking marking) {
    if (start >= end) return;
    void *pointer = hr_pointer_of(start);
    size_t size = end - start;
    if (marking == HR_MARK_FORBIDDEN) {
        if (__asan_poison_memory_region) __asan_poison_memory_region(pointer, size);
        ask_valgrind(MAKE_FORBIDDEN, start, size);
        return;
    }
    if (__asan_unpoison_memory_region) __asan_unpoison_memory_region(pointer, size);
    ask_valgrind(marking == HR_MARK_DEFINED ? MAKE_DEFINED : MAKE_UNDEFINED, start, size);
}

// Linux's futex.
#include "base/futex.h"

#include <sys/syscall.h>
#include <unistd.h>

void hr_futex_wait(_Atomic uint32_t *word, uint32_t expected, uint64_t timeout) {
    struct timespec time = hr_timespec(timeout);
    syscall(SYS_futex, word, HR_FUTEX_WAIT | HR_FUTEX_PRIVATE, expected,
            timeout == HR_FOREVER ? NULL : &time);
}

long hr_futex_wake(_Atomic uint32_t *word, int count) {
    return syscall(SYS_futex, word, HR_FUTEX_WAKE | HR_FUTEX_PRIVATE, count);
}

// System V segments, and what can be built on their dying with their last user.
#include "host/shared.h"

#include "base/futex.h"
#include "base/sync.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool is_attached(const void *memory) { return (intptr_t)memory != -1; }

hr_status hr_shared_create(size_t size, int *out_id, void **out_memory) {
    *out_id = shmget(IPC_PRIVATE, size, S_IRUSR | S_IWUSR);
    if (*out_id < 0) {
        return hr_fail_errno(errno, "cannot make shared memory%s",
                             errno == ENOSPC ? " beyond the limit kernel.shmmni" : "");
    }
    *out_memory = shmat(*out_id, NULL, 0);
    int code = errno;
    shmctl(*out_id, IPC_RMID, NULL);
    return is_attached(*out_memory) ? HR_OK : hr_fail_errno(code, "cannot map shared memory");
}

hr_status hr_shared_attach(int id, size_t size, void **out_memory) {
    struct shmid_ds segment;
    if (shmctl(id, IPC_STAT, &segment) == 0) {
        if (segment.shm_segsz != size) return HR_ERROR_NOT_FOUND;
        if (is_attached(*out_memory = shmat(id, NULL, 0))) return HR_OK;
    }
    if (errno == EINVAL || errno == EIDRM) return HR_ERROR_NOT_FOUND;
    return hr_fail_errno(errno, "cannot map another process's shared memory");
}

void hr_shared_detach(void *memory) { shmdt(memory); }

// ---- Liveness ----

// A token is a segment that only its process has attached, and that no child inherits.
hr_status hr_process_token(int *out_token) {
    static _Atomic uint64_t known; // the process's id, above its token
    uint64_t seen = known, process = (uint64_t)getpid();
    if (seen >> 32 != process) {
        void *memory = NULL;
        HR_TRY(hr_shared_create(1, out_token, &memory));
        madvise(memory, 1, MADV_DONTFORK);
        if (atomic_compare_exchange_strong(&known, &seen, process << 32 | (uint32_t)*out_token))
            return HR_OK;
        hr_shared_detach(memory); // another thread came first
    }
    *out_token = (int)(uint32_t)seen;
    return HR_OK;
}

bool hr_process_has_ended(int token) {
    struct shmid_ds segment;
    return shmctl(token, IPC_STAT, &segment) != 0 && (errno == EINVAL || errno == EIDRM);
}

// ---- Sleeping ----

void hr_shared_wait(_Atomic uint32_t *word, uint32_t expected, uint64_t timeout) {
    struct timespec time = hr_timespec(timeout);
    syscall(SYS_futex, word, HR_FUTEX_WAIT, expected, &time);
}

void hr_shared_wake(_Atomic uint32_t *word) {
    syscall(SYS_futex, word, HR_FUTEX_WAKE, HR_WAKE_ALL);
}

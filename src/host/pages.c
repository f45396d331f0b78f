// Virtual memory, through mmap.
#include "host/pages.h"

#include "base/cpus.h"
#include "base/text.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

// A kernel without huge pages refuses, and all still works.
void hr_pages_advise(void *pointer, uint64_t size, bool huge) {
    madvise(pointer, size, huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
}

hr_status hr_pages_reserve(uint64_t size, bool huge, void **out_pointer) {
    size = hr_round_up(size, (uint64_t)sysconf(_SC_PAGESIZE));
    char *start = mmap(NULL, size + HR_HUGE_PAGE, PROT_NONE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED) {
        return hr_fail_errno(errno, "cannot reserve %s of addresses", HR_SIZE(size));
    }
    uint64_t before = hr_round_up(hr_address_of(start), HR_HUGE_PAGE) - hr_address_of(start);
    if (before) munmap(start, before);
    munmap(start + before + size, HR_HUGE_PAGE - before);
    hr_pages_advise(start + before, size, huge);
    *out_pointer = start + before;
    return HR_OK;
}

void hr_pages_free(void *pointer, uint64_t size) { munmap(pointer, size); }

hr_status hr_pages_commit(void *pointer, uint64_t size) {
    if (mprotect(pointer, size, PROT_READ | PROT_WRITE) == 0) return HR_OK;
    return hr_fail_errno(errno, "cannot commit %s of memory", HR_SIZE(size));
}

void hr_pages_decommit(void *pointer, uint64_t size) {
    madvise(pointer, size, MADV_DONTNEED);
    mprotect(pointer, size, PROT_NONE);
}

// Below this, asking the kernel what is resident costs too large a part of the writing.
#define LEAST_SPARSE_ZEROING (128 * HR_KIB)

enum { PAGES_PER_QUERY = 4096 };

// A page that is not resident may be in swap, so it is dropped rather than taken to be zero.
static void zero_whole_pages(char *start, size_t count, size_t page_size) {
    unsigned char residence[PAGES_PER_QUERY];
    if (mincore(start, count * page_size, residence) != 0) memset(residence, 1, count);
    for (size_t first = 0, end = 0; first < count; first = end) {
        bool is_resident = residence[first] & 1;
        while (end < count && (residence[end] & 1) == is_resident) end++;
        char *run = start + first * page_size;
        size_t size = (end - first) * page_size;
        if (is_resident || madvise(run, size, MADV_DONTNEED) != 0) memset(run, 0, size);
    }
}

void hr_pages_zero(void *pointer, uint64_t size) {
    if (size < LEAST_SPARSE_ZEROING) {
        memset(pointer, 0, size);
        return;
    }
    size_t page_size = (size_t)sysconf(_SC_PAGESIZE);
    hr_address start = hr_address_of(pointer), end = start + size;
    hr_address first = hr_round_up(start, page_size), last = hr_round_down(end, page_size);
    for (hr_address at = first; at < last; at += PAGES_PER_QUERY * page_size) {
        zero_whole_pages(hr_pointer_of(at), hr_min((last - at) / page_size, PAGES_PER_QUERY),
                         page_size);
    }
    // The ends come last, since writing one may bring in a whole huge page.
    memset(pointer, 0, first - start);
    memset(hr_pointer_of(last), 0, end - last);
}

hr_status hr_pages_allocate(uint64_t size, bool huge, void **out_pointer) {
    HR_TRY(hr_pages_reserve(size, huge, out_pointer));
    hr_status status = hr_pages_commit(*out_pointer, size);
    if (status != HR_OK) hr_pages_free(*out_pointer, size);
    return status;
}

hr_status hr_affinity_prefer_memory(const hr_cpu_set *numa_nodes) {
    enum { PREFER_ONE_NODE = 1, PREFER_MANY_NODES = 5 }; // the second is of Linux 5.15
    HR_REQUIRE(numa_nodes);
    if (hr_cpu_set_is_empty(numa_nodes))
        return HR_ERROR(HR_ERROR_INVALID, "no NUMA node was given");
    // Given several nodes, an older kernel prefers the first.
    int mode = hr_cpu_set_count(numa_nodes) > 1 ? PREFER_MANY_NODES : PREFER_ONE_NODE;
    if (syscall(SYS_set_mempolicy, mode, numa_nodes->words, HR_MAX_CPUS) == 0 ||
        syscall(SYS_set_mempolicy, PREFER_ONE_NODE, numa_nodes->words, HR_MAX_CPUS) == 0)
        return HR_OK;
    int error = errno;
    (void)hr_fail_errno(error, "cannot prefer the memory of NUMA nodes %s", HR_CPUS(numa_nodes));
    return error == EINVAL ? HR_ERROR_INVALID : HR_ERROR_UNSUPPORTED;
}

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
__attribute__((weak, visibility("default"))) void __lsan_register_root_region(const void *, size_t);
__attribute__((weak, visibility("default"))) void __lsan_unregister_root_region(const void *,
                                                                                size_t);
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

void hr_pages_hold_pointers(const void *pointer, uint64_t size, bool does) {
    if (!__lsan_register_root_region) return;
    (does ? __lsan_register_root_region : __lsan_unregister_root_region)(pointer, size);
}

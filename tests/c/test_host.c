// src/host: the limits of control groups, on made-up trees, the affinity mask, and pages.
#include "support.h"

#include "host/pages.h"
#include "host/resources.h"

#include <sched.h>
#include <sys/mman.h>

#define NONE UINT64_MAX
#define GROUPS "proc/self/cgroup"
#define MOUNT "sys/fs/cgroup/"

static void assert_limits(uint64_t cpus, uint64_t memory) {
    hr_cgroup_limits limits = hr_cgroup_read_limits(scratch_path(""));
    assert_int_equal(limits.cpus, cpus);
    assert_int_equal(limits.memory, memory);
}

TEST(a_version_2_quota_is_rounded_up) {
    assert_limits(NONE, NONE);
    scratch_file(GROUPS, "0::/\n");
    scratch_file(MOUNT "cpu.max", "max 100000\n");
    scratch_file(MOUNT "memory.max", "max\n");
    assert_limits(NONE, NONE);
    scratch_file(MOUNT "cpu.max", "800000 100000\n");
    scratch_file(MOUNT "memory.max", "1048576\n");
    assert_limits(8, MIB);
    scratch_file(MOUNT "cpu.max", "75000 50000\n");
    assert_limits(2, MIB);
    scratch_file(MOUNT "cpu.max", "1000 100000\n");
    assert_limits(1, MIB);
}

TEST(the_tightest_ancestor_counts_and_no_sibling_does) {
    scratch_file(GROUPS, "0::/pods/a:b/task\n");
    scratch_file(MOUNT "pods/cpu.max", "1600000 100000\n");
    scratch_file(MOUNT "pods/a:b/cpu.max", "400000 100000\n");
    scratch_file(MOUNT "pods/a:b/task/cpu.max", "800000 100000\n");
    scratch_file(MOUNT "pods/a:b/task/memory.max", "1024\n");
    scratch_file(MOUNT "pods/memory.max", "2048\n");
    scratch_file(MOUNT "pods/other/cpu.max", "100000 100000\n");
    assert_limits(4, 1024);
}

TEST(version_1_has_a_tree_for_each_controller) {
    scratch_file(GROUPS, "5:memory:/job/7\n4:cpu,cpuacct:/job\n1:name=systemd:/\n0::/\n");
    scratch_file(MOUNT "cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
    scratch_file(MOUNT "cpu,cpuacct/cpu.cfs_period_us", "100000\n");
    assert_limits(NONE, NONE);
    scratch_file(MOUNT "cpu,cpuacct/job/cpu.cfs_quota_us", "250000\n");
    scratch_file(MOUNT "cpu,cpuacct/job/cpu.cfs_period_us", "100000\n");
    scratch_file(MOUNT "memory/memory.limit_in_bytes", "9223372036854771712\n");
    scratch_file(MOUNT "memory/job/7/memory.limit_in_bytes", "4096\n");
    assert_limits(3, 4096);
}

TEST(a_container_may_see_its_group_as_the_mount_and_under_another_name) {
    scratch_file(GROUPS, "4:cpuacct,cpu:/docker/0123abc\n");
    scratch_file(MOUNT "cpu/cpu.cfs_quota_us", "800000\n");
    scratch_file(MOUNT "cpu/cpu.cfs_period_us", "100000\n");
    assert_limits(8, NONE);
}

TEST(what_cannot_be_read_is_no_limit) {
    scratch_file(GROUPS, "\nnonsense\n1:cpu\n0::/");
    const char *quotas[] = {"", "100000", "100000 0", "0 100000", "x y", "-5 100000"};
    for (size_t i = 0; i < COUNT(quotas); i++) {
        scratch_file(MOUNT "cpu.max", quotas[i]);
        assert_limits(NONE, NONE);
    }
}

TEST(the_count_of_cpus_is_the_smaller_of_the_mask_and_the_quota) {
    cpu_set_t mask;
    assert_int_equal(sched_getaffinity(0, sizeof mask, &mask), 0);
    scratch_file(GROUPS, "0::/\n");
    scratch_file(MOUNT "cpu.max", "1000000000 100000\n");
    assert_int_equal(hr_host_cpu_count(scratch_path("")), CPU_COUNT(&mask));
    scratch_file(MOUNT "cpu.max", "100000 100000\n");
    assert_int_equal(hr_host_cpu_count(scratch_path("")), 1);
}

TEST(the_cpu_device_is_sized_by_the_affinity_mask) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    assert_int_equal(hr_host_cpu_count(""), 1);
    assert_int_equal(hr_device_get_properties(cpu())->compute_units, 1);
}

static bool is_resident(void *page) {
    unsigned char state;
    assert_int_equal(mincore(page, 1, &state), 0);
    return state & 1;
}

TEST(decommitted_pages_leave_memory_and_come_back_zeroed) {
    void *range;
    assert_ok(hr_pages_reserve(3 * HR_HUGE_PAGE + 1, true, &range));
    assert_int_equal((uintptr_t)range % HR_HUGE_PAGE, 0);
    char *page = (char *)range + HR_HUGE_PAGE;
    for (int round = 0; round < 2; round++) {
        assert_ok(hr_pages_commit(page, HR_HUGE_PAGE));
        assert_int_equal(page[0], 0);
        page[0] = 1;
        assert_true(is_resident(page));
        hr_pages_decommit(page, HR_HUGE_PAGE);
        assert_false(is_resident(page));
    }
    hr_pages_free(range, 3 * HR_HUGE_PAGE + 1);
    assert_fails(hr_pages_reserve(UINT64_C(1) << 62, false, &range), HR_ERROR_OUT_OF_MEMORY,
                 "4.00 EiB");
}

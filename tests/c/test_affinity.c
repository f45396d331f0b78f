// CPU lists, and the masks that real threads get. Plans are in tests/python/test_affinity.py.
#include "support.h"

#include <dirent.h>
#include <linux/mempolicy.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

TEST(a_list_is_read_and_written_as_linux_writes_it) {
    const char *cases[][2] = {{"0-3,8", "0-3,8"},  {" 8 , 0 - 2,1\n", "0-2,8"}, {"", ""},
                              {"\n", ""},          {"5-5,007", "5,7"},          {"63,64", "63-64"},
                              {"0-8191", "0-8191"}};
    for (size_t i = 0; i < COUNT(cases); i++) {
        hr_cpu_set set;
        char text[16];
        assert_ok(hr_cpu_set_parse(cases[i][0], &set));
        assert_int_equal(hr_cpu_set_format(&set, text, sizeof text), strlen(cases[i][1]));
        assert_string_equal(text, cases[i][1]);
    }
}

TEST(a_list_that_does_not_fit_is_cut_off_and_counted) {
    hr_cpu_set set;
    char text[] = "#######";
    assert_ok(hr_cpu_set_parse("10-20,30,40", &set));
    assert_int_equal(hr_cpu_set_format(&set, text, 7), 11);
    assert_string_equal(text, "10-20,");
    assert_int_equal(hr_cpu_set_format(&set, NULL, 0), 11);
    assert_int_equal(hr_cpu_set_count(&set), 13);
}

TEST(a_malformed_list_is_refused_at_its_token) {
    const char *cases[][3] = {
        {"0-3,x", "'x' at column 5", "not a number"},
        {"3-1", "'3-1' at column 1", "backwards"},
        {"0,,1", "column 3", "empty"},
        {"0,", "column 3", "empty"},
        {"1 2", "'1 2'", "not a number"},
        {"-1", "'-1'", "not a number"},
        {"0-", "'0-'", "not a number"},
        {"0-1-2", "'0-1-2'", "not a number"},
        {"0, 8192", "'8192' at column 4", "past"},
        {"0-99999999999999999999", "0-9", "past"},
        {"0-7:2", "'0-7:2'", "not a number"},
        {"+1", "'+1'", "not a number"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        hr_cpu_set set = {{7}};
        assert_fails(hr_cpu_set_parse(cases[i][0], &set), HR_ERROR_INVALID, cases[i][1],
                     cases[i][2]);
        assert_int_equal(set.words[0], 7);
    }
}

// ---- Binding ----

static hr_cpu_set inherited, first, second;

static void pick_two_cpus(void) {
    assert_ok(hr_affinity_get_inherited(&inherited));
    if (hr_cpu_set_count(&inherited) < 2) skip_because("it needs two CPUs");
    for (int cpu = 0; !hr_cpu_set_count(&second); cpu++) {
        if (hr_cpu_set_has(&inherited, cpu))
            hr_cpu_set_add(hr_cpu_set_count(&first) ? &second : &first, cpu);
    }
}

static void assert_mask(pid_t thread, const hr_cpu_set *expected) {
    hr_cpu_set mask = {0};
    assert_int_equal(sched_getaffinity(thread, sizeof mask, (cpu_set_t *)&mask), 0);
    assert_memory_equal(&mask, expected, sizeof mask);
}

static void assert_threads_have(const char *name, int count, const hr_cpu_set *expected) {
    DIR *tasks = opendir("/proc/self/task");
    for (struct dirent *task; (task = readdir(tasks));) {
        char path[300], found[32] = "";
        snprintf(path, sizeof path, "/proc/self/task/%s/comm", task->d_name);
        FILE *file = fopen(path, "r");
        if (!file) continue;
        if (fscanf(file, "%31s", found) == 1 && strcmp(found, name) == 0) {
            assert_mask((pid_t)strtol(task->d_name, NULL, 10), expected);
            count--;
        }
        fclose(file);
    }
    closedir(tasks);
    assert_int_equal(count, 0);
}

static void start_stream_and_workers(void) {
    hr_stream *stream = new_stream();
    hr_kernel_desc desc = {.name = "nothing", .signature = "", .function = idle_kernel};
    assert_ok(hr_launch(stream, new_kernel(desc), 100, NULL, 0));
    finish(stream);
}

TEST(each_roles_threads_are_bound_now_and_later) {
    pick_two_cpus();
    setenv("HEADRACE_CPU_THREADS", "3", 1);
    start_stream_and_workers();
    assert_ok(hr_affinity_bind(HR_ROLE_WORKERS, &first));
    assert_ok(hr_affinity_bind(HR_ROLE_STREAMS, &second));
    start_stream_and_workers();
    assert_threads_have("hr-worker", 2, &first);
    assert_threads_have("hr-stream", 2, &second);
    assert_mask(0, &inherited);
    assert_ok(hr_affinity_bind(HR_ROLE_ALL, NULL));
    assert_threads_have("hr-stream", 2, &inherited);
}

TEST(a_role_that_is_not_bound_does_not_inherit_the_main_threads_cpus) {
    pick_two_cpus();
    setenv("HEADRACE_CPU_THREADS", "2", 1);
    assert_ok(hr_affinity_bind(HR_ROLE_MAIN, &second));
    start_stream_and_workers();
    assert_mask(0, &second);
    assert_threads_have("hr-stream", 1, &inherited);
    assert_threads_have("hr-worker", 1, &inherited);
    assert_ok(hr_affinity_bind(HR_ROLE_MAIN, &first)); // it is still among the inherited ones
}

TEST(the_cpu_device_is_sized_by_its_workers_cpus) {
    pick_two_cpus();
    assert_ok(hr_affinity_bind(HR_ROLE_WORKERS, &first));
    assert_int_equal(hr_device_get_properties(cpu())->compute_units, 1);
}

static void *load_data(void *rebound) {
    assert_ok(hr_affinity_enrol(HR_ROLE_DATA));
    assert_mask(0, &first);
    gate_pass(rebound);
    assert_mask(0, &second);
    return NULL;
}

TEST(an_enrolled_thread_follows_its_role_until_it_ends) {
    pick_two_cpus();
    gate *rebound = new_gate();
    assert_ok(hr_affinity_bind(HR_ROLE_DATA, &first));
    pthread_t thread = start_thread(load_data, rebound);
    gate_await(rebound, 1);
    assert_ok(hr_affinity_bind(HR_ROLE_DATA, &second));
    gate_open(rebound);
    join_thread(thread);
    assert_ok(hr_affinity_bind(HR_ROLE_DATA, &first));
}

TEST(a_forked_child_binds_none_of_its_parents_threads) {
    pick_two_cpus();
    start_stream_and_workers();
    IN_A_CHILD assert_ok(hr_affinity_bind(HR_ROLE_ALL, &first));
    assert_threads_have("hr-stream", 1, &inherited);
}

TEST(planning_and_refused_bindings_change_no_mask) {
    pick_two_cpus();
    hr_affinity_plan *plan;
    int threads = thread_count();
    assert_ok(hr_affinity_plan_create(NULL, &plan));
    assert_memory_equal(&hr_affinity_plan_own_share(plan)->cpus, &inherited, sizeof inherited);
    hr_affinity_plan_release(plan);
    assert_int_equal(thread_count(), threads);

    hr_cpu_set outside = first, none = {0};
    hr_cpu_set_add(&outside, HR_MAX_CPUS - 1);
    assert_fails(hr_affinity_bind(HR_ROLE_ALL, &outside), HR_ERROR_STATE, "CPU 8191 is not");
    assert_fails(hr_affinity_bind(HR_ROLE_ALL, &none), HR_ERROR_INVALID, "empty");
    assert_fails(hr_affinity_bind(0, &first), HR_ERROR_INVALID, "roles");
    assert_fails(hr_affinity_enrol(HR_ROLE_ALL), HR_ERROR_INVALID, "one role");
    assert_mask(0, &inherited);
}

TEST(a_memory_preference_reaches_the_kernel) {
    hr_affinity_plan *plan;
    assert_ok(hr_affinity_plan_create(NULL, &plan));
    hr_cpu_set nodes = hr_affinity_plan_own_share(plan)->numa_nodes, granted = {0};
    hr_affinity_plan_release(plan);
    hr_status status = hr_affinity_prefer_memory(&nodes);
    if (status == HR_ERROR_UNSUPPORTED) skip_because("memory policies are not permitted");
    assert_ok(status);
    int mode;
    assert_int_equal(syscall(SYS_get_mempolicy, &mode, granted.words, HR_MAX_CPUS, NULL, 0), 0);
    assert_int_not_equal(mode, MPOL_DEFAULT);
    assert_true(granted.words[0] & nodes.words[0]);
}

// Faults in what needs no device: plans, tables, affinity, settings, plug-ins and the compiler.
#include "programs.h"

#include <headrace/affinity.h>
#include <headrace/plan.h>
#include <unistd.h>

static const char *table, *answer;

static void plans(void) {
    hr_plan_file *file;
    STEP(hr_plan_file_create(table, &file));
    OWN(file, hr_plan_file_release);
    const hr_plan_problem *problem = hr_plan_file_problem(file);
    uint64_t offsets[16];
    hr_plan_result result = {.struct_size = sizeof result};
    STEP(hr_plan_solve(problem, NULL, offsets, &result));
    assert_true(result.optimal && result.effort > 0);
    STEP(hr_plan_file_write(file, offsets, answer));
}

TEST(plans_on_the_host) {
    // No plan is as low as the most that is live at once, so every search has its turn.
    table = scratch_file("in.csv", "id,lower,upper,size\na,0,1,3\nb,0,3,1\nc,1,2,2\nd,1,4,1\n"
                                   "e,2,3,1\nf,2,5,1\ng,3,5,2\nh,5,6,2\ni,4,6,1\n");
    answer = scratch_path("out.csv");
    assert_int_equal(sweep(plans, "cpu"), 0);
}

static void affinity(void) {
    hr_affinity_desc desc = {.struct_size = sizeof desc, .flags = HR_AFFINITY_NO_DEVICES};
    hr_affinity_plan *plan;
    STEP(hr_affinity_plan_create(&desc, &plan));
    OWN(plan, hr_affinity_plan_release);
    const hr_cpu_set *cpus = &hr_affinity_plan_own_share(plan)->cpus;
    STEP(hr_affinity_enrol(HR_ROLE_DATA));
    STEP(hr_affinity_bind(HR_ROLE_ALL, cpus));
    STEP(hr_stream_launch_host(NULL, idle_call, NULL, NULL));
    STEP(hr_setting_set("capture_skip", "nothing"));
}
SWEEP(affinity, cpu)

static void plug_ins(void) {
    hr_device *device;
    STEP(hr_device_find("sim:1", &device));
    hr_stream *stream = own_stream(device); // it may end the program, so before anything is lent
    STEP(hr_stream_launch_host(stream, idle_call, lend(), give_back));
    assert_null(hr_plugin_refusal(0));
}

TEST(plug_ins_on_the_path) {
    setenv("HEADRACE_PLUGIN_PATH", SIM_FOLDER, 1);
    assert_int_equal(sweep(plug_ins, "cpu"), 0);
}

static const char *cache;

// Each trial's process has code of its own, which no cache holds.
static void compiling(void) {
    char options[32];
    snprintf(options, sizeof options, "-O0 -DPROCESS=%d", getpid());
    STEP(hr_setting_set("cache_dir", cache));
    hr_buffer x = own_buffer(NULL, BYTES), y = own_buffer(NULL, BYTES);
    STEP(hr_fill(NULL, hr_whole(x), 0));
    launch_add(NULL, own_compiled_add(options), y, x, 1);
    expect(NULL, y, 1);
}

TEST(compiling_for_the_cpu) {
    cache = scratch_path("cache");
    assert_int_equal(sweep(compiling, "cpu"), 0);
}

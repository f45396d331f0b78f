// The best plan so far, and when to stop.
#include "plan/contest.h"

#include "base/sync.h"

enum { STEPS_PER_EFFORT = 1000, STEPS_PER_LOOK = 200 * STEPS_PER_EFFORT };
#define REPORT_INTERVAL (20 * HR_MILLISECOND)

hr_status hr_contest_init(hr_contest *contest, const hr_model *model,
                          const hr_plan_options *options) {
    *contest = (hr_contest){
        .model = model,
        .options = *options,
        .height = HR_PLAN_SKY,
        .bound = model->lower_bound,
        .deadline = options->time_limit ? hr_deadline_after(options->time_limit) : HR_FOREVER,
    };
    if (!options->effort) {
        contest->options.effort = options->time_limit ? UINT64_MAX : HR_PLAN_DEFAULT_EFFORT;
    }
    HR_TAKE(&contest->arrays, contest->offsets, model->unit_count);
    return hr_arrays_status(&contest->arrays);
}

static void end_if_decided(hr_contest *contest) {
    uint64_t capacity = contest->options.capacity;
    contest->over |=
        contest->height <= hr_contest_goal(contest) || (capacity && capacity < contest->bound);
}

uint64_t hr_contest_offer(hr_contest *contest, const uint64_t *offsets) {
    const hr_model *model = contest->model;
    uint64_t height = model->lower_bound;
    for (uint32_t unit = 0; unit < model->unit_count; unit++) {
        height = hr_max(height, offsets[unit] + model->extent[unit]);
    }
    if (height < contest->height && !contest->over) {
        contest->height = height;
        memcpy(contest->offsets, offsets, model->unit_count * sizeof *offsets);
        end_if_decided(contest);
        contest->next_look = 0;
    }
    return height;
}

void hr_contest_refute(hr_contest *contest, uint64_t height) {
    uint64_t grain = contest->model->grain;
    contest->bound = hr_max(contest->bound, hr_round_down(height, grain) + grain);
    end_if_decided(contest);
}

hr_plan_result hr_contest_result(const hr_contest *contest) {
    return (hr_plan_result){
        .struct_size = sizeof(hr_plan_result),
        .height = contest->height == HR_PLAN_SKY ? 0 : contest->height,
        .lower_bound = contest->model->lower_bound,
        .proved_bound = contest->bound,
        .effort = contest->steps / STEPS_PER_EFFORT + 1,
        .optimal = contest->height == contest->bound,
    };
}

void hr_contest_look_at_limits(hr_contest *contest) {
    if (contest->over) return;
    const hr_plan_options *options = &contest->options;
    uint64_t last_step = hr_min(options->effort, UINT64_MAX / STEPS_PER_EFFORT) * STEPS_PER_EFFORT;
    bool has_plan = contest->height != HR_PLAN_SKY;
    contest->next_look = hr_min(contest->steps + STEPS_PER_LOOK, has_plan ? last_step : UINT64_MAX);
    uint64_t now = hr_now();
    contest->over = has_plan && (contest->steps >= last_step || now >= contest->deadline);
    if (contest->over || !options->progress || now < contest->next_report) return;
    contest->next_report = now + REPORT_INTERVAL;
    hr_plan_result so_far = hr_contest_result(contest);
    contest->over = !options->progress(options->user, &so_far);
}

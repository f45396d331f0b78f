// The planner's entry point.
#include "plan/fit.h"

static hr_status compete(hr_contest *contest) {
    const hr_model *model = contest->model;
    uint32_t count = model->unit_count;
    hr_fit *fit;
    hr_keyed *order;
    uint64_t *offsets;
    HR_TAKE(&contest->arrays, order, 2 * (size_t)count);
    HR_TAKE(&contest->arrays, offsets, count);
    HR_TRY(hr_fit_create(contest, &fit));
    for (uint32_t i = 0; i < count; i++) order[i] = (hr_keyed){~model->extent[i], i};
    hr_sort_keyed(order, count);
    if (hr_fit_place(fit, order, offsets)) hr_contest_offer(contest, offsets);
    return HR_OK;
}

hr_status hr_plan_solve(const hr_plan_problem *problem, const hr_plan_options *options,
                        uint64_t *out_offsets, hr_plan_result *out_result) {
    HR_REQUIRE(problem);
    HR_REQUIRE(out_result);
    hr_plan_problem our_problem;
    hr_plan_options our_options = {0};
    hr_plan_result result = {0};
    HR_TRY(hr_struct_read(&our_problem, sizeof our_problem, problem, "hr_plan_problem"));
    if (our_problem.buffer_count) HR_REQUIRE(out_offsets);
    if (options) {
        HR_TRY(hr_struct_read(&our_options, sizeof our_options, options, "hr_plan_options"));
    }
    // Finds a bad struct_size now, rather than after the search.
    HR_TRY(hr_struct_write(out_result, &result, sizeof result, "hr_plan_result"));

    hr_model model;
    hr_contest contest = {0};
    hr_status status = hr_model_init(&model, &our_problem);
    if (status == HR_OK) status = hr_contest_init(&contest, &model, &our_options);
    if (status == HR_OK) status = compete(&contest);
    if (status == HR_OK) {
        hr_model_expand(&model, contest.offsets, out_offsets);
        result = hr_contest_result(&contest);
        status = hr_struct_write(out_result, &result, sizeof result, "hr_plan_result");
    }
    hr_arrays_free(&contest.arrays);
    hr_arrays_free(&model.arrays);
    return status;
}

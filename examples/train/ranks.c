// Finds the other ranks, and what the exchanges with them overlap.
#include "ranks.h"

#include "data.h"

#include <headrace/headrace.h>
#include <stdio.h>

hr_status choose_device(hr_device **out_device) {
    TRY(hr_current_device(out_device));
    hr_job job = {.struct_size = sizeof job};
    TRY(hr_job_get(&job));
    if (job.local_rank == 0) return HR_OK;
    const char *type = hr_device_type(*out_device);
    int count;
    TRY(hr_device_count(type, &count, NULL));
    char name[64];
    snprintf(name, sizeof name, "%s:%d", type,
             (hr_device_index(*out_device) + job.local_rank % count) % count);
    return hr_device_find(name, out_device);
}

hr_status join_ranks(hr_device *device, hr_comm **out_comm) {
    hr_job job = {.struct_size = sizeof job};
    TRY(hr_job_get(&job));
    *out_comm = NULL;
    if (job.size == 1) return HR_OK;
    if (BATCH_SIZE % job.size == 0) return hr_comm_create(device, NULL, out_comm);
    return hr_fail(HR_ERROR_INVALID, "%d ranks cannot share %d points evenly", job.size,
                   BATCH_SIZE);
}

// Exchanges run in order, so to wait for a later one is to wait for this one too.
static int count_kernels_beside(const hr_schedule *schedule, size_t index) {
    const hr_scheduled_node *exchange = hr_schedule_node(schedule, index), *node;
    int count = 0;
    while ((node = hr_schedule_node(schedule, ++index))) {
        if (node->stream == exchange->stream) continue;
        if (node->wait_count && node->waits[0].id >= exchange->node.id) break;
        count++;
    }
    return count;
}

hr_status find_overlap(const trainer *t, overlap *out_overlap) {
    const step *s = t->step;
    hr_schedule *schedule;
    TRY(hr_schedule_create(t->graph, &schedule));
    out_overlap->count = 0;
    for (uint32_t i = 0; i < s->node_count; i++) {
        const step_node *node = &s->nodes[i];
        if (node->kernel) continue;
        exchange_figures *figures = &out_overlap->exchanges[out_overlap->count++];
        *figures = (exchange_figures){.name = s->tensors[node->args[0].as.node.id].name,
                                      .is_fused = node->arg_count > 1,
                                      .kernels_beside = count_kernels_beside(schedule, i)};
        for (size_t k = 0; k < node->arg_count; k++)
            figures->bytes += s->tensors[node->args[k].as.node.id].bytes;
    }
    hr_schedule_release(schedule);
    return HR_OK;
}

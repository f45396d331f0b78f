// Schedules: how a graph would run with its present options and planned memory. Making one runs
// nothing, takes no device memory, and needs nothing bound or set. It is a copy, which outlives its
// graph.
//
// The library may append fields to the structs here, which their schedule owns.
#ifndef HEADRACE_SCHEDULE_H
#define HEADRACE_SCHEDULE_H

#include <headrace/graph.h>

HR_BEGIN_DECLS

// Each node's stream and waits, and each temp's place.
typedef struct hr_schedule hr_schedule;

// Bytes count temps and workspaces at the largest dimensions, each with the device's padding and
// rounded up to HR_BUFFER_ALIGNMENT.
typedef struct hr_schedule_summary {
    size_t node_count, tensor_count;
    uint32_t stream_count; // that have nodes, and always the one launched on
    size_t wait_count;     // between nodes; starting and joining the other streams is not counted
    uint64_t lower_bound_bytes; // the most that are live at once in the block
    uint64_t dynamic_bytes;     // spanned when each is placed by best fit on first use, as in O0
    uint64_t planned_bytes;     // the block of O1
    uint64_t offloaded_bytes;   // what one run sends to the host
    uint64_t prefetched_bytes;  // and what it brings from there
    uint64_t pinned_bytes;      // the host memory that it takes for that
} hr_schedule_summary;

typedef struct hr_scheduled_node {
    hr_graph_node node;
    const char *name;
    uint32_t stream; // from 1, the one launched on; each runs its nodes by position
    const hr_graph_node *dependencies; // what it must follow
    size_t dependency_count;
    const hr_graph_node *waits; // other streams' nodes that its own waits for just before it
    size_t wait_count;
    uint32_t position; // from 1, in the order in which the nodes are queued
} hr_scheduled_node;

// What takes a place in the block: a temp, a group, a planned output, or one node's use of a
// workspace. One that is offloaded has an entry for each place, as has one that is on the host.
typedef struct hr_scheduled_tensor {
    hr_tensor tensor;
    const char *name;
    uint64_t offset, size;
    hr_graph_node first, last; // of the nodes that use it
} hr_scheduled_tensor;

// Later changes to the graph do not show in it.
HR_API hr_status hr_schedule_create(hr_graph *graph, hr_schedule **out_schedule);
HR_API void hr_schedule_release(hr_schedule *schedule);

// Owned by the schedule.
HR_API const hr_schedule_summary *hr_schedule_get_summary(const hr_schedule *schedule);

// NULL past the last. Nodes are in the order of adding, and the graph's own copies are left out.
HR_API const hr_scheduled_node *hr_schedule_node(const hr_schedule *schedule, size_t index);
HR_API const hr_scheduled_tensor *hr_schedule_tensor(const hr_schedule *schedule, size_t index);

HR_END_DECLS
#endif

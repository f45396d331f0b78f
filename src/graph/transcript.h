// Writing a stream's operations down as nodes. The caller holds the graph's lock.
#ifndef HR_GRAPH_TRANSCRIPT_H
#define HR_GRAPH_TRANSCRIPT_H

#include "graph/graph.h"

typedef struct hr_transcript {
    hr_graph *graph;
    // Constants that become temps if the user releases them. The owner frees the array.
    hr_tensor_record **candidates;
    size_t candidate_count, candidate_capacity;
} hr_transcript;

// Adds a node with the operation's kernel, if it has one, and its operands. The request has all
// the rest.
hr_status hr_transcript_add(hr_transcript *self, hr_node_request request,
                            const hr_operation *operation);

// Makes temps of the candidates that only the graph still holds.
void hr_transcript_collect(hr_transcript *self);

#endif

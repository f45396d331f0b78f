// One submitter at a time writes records into chunks, and the queue's thread runs them in order.
//
// The chunks come from addresses reserved once, so a submission allocates nothing. A finished
// chunk is the next to be used, so a shallow queue stays within two chunks, which stay in cache.
#include "queue.h"

#include "base/settings.h"
#include "base/thread.h"
#include "graph.h"
#include "host/pages.h"

#include <stdalign.h>

// The whole holds about 300,000 launches of one argument; memory backs only what has been used.
#define CHUNK_SIZE (16 * HR_KIB)
#define STORE_SIZE (16 * HR_MIB)

// A graph's patch that is larger than this goes on the heap.
#define LARGEST_INLINE_PATCH (CHUNK_SIZE / 2)

// When the thread keeps catching up with a submitter, it stays away from the submitter's cache
// lines for this many pauses, and then finds a batch.
enum { BATCHING_PAUSES = 64, SMALL_BATCH = 64 };

typedef enum record_kind {
    RECORD_TASK,
    RECORD_GRAPH,
    RECORD_CONTROL,
    RECORD_NEXT_CHUNK
} record_kind;

typedef struct record {
    record_kind kind;
    uint32_t size; // of the whole record
} record;

typedef struct task_record {
    record header;
    hr_task task;
} task_record;

typedef struct graph_record {
    record header;
    void *graph;
    char *patch; // behind this record, or else on the heap
    size_t patch_size;
} graph_record;

typedef struct control_record {
    record header;
    hr_command command; // a call, a wait or a limit
} control_record;

typedef struct chunk {
    struct chunk *next; // in the queue, or among the spare ones
    alignas(HR_CACHE_LINE) char records[CHUNK_SIZE - HR_CACHE_LINE];
} chunk;

// Invariant: there is a record for each number in (completed, published], and room in the last
// chunk for a RECORD_NEXT_CHUNK. Each group of fields has its own cache line.
typedef struct cpu_queue {
    hr_runner runner;
    chunk *store;
    pthread_t thread;
    _Atomic uint64_t first_number; // 0 until the first submission
    _Atomic bool is_stopping;

    // The submitter's own.
    alignas(HR_CACHE_LINE) char *write_at;
    chunk *last_chunk;
    chunk *spare_chunks;
    size_t chunks_carved;

    alignas(HR_CACHE_LINE) hr_counter published; // by the submitter
    alignas(HR_CACHE_LINE) hr_counter completed; // by the thread

    alignas(HR_CACHE_LINE) _Atomic(chunk *) finished_chunks; // from the thread to the submitter
    hr_refcount references; // the core's, and one for each queued wait on this queue
} cpu_queue;

static void release(cpu_queue *queue) {
    if (hr_refcount_release(&queue->references)) free(queue);
}

// ---- Running ----

static bool is_skipping(const cpu_queue *queue) {
    return queue->runner.core->stream_has_failed(queue->runner.stream);
}

static void run_graph(cpu_queue *queue, const graph_record *entry, uint64_t number) {
    hr_cpu_patch_apply(entry->graph, entry->patch, entry->patch_size);
    if (entry->patch_size > LARGEST_INLINE_PATCH) free(entry->patch);
    if (!is_skipping(queue)) hr_cpu_graph_run(entry->graph, &queue->runner, number);
}

static void run_control(cpu_queue *queue, const hr_command *command) {
    if (command->kind == HR_COMMAND_CALL) {
        command->as.call.function(command->as.call.argument);
    } else if (command->kind == HR_COMMAND_LIMIT) {
        hr_runner_limit(&queue->runner, &command->as.limit);
    } else {
        hr_cpu_fence_wait(command->as.wait.fence, hr_spin_time(), HR_FOREVER);
        release(command->as.wait.fence.handle);
    }
}

HR_INLINE void run_record(cpu_queue *queue, const record *entry, uint64_t number) {
    if (HR_LIKELY(entry->kind == RECORD_TASK)) {
        if (HR_UNLIKELY(is_skipping(queue))) return;
        hr_task_run(&((const task_record *)entry)->task, &queue->runner, number);
    } else if (entry->kind == RECORD_GRAPH) {
        run_graph(queue, (const graph_record *)entry, number);
    } else {
        run_control(queue, &((const control_record *)entry)->command);
    }
}

// Hands `finished` back to the submitter, and returns the chunk after it.
static chunk *leave_chunk(cpu_queue *queue, chunk *finished) {
    chunk *next = finished->next;
    finished->next = atomic_load_explicit(&queue->finished_chunks, memory_order_relaxed);
    // Released to the exchange in take_chunk.
    while (!atomic_compare_exchange_weak_explicit(&queue->finished_chunks, &finished->next,
                                                  finished, memory_order_release,
                                                  memory_order_relaxed)) {
    }
    return next;
}

static void *run_queue(void *argument) {
    cpu_queue *queue = argument;
    chunk *current = queue->store;
    const char *read_at = current->records;

    hr_counter_wait(&queue->published, 1, hr_spin_time(), HR_FOREVER);
    for (uint64_t number = queue->first_number;;) {
        uint64_t last = hr_counter_read(&queue->published);
        if (HR_UNLIKELY(queue->is_stopping)) return NULL;
        bool is_small_batch = last - number < SMALL_BATCH;
        for (; number <= last; number++) {
            if (HR_UNLIKELY(((const record *)read_at)->kind == RECORD_NEXT_CHUNK)) {
                current = leave_chunk(queue, current);
                read_at = current->records;
            }
            const record *entry = (const record *)read_at;
            run_record(queue, entry, number);
            read_at += entry->size;
            hr_counter_set(&queue->completed, number);
        }
        if (hr_counter_read(&queue->published) < number) {
            hr_counter_wait(&queue->published, number, hr_spin_time(), HR_FOREVER);
        } else if (is_small_batch && hr_spin_time() > 0) {
            for (int i = 0; i < BATCHING_PAUSES; i++) hr_cpu_relax();
        }
    }
}

// ---- Submitting ----

static chunk *take_chunk(cpu_queue *queue) {
    chunk *spare = queue->spare_chunks;
    if (!spare)
        spare = atomic_exchange_explicit(&queue->finished_chunks, NULL, memory_order_acquire);
    if (spare) {
        queue->spare_chunks = spare->next;
        return spare;
    }
    return queue->chunks_carved < STORE_SIZE / CHUNK_SIZE ? &queue->store[queue->chunks_carved++]
                                                          : NULL;
}

static HR_NOINLINE bool start_chunk(cpu_queue *queue) {
    chunk *next = take_chunk(queue);
    if (!next) return false;
    ((record *)queue->write_at)->kind = RECORD_NEXT_CHUNK;
    queue->last_chunk->next = next;
    queue->last_chunk = next;
    queue->write_at = next->records;
    return true;
}

// NULL if the queue is full.
HR_INLINE void *add_record(cpu_queue *queue, record_kind kind, size_t size) {
    size_t room = (size_t)((char *)(queue->last_chunk + 1) - queue->write_at);
    if (HR_UNLIKELY(size + sizeof(record) > room) && !start_chunk(queue)) return NULL;
    record *entry = (record *)queue->write_at;
    *entry = (record){kind, (uint32_t)size};
    queue->write_at += size;
    return entry;
}

HR_INLINE hr_status publish(cpu_queue *queue, uint64_t number) {
    if (HR_UNLIKELY(atomic_load_explicit(&queue->first_number, memory_order_relaxed) == 0)) {
        queue->first_number = number;
    }
    hr_counter_set(&queue->published, number);
    return HR_OK;
}

hr_status hr_cpu_queue_launch(void *queue, const hr_command *command) {
    size_t count = command->as.launch.info->parameter_count;
    task_record *entry = add_record(queue, RECORD_TASK, sizeof *entry + count * sizeof(hr_value));
    if (HR_UNLIKELY(!entry)) return HR_ERROR_QUEUE_FULL;
    hr_task_init_launch(&entry->task, &command->as.launch);
    return publish(queue, command->number);
}

hr_status hr_cpu_queue_task(void *queue, const hr_command *command) {
    task_record *entry = add_record(queue, RECORD_TASK, sizeof(record) + hr_task_size(command));
    if (!entry) return HR_ERROR_QUEUE_FULL;
    hr_task_init(&entry->task, command);
    return publish(queue, command->number);
}

hr_status hr_cpu_queue_graph(void *queue, const hr_command *command) {
    size_t size = hr_cpu_patch_size(&command->as.graph);
    char *on_heap = NULL;
    if (size > LARGEST_INLINE_PATCH && !(on_heap = malloc(size))) return HR_NO_HOST_MEMORY();
    graph_record *entry = add_record(queue, RECORD_GRAPH, sizeof *entry + (on_heap ? 0 : size));
    if (!entry) {
        free(on_heap);
        return HR_ERROR_QUEUE_FULL;
    }
    entry->graph = command->as.graph.graph;
    entry->patch = on_heap ? on_heap : (char *)(entry + 1);
    entry->patch_size = size;
    hr_cpu_patch_write(entry->patch, &command->as.graph);
    return publish(queue, command->number);
}

hr_status hr_cpu_queue_control(void *queue, const hr_command *command) {
    control_record *entry = add_record(queue, RECORD_CONTROL, sizeof *entry);
    if (!entry) return HR_ERROR_QUEUE_FULL;
    entry->command = *command;
    if (command->kind == HR_COMMAND_WAIT) {
        hr_refcount_retain(&((cpu_queue *)command->as.wait.fence.handle)->references);
    }
    return publish(queue, command->number);
}

// ---- Fences ----

hr_status hr_cpu_fence_query(hr_fence fence, bool *out_reached) {
    *out_reached = hr_counter_read(&((cpu_queue *)fence.handle)->completed) >= fence.value;
    return HR_OK;
}

hr_status hr_cpu_fence_wait(hr_fence fence, uint64_t spin, uint64_t timeout) {
    cpu_queue *queue = fence.handle;
    return hr_counter_wait(&queue->completed, fence.value, spin, timeout) ? HR_OK
                                                                          : HR_ERROR_TIMEOUT;
}

// ---- Life ----

hr_status hr_cpu_queue_create(const hr_core *core, hr_workers *workers, const hr_queue_desc *desc,
                              void **out_queue) {
    cpu_queue *queue = hr_calloc_aligned(sizeof *queue);
    if (!queue) return HR_NO_HOST_MEMORY();
    hr_status status = hr_pages_allocate(STORE_SIZE, false, (void **)&queue->store);
    if (status == HR_OK) {
        hr_team all = {desc->priority, 0, hr_workers_count(workers)};
        queue->runner = (hr_runner){core, desc->stream, workers, {all, all}, HR_ANY_UNITS};
        queue->references = 1;
        queue->last_chunk = take_chunk(queue);
        queue->write_at = queue->last_chunk->records;
        status = hr_thread_start(&queue->thread, "hr-stream", HR_ROLE_STREAMS, run_queue, queue);
        if (status != HR_OK) hr_pages_free(queue->store, STORE_SIZE);
    }
    if (status == HR_OK) {
        *out_queue = queue;
    } else {
        free(queue);
    }
    return status;
}

void hr_cpu_queue_destroy(void *handle) {
    cpu_queue *queue = handle;
    queue->is_stopping = true;
    hr_counter_set(&queue->published, UINT64_MAX);
    pthread_join(queue->thread, NULL);
    hr_pages_free(queue->store, STORE_SIZE);
    release(queue);
}

// Fork and join. A stream posts its kernel as a job, and it and the workers claim the tiles.
#include "workers.h"

#include "base/settings.h"
#include "base/thread.h"

#include <stdalign.h>

// More tiles even out threads that start late or run slowly; fewer keep reads sequential.
enum { TILES_PER_THREAD = 8 };

// Jobs beyond one for each worker give a priority something to choose from.
enum { EXTRA_JOBS = 15 };

// A job is reused by run after run. `tiles_left` counts down, and whoever lowers it owns a tile of
// the run that is posted at that moment, which cannot end until that tile does. So the run's
// fields are read only after a claim, and need no lock.
typedef struct job {
    alignas(HR_CACHE_LINE) _Atomic int32_t tiles_left;
    _Atomic int32_t priority;
    int32_t tile_count;
    bool is_tapered;
    _Atomic bool is_taken; // by a stream, which alone writes the run's fields
    hr_kernel_function function;
    const hr_value *arguments;
    int64_t items;
    _Atomic(const char *) failure;

    alignas(HR_CACHE_LINE) hr_counter helped; // tiles finished by workers, over all runs
} job;

struct hr_workers {
    int count, job_count;
    pthread_t *threads;
    hr_mutex start_lock;
    _Atomic int started;   // written under start_lock
    _Atomic int jobs_used; // no job from here on has ever been posted
    _Atomic bool is_stopping;

    alignas(HR_CACHE_LINE) hr_counter posts;
    job jobs[];
};

// The index of a tile that is now the caller's, or -1.
static int32_t claim_tile(job *run) {
    int32_t left = atomic_load_explicit(&run->tiles_left, memory_order_relaxed);
    while (left > 0) {
        // Acquires the post in hr_workers_split.
        if (atomic_compare_exchange_weak_explicit(&run->tiles_left, &left, left - 1,
                                                  memory_order_acquire, memory_order_relaxed))
            return run->tile_count - left;
    }
    return -1;
}

// Where there are items enough, tiles shrink evenly towards the end, so that threads finish
// together: what is left at tile i of n is ((n - i) / n)^2 of the whole.
static int64_t start_of_tile(const job *run, int64_t index) {
    int64_t parts = run->tile_count, left = parts - index;
    if (run->is_tapered) {
        parts *= parts;
        left *= left;
    }
    return run->items - run->items / parts * left - run->items % parts * left / parts;
}

static void run_tile(job *run, int64_t index) {
    if (HR_UNLIKELY(atomic_load_explicit(&run->failure, memory_order_relaxed))) return;
    hr_tile tile = {start_of_tile(run, index), start_of_tile(run, index + 1), run->items, NULL};
    run->function(run->arguments, &tile);
    const char *none = NULL;
    if (HR_UNLIKELY(tile.failure))
        atomic_compare_exchange_strong(&run->failure, &none, tile.failure);
}

// ---- Workers ----

static job *most_urgent_job(hr_workers *workers) {
    job *best = NULL;
    int32_t best_priority = INT32_MAX;
    int used = atomic_load_explicit(&workers->jobs_used, memory_order_relaxed);
    for (job *run = workers->jobs; run < workers->jobs + used; run++) {
        if (atomic_load_explicit(&run->tiles_left, memory_order_acquire) <= 0) continue;
        int32_t priority = atomic_load_explicit(&run->priority, memory_order_relaxed);
        if (priority >= best_priority) continue;
        best = run;
        best_priority = priority;
    }
    return best;
}

static void *work(void *argument) {
    hr_workers *workers = argument;
    for (;;) {
        // Read first, so that a job posted during the search ends the wait below.
        uint64_t posts = hr_counter_read(&workers->posts);
        if (workers->is_stopping) return NULL;
        for (job *run; (run = most_urgent_job(workers));) {
            int32_t tile = claim_tile(run);
            if (tile < 0) continue;
            run_tile(run, tile);
            hr_counter_add(&run->helped, 1, HR_WAKE_ALL);
        }
        hr_counter_wait(&workers->posts, posts + 1, hr_spin_time(), HR_FOREVER);
    }
}

// A thread that cannot start is tried again next time. Runs are correct without it.
static HR_NOINLINE void start_threads(hr_workers *workers) {
    if (!hr_mutex_try_lock(&workers->start_lock)) return;
    while (workers->started < workers->count &&
           hr_thread_start(&workers->threads[workers->started], "hr-worker", HR_ROLE_WORKERS, work,
                           workers) == HR_OK)
        workers->started++;
    hr_mutex_unlock(&workers->start_lock);
}

// ---- Streams ----

static job *take_job(hr_workers *workers) {
    for (int i = 0; i < workers->job_count; i++) {
        job *run = &workers->jobs[i];
        // Acquires the release at the end of hr_workers_split.
        if (atomic_load_explicit(&run->is_taken, memory_order_relaxed) ||
            atomic_exchange_explicit(&run->is_taken, true, memory_order_acquire))
            continue;
        int used = workers->jobs_used;
        while (used <= i && !atomic_compare_exchange_weak(&workers->jobs_used, &used, i + 1)) {
        }
        return run;
    }
    return NULL;
}

const char *hr_workers_split(hr_workers *workers, hr_kernel_function function,
                             const hr_value *arguments, int64_t items, int64_t grain,
                             int priority) {
    job *run = take_job(workers);
    if (!run) return hr_workers_run(workers, function, arguments, items, INT64_MAX, priority);
    if (HR_UNLIKELY(workers->started < workers->count)) start_threads(workers);

    int32_t most_tiles = (workers->count + 1) * TILES_PER_THREAD;
    int32_t tile_count = items / grain < most_tiles ? (int32_t)(items / grain) : most_tiles;
    uint64_t helped_target = hr_counter_read(&run->helped) + (uint64_t)tile_count - 1;
    run->tile_count = tile_count;
    run->is_tapered = items / grain >= (int64_t)tile_count * tile_count;
    run->function = function;
    run->arguments = arguments;
    run->items = items;
    atomic_store_explicit(&run->failure, NULL, memory_order_relaxed);
    atomic_store_explicit(&run->priority, priority, memory_order_relaxed);
    atomic_store_explicit(&run->tiles_left, tile_count - 1, memory_order_release);
    hr_counter_add(&workers->posts, 1, tile_count > workers->count ? HR_WAKE_ALL : tile_count - 1);

    run_tile(run, 0);
    for (int32_t tile; (tile = claim_tile(run)) >= 0; helped_target--) run_tile(run, tile);
    hr_counter_wait(&run->helped, helped_target, hr_spin_time(), HR_FOREVER);

    const char *failure = atomic_load_explicit(&run->failure, memory_order_relaxed);
    atomic_store_explicit(&run->is_taken, false, memory_order_release);
    return failure;
}

// ---- Life ----

hr_status hr_workers_create(int count, hr_workers **out_workers) {
    int job_count = count > 0 ? count + EXTRA_JOBS : 0;
    hr_workers *workers = hr_calloc_aligned(sizeof *workers + (size_t)job_count * sizeof(job));
    pthread_t *threads = calloc((size_t)count + 1, sizeof *threads);
    if (!workers || !threads) {
        free(workers);
        free(threads);
        return HR_NO_HOST_MEMORY();
    }
    workers->count = count;
    workers->job_count = job_count;
    workers->threads = threads;
    *out_workers = workers;
    return HR_OK;
}

void hr_workers_destroy(hr_workers *workers) {
    workers->is_stopping = true;
    hr_counter_add(&workers->posts, 1, HR_WAKE_ALL);
    for (int i = 0; i < workers->started; i++) pthread_join(workers->threads[i], NULL);
    free(workers->threads);
    free(workers);
}

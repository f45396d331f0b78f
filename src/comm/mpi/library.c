// Loading, initialising and finalising MPI.
#include "comm/mpi/library.h"

#include "base/fork.h"
#include "base/library.h"
#include "base/settings.h"
#include "comm/communicator.h"
#include "comm/mpi/search.h"
#include "host/launcher.h"

#include <stdio.h>
#include <unistd.h>

// How long an exit waits for MPI_Finalize once some rank may never get there.
#define FINALIZE_GRACE (3 * HR_SECOND)

struct hr_mpi hr_mpi;

// ---- Loading ----

static hr_mutex load_lock;
static void *library; // load_lock; set once, when all that it has to have has been found

HR_FORK_GUARD(mpi_load, .lock = &load_lock)

// A library that has not the standard's interface may still have this function, which then says so.
static hr_mpi_abi abi_of(void *candidate) {
    int (*get_version)(int *out_major, int *out_minor);
    int major = 0;
    if (hr_library_find(candidate, "MPI_Abi_get_version", (void *)&get_version) &&
        get_version(&major, &(int){0}) == HR_MPI_SUCCESS && major == 1)
        return HR_ABI_STANDARD;
    void *found;
    return hr_library_find(candidate, "ompi_mpi_comm_world", &found) ? HR_ABI_OPEN_MPI
                                                                     : HR_ABI_MPICH;
}

// Gives a symbol that it lacks, or NULL. The program's own copy of a variable, if it has one, is
// the one that MPI uses, and the one that is found.
static const char *find_all(void *candidate) {
    const hr_mpi_abi abi = hr_mpi.abi = abi_of(candidate);
    const char *lacking = NULL;
#define FIND(symbol, out_pointer) \
    if (!hr_library_find(candidate, symbol, (void *)(out_pointer)) && !lacking) lacking = (symbol);
#define FIND_FUNCTION(name, parameters) FIND("MPI_" #name, &hr_mpi.name)
#define FIND_HANDLE(name, variable, mpich, standard) \
    hr_mpi.name = abi == HR_ABI_MPICH ? (mpich) : (standard); \
    if (abi == HR_ABI_OPEN_MPI) { \
        FIND(#variable, &hr_mpi.name) \
    }
#define FIND_NUMBER(name, ...) hr_mpi.name = (const int[]){__VA_ARGS__}[abi];
    HR_MPI_FUNCTIONS(FIND_FUNCTION)
    HR_MPI_HANDLES(FIND_HANDLE)
    HR_MPI_NUMBERS(FIND_NUMBER)

    const hr_mpi_datatype dtypes[] = {
        [HR_UINT8] = hr_mpi.UINT8_T, [HR_INT8] = hr_mpi.INT8_T,     [HR_UINT32] = hr_mpi.UINT32_T,
        [HR_INT32] = hr_mpi.INT32_T, [HR_UINT64] = hr_mpi.UINT64_T, [HR_INT64] = hr_mpi.INT64_T,
        [HR_FLOAT32] = hr_mpi.FLOAT, [HR_FLOAT64] = hr_mpi.DOUBLE};
    const hr_mpi_op reductions[] = {[HR_REDUCE_SUM] = hr_mpi.SUM,
                                    [HR_REDUCE_PRODUCT] = hr_mpi.PROD,
                                    [HR_REDUCE_MIN] = hr_mpi.MIN,
                                    [HR_REDUCE_MAX] = hr_mpi.MAX};
    memcpy(hr_mpi.dtypes, dtypes, sizeof hr_mpi.dtypes);
    memcpy(hr_mpi.reductions, reductions, sizeof hr_mpi.reductions);
    return lacking;
}

static hr_status load(void) {
    void *candidate, *init;
    HR_TRY(hr_mpi_search(&candidate));
    bool has_init = hr_library_find(candidate, "PMPI_Init", &init);
    hr_mpi.path = has_init ? hr_library_path_of(init) : hr_library_path(candidate);
    const char *lacking = find_all(candidate);
    // Numbers that were meant for MPICH would crash any other.
    if (!lacking && hr_mpi.abi == HR_ABI_MPICH && !hr_library_find(candidate, "MPIR_Dup_fn", &init))
        lacking = "MPIR_Dup_fn";
    if (lacking) {
        return HR_ERROR(HR_ERROR_UNSUPPORTED,
                        "%s lacks %s, so it is not MPI 3 with the interface of Open MPI, MPICH or "
                        "MPI 5",
                        hr_mpi.path, lacking);
    }
    hr_setting_freeze(HR_SETTING_MPI_LIBRARY);
    library = candidate;
    return HR_OK;
}

hr_status hr_mpi_load(void) {
    hr_mutex_lock(&load_lock);
    hr_status status = library ? HR_OK : load();
    hr_mutex_unlock(&load_lock);
    return status;
}

// A handle does not say whose it is, and MPI crashes on another's.
hr_status hr_mpi_check_is_alone(void) {
    HR_TRY(hr_mpi_load());
    void *ours;
    hr_path other;
    hr_library_find(library, "PMPI_Init", &ours);
    if (!hr_library_find_other("PMPI_Init", ours, &other)) return HR_OK;
    return HR_ERROR(HR_ERROR_UNSUPPORTED,
                    "the MPI communicator may belong to %s, but Headrace has loaded %s; load the "
                    "communicator's MPI first, or name it in HEADRACE_MPI_LIBRARY",
                    other.text, hr_mpi.path);
}

// ---- Calls ----

static _Atomic bool is_in_use, is_forked;
static hr_mutex start_lock;

static void note_fork(hr_fork_guard *guard) {
    (void)guard;
    is_forked = is_in_use;
}

HR_FORK_GUARD(mpi_calls, .lock = &hr_mpi.lock, .in_child = note_fork)
HR_FORK_GUARD(mpi_start, .lock = &start_lock)

hr_status hr_mpi_enter(void) {
    if (is_forked) return HR_ERROR(HR_ERROR_STATE, "a forked child cannot use its parent's MPI");
    hr_mutex_lock(&hr_mpi.lock);
    if (!hr_mpi.is_over) return HR_OK;
    hr_mutex_unlock(&hr_mpi.lock);
    return HR_ERROR(HR_ERROR_STATE, "MPI has been finalised");
}

hr_status hr_mpi_leave(int result, const char *name) {
    char text[HR_MPI_MAX_ERROR_STRING] = "it failed";
    if (result != HR_MPI_SUCCESS) hr_mpi.Error_string(result, text, &(int){0});
    hr_mutex_unlock(&hr_mpi.lock);
    return result == HR_MPI_SUCCESS ? HR_OK : HR_ERROR(HR_ERROR_SYSTEM, "%s: %s", name, text);
}

// ---- Initialising MPI, if the program has not ----

// MPI_Init waits for every rank and has no timeout, so a thread of its own calls it. MPI then
// requires that thread to finalise it.
enum { INITIALISED = 1, EXITING, FINALISED };

static hr_counter phase;
static int init_result; // written before INITIALISED

static void *run_mpi_thread(void *unused) {
    int level, is_finalised = 0;
    init_result = hr_mpi.Init_thread(NULL, NULL, hr_mpi.THREAD_MULTIPLE, &level);
    hr_counter_set(&phase, INITIALISED);
    hr_counter_wait(&phase, EXITING, 0, HR_FOREVER);
    if (init_result == HR_MPI_SUCCESS && hr_mpi.Finalized(&is_finalised) == HR_MPI_SUCCESS &&
        !is_finalised)
        hr_mpi.Finalize();
    hr_counter_set(&phase, FINALISED);
    return unused;
}

// MPI_Finalize waits for every rank too. The launcher ends the job when a rank exits without it,
// which is what a failure calls for.
static void finalise_at_exit(int status, void *unused) {
    (void)unused;
    if (is_forked || status != 0 || hr_counter_read(&phase) != INITIALISED) return;
    fflush(NULL); // the launcher may end us meanwhile
    hr_counter_set(&phase, EXITING);
    hr_counter_wait(&phase, FINALISED, 0, hr_mpi.has_failure ? FINALIZE_GRACE : HR_FOREVER);
}

static hr_status initialise(uint64_t timeout) {
    static bool is_ours;
    int is_initialised = 0;
    if (!is_ours) {
        HR_TRY(HR_MPI_CALL(Initialized, &is_initialised));
        if (is_initialised) return HR_OK;
        pthread_t thread;
        HR_TRY(hr_thread_start(&thread, "hr-mpi", HR_ROLE_STREAMS, run_mpi_thread, NULL));
        pthread_detach(thread);
        is_ours = true;
    }
    hr_status status = hr_counter_wait_interruptibly(&phase, INITIALISED, 0, timeout);
    if (status == HR_ERROR_INTERRUPTED) {
        return HR_ERROR(status, "interrupted while waiting for all ranks to start MPI");
    }
    if (status != HR_OK) {
        return HR_ERROR(HR_ERROR_TIMEOUT,
                        "timed out after %g s, waiting for all ranks to start MPI",
                        (double)timeout / HR_SECOND);
    }
    if (init_result != HR_MPI_SUCCESS) {
        return HR_ERROR(HR_ERROR_SYSTEM, "MPI_Init_thread failed with code %d", init_result);
    }
    // Only now, so that it runs before any handler of MPI's.
    return hr_on_exit(finalise_at_exit, NULL) ? HR_OK : HR_NO_HOST_MEMORY();
}

// ---- Starting to use MPI, whoever initialised it ----

static _Atomic int thread_level;
static void (*finalize_callback)(void);

// MPI_Finalize begins by deleting the attributes of MPI_COMM_SELF.
static int on_finalize(hr_mpi_comm comm, int key, void *value, void *state) {
    (void)comm, (void)key, (void)value, (void)state;
    hr_comms_finish();
    hr_mutex_lock(&hr_mpi.lock);
    finalize_callback();
    hr_mpi.is_over = true;
    hr_mutex_unlock(&hr_mpi.lock);
    return HR_MPI_SUCCESS;
}

static int never_copy(hr_mpi_comm comm, int key, void *state, void *value, void *out_value,
                      int *out_copies) {
    (void)comm, (void)key, (void)state, (void)value, (void)out_value;
    *out_copies = 0;
    return HR_MPI_SUCCESS;
}

static hr_status start(uint64_t timeout) {
    int is_finalised = 0, level = 0, key = 0;
    HR_TRY(initialise(timeout));
    HR_TRY(HR_MPI_CALL(Finalized, &is_finalised));
    if (is_finalised) return HR_ERROR(HR_ERROR_STATE, "MPI has been finalised");
    HR_TRY(HR_MPI_CALL(Query_thread, &level));
    thread_level = level;
    HR_TRY(hr_mpi_check_thread());
    HR_TRY(HR_MPI_CALL(Comm_create_keyval, never_copy, on_finalize, &key, NULL));
    return HR_MPI_CALL(Comm_set_attr, hr_mpi.COMM_SELF, key, NULL);
}

hr_status hr_mpi_start(uint64_t timeout, void (*at_finalize)(void)) {
    static bool is_started; // start_lock
    HR_TRY(hr_mpi_load());
    is_in_use = true;
    hr_mutex_lock(&start_lock);
    if (!is_started) finalize_callback = at_finalize;
    hr_status status = is_started ? hr_mpi_check_thread() : start(timeout);
    is_started |= status == HR_OK;
    hr_mutex_unlock(&start_lock);
    return status;
}

// An MPI that does not know the launcher makes each process a world of its own, silently.
hr_status hr_mpi_check_job(void) {
    hr_launcher job;
    int size = 0;
    HR_TRY(hr_launcher_find_job(&job));
    HR_TRY(HR_MPI_CALL(Comm_size, hr_mpi.COMM_WORLD, &size));
    if (size >= job.count) return HR_OK;
    return HR_ERROR(HR_ERROR_UNSUPPORTED,
                    "the launcher started %d ranks (%s), but MPI joined only %d; start the job "
                    "with the mpirun of %s, or join the ranks by an id, or pass MPI_COMM_SELF for "
                    "a rank on its own",
                    job.count, job.count_variable, size, hr_mpi.path);
}

bool hr_mpi_takes_any_thread(void) { return thread_level == hr_mpi.THREAD_MULTIPLE; }

hr_status hr_mpi_check_thread(void) {
    int is_allowed = thread_level >= hr_mpi.THREAD_SERIALIZED;
    if (!is_allowed) HR_TRY(HR_MPI_CALL(Is_thread_main, &is_allowed));
    if (is_allowed) return HR_OK;
    return HR_ERROR(HR_ERROR_STATE, "only the thread that initialised MPI may call it; "
                                    "initialise it with MPI_THREAD_MULTIPLE");
}

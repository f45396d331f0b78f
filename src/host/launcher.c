// How each launcher gives a rank and a size.
#include "host/launcher.h"

#include "base/roles.h"
#include "base/text.h"

#include <headrace/job.h>
#include <unistd.h>

typedef struct convention {
    const char *name;
    const char *rank, *size;
    const char *local_rank, *local_sizes[3];
    // Scripts and containers set the variables of some launchers too: they copy the real
    // launcher's, or give a size of 1 by default. This is one that only the launcher itself sets.
    const char *sign;
    hr_mpi_family mpi;
} convention;

// Innermost first: torchrun and mpirun are often started by Slurm.
// clang-format off
static const convention launchers[] = {
    {"torchrun", "RANK", "WORLD_SIZE",
     "LOCAL_RANK", {"LOCAL_WORLD_SIZE"}, .sign = "TORCHELASTIC_RUN_ID"},
    {"DeepSpeed", "RANK", "WORLD_SIZE",
     "LOCAL_RANK", {"LOCAL_SIZE"}, .sign = "CROSS_RANK"},
    {"Paddle", "PADDLE_TRAINER_ID", "PADDLE_TRAINERS_NUM",
     "PADDLE_LOCAL_RANK", {"PADDLE_LOCAL_SIZE"}, .sign = "PADDLE_GLOBAL_SIZE"},
    {"msrun", "RANK_ID", "RANK_SIZE",
     "DEVICE_ID", .sign = "MS_WORKER_NUM"},
    {"Horovod", "HOROVOD_RANK", "HOROVOD_SIZE",
     "HOROVOD_LOCAL_RANK", {"HOROVOD_LOCAL_SIZE"}, .sign = "HOROVOD_CONTROLLER"},
    {"Open MPI", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
     "OMPI_COMM_WORLD_LOCAL_RANK", {"OMPI_COMM_WORLD_LOCAL_SIZE"}, .mpi = HR_OPEN_MPI},
    {"MPICH", "PMI_RANK", "PMI_SIZE",
     "MPI_LOCALRANKID", {"MPI_LOCALNRANKS"}, .sign = "MPI_LOCALRANKID", .mpi = HR_MPICH},
    {"MVAPICH", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE",
     "MV2_COMM_WORLD_LOCAL_RANK", {"MV2_COMM_WORLD_LOCAL_SIZE"}, .mpi = HR_MPICH},
    // On a Cray, srun sets all of these but the local size.
    {"PALS", "PMI_RANK", "PMI_SIZE",
     "PALS_LOCAL_RANKID", {"PALS_LOCAL_SIZE"}, .sign = "PALS_LOCAL_SIZE"},
    // With `mpiexec -pmi-port`, this machine's size is the only one, and a lower bound.
    {"MPICH", "MPI_LOCALRANKID", "MPI_LOCALNRANKS", .mpi = HR_MPICH},
    {"Slurm", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS",
     "SLURM_LOCALID", {"SLURM_STEP_TASKS_PER_NODE", "SLURM_NTASKS_PER_NODE", "SLURM_TASKS_PER_NODE"},
     .mpi = HR_ANY_MPI},
};
// clang-format on

static const convention *const slurm = &launchers[HR_COUNT_OF(launchers) - 1];

// ---- Variables ----

static const char *variable(const char *name) {
    const char *value = name ? secure_getenv(name) : NULL;
    return value && *value ? value : NULL;
}

// Scripts write -1 for no rank.
static bool gives_rank(const char *name) {
    const char *rank = variable(name);
    return rank && strcmp(rank, "-1") != 0;
}

// Reads the digits at `*text`, and moves past them.
static bool take_number(const char **text, int *out_number) {
    size_t length = strspn(*text, HR_DIGITS);
    uint64_t number;
    if (!hr_parse_natural(*text, length, INT32_MAX, &number)) return false;
    *text += length;
    *out_number = (int)number;
    return true;
}

static hr_status read_number(const char *name, int *out_number) {
    const char *text = variable(name);
    *out_number = 0;
    if (!text || (take_number(&text, out_number) && !*text)) return HR_OK;
    return HR_ERROR(HR_ERROR_INVALID, "%s: '%s' is not a number", name, variable(name));
}

// One number, or Slurm's list for all the nodes, in which "2(x3),1" stands for 2, 2, 2, 1.
static hr_status read_count(const char *name, int *out_count) {
    const char *text = variable(name);
    int node = 0;
    if (strpbrk(text, ",(")) HR_TRY(read_number("SLURM_NODEID", &node));
    for (int repeats; take_number(&text, out_count) && *out_count > 0; node -= repeats) {
        repeats = 1;
        if (hr_skip_prefix(&text, "(x") &&
            !(take_number(&text, &repeats) && hr_skip_prefix(&text, ")")))
            break;
        if (*text && !hr_skip_prefix(&text, ",")) break;
        if (node < repeats) return HR_OK;
    }
    return HR_ERROR(HR_ERROR_INVALID, "%s: '%s' gives no count of ranks for this machine", name,
                    variable(name));
}

// A count of 0 is one that is not given.
static hr_status read_place(const char *name, const char *rank, const char *const *counts,
                            size_t count_count, hr_launcher *out_place) {
    hr_launcher found = {.name = name, .rank_variable = rank, .count_variable = counts[0]};
    HR_TRY(read_number(rank, &found.rank));
    for (size_t i = 0; i < count_count && !found.count; i++) {
        if (!variable(counts[i])) continue;
        found.count_variable = counts[i];
        HR_TRY(read_count(found.count_variable, &found.count));
    }
    if (found.count && found.rank >= found.count) {
        return HR_ERROR(HR_ERROR_INVALID, "%s is %d, but %s counts only %d", rank, found.rank,
                        found.count_variable, found.count);
    }
    *out_place = found;
    return HR_OK;
}

// ---- This machine ----

static bool gives_local_rank(const convention *launcher) {
    // A batch script has the variables of a job's first task, but runs alone.
    const char *environment = variable("ENVIRONMENT");
    if (launcher == slurm && !variable("SLURM_STEP_ID") && environment &&
        strcmp(environment, "BATCH") == 0)
        return false;
    // With no size beside it, only the sign shows that the variable is a rank.
    return gives_rank(launcher->local_rank) &&
           (launcher->local_sizes[0] || (variable(launcher->sign) && variable(launcher->size)));
}

hr_status hr_launcher_find(hr_launcher *out_launcher) {
    *out_launcher = (hr_launcher){.count = 1};
    for (const convention *each = launchers; each <= slurm; each++) {
        if (!gives_local_rank(each)) continue;
        hr_launcher found;
        HR_TRY(read_place(each->name, each->local_rank, each->local_sizes,
                          HR_COUNT_OF(each->local_sizes), &found));
        if (!each->local_sizes[0]) HR_TRY(read_count(each->size, &found.most));
        // Scripts also copy the rank alone, from the real launcher's variable to LOCAL_RANK.
        bool is_counted = found.count || found.most;
        if (!out_launcher->name || (is_counted && found.rank == out_launcher->rank))
            *out_launcher = found;
        if (out_launcher->count || out_launcher->most) break;
    }
    return HR_OK;
}

// ---- The whole job ----

hr_status hr_launcher_find_job(hr_launcher *out_launcher) {
    *out_launcher = (hr_launcher){.count = 1};
    for (const convention *each = launchers; each <= slurm; each++) {
        if (!gives_rank(each->rank) || !variable(each->size)) continue;
        hr_launcher found;
        HR_TRY(read_place(each->name, each->rank, &each->size, 1, &found));
        bool is_real = !each->sign || variable(each->sign);
        bool was_copied = found.rank == out_launcher->rank && found.count == out_launcher->count;
        // Each of Slurm's tasks may well be a job of one rank.
        bool was_default = out_launcher->count == 1 && each != slurm;
        if (!out_launcher->name || (was_copied ? is_real : was_default)) *out_launcher = found;
        if (is_real) break;
    }
    return HR_OK;
}

hr_status hr_job_get(hr_job *out_job) {
    HR_REQUIRE(out_job);
    hr_launcher all, here;
    HR_TRY(hr_launcher_find_job(&all));
    HR_TRY(hr_launcher_find(&here));
    if (!all.name) all = here;
    hr_job job = {.struct_size = sizeof job,
                  .launcher = all.name ? all.name : "",
                  .rank = all.rank,
                  .size = all.count ? all.count : all.rank + 1,
                  .local_rank = here.rank,
                  .local_size = here.name || all.count == 1 ? here.count : 0};
    return hr_struct_write(out_job, &job, sizeof job, "hr_job");
}

// ---- The launcher's own process ----

static bool read_process_file(int process, const char *name, hr_bytes *out_bytes) {
    hr_path path;
    return hr_path_format(&path, "/proc/%d/%s", process, name) == HR_OK &&
           hr_file_read(path.text, out_bytes) == HR_OK;
}

// What the variable was when the process started, to free, or NULL.
static char *variable_of(int process, const char *name) {
    hr_bytes environment;
    if (!read_process_file(process, "environ", &environment)) return NULL;
    char *value = NULL;
    for (size_t at = 0; at < environment.size && !value; at += strlen(environment.data + at) + 1) {
        const char *entry = environment.data + at;
        if (hr_skip_prefix(&entry, name) && hr_skip_prefix(&entry, "=")) value = strdup(entry);
    }
    free(environment.data);
    return value;
}

// 0 if it has none that can be seen.
static int parent_of(int process) {
    hr_bytes status;
    if (!read_process_file(process, "status", &status)) return 0;
    const char *field = strstr(status.data, "\nPPid:\t");
    int parent = 0;
    if (field && hr_skip_prefix(&field, "\nPPid:\t")) take_number(&field, &parent);
    free(status.data);
    return parent;
}

// The nearest ancestor that was given no rank, or 0.
static int process_of(const char *rank_variable) {
    int ancestor = getppid();
    for (char *rank; ancestor > 0 && (rank = variable_of(ancestor, rank_variable));) {
        free(rank);
        ancestor = parent_of(ancestor);
    }
    return ancestor;
}

char *hr_launcher_variable(const hr_launcher *launcher, const char *name) {
    return variable_of(process_of(launcher->rank_variable), name);
}

// Only the local rank shows whose launcher it is: Slurm and Flux give PMI_RANK too, to any MPI.
hr_mpi_family hr_launcher_find_mpi(hr_path *out_program) {
    *out_program->text = '\0';
    for (const convention *each = launchers; each <= slurm; each++) {
        if (each->mpi == HR_ANY_MPI || !gives_rank(each->local_rank)) continue;
        hr_path link;
        if (hr_path_format(&link, "/proc/%d/exe", process_of(each->local_rank)) != HR_OK ||
            !realpath(link.text, out_program->text))
            *out_program->text = '\0';
        return each->mpi;
    }
    return HR_ANY_MPI;
}

// Slurm lists each task's mask, and gives them all the same one unless it binds them apart.
static bool slurm_shares_one_mask(const hr_launcher *launcher) {
    const char *masks = variable("SLURM_CPU_BIND_LIST");
    if (!masks || launcher->name != slurm->name) return false;
    size_t length = strcspn(masks, ",");
    for (const char *next = masks + length; *next; next += length + 1) {
        if (strcspn(next + 1, ",") != length || strncmp(next + 1, masks, length) != 0) return false;
    }
    return true;
}

// No variable says so everywhere, but a mask for the whole job would be the launcher's too.
bool hr_launcher_has_confined(const hr_launcher *launcher, const hr_cpu_set *cpus,
                              const hr_cpu_set *machine) {
    if (!launcher->name || launcher->count == 1 || slurm_shares_one_mask(launcher)) return false;
    int process = process_of(launcher->rank_variable);
    hr_cpu_set job;
    if (process == 0 || hr_cpus_of_process(process, &job) != HR_OK) job = *machine;
    hr_cpu_set both = job;
    hr_cpu_set_intersect(&both, cpus);
    return !hr_cpu_set_equals(&both, &job);
}

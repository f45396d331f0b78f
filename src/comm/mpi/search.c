// A library is never opened into the global scope, where it would take the calls that are meant for
// another MPI. Profilers define MPI_Init too, but only an MPI defines PMPI_Init.
#include "comm/mpi/search.h"

#include "base/library.h"
#include "base/settings.h"
#include "base/text.h"
#include "host/launcher.h"

#include <unistd.h>

static const struct {
    const char *name;
    hr_mpi_family family; // whose launcher it needs, or any
} libraries[] = {
    {"libmpi.so.40", HR_OPEN_MPI},   {"libmpi.so.12", HR_MPICH},
    {"libmpich.so.12", HR_MPICH}, // Debian's name
    {"libmpi_cray.so.12", HR_MPICH}, {"libmpi_abi.so.1", HR_ANY_MPI},
};

typedef struct search {
    hr_mpi_family family;
    void *library;
    char refusal[256]; // why the first that is there could not be loaded
} search;

// `folder` is empty for the loader's own search.
static bool open_in(search *self, const char *folder) {
    for (size_t i = 0; i < HR_COUNT_OF(libraries); i++) {
        hr_mpi_family family = libraries[i].family;
        hr_path path;
        if ((self->family != HR_ANY_MPI && family != HR_ANY_MPI && family != self->family) ||
            hr_path_format(&path, "%s%s", folder, libraries[i].name) != HR_OK ||
            (*folder && access(path.text, F_OK) != 0))
            continue;
        if (hr_library_open(path.text, &self->library) == HR_OK) return true;
        if (*folder && !*self->refusal)
            hr_append(self->refusal, sizeof self->refusal, " (%s)", hr_error_message());
    }
    return false;
}

// Looks in the installation that has `folder` as its bin/ or, with more ".."s, within it.
static bool open_above(search *self, const char *folder, int length, const char *up) {
    static const char *const names[] = {"lib", "lib64", "lib/release"}; // the last is Intel's
    for (size_t i = 0; i < HR_COUNT_OF(names); i++) {
        hr_path path;
        if (hr_path_format(&path, "%.*s/%s/%s/", length, folder, up, names[i]) == HR_OK &&
            open_in(self, path.text))
            return true;
    }
    return false;
}

static bool open_beside(search *self, const char *program) {
    const char *name = strrchr(program, '/');
    return name && name - program >= 4 && strncmp(name - 4, "/bin", 4) == 0 &&
           open_above(self, program, (int)(name - program), "..");
}

// MPI's wheels install in the environment's own lib/.
static bool open_in_python(search *self) {
    hr_path own;
    return hr_library_own_folder(&own) == HR_OK && strstr(own.text, "-packages/headrace/lib") &&
           open_above(self, own.text, (int)strlen(own.text), "../../../../..");
}

static bool open_beside_mpiexec(search *self) {
    const char *rest = secure_getenv("PATH");
    for (size_t length; rest && *rest; rest += length + (rest[length] == ':')) {
        length = strcspn(rest, ":");
        hr_path program, real;
        if (*rest == '/' && hr_path_format(&program, "%.*s/mpiexec", (int)length, rest) == HR_OK &&
            realpath(program.text, real.text))
            return open_beside(self, real.text);
    }
    return false;
}

// The PMPI_Init of the global scope, or NULL.
static void *open_global(void **out_library) {
    void *init = NULL;
    if (hr_library_open(NULL, out_library) == HR_OK)
        hr_library_find(*out_library, "PMPI_Init", &init);
    return init;
}

static bool open_loaded(void **out_library) {
    hr_path path;
    return open_global(out_library) || (hr_library_find_other("PMPI_Init", NULL, &path) &&
                                        hr_library_open(path.text, out_library) == HR_OK);
}

// A program that is linked with it has its own copies of Open MPI's variables, which the library's
// handle would not find.
static hr_status open_chosen(const char *name, void **out_library) {
    if (hr_library_open(name, out_library) != HR_OK)
        return hr_explain(HR_ERROR_UNSUPPORTED, "the mpi_library setting");
    void *init, *global;
    if (hr_library_find(*out_library, "PMPI_Init", &init) && init == open_global(&global))
        *out_library = global;
    return HR_OK;
}

hr_status hr_mpi_search(void **out_library) {
    HR_TRY(hr_settings_load());
    const char *chosen = hr_setting_text(HR_SETTING_MPI_LIBRARY);
    if (*chosen) return open_chosen(chosen, out_library);
    if (open_loaded(out_library)) return HR_OK;

    hr_path launcher;
    search self = {.family = hr_launcher_find_mpi(&launcher)};
    // A system's launcher has its library on the loader's path, so that comes before any wheel.
    if (open_beside(&self, launcher.text) || open_in(&self, "") || open_in_python(&self) ||
        open_beside_mpiexec(&self)) {
        *out_library = self.library;
        return HR_OK;
    }
    if (self.family != HR_ANY_MPI) {
        return HR_ERROR(HR_ERROR_UNSUPPORTED,
                        "the launcher is %s's, but its libmpi cannot be loaded%s; add that to "
                        "LD_LIBRARY_PATH, or name it in HEADRACE_MPI_LIBRARY",
                        self.family == HR_OPEN_MPI ? "Open MPI" : "MPICH", self.refusal);
    }
    return HR_ERROR(HR_ERROR_UNSUPPORTED,
                    "no libmpi can be loaded%s; install MPI (`pip install mpich`, or Debian's "
                    "openmpi-bin), or name its library in HEADRACE_MPI_LIBRARY",
                    self.refusal);
}

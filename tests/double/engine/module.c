// Modules: the stand-in compiler's images, each loaded as a library with variables of its own.
#include "engine.h"

#include <ctype.h>
#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <unistd.h>

typedef struct module {
    object object;
    void *library;
    list parts; // the handles of the functions and variables that have been asked for
} module;

static void destroy_module(void *dying) {
    module *self = dying;
    EACH (void, handle, self->parts) {
        void *part = lookup(handle, FUNCTION) ? lookup(handle, FUNCTION) : lookup(handle, GLOBAL);
        if (part) destroy_object(part);
    }
    clear(&self->parts);
    dlclose(self->library);
    free(self);
}

// ---- Loading ----

static size_t size_of(const Elf64_Ehdr *header) {
    return header->e_shoff + (size_t)header->e_shnum * header->e_shentsize;
}

static void *open_library(Elf64_Ehdr header, const char *image) {
    header.e_ident[EI_ABIVERSION] = 0;
    header.e_machine = EM_X86_64;
    header.e_flags = 0;
    char path[PATH_MAX];
    const char *temporary = getenv("TMPDIR");
    snprintf(path, sizeof path, "%s/test-double-XXXXXX", temporary ? temporary : "/tmp");
    FILE *file = fdopen(mkstemp(path), "w");
    if (!file) abort();
    fwrite(&header, sizeof header, 1, file);
    fwrite(image + sizeof header, size_of(&header) - sizeof header, 1, file);
    fclose(file);
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    unlink(path);
    return library;
}

static CUresult load_cubin(CUmodule *handle, const char *image, bool was_ptx) {
    Elf64_Ehdr header;
    memcpy(&header, image, sizeof header);
    if (header.e_machine != vendor.machine || header.e_ident[EI_ABIVERSION] != DOUBLE_ABI)
        return REFUSE(INVALID_IMAGE, "the image is not from this version of the stand-in compiler");
    const unsigned built = header.e_flags, device = (unsigned)configured()->architecture;
    if (vendor.runs ? !vendor.runs(built, was_ptx) : built != device)
        return REFUSE(NO_BINARY_FOR_GPU, "the image is for architecture %u, not %u", built, device);
    void *library = open_library(header, image);
    if (!library) return REFUSE(INVALID_IMAGE, "%s", dlerror());
    module *self = new_object(sizeof *self, MODULE, current(), destroy_module);
    self->library = library;
    *handle = self->object.handle;
    return CUDA_SUCCESS;
}

static int digit(char c) { return isdigit(c) ? c - '0' : c - 'a' + 10; }

static CUresult load(CUmodule *handle, const char *image) {
    REQUIRE(handle && image);
    TRY(drain(current()));
    if (strncmp(image, ELFMAG, SELFMAG) == 0) return load_cubin(handle, image, false);
    if (!strstr(image, ".version")) return REFUSE(INVALID_IMAGE, "neither a cubin nor PTX");
    const char *hex = strstr(image, DOUBLE_PTX_MARK);
    if (!hex) return REFUSE(INVALID_PTX, "the PTX is not from the stand-in NVRTC");
    hex += strlen(DOUBLE_PTX_MARK);
    const size_t size = strspn(hex, "0123456789abcdef") / 2;
    char *cubin = calloc(size + sizeof(Elf64_Ehdr), 1);
    for (size_t i = 0; i < size; i++)
        cubin[i] = (char)(16 * digit(hex[2 * i]) + digit(hex[2 * i + 1]));
    const CUresult result = size_of((Elf64_Ehdr *)cubin) == size
                                ? load_cubin(handle, cubin, true)
                                : REFUSE(INVALID_PTX, "the PTX is cut short");
    free(cubin);
    return result;
}

CUresult cuModuleLoadData(CUmodule *hmod, const void *image) {
    ENTER(CURRENT | UNSAFE);
    return load(hmod, image);
}

// Of the options, only the logs mean anything here.
CUresult cuModuleLoadDataEx(CUmodule *hmod, const void *image, unsigned numOptions,
                            CUjit_option *options, void **optionValues) {
    ENTER(CURRENT | UNSAFE);
    const CUresult result = load(hmod, image);
    for (unsigned i = 0; i < numOptions; i++) {
        REQUIRE(options[i] < CU_JIT_NUM_OPTIONS);
        if (options[i] != CU_JIT_INFO_LOG_BUFFER && options[i] != CU_JIT_ERROR_LOG_BUFFER) continue;
        const bool has_text = result && options[i] == CU_JIT_ERROR_LOG_BUFFER;
        for (unsigned j = 0; j < numOptions; j++) // a buffer's size is the option after it
            if (options[j] == options[i] + 1)
                snprintf(optionValues[i], (unsigned)(uintptr_t)optionValues[j], "%s",
                         has_text ? "error: the double cannot load this image" : "");
    }
    return result;
}

CUresult cuModuleUnload(CUmodule hmod) {
    ENTER(CURRENT | UNSAFE);
    FIND(module, self, hmod, MODULE);
    if (self->object.context != current())
        return MISUSE(INVALID_CONTEXT, "the module is not of the current context");
    TRY(check_module_idle(self));
    EACH (void, handle, self->parts) {
        const region *variable = lookup(handle, GLOBAL);
        if (variable) TRY(check_range_idle(variable->address, variable->size));
    }
    TRY(drain(current()));
    destroy_object(self);
    return CUDA_SUCCESS;
}

// ---- Functions and variables ----

function *new_function(context *owner, const double_kernel *kernel, const char *name, void *of) {
    function *made = new_object(sizeof *made + strlen(name) + 1, FUNCTION, owner, free);
    made->kernel = kernel;
    made->module = of;
    made->max_dynamic_shared = MAX_SHARED;
    memcpy(made->name, name, strlen(name) + 1);
    return made;
}

CUresult cuModuleGetFunction(CUfunction *hfunc, CUmodule hmod, const char *name) {
    ENTER(CURRENT);
    FIND(module, self, hmod, MODULE);
    REQUIRE(hfunc && name);
    char symbol[512];
    snprintf(symbol, sizeof symbol, "double_kernel_%s", name);
    const double_kernel *kernel = dlsym(self->library, symbol);
    if (!kernel || !dlsym(self->library, name)) // the second fails without extern "C"
        return REFUSE(NOT_FOUND, "the module has no kernel %s", name);
    EACH (void, handle, self->parts) {
        const function *known = lookup(handle, FUNCTION);
        if (known && known->kernel == kernel) return *hfunc = handle, CUDA_SUCCESS;
    }
    const function *found = new_function(self->object.context, kernel, name, self);
    append(&self->parts, *hfunc = found->object.handle);
    return drain(self->object.context); // a driver loads each function when it is first asked for
}

static const region *variable_at(module *self, char *bytes, size_t size) {
    EACH (void, handle, self->parts) {
        const region *known = lookup(handle, GLOBAL);
        if (known && known->bytes == bytes) return known;
    }
    const region *made = new_device_region(GLOBAL, self->object.context, size, 256, bytes);
    append(&self->parts, made->object.handle);
    return made;
}

CUresult cuModuleGetGlobal(CUdeviceptr *dptr, size_t *bytes, CUmodule hmod, const char *name) {
    ENTER(CURRENT);
    FIND(module, self, hmod, MODULE);
    REQUIRE((dptr || bytes) && name);
    char *address = dlsym(self->library, name);
    const Elf64_Sym *symbol = NULL;
    Dl_info where;
    if (address) dladdr1(address, &where, (void **)&symbol, RTLD_DL_SYMENT);
    if (!symbol || ELF64_ST_TYPE(symbol->st_info) != STT_OBJECT)
        return REFUSE(NOT_FOUND, "the module has no variable %s", name);
    if (dptr) *dptr = variable_at(self, address, symbol->st_size)->address;
    if (bytes) *bytes = symbol->st_size;
    return CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int *pi, CUfunction_attribute attrib, CUfunction hfunc) {
    ENTER(CURRENT);
    FIND(function, self, hfunc, FUNCTION);
    REQUIRE(pi && attrib < CU_FUNC_ATTRIBUTE_MAX);
    const int values[CU_FUNC_ATTRIBUTE_MAX] = {
        [CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK] = (int)self->kernel->max_threads,
        [CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES] = self->max_dynamic_shared,
        [CU_FUNC_ATTRIBUTE_NUM_REGS] = 32,
        [CU_FUNC_ATTRIBUTE_PTX_VERSION] = configured()->architecture,
        [CU_FUNC_ATTRIBUTE_BINARY_VERSION] = configured()->architecture,
    };
    *pi = values[attrib];
    return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction hfunc, CUfunction_attribute attrib, int value) {
    ENTER(CURRENT);
    FIND(function, self, hfunc, FUNCTION);
    REQUIRE(attrib == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
    REQUIRE(value >= 0 && value <= MAX_SHARED_OPT_IN);
    self->max_dynamic_shared = value;
    return CUDA_SUCCESS;
}

CUresult cuFuncGetParamInfo(CUfunction func, size_t paramIndex, size_t *paramOffset,
                            size_t *paramSize) {
    ENTER(DRIVER);
    FIND(function, self, func, FUNCTION);
    REQUIRE(paramOffset && paramIndex < self->kernel->count);
    *paramOffset = self->kernel->parameters[paramIndex].offset;
    if (paramSize) *paramSize = self->kernel->parameters[paramIndex].size;
    return CUDA_SUCCESS;
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *numBlocks, CUfunction func, int blockSize,
                                                     size_t dynamicSMemSize) {
    ENTER(CURRENT);
    FIND(function, self, func, FUNCTION);
    REQUIRE(numBlocks && blockSize > 0);
    const size_t by_threads = blockSize <= 64 ? 32 : 2 * MAX_THREADS / (size_t)blockSize;
    const size_t by_memory = (MAX_SHARED_OPT_IN + 1024) / (dynamicSMemSize + 1024);
    *numBlocks = (int)(by_threads < by_memory ? by_threads : by_memory);
    return CUDA_SUCCESS;
}

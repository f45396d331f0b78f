// Entry points by name and version.
#ifndef CUDA_DOUBLE_ENTRIES_H
#define CUDA_DOUBLE_ENTRIES_H

#include "engine.h"

CUdriverProcAddressQueryResult find_entry_point(const char *name, int version, void **found);

#endif

// The cpu back end: a thread for each stream, and a pool of workers that they share.
#ifndef HR_CPU_CPU_H
#define HR_CPU_CPU_H

#include <headrace/backend.h>

const hr_backend *hr_cpu_backend(const hr_core *services);

#endif

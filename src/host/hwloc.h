// Another machine's topology, from a file that `lstopo --of xml` wrote.
#ifndef HR_HOST_HWLOC_H
#define HR_HOST_HWLOC_H

#include "host/topology.h"

// Fills in a zeroed topology, which the caller frees even after a failure. HR_ERROR_UNSUPPORTED
// without hwloc.
hr_status hr_hwloc_read(const char *path, hr_topology *topology);

#endif

// Dividing cores among ranks: a pure function.
#ifndef HR_HOST_DIVISION_H
#define HR_HOST_DIVISION_H

#include "host/topology.h"

// Fills in zeroed shares, of which there are no more than cores. Rank i uses devices[i], which may
// be NULL.
hr_status hr_cores_divide(const hr_topology *topology, const hr_pci_device *const *devices,
                          size_t rank_count, bool use_remote, hr_share *shares);

// Adds a core to a share.
void hr_share_add(hr_share *share, const hr_cpu_core *core);

#endif

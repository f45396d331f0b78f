// The npu back end, for Huawei's Ascend. docs/ascend.md describes it.
#ifndef HR_ASCEND_BACKEND_H
#define HR_ASCEND_BACKEND_H

#include <headrace/backend.h>

const hr_backend *hr_ascend_backend(const hr_core *core);

#endif

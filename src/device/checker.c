// What the runtime shares with src/check.
#include "device/checker.h"

_Atomic(const hr_checker *) hr_the_checker;

const char hr_copy_name[] = "copy";

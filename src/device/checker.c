// Set by src/check.
#include "device/checker.h"

_Atomic(const hr_checker *) hr_the_checker;

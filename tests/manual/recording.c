#include "harness.h"

int main(void) {
#include "record.inc"
    const hr_trace *trace;
    OK(hr_trace_create_from_file("run.hrtrace", NULL, &trace));
    EXPECT(trace->step_count == 1);
}

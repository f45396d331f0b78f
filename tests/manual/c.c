#include "harness.h"

int main(void) {
#include "conventions.inc"
    EXPECT(bytes[512] == 7 && bytes[1023] == 7);
    EXPECT(hr_buffer_retain(buffer) == HR_ERROR_INVALID);
}

#include "harness.h"

int main(void) {
    hr_device *device = device_named("cpu");
    hr_buffer x = all_of(NULL, 1), y = all_of(NULL, 2);
    OK(hr_device_synchronize(device, HR_FOREVER));
#include "order.inc"
    EXPECT(item(NULL, y, COUNT - 1) == 0);
}

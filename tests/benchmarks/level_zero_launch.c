// The calls that launch a kernel in order on an immediate list. See level_zero_launch.py.
#include <stdint.h>
#include <ze_api.h>

#define CHECK(call)                                     \
    do {                                                \
        ze_result_t status = (call);                    \
        if (status != ZE_RESULT_SUCCESS) return status; \
    } while (0)

// The first launch sets all the slots, and each later one those whose bit is in `changing`.
int launch(ze_command_list_handle_t list, ze_kernel_handle_t kernel, ze_event_handle_t end,
           const uint32_t *block, const ze_group_count_t *grid, const uint64_t *slots,
           uint32_t slot_count, uint64_t changing, int launches) {
    for (int n = 0; n < launches; n++) {
        for (uint32_t i = 0; i < slot_count; i++)
            if (!n || changing >> i & 1) CHECK(zeKernelSetArgumentValue(kernel, i, 8, &slots[i]));
        CHECK(zeKernelSetGroupSize(kernel, block[0], block[1], block[2]));
        CHECK(zeCommandListAppendLaunchKernel(list, kernel, grid, NULL, 0, NULL));
        CHECK(zeCommandListAppendBarrier(list, NULL, 0, NULL));
    }
    CHECK(zeEventHostReset(end));
    CHECK(zeCommandListAppendBarrier(list, end, 0, NULL));
    return zeEventHostSynchronize(end, UINT64_MAX);
}

/* The calls that crossqueue makes for each launch of a kernel whose numbers have not changed. */
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl.h>

int launch(cl_command_queue queue, cl_kernel kernel, void *x, void *y, size_t n, int count) {
    size_t size[3] = {n, 1, 1};
    cl_int status = 0;
    while (count-- && !status) {
        status = clSetKernelArgSVMPointer(kernel, 0, x) | clSetKernelArgSVMPointer(kernel, 1, y);
        status |= clEnqueueNDRangeKernel(queue, kernel, 3, NULL, size, size, 0, NULL, NULL);
        status |= clFlush(queue);
    }
    return status | clFinish(queue);
}

/* The calls that crossqueue makes for each launch of a kernel whose numbers have not changed. */
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl.h>

int launch(cl_command_queue queue, cl_kernel kernel, void *x, void *y, size_t n, size_t threads,
           int count) {
    size_t size[3] = {n, 1, 1}, group[3] = {threads, 1, 1};
    cl_int status = 0;
    while (count-- && !status) {
        status = clSetKernelArgSVMPointer(kernel, 2, x) | clSetKernelArgSVMPointer(kernel, 5, y);
        status |= clEnqueueNDRangeKernel(queue, kernel, 3, NULL, size, group, 0, NULL, NULL);
        status |= clFlush(queue);
    }
    return status | clFinish(queue);
}

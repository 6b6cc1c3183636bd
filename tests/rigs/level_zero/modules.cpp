// Modules and kernels, which OpenCL builds and runs on the CPU. With ZE_RIG_DUMP set to a folder,
// each module that builds is also written there.
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl.h>

#include <array>
#include <cstring>
#include <fstream>
#include <map>
#include <optional>

#include "objects.h"
#include "spirv.h"
#include "walk.h"

namespace {

struct Runtime;

struct Module : Object {
    static constexpr auto KIND = "module";
    ~Module() override { clReleaseProgram(program); }
    cl_program program = nullptr;
    const Runtime *runtime = nullptr;
    decltype(SpirV::kernels) parameters;
    decltype(SpirV::atomic_parameters) atomic_parameters;
    std::optional<std::array<size_t, 3>> y_first_group;
    Device *device = nullptr;
};

struct BuildLog : Object {
    static constexpr auto KIND = "build log";
    std::string text;
};

struct Argument {
    SpirV::Parameter kind;
    std::optional<std::string> value;  // Of a local argument, only the size counts.

    bool is_pointer() const { return kind == SpirV::Parameter::POINTER; }
    bool is_local() const { return kind == SpirV::Parameter::LOCAL; }
};

struct Kernel : Object {
    static constexpr auto KIND = "kernel";
    ~Kernel() override { clReleaseKernel(kernel); }
    cl_kernel kernel = nullptr;
    std::string name;
    std::vector<Argument> arguments;
    std::array<size_t, 3> required_group = {};
    std::array<size_t, 3> group = {};
    cl_ulong local_bytes = 0;
    std::mutex enqueueing;  // OpenCL's arguments are one for all launches.
};

void check(cl_int status, const char *call) {
    if (status != CL_SUCCESS) violation(std::string(call) + " gave " + std::to_string(status));
}

// One of OpenCL's platforms for the CPU, by its name.
struct Runtime {
    cl_device_id device = nullptr;
    cl_context context = nullptr;

    explicit Runtime(const std::string &name) {
        cl_uint count = 0;
        check(clGetPlatformIDs(0, nullptr, &count), "clGetPlatformIDs");
        std::vector<cl_platform_id> platforms(count);
        check(clGetPlatformIDs(count, platforms.data(), nullptr), "clGetPlatformIDs");
        for (cl_platform_id platform : platforms) {
            char text[256] = "";
            clGetPlatformInfo(platform, CL_PLATFORM_NAME, sizeof text, text, nullptr);
            if (text != name) continue;
            check(clGetDeviceIDs(platform, CL_DEVICE_TYPE_CPU, 1, &device, nullptr), "clGetDeviceIDs");
        }
        if (!device) violation("OpenCL has no platform named " + name);
        cl_int status;
        context = clCreateContext(nullptr, 1, &device, nullptr, nullptr, &status);
        check(status, "clCreateContext");
    }
};

const Runtime &pocl() {
    static const Runtime runtime("Portable Computing Language");
    return runtime;
}

// PoCL makes a shuffle a barrier of the whole group. Where only some sub-groups reach one, it runs
// the others through the same branch on whatever its stack holds. Intel's sub-groups are vectors,
// but its compiler may crash on a sine beside a cosine.
const Runtime &runtime_for(const SpirV &spirv) {
    bool may_crash = spirv.functions.count(SpirV::SIN) && spirv.functions.count(SpirV::COS);
    if (!spirv.needs(SpirV::SUBGROUP_SHUFFLE_INTEL) || may_crash) return pocl();
    static const Runtime intel("Intel(R) OpenCL");
    return intel;
}

// Gives nothing for a kernel that Intel's runtime left scalar, whose shuffles would do nothing.
cl_program build(const Runtime &runtime, const std::string &binary, std::string &log) {
    cl_int status;
    cl_program program =
        clCreateProgramWithIL(runtime.context, binary.data(), binary.size(), &status);
    if (status != CL_SUCCESS) {
        log = "OpenCL cannot read the module";
        return nullptr;
    }
    status = clBuildProgram(program, 0, nullptr, nullptr, nullptr, nullptr);
    size_t size = 0;
    clGetProgramBuildInfo(program, runtime.device, CL_PROGRAM_BUILD_LOG, 0, nullptr, &size);
    log.resize(size);
    clGetProgramBuildInfo(program, runtime.device, CL_PROGRAM_BUILD_LOG, size, log.data(), nullptr);
    if (status == CL_SUCCESS && log.find("was not vectorized") == log.npos) {
        log.clear();
        return program;
    }
    clReleaseProgram(program);
    return nullptr;
}

void dump(const std::string &binary) {
    if (const char *folder = getenv("ZE_RIG_DUMP")) {
        auto name = std::to_string(std::hash<std::string>()(binary)) + ".spv";
        std::ofstream(std::string(folder) + "/" + name, std::ios::binary) << binary;
    }
}

ze_result_t create_module(ze_context_handle_t context, ze_device_handle_t owner,
                          const ze_module_desc_t *description, ze_module_handle_t *result,
                          ze_module_build_log_handle_t *log_handle) {
    expect_type(description, ZE_STRUCTURE_TYPE_MODULE_DESC);
    std::string binary(reinterpret_cast<const char *>(description->pInputModule),
                       description->inputSize);
    Lock lock(state);
    Device *device = find<Context>(context)->device(owner);
    lock.unlock();

    SpirV spirv(binary);
    const Runtime *runtime = &runtime_for(spirv);
    auto y_first = spirv.needs(SpirV::SUBGROUP_SHUFFLE_INTEL) ? walk_y_first(binary) : std::nullopt;
    std::string log;
    cl_program program = nullptr;
    if (description->format != ZE_MODULE_FORMAT_IL_SPIRV)
        log = "this device has no native format";
    else if (!device->fp64 && spirv.needs(SpirV::FLOAT64))
        log = "double is not supported on this device";
    else {
        const std::string &built = y_first ? y_first->binary : binary;
        program = build(*runtime, built, log);
        if (!program && runtime != &pocl()) program = build(*(runtime = &pocl()), built, log);
    }

    lock.lock();
    if (log_handle) {
        auto *build_log = create<BuildLog>(nullptr);
        build_log->text = log.c_str();
        give(build_log, log_handle);
    }
    if (!program) return ZE_RESULT_ERROR_MODULE_BUILD_FAILURE;
    dump(binary);
    auto *module = create<Module>(find<Context>(context));
    module->program = program;
    module->runtime = runtime;
    module->parameters = spirv.kernels;
    module->atomic_parameters = spirv.atomic_parameters;
    if (y_first) module->y_first_group = y_first->group;
    module->device = device;
    return give(module, result);
}

ze_result_t copy_text(const std::string &text, size_t *size, char *result) {
    if (result) snprintf(result, *size, "%s", text.c_str());
    *size = text.size() + 1;
    return OK;
}

ze_result_t get_log(ze_module_build_log_handle_t handle, size_t *size, char *text) {
    Lock lock(state);
    return copy_text(find<BuildLog>(handle)->text, size, text);
}

ze_result_t create_kernel(ze_module_handle_t handle, const ze_kernel_desc_t *description,
                          ze_kernel_handle_t *result) {
    expect_type(description, ZE_STRUCTURE_TYPE_KERNEL_DESC);
    Lock lock(state);
    auto *module = find<Module>(handle);
    cl_int status;
    cl_kernel native = clCreateKernel(module->program, description->pKernelName, &status);
    if (status == CL_INVALID_KERNEL_NAME) return ZE_RESULT_ERROR_INVALID_KERNEL_NAME;
    check(status, "clCreateKernel");

    auto *kernel = create<Kernel>(module);
    kernel->kernel = native;
    kernel->name = description->pKernelName;
    // Intel's runtime has no clGetKernelArgInfo for these modules.
    for (SpirV::Parameter kind : module->parameters[kernel->name])
        kernel->arguments.push_back({kind, {}});
    clGetKernelWorkGroupInfo(native, nullptr, CL_KERNEL_COMPILE_WORK_GROUP_SIZE,
                             sizeof kernel->required_group, kernel->required_group.data(), nullptr);
    kernel->required_group = module->y_first_group.value_or(kernel->required_group);
    clGetKernelWorkGroupInfo(native, nullptr, CL_KERNEL_LOCAL_MEM_SIZE, sizeof kernel->local_bytes,
                             &kernel->local_bytes, nullptr);
    require(kernel->local_bytes <= MAX_LOCAL_BYTES, "a kernel has too much local memory");
    return give(kernel, result);
}

ze_result_t get_kernel_name(ze_kernel_handle_t handle, size_t *size, char *name) {
    Lock lock(state);
    return copy_text(find<Kernel>(handle)->name, size, name);
}

ze_result_t get_kernel_properties(ze_kernel_handle_t handle, ze_kernel_properties_t *properties) {
    expect_type(properties, ZE_STRUCTURE_TYPE_KERNEL_PROPERTIES);
    Lock lock(state);
    auto *kernel = find<Kernel>(handle);
    *properties = {properties->stype, properties->pNext};
    properties->numKernelArgs = kernel->arguments.size();
    properties->requiredGroupSizeX = kernel->required_group[0];
    properties->requiredGroupSizeY = kernel->required_group[1];
    properties->requiredGroupSizeZ = kernel->required_group[2];
    properties->maxSubgroupSize = 16;
    properties->maxNumSubgroups = MAX_GROUP_SIZE / 16;
    properties->localMemSize = kernel->local_bytes;
    return OK;
}

ze_result_t set_group_size(ze_kernel_handle_t handle, uint32_t x, uint32_t y, uint32_t z) {
    Lock lock(state);
    auto *kernel = find<Kernel>(handle);
    std::array<size_t, 3> group = {x, y, z};
    double items = double(x) * y * z;
    if (!items || items > MAX_GROUP_SIZE ||
        (kernel->required_group[0] && group != kernel->required_group))
        return ZE_RESULT_ERROR_INVALID_GROUP_SIZE_DIMENSION;
    kernel->group = group;
    return OK;
}

ze_result_t set_argument(ze_kernel_handle_t handle, uint32_t index, size_t size, const void *value) {
    Lock lock(state);
    auto *kernel = find<Kernel>(handle);
    if (index >= kernel->arguments.size()) return ZE_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_INDEX;
    Argument &argument = kernel->arguments[index];
    std::string bytes(size, '\0');
    if (value) memcpy(bytes.data(), value, size);
    std::lock_guard enqueueing(kernel->enqueueing);
    if (argument.is_local())
        require(!value && kernel->local_bytes + size <= MAX_LOCAL_BYTES,
                "a local argument has a value, or is too large");
    bool fits = argument.is_local() ? size > 0
                : argument.is_pointer()
                    ? size == sizeof(void *)
                    : clSetKernelArg(kernel->kernel, index, size, bytes.data()) == CL_SUCCESS;
    if (!fits) return ZE_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_SIZE;
    argument.value = bytes;
    return OK;
}

struct OpenCLQueue {
    cl_command_queue queue;
    explicit OpenCLQueue(const Runtime *on)
        : queue(clCreateCommandQueueWithProperties(on->context, on->device, nullptr, nullptr)) {}
    ~OpenCLQueue() { clReleaseCommandQueue(queue); }
};

void *pointer_in(const Argument &argument) {
    void *pointer;
    memcpy(&pointer, argument.value->data(), sizeof pointer);
    return pointer;
}

void launch(Kernel *kernel, const std::vector<Argument> &arguments, std::array<size_t, 3> items,
            std::array<size_t, 3> group) {
    thread_local std::map<const Runtime *, OpenCLQueue> queues;
    const Runtime *runtime = static_cast<Module *>(kernel->parent.get())->runtime;
    OpenCLQueue &own = queues.try_emplace(runtime, runtime).first->second;
    {
        std::lock_guard enqueueing(kernel->enqueueing);
        for (cl_uint i = 0; i < arguments.size(); i++) {
            auto &value = *arguments[i].value;
            check(arguments[i].is_pointer()
                      ? clSetKernelArgSVMPointer(kernel->kernel, i, pointer_in(arguments[i]))
                      : clSetKernelArg(kernel->kernel, i, value.size(),
                                       arguments[i].is_local() ? nullptr : value.data()),
                  "clSetKernelArg");
        }
        check(clEnqueueNDRangeKernel(own.queue, kernel->kernel, 3, nullptr, items.data(),
                                     group.data(), 0, nullptr, nullptr),
              "clEnqueueNDRangeKernel");
    }
    check(clFinish(own.queue), "clFinish");
}

}  // namespace

Command make_launch(ze_kernel_handle_t handle, const ze_group_count_t &groups, Context *context,
                    Device *device) {
    auto *kernel = find<Kernel>(handle);
    auto *module = static_cast<Module *>(kernel->parent.get());
    require(module->parent.get() == context, "the kernel is another context's");
    require(module->device->contains(device), "the kernel is another device's");
    require(kernel->group[0], "a kernel is launched with no group size");
    std::array<size_t, 3> group = kernel->group;
    if (module->y_first_group) group = {group[0] * group[1] * group[2], 1, 1};
    std::array<size_t, 3> items = {groups.groupCountX, groups.groupCountY, groups.groupCountZ};
    for (int d = 0; d < 3; d++) {
        require(items[d] && items[d] <= MAX_GROUP_COUNT[d], "a count of groups is 0 or too large");
        items[d] *= group[d];
    }

    Command command;
    command.uses.push_back(kernel->shared_from_this());
    std::vector<Argument> arguments = kernel->arguments;
    for (Argument &argument : arguments) {
        require(argument.value.has_value(), "a kernel is launched with an argument unset");
        if (argument.is_pointer() && pointer_in(argument)) {
            char *bytes = reach(pointer_in(argument), 0, context, device, command, false);
            memcpy(argument.value->data(), &bytes, sizeof bytes);
        }
    }
    for (size_t index : module->atomic_parameters[kernel->name])
        require(device->host_atomics ||
                    memory_type(pointer_in(kernel->arguments[index])) != ZE_MEMORY_TYPE_HOST,
                "a kernel has atomics on host memory, which its device lacks");
    command.work = [=] { launch(kernel, arguments, items, group); };
    return command;
}

TABLE(Module, module) {
    table->pfnCreate = create_module;
    table->pfnDestroy = destroy_handle<Module>;
    return OK;
}

TABLE(ModuleBuildLog, module_build_log) {
    table->pfnGetString = get_log;
    table->pfnDestroy = destroy_handle<BuildLog>;
    return OK;
}

TABLE(Kernel, kernel) {
    table->pfnCreate = create_kernel;
    table->pfnDestroy = destroy_handle<Kernel>;
    table->pfnGetName = get_kernel_name;
    table->pfnGetProperties = get_kernel_properties;
    table->pfnSetGroupSize = set_group_size;
    table->pfnSetArgumentValue = set_argument;
    return OK;
}

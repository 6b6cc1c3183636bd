// What the driver reads from a SPIR-V module itself.
#pragma once

#include <cstdint>
#include <cstring>
#include <map>
#include <set>
#include <string>
#include <vector>

struct SpirV {
    enum Capability : uint32_t { FLOAT64 = 10, SUBGROUP_SHUFFLE_INTEL = 5568 };
    enum Function : uint32_t { COS = 14, SIN = 57 };
    enum class Parameter { VALUE, POINTER, LOCAL };

    std::set<uint32_t> capabilities;
    std::set<uint32_t> functions;  // Their numbers in OpenCL.std.
    std::map<std::string, std::vector<Parameter>> kernels;
    // For each kernel, the parameters from which its own body derives the address of an atomic.
    std::map<std::string, std::set<size_t>> atomic_parameters;

    explicit SpirV(const std::string &binary) {
        enum { ENTRY_POINT = 15, CAPABILITY = 17, TYPE_POINTER = 32, FUNCTION = 54, PARAMETER = 55 };
        enum { EXTENDED_INSTRUCTION = 12 };
        enum { UNIFORM_CONSTANT = 0, WORKGROUP = 4, CROSS_WORKGROUP = 5 };
        enum { FIRST_CHAIN = 65, LAST_CHAIN = 67, IN_BOUNDS_CHAIN = 70, BITCAST = 124 };
        enum { ATOMIC_LOAD = 227, ATOMIC_STORE = 228, ATOMIC_XOR = 242, ATOMIC_FLOAT_ADD = 6035 };
        constexpr size_t HEADER = 5;
        // With zeros at the end, a module that is cut short cannot make a read pass it.
        size_t size = binary.size() / 4;
        std::vector<uint32_t> words(size + 4);
        memcpy(words.data(), binary.data(), size * 4);

        std::map<uint32_t, std::string> names;
        std::map<uint32_t, Parameter> types;
        std::map<uint32_t, size_t> origins;
        uint32_t function = 0;
        auto note_atomic = [&](uint32_t pointer) {
            if (origins.count(pointer)) atomic_parameters[names[function]].insert(origins[pointer]);
        };
        for (size_t i = HEADER; i < size && words[i] >> 16; i += words[i] >> 16) {
            const uint32_t *operands = &words[i + 1];
            switch (words[i] & 0xffff) {
            case CAPABILITY: capabilities.insert(operands[0]); break;
            case EXTENDED_INSTRUCTION: functions.insert(operands[3]); break;
            case ENTRY_POINT: names[operands[1]] = reinterpret_cast<const char *>(operands + 2); break;
            case TYPE_POINTER:
                if (operands[1] == WORKGROUP) types[operands[0]] = Parameter::LOCAL;
                if (operands[1] == CROSS_WORKGROUP || operands[1] == UNIFORM_CONSTANT)
                    types[operands[0]] = Parameter::POINTER;
                break;
            case FUNCTION: function = operands[1]; break;
            case PARAMETER:
                if (!names.count(function)) break;
                origins[operands[1]] = kernels[names[function]].size();
                kernels[names[function]].push_back(types[operands[0]]);
                break;
            case FIRST_CHAIN ... LAST_CHAIN:
            case IN_BOUNDS_CHAIN:
            case BITCAST:
                if (origins.count(operands[2])) origins[operands[1]] = origins[operands[2]];
                break;
            case ATOMIC_STORE: note_atomic(operands[0]); break;
            case ATOMIC_LOAD:
            case ATOMIC_STORE + 1 ... ATOMIC_XOR:
            case ATOMIC_FLOAT_ADD: note_atomic(operands[2]);
            }
        }
    }

    bool needs(Capability capability) const { return capabilities.count(capability); }
};

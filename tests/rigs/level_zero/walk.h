// The order in which Arc and Max GPUs, with drivers from before 2024, fill their sub-groups.
//
// Where a group's x extent is no power of two and its y extent is, they walk y first. OpenCL on the
// CPU walks x first, so such a module is rewritten to run as one row, and to work out its local
// ids from its place in that row.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <map>
#include <optional>
#include <string>
#include <vector>

struct YFirst {
    std::string binary;
    std::array<size_t, 3> group;  // As the module declared it.
};

// Gives nothing unless the module has one kernel, which requires such a group and asks for no
// global id or size.
inline std::optional<YFirst> walk_y_first(const std::string &binary) {
    enum : uint32_t { ENTRY_POINT = 15, EXECUTION_MODE = 16, TYPE_VECTOR = 23, CONSTANT = 43 };
    enum : uint32_t { CONSTANT_COMPOSITE = 44, FUNCTION = 54, LOAD = 61, DECORATE = 71 };
    enum : uint32_t { VECTOR_SHUFFLE = 79, COPY_OBJECT = 83, U_DIV = 134, U_MOD = 137 };
    enum : uint32_t { BUILT_IN = 11, LOCAL_SIZE = 17 };
    enum : uint32_t { GROUP_SIZE = 25, LOCAL_ID = 27, GLOBAL_ID = 28, GLOBAL_SIZE = 31 };
    using Words = std::vector<uint32_t>;
    constexpr size_t HEADER = 5, BOUND = 3;

    Words words(binary.size() / 4);
    memcpy(words.data(), binary.data(), words.size() * 4);
    std::vector<Words> instructions;  // Each is its opcode, and then its operands.
    for (size_t i = HEADER, n; i < words.size(); i += n) {
        n = words[i] >> 16;
        if (!n || i + n > words.size()) return {};
        instructions.emplace_back(&words[i], &words[i] + n).front() &= 0xffff;
    }

    std::map<uint32_t, uint32_t> built_ins, element_types;
    uint32_t kernels = 0, x = 1, y = 1, z = 1, vector = 0;
    for (Words &op : instructions) {
        kernels += op[0] == ENTRY_POINT;
        if (op[0] == EXECUTION_MODE && op[2] == LOCAL_SIZE) {
            x = op[3], y = op[4], z = op[5];
            op[3] = x * y * z, op[4] = op[5] = 1;
        }
        if (op[0] == DECORATE && op[2] == BUILT_IN) built_ins[op[1]] = op[3];
        if (op[0] == TYPE_VECTOR) element_types[op[1]] = op[2];
        if (op[0] != LOAD || !built_ins.count(op[3])) continue;
        if (built_ins[op[3]] == GLOBAL_ID || built_ins[op[3]] == GLOBAL_SIZE) return {};
        if (built_ins[op[3]] == LOCAL_ID) vector = op[1];
    }
    if (kernels != 1 || !vector || !(x & (x - 1)) || y == 1 || y & (y - 1)) return {};

    words.resize(HEADER);
    auto new_id = [&] { return words[BOUND]++; };
    auto emit = [&](Words op) {
        op[0] |= op.size() << 16;
        words.insert(words.end(), op.begin(), op.end());
    };
    auto constant = [&](const Words &values) {
        Words composite = {CONSTANT_COMPOSITE, vector, new_id()};
        for (uint32_t value : values) {
            composite.push_back(new_id());
            emit({CONSTANT, element_types[vector], composite.back(), value, 0});
        }
        emit(composite);
        return composite[2];
    };
    uint32_t strides = 0, extents = 0;
    for (const Words &op : instructions) {
        if (op[0] == FUNCTION && !strides) {
            strides = constant({y, 1, x * y});
            extents = constant({x, y, z});
        }
        uint32_t loaded = op[0] == LOAD && built_ins.count(op[3]) ? built_ins[op[3]] : 0;
        if (loaded == GROUP_SIZE) {
            emit({COPY_OBJECT, vector, op[2], extents});
        } else if (loaded == LOCAL_ID) {
            uint32_t in_row = new_id(), place = new_id(), quotient = new_id();
            emit({LOAD, vector, in_row, op[3]});
            emit({VECTOR_SHUFFLE, vector, place, in_row, in_row, 0, 0, 0});
            emit({U_DIV, vector, quotient, place, strides});
            emit({U_MOD, vector, op[2], quotient, extents});
        } else {
            emit(op);
        }
    }
    return YFirst{{reinterpret_cast<const char *>(words.data()), words.size() * 4}, {x, y, z}};
}

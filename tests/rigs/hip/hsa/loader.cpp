// Code objects. Each is mapped as on a GPU, so that HIP reads real kernel descriptors, and is
// paired with the shared library of CPU twins that is named after its checksum.
#include <dlfcn.h>
#include <elf.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <mutex>
#include <span>
#include <vector>

#include "stand_in.h"

namespace {

constexpr std::string_view DESCRIPTOR_SUFFIX = ".kd";

struct Symbol {
  std::string name;
  uint64_t address;
  uint32_t bytes;

  bool is_kernel() const { return name.ends_with(DESCRIPTOR_SUFFIX); }
};

struct Executable {
  struct alignas(4096) Page {
    char bytes[4096];
  };
  std::vector<Page> image;
  std::map<std::string, Symbol> symbols;
};

auto& lock = *new std::mutex;
auto& kernels = *new std::map<uint64_t, Kernel>;

Executable& unwrap(hsa_executable_t executable) {
  return *reinterpret_cast<Executable*>(executable.handle);
}

template <typename T>
std::span<const T> table(const std::string& file, uint64_t offset, size_t count) {
  return {reinterpret_cast<const T*>(file.data() + offset), count};
}

// FNV-1a over 8-byte words, as in twins.py.
uint64_t checksum(const std::string& file) {
  uint64_t sum = 0xCBF29CE484222325;
  for (uint64_t word : table<uint64_t>(file, 0, file.size() / 8)) {
    sum = (sum ^ word) * 0x100000001B3;
    sum ^= sum >> 32;
  }
  return sum;
}

void map_segments(const std::string& file, const Elf64_Ehdr& header, Executable& executable) {
  const auto segments = table<Elf64_Phdr>(file, header.e_phoff, header.e_phnum);
  uint64_t end = 0;
  for (const auto& segment : segments) end = std::max(end, segment.p_vaddr + segment.p_memsz);
  executable.image.resize(end / sizeof(Executable::Page) + 1);
  char* base = reinterpret_cast<char*>(executable.image.data());
  for (const auto& segment : segments) {
    if (segment.p_type != PT_LOAD) continue;
    file.copy(base + segment.p_vaddr, segment.p_filesz, segment.p_offset);
  }
}

// Like the real loader, this refuses a symbol that nothing defines.
hsa_status_t read_symbols(const std::string& file, const Elf64_Ehdr& header,
                          Executable& executable) {
  const auto base = reinterpret_cast<uint64_t>(executable.image.data());
  const auto sections = table<Elf64_Shdr>(file, header.e_shoff, header.e_shnum);
  for (const auto& section : sections) {
    if (section.sh_type != SHT_DYNSYM) continue;
    const char* names = file.data() + sections[section.sh_link].sh_offset;
    const size_t count = section.sh_size / sizeof(Elf64_Sym);
    for (const auto& symbol : table<Elf64_Sym>(file, section.sh_offset, count).subspan(1)) {
      if (symbol.st_shndx == SHN_UNDEF) return HSA_STATUS_ERROR_VARIABLE_UNDEFINED;
      if (ELF64_ST_TYPE(symbol.st_info) != STT_OBJECT) continue;
      const std::string name = names + symbol.st_name;
      executable.symbols[name] = {name, base + symbol.st_value, uint32_t(symbol.st_size)};
    }
  }
  return OK;
}

void register_kernels(const std::string& file, const Executable& executable) {
  const char* folder = std::getenv("HIP_RIG_TWINS");
  const std::string path =
      std::string(folder ? folder : ".") + "/" + std::to_string(checksum(file)) + ".so";
  void* library = dlopen(path.c_str(), RTLD_NOW);
  const std::string missing = library ? "it is not in " + path : dlerror();
  for (const auto& [descriptor, symbol] : executable.symbols) {
    if (!symbol.is_kernel()) continue;
    const std::string name = descriptor.substr(0, descriptor.size() - DESCRIPTOR_SUFFIX.size());
    void* twin = library ? dlsym(library, (name + ".twin").c_str()) : nullptr;
    std::lock_guard held(lock);
    kernels[symbol.address] = {name, static_cast<const Twin*>(twin), missing};
  }
}

}  // namespace

Kernel find_kernel(uint64_t descriptor) {
  std::lock_guard held(lock);
  auto found = kernels.find(descriptor);
  if (found == kernels.end()) fault("a kernel was dispatched after its module was unloaded");
  return found->second;
}

hsa_status_t hsa_code_object_reader_create_from_memory(const void* file, size_t bytes,
                                                       hsa_code_object_reader_t* reader) {
  return answer(reader, new std::string(static_cast<const char*>(file), bytes));
}

hsa_status_t hsa_code_object_reader_destroy(hsa_code_object_reader_t reader) {
  delete reinterpret_cast<std::string*>(reader.handle);
  return OK;
}

hsa_status_t hsa_executable_create_alt(hsa_profile_t, hsa_default_float_rounding_mode_t,
                                       const char*, hsa_executable_t* executable) {
  return answer(executable, new Executable);
}

hsa_status_t hsa_executable_load_agent_code_object(hsa_executable_t executable, hsa_agent_t,
                                                   hsa_code_object_reader_t reader, const char*,
                                                   hsa_loaded_code_object_t*) {
  const std::string& file = *reinterpret_cast<std::string*>(reader.handle);
  const Elf64_Ehdr& header = table<Elf64_Ehdr>(file, 0, 1)[0];
  if (header.e_type != ET_DYN || header.e_machine != EM_AMDGPU) {
    return HSA_STATUS_ERROR_INVALID_CODE_OBJECT;
  }
  map_segments(file, header, unwrap(executable));
  if (hsa_status_t status = read_symbols(file, header, unwrap(executable))) return status;
  register_kernels(file, unwrap(executable));
  return OK;
}

hsa_status_t hsa_executable_destroy(hsa_executable_t executable) {
  std::lock_guard held(lock);
  for (const auto& [name, symbol] : unwrap(executable).symbols) kernels.erase(symbol.address);
  delete &unwrap(executable);
  return OK;
}

hsa_status_t hsa_executable_get_symbol_by_name(hsa_executable_t executable, const char* name,
                                               const hsa_agent_t*,
                                               hsa_executable_symbol_t* symbol) {
  auto& symbols = unwrap(executable).symbols;
  auto found = symbols.find(name);
  if (found == symbols.end()) return HSA_STATUS_ERROR_INVALID_SYMBOL_NAME;
  return answer(symbol, &found->second);
}

hsa_status_t hsa_executable_iterate_symbols(
    hsa_executable_t executable,
    hsa_status_t (*visit)(hsa_executable_t, hsa_executable_symbol_t, void*), void* data) {
  for (auto& [name, symbol] : unwrap(executable).symbols) {
    const hsa_executable_symbol_t handle{reinterpret_cast<uint64_t>(&symbol)};
    if (hsa_status_t status = visit(executable, handle, data)) return status;
  }
  return OK;
}

hsa_status_t hsa_executable_symbol_get_info(hsa_executable_symbol_t handle,
                                            hsa_executable_symbol_info_t attribute, void* value) {
  const Symbol& symbol = *reinterpret_cast<Symbol*>(handle.handle);
  switch (attribute) {
    case HSA_EXECUTABLE_SYMBOL_INFO_TYPE:
      return answer(value, symbol.is_kernel() ? HSA_SYMBOL_KIND_KERNEL : HSA_SYMBOL_KIND_VARIABLE);
    case HSA_EXECUTABLE_SYMBOL_INFO_NAME_LENGTH:
      return answer<uint32_t>(value, symbol.name.size());
    case HSA_EXECUTABLE_SYMBOL_INFO_NAME:
      symbol.name.copy(static_cast<char*>(value), symbol.name.size());
      return OK;
    case HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT:
    case HSA_EXECUTABLE_SYMBOL_INFO_VARIABLE_ADDRESS:
      return answer(value, symbol.address);
    case HSA_EXECUTABLE_SYMBOL_INFO_VARIABLE_SIZE:
      return answer(value, symbol.bytes);
    case HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_DYNAMIC_CALLSTACK:
    case HSA_EXECUTABLE_SYMBOL_INFO_VARIABLE_IS_CONST:
      return answer(value, false);
    default:
      return HSA_STATUS_ERROR_INVALID_ARGUMENT;
  }
}

// The parts of the DLPack 1.x ABI that the bindings use (https://dmlc.github.io/dlpack/latest/c_api.html).
// Taking tensors this way needs no libtorch, so one build serves every torch release.
#pragma once

#include <cstdint>

namespace dlpack {

enum DeviceType : std::int32_t { kCpu = 1, kCuda = 2 };
enum TypeCode : std::uint8_t { kInt = 0, kFloat = 2 };

struct Device {
  std::int32_t type, id;
};

struct Tensor {
  void* data;
  Device device;
  std::int32_t ndim;
  std::uint8_t type_code, type_bits;
  std::uint16_t type_lanes;
  const std::int64_t *shape, *strides;
  std::uint64_t byte_offset;
};

struct ExchangeTable {
  std::uint32_t major, minor;
  const ExchangeTable* previous;
  void *allocate, *import_managed, *export_managed;
  int (*view)(void* object, Tensor* out);
  int (*current_stream)(std::int32_t device_type, std::int32_t device_id, void** out);
};

}  // namespace dlpack

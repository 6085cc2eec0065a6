// What the bindings need of the CUDA runtime. Nothing here opens a context on a GPU that is not in use.
#pragma once

#include <string>

struct CUctx_st;

namespace lwot::gpu {

// Why the kernels cannot run on this device; empty if they can. The driver and the device's age are always
// checked, and the kernels' code is tried once the device is in use.
std::string obstacle(int device);

// Makes a device current for the length of a call.
class DeviceGuard {
 public:
  explicit DeviceGuard(int device);
  ~DeviceGuard();
  DeviceGuard(const DeviceGuard&) = delete;

 private:
  CUctx_st* previous_ = nullptr;
};

}  // namespace lwot::gpu

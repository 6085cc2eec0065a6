// What the bindings need of the CUDA runtime.
#pragma once

#include <string>

namespace lwot::gpu {

// Why the kernels cannot run on this device; empty if they can.
std::string obstacle(int device);

// Makes a device current for the length of a call.
class DeviceGuard {
 public:
  explicit DeviceGuard(int device);
  ~DeviceGuard();
  DeviceGuard(const DeviceGuard&) = delete;

 private:
  int wanted_, previous_;
};

}  // namespace lwot::gpu

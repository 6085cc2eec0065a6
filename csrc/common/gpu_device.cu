#include "common/gpu.h"
#include "common/gpu_device.h"

namespace lwot::gpu {
namespace {
__global__ void probe() {}
}  // namespace

DeviceGuard::DeviceGuard(int device) : wanted_(device) {
  check(cudaGetDevice(&previous_));
  check(cudaSetDevice(device));
}

DeviceGuard::~DeviceGuard() {
  if (previous_ != wanted_) cudaSetDevice(previous_);
}

std::string obstacle(int device) {
  try {
    const DeviceGuard guard(device);
    cudaFuncAttributes attributes;
    check(cudaFuncGetAttributes(&attributes, probe));  // fails if the build has no code for this GPU
    return "";
  } catch (const std::runtime_error& error) {
    cudaGetLastError();
    return error.what();
  }
}

}  // namespace lwot::gpu

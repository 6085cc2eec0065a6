#include <cuda.h>
#include <dlfcn.h>

#include "common/gpu.h"
#include "common/gpu_device.h"

namespace lwot::gpu {
namespace {

__global__ void probe() {}

// The runtime cannot tell whether a context is open without opening it, so those calls go to the driver.
// The driver is not linked, since a machine may have none.
template <class Function>
Function* driver_function(const char* name) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_LAZY);
  void* const function = driver ? dlsym(driver, name) : nullptr;
  if (!function) throw std::runtime_error(std::string("CUDA: the driver has no ") + name);
  return reinterpret_cast<Function*>(function);
}

bool is_in_use(int device) {
  static const auto get_device = driver_function<decltype(cuDeviceGet)>("cuDeviceGet");
  static const auto get_state =
      driver_function<decltype(cuDevicePrimaryCtxGetState)>("cuDevicePrimaryCtxGetState");
  CUdevice handle = 0;
  unsigned flags = 0;
  int active = 0;
  return get_device(&handle, device) == CUDA_SUCCESS && get_state(handle, &flags, &active) == CUDA_SUCCESS &&
         active;
}

}  // namespace

// To set the earlier *device* again would open a context on it: on GPU 0, in a thread that had none.
DeviceGuard::DeviceGuard(int device) {
  static const auto get_context = driver_function<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent");
  get_context(&previous_);
  check(cudaSetDevice(device));
}

DeviceGuard::~DeviceGuard() {
  static const auto set_context = driver_function<decltype(cuCtxSetCurrent)>("cuCtxSetCurrent");
  set_context(previous_);
}

std::string obstacle(int device) {
  try {
    constexpr int kBuiltFor[] = {__CUDA_ARCH_LIST__};  // in rising order
    const int capability = 100 * attribute_of(device, cudaDevAttrComputeCapabilityMajor) +
                           10 * attribute_of(device, cudaDevAttrComputeCapabilityMinor);
    if (capability < kBuiltFor[0]) return "the GPU is older than those that lwot was built for";
    if (!is_in_use(device)) return "";
    const DeviceGuard guard(device);
    cudaFuncAttributes attributes;
    check(cudaFuncGetAttributes(&attributes, probe));  // fails if the build has no code for this GPU
    return "";
  } catch (const std::runtime_error& error) {
    return error.what();
  }
}

}  // namespace lwot::gpu

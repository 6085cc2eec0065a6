// Step counts live on the GPU, so that the replay of a CUDA graph advances them.
#pragma once

#include "common/gpu.h"

namespace lwot::gpu {

struct CountSteps {
  std::int64_t* steps;
  Index taken;

  LWOT_KERNEL void operator()(Index model) const { steps[model] += taken; }
};

}  // namespace lwot::gpu

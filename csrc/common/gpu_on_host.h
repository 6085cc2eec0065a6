// The names of gpu.h for a test build with no GPU. Blocks run one after another, their threads as fibres.
#pragma once

#include <functional>

#include "common/portable.h"

#define LWOT_KERNEL inline
#define LWOT_SHARED alignas(16) static thread_local

namespace lwot::gpu {

int thread_index();
void block_barrier();
float warp_sum(float value);
inline float inverse_root(float value) { return 1.0f / sqrtf(value); }

// So few that tiny inputs reach the variants which a real GPU keeps for large ones.
inline Index multiprocessors(const Context&) { return 2; }

void launch(const Context& context, Index blocks, const std::function<void(Index)>& body);

}  // namespace lwot::gpu

// Four neighbouring columns as the `lanes` of matrix.h. A thread then asks for all of its values at once,
// where four turns with one lane would each wait for memory.
#pragma once

#include "common/gpu.h"

namespace lwot::gpu {

template <class Function>
LWOT_KERNEL Quad quad_of(Function at) {
  return {{at(0), at(1), at(2), at(3)}};
}

#define LWOT_QUAD_OPERATOR(sign)                                 \
  LWOT_KERNEL Quad operator sign(const Quad& a, const Quad& b) { \
    return quad_of([&](int i) { return a[i] sign b[i]; });       \
  }                                                              \
  LWOT_KERNEL Quad operator sign(const Quad& a, float b) {       \
    return quad_of([&](int i) { return a[i] sign b; });          \
  }                                                              \
  LWOT_KERNEL Quad operator sign(float a, const Quad& b) {       \
    return quad_of([&](int i) { return a sign b[i]; });          \
  }                                                              \
  LWOT_KERNEL void operator sign## = (Quad & a, const Quad& b) { a = a sign b; }
LWOT_QUAD_OPERATOR(+)
LWOT_QUAD_OPERATOR(-)
LWOT_QUAD_OPERATOR(*)
LWOT_QUAD_OPERATOR(/)
#undef LWOT_QUAD_OPERATOR

LWOT_KERNEL Quad square_root(const Quad& a) {
  return quad_of([&](int i) { return square_root(a[i]); });
}
LWOT_KERNEL Quad inverse_root(const Quad& a) {
  return quad_of([&](int i) { return inverse_root(a[i]); });
}
LWOT_KERNEL Quad reciprocal(const Quad& a) {
  return quad_of([&](int i) { return reciprocal(a[i]); });
}
LWOT_KERNEL Quad nonnegative(const Quad& a) {
  return quad_of([&](int i) { return nonnegative(a[i]); });
}
LWOT_KERNEL Quad unless_negative(const Quad& test, const Quad& value) {
  return quad_of([&](int i) { return test[i] < 0.0f ? 0.0f : value[i]; });
}

struct QuadLanes {
  int count;  // of the columns that are left

  LWOT_KERNEL bool is_whole(const float* at) const {
    return count >= 4 && reinterpret_cast<std::uintptr_t>(at) % sizeof(Quad) == 0;
  }
  LWOT_KERNEL Quad load(const float* from) const {
    if (is_whole(from)) return gpu::load<4>(from);
    return quad_of([&](int i) { return i < count ? from[i] : 0.0f; });
  }
  LWOT_KERNEL void store(float* to, const Quad& values) const {
    if (is_whole(to)) return gpu::store(to, values);
    LWOT_UNROLL
    for (int i = 0; i < 4; ++i) {
      if (i < count) to[i] = values[i];
    }
  }
};

}  // namespace lwot::gpu

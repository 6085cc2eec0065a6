// Adam's arithmetic (Kingma and Ba, 2015), for a float or a vector. Include it after simd.h or gpu.h.
#pragma once

#include "optim/optim.h"

namespace lwot::LWOT_BACKEND {

class AdamStep {
 public:
  // `step` counts from 1.
  LWOT_KERNEL AdamStep(const AdamOptions& options, float rate, Index step) : options_(options) {
    // Both bias corrections, folded into two scalars.
    const float root = sqrtf(-expm1f(float(step) * options.log_second));
    size_ = rate * root / -expm1f(float(step) * options.log_first);
    epsilon_ = options.epsilon * root;
  }

  template <class Lanes, class Value>
  LWOT_KERNEL void apply(Lanes lanes, Value gradient, float* weight, float* first, float* second,
                         bool project) const {
    const Value mean = options_.keep_first * lanes.load(first) + options_.take_first * gradient;
    const Value square =
        options_.keep_second * lanes.load(second) + options_.take_second * gradient * gradient;
    const Value moved = lanes.load(weight) - size_ * mean / (square_root(square) + epsilon_);
    lanes.store(first, mean);
    lanes.store(second, square);
    lanes.store(weight, project ? nonnegative(moved) : moved);
  }

 private:
  AdamOptions options_;
  float size_, epsilon_;
};

}  // namespace lwot::LWOT_BACKEND

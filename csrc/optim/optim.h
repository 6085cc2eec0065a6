// Arguments of the optimiser's kernels. Pointers are in the memory of the call's device.
#pragma once

#include "common/portable.h"

namespace lwot {

struct AdamOptions {
  float keep_first, keep_second;  // beta 1 and beta 2
  float take_first, take_second;  // 1 - beta, rounded after the subtraction
  float log_first, log_second;    // log beta
  float epsilon;
};

struct AdamState {
  float* weights;       // (models, size)
  float* moments;       // (models, 2, size): of the gradient, and of its square
  std::int64_t* steps;  // (models), those already taken
};

struct AdamProblem {
  Index models, size;
  AdamState state;
  const float* gradient;  // (models, size)
  const float* rates;     // (models)
  AdamOptions options;
  Index convex_start;  // weights from here on are projected
};

struct ProjectProblem {
  Index size;
  float* weights;
};

}  // namespace lwot

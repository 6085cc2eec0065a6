// The input-convex network, on a row vector x:
//
//   z_l = squareplus(x A_l + b_l + z_(l-1) max(W_l, 0))      l = 0 .. L-1, with no W_0
//   q   = x A_L + b_L
//   f   = |q|^2 / 2 + z_(L-1) max(W_L, 0)                    W_L is one column
//
// A model's weights are one vector: A_0, b_0, ..., A_L, b_L, then W_1, ..., W_L, each row-major.
// Pointers are in the memory of the call's device, and arrays are contiguous.
#pragma once

#include "optim/optim.h"

namespace lwot {

constexpr int kMostLayers = 16;

struct IcnnShape {
  int layers;  // L
  Index dim, size;
  Index width[kMostLayers + 1];         // width[L] = dim: q is handled as one more layer
  Index input_start[kMostLayers + 1];   // of A_l, which b_l follows
  Index convex_start[kMostLayers + 1];  // of W_l, from l = 1
};

enum class IcnnPass {
  kValue,             // result = f(x), (models, rows)
  kGradient,          // result = df/dx
  kValueBackward,     // result = dL/dx, from upstream = dL/df, (models, rows)
  kGradientBackward,  // result = dL/dx, from upstream = dL/d(df/dx)
};

struct IcnnProblem {
  IcnnShape shape;
  IcnnPass pass;
  Index models, rows;
  const float* x;        // (models, rows, dim)
  const float* weights;  // (models, size)
  const float* upstream;
  float* result;       // may be null in a backward pass
  float* dL_dweights;  // likewise
};

// Moves each row of x towards the point where df/dx = y.
struct InvertProblem {
  IcnnShape shape;
  Index models, rows, steps;
  float* x;  // (models, rows, dim)
  const float *y, *weights;
};

// One potential of Algorithm 1, with the samples that it is evaluated on.
struct Potential {
  AdamState state;
  const float* samples;  // (models, count, dim)
  Index count, batch;    // a batch of `count` is every sample; a smaller one is drawn with replacement
  Index steps;           // in each iteration
};

// The groups of weights that have a learning rate each.
enum RateGroup { kQuadraticRate, kInputRate, kConvexRate, kRateGroups };

// Algorithm 1: psi minimises, and phi maximises,
//   J = mean(phi(grad psi(x)) - <x, grad psi(x)>) - mean(phi(y)).
struct MinimaxProblem {
  IcnnShape shape;
  Index models, iterations;
  Index refine_steps;        // that take grad psi(x) nearer to J's minimum before phi sees it
  Potential psi, phi;        // on x, and on y
  const float* rates;        // (models, 2, kRateGroups): psi's, then phi's
  const std::int64_t* keys;  // (models), for the sampling
  AdamOptions options;
};

}  // namespace lwot

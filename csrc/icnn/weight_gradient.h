// The gradient in the weights, from a tape that the passes have filled. Each matrix's gradient is
//
//   first order    (its input)^T delta
//   second order   (its input)^T adjoint + (the tangent of its input)^T delta
//
// It is cut into patches, so that teams work apart and a patch goes to Adam while it is in cache.
#pragma once

#include "icnn/passes.h"
#include "optim/adam.h"

namespace lwot::LWOT_BACKEND {

struct Patch {
  enum Kind { kInput, kBias, kConvex, kOutput };

  Kind kind;
  int layer;
  Index row, column, rows, columns;
  Index start, stride;  // in a model's weights

  LWOT_INLINE bool convex() const { return kind >= kConvex; }
  LWOT_INLINE Index at(Index r, Index c) const { return start + r * stride + c; }

  // Of the parts that are 2^bits a side. In 32 bits, since a GPU has no instruction that divides.
  LWOT_INLINE unsigned across(int bits) const { return ((unsigned(columns) - 1) >> bits) + 1; }
  LWOT_INLINE unsigned count(int bits) const { return (((unsigned(rows) - 1) >> bits) + 1) * across(bits); }

  LWOT_INLINE Patch part(unsigned index, int bits) const {
    const Index side = 1 << bits, r = index / across(bits) * side, c = index % across(bits) * side;
    return {kind, layer, r, c, smaller(side, rows - r), smaller(side, columns - c), at(r, c), stride};
  }
};

LWOT_INLINE int matrix_count(const IcnnShape& shape) { return 3 * shape.layers + 2; }

// A whole matrix as one patch, in the order of the weights.
LWOT_INLINE Patch whole_matrix(const IcnnShape& shape, int index) {
  if (index < 2 * (shape.layers + 1)) {
    const int l = index / 2;
    const Index width = shape.width[l], start = shape.input_start[l];
    return index % 2 ? Patch{Patch::kBias, l, 0, 0, 1, width, start + shape.dim * width, width}
                     : Patch{Patch::kInput, l, 0, 0, shape.dim, width, start, width};
  }
  const int l = index - 2 * shape.layers - 1;
  const Index below = shape.width[l - 1], start = shape.convex_start[l];
  return l == shape.layers ? Patch{Patch::kOutput, l, 0, 0, 1, below, start, below}
                           : Patch{Patch::kConvex, l, 0, 0, below, shape.width[l], start, shape.width[l]};
}

LWOT_INLINE Index patch_count(const IcnnShape& shape, int bits) {
  Index count = 0;
  for (int m = 0; m < matrix_count(shape); ++m) count += whole_matrix(shape, m).count(bits);
  return count;
}

LWOT_INLINE Patch find_patch(const IcnnShape& shape, unsigned index, int bits) {
  for (int m = 0;; ++m) {
    const Patch matrix = whole_matrix(shape, m);
    if (index < matrix.count(bits)) return matrix.part(index, bits);
    index -= matrix.count(bits);
  }
}

// finish(row, column, lanes, the patch's gradient summed over `rows` rows of the tape)
template <class Team, class Finish>
LWOT_KERNEL void patch_gradient(Team& team, const Patch& patch, const Tape& tape, Index rows, Order order,
                                Finish finish) {
  const bool second = order == Order::kSecond,
             has_tangent = patch.kind == Patch::kInput || patch.kind == Patch::kConvex;
  const int l = patch.layer;
  const auto term = [&](int t) {
    Rows<const float> input{tape.scalars(kOne), 1}, output = tape(second && t == 0 ? kAdjoint : kDelta, l);
    if (patch.kind == Patch::kInput) input = t == 0 ? tape.x() : tape.direction();
    if (patch.kind == Patch::kConvex) input = tape(t == 0 ? kValue : kTangent, l - 1);
    if (patch.kind == Patch::kOutput)
      input = {tape.scalars(kSeed), 1}, output = tape(second ? kTangent : kValue, l - 1);
    return Term{transposed(input.from(0, patch.row)), plain(output.from(0, patch.column)), rows};
  };
  team.product(patch.rows, patch.columns, second && has_tangent ? 2 : 1, term, finish);
}

template <class Value>
LWOT_KERNEL Value unless_negative(Value test, Value value) {
  return test < 0.0f ? Value{} : value;
}

// The clamp passes the gradient of a convex weight only from zero upwards.
template <class Lanes, class Value>
LWOT_KERNEL Value through_clamp(Lanes lanes, Value gradient, const float* weight, bool convex) {
  return convex ? unless_negative(lanes.load(weight), gradient) : gradient;
}

// A *sink* takes a finished gradient: sink.open(shape, model, patch)(offset in the weights, lanes, gradient).

struct StoreGradient {
  const float* weights;
  float* dL_dweights;

  struct Open {
    const float* weights;
    float* out;
    bool convex;

    template <class Lanes, class Value>
    LWOT_KERNEL void operator()(Index i, Lanes lanes, Value gradient) const {
      lanes.store(out + i, through_clamp(lanes, gradient, weights + i, convex));
    }
  };

  LWOT_KERNEL Open open(const IcnnShape& shape, Index model, const Patch& patch) const {
    return {weights + model * shape.size, dL_dweights + model * shape.size, patch.convex()};
  }
};

// Adam, then the projection onto nonnegative convex weights.
struct Descend {
  AdamState state;
  AdamOptions options;
  const float* rates;  // this potential's, of the first model
  Index step;          // within this call, from 0

  struct Open {
    AdamStep adam;
    float *weights, *first, *second;
    bool convex;

    template <class Lanes, class Value>
    LWOT_KERNEL void operator()(Index i, Lanes lanes, Value gradient) const {
      adam.apply(lanes, through_clamp(lanes, gradient, weights + i, convex), weights + i, first + i,
                 second + i, convex);
    }
  };

  LWOT_KERNEL Open open(const IcnnShape& shape, Index model, const Patch& patch) const {
    const RateGroup group = patch.convex()                ? kConvexRate
                            : patch.layer == shape.layers ? kQuadraticRate
                                                          : kInputRate;
    float* moments = state.moments + 2 * model * shape.size;
    return {AdamStep(options, rates[2 * kRateGroups * model + group], state.steps[model] + step + 1),
            state.weights + model * shape.size, moments, moments + shape.size, patch.convex()};
  }
};

}  // namespace lwot::LWOT_BACKEND

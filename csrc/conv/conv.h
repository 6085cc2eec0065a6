// One block of the extractor, on each record apart:
//
//   hidden     = relu(convolve(x, first))                  "same" padding, the odd zero on the right
//   pooled     = max_pool(convolve(hidden, second))        a last, partial window is dropped
//   normalised = (pooled - mean) / sqrt(variance + epsilon)   over the record's channels and length
//   y          = dropout(relu(normalised * gain + shift))
//
// Signals are (models, records, length, channels), so a filter's window is one run of memory and a
// convolution is a matrix product with overlapping rows. Pointers are in the memory of the call's
// device, and arrays are contiguous.
#pragma once

#include "common/random.h"

namespace lwot {

struct FilterShape {
  Index outputs, inputs, taps;

  LWOT_INLINE Index size() const { return outputs * inputs * taps; }
  LWOT_INLINE Index left_padding() const { return (taps - 1) / 2; }
  LWOT_INLINE Index right_padding() const { return taps / 2; }
  LWOT_INLINE Index at(Index output, Index input, Index tap) const {
    return (output * inputs + input) * taps + tap;
  }
};

struct ConvShape {
  Index models, records, length, pool;
  FilterShape first, second;

  LWOT_INLINE Index windows() const { return length / pool; }
  LWOT_INLINE Index channels() const { return second.outputs; }
  LWOT_INLINE Index record_size() const { return windows() * channels(); }  // of y
};

// Each has a leading dimension over models. Filters are (outputs, inputs, taps), as in torch.
template <class Float>
struct ConvWeights {
  Float *first, *first_bias, *second, *second_bias, *gain, *shift;

  LWOT_INLINE ConvWeights of(const ConvShape& shape, Index model) const {
    const Index channel = model * shape.channels();
    return {first + model * shape.first.size(),
            first_bias + model * shape.first.outputs,
            second + model * shape.second.size(),
            second_bias + channel,
            gain + channel,
            shift + channel};
  }
};

// What the forward pass leaves for the backward pass.
struct ConvOutputs {
  float* y;
  float* normalised;
  std::int32_t* winners;  // where in its window each maximum lies
  float* inverse_spread;  // (models, records)
  float* hidden;          // or null, to compute it again

  LWOT_INLINE ConvOutputs of(const ConvShape& shape, Index model, Index record) const {
    const Index index = model * shape.records + record, start = index * shape.record_size();
    return {y + start, normalised + start, winners + start, inverse_spread + index,
            hidden ? hidden + index * shape.length * shape.first.outputs : nullptr};
  }
};

struct ConvProblem {
  ConvShape shape;
  const float* x;
  bool x_channels_first;  // x alone may be (models, records, channels, length)
  ConvWeights<const float> weights;
  ConvOutputs outputs;
  float keep_scale;  // 1 / (1 - dropout)

  LWOT_INLINE Index x_start(Index model, Index record) const {
    return (model * shape.records + record) * shape.length * shape.first.inputs;
  }
};

struct ConvForwardProblem : ConvProblem {
  const std::int64_t* keys;  // (models), or null for no dropout
  std::uint32_t drop_below;  // dropout times 2^32
};

struct ConvBackwardProblem : ConvProblem {
  const float* dL_dy;
  float* dL_dx;  // may be null
  ConvWeights<float> dL_dweights;
};

// The rest is arithmetic that the CPU and the GPU share, on a float or a vector.

constexpr float kNormEpsilon = 1e-5f;

// `index` counts the record's entries of y, channels fastest.
template <class Value, class Bits>
LWOT_INLINE Value drop(const ConvForwardProblem& problem, const RandomStream& random, Bits index,
                       Value value) {
  return value * (random.bits(index) < problem.drop_below ? Value{} : Value{} + problem.keep_scale);
}

// y is positive exactly where both the ReLU and the dropout let the gradient through.
template <class Value>
LWOT_INLINE Value through_activation(const ConvProblem& problem, Value y, Value dL_dy) {
  return y <= 0.0f ? Value{} : dL_dy * problem.keep_scale;
}

// dL/dpooled, given the record's means of dL/dnormalised and of its product with `normalised`.
template <class Value>
LWOT_INLINE Value through_norm(Value dL_dnormalised, Value normalised, float mean, float mean_product,
                               float inverse_spread) {
  return (dL_dnormalised - mean - normalised * mean_product) * inverse_spread;
}

}  // namespace lwot

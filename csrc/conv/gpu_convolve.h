// A convolution as a tiled matrix product, with the records laid end to end as its rows.
#pragma once

#include "common/gpu_multiply.h"
#include "conv/conv.h"

namespace lwot::gpu {

// Rewrites filters as (models, taps, inputs, outputs), which is the right factor of that product.
// `reverse` gives the filter that carries a gradient from the outputs back to the inputs.
struct LayOutFilter {
  FilterShape shape;
  const float* weights;
  float* matrix;
  bool reverse;

  LWOT_KERNEL void operator()(Index i) const {
    const Index within = i % shape.size(), tap = within % shape.taps;
    const Index input = within / shape.taps % shape.inputs, output = within / shape.taps / shape.inputs;
    const Index to = reverse ? ((shape.taps - 1 - tap) * shape.outputs + output) * shape.inputs + input
                             : (tap * shape.inputs + input) * shape.outputs + output;
    matrix[i - within + to] = weights[i];
  }
};

inline const float* lay_out(const Context& context, Index models, const FilterShape& shape,
                            const float* weights, bool reverse = false) {
  float* matrix = context.allocate(models * shape.size());
  launch_each(context, models * shape.size(), LayOutFilter{shape, weights, matrix, reverse});
  return matrix;
}

// Row (record, window) of the product is the filter's output at position window * pool + place.
struct Convolution {
  Index models, records, length, pool;
  FilterShape filter;
  Index left_padding;
  const float *signal, *matrix;

  LWOT_INLINE Index windows() const { return length / pool; }
  LWOT_INLINE Index rows() const { return records * windows(); }
};

// finish(model, index in the output, output channel, place, sum), for each place of a window in turn.
template <class Sums, class Finish>
struct ConvolveKernel : Convolution {
  Finish finish;

  LWOT_INLINE Index down() const { return ceil_div(rows(), Sums::kHeight); }
  LWOT_INLINE Index across() const { return ceil_div(filter.outputs, Sums::kWidth); }

  LWOT_KERNEL void operator()(Index block) const {
    const Index model = block / across() / down(), outputs = filter.outputs;
    const Index first_row = block / across() % down() * Sums::kHeight,
                first_column = block % across() * Sums::kWidth;
    const Index record_size = length * filter.inputs, depth = filter.taps * filter.inputs;
    // Where each row's record starts, and its window within that, so that the inner loop does not divide.
    LWOT_SHARED Index record_starts[Sums::kHeight], window_starts[Sums::kHeight];
    for (int row = thread_index(); row < Sums::kHeight; row += kBlock) {
      record_starts[row] = (model * records + (first_row + row) / windows()) * record_size;
      window_starts[row] = ((first_row + row) % windows() * pool - left_padding) * filter.inputs;
    }
    block_barrier();
    const float* right = matrix + model * filter.size() + first_column;
    for (Index place = 0; place < pool; ++place) {
      Sums sums(rows() - first_row, outputs - first_column);
      sums.add(
          depth,
          [&](int row, Index k) {
            const Index i = window_starts[row] + place * filter.inputs + k;
            return 0 <= i && i < record_size ? signal[record_starts[row] + i] : 0.0f;
          },
          true, [&](int column, Index k) { return right[k * outputs + column]; }, false);
      sums.each([&](int row, int column, float sum) {
        const Index channel = first_column + column;
        finish(model, (model * rows() + first_row + row) * outputs + channel, channel, int(place), sum);
      });
    }
  }
};

template <class Sums, class Finish>
void launch_convolution(const Context& context, const Convolution& convolution, const Finish& finish) {
  const ConvolveKernel<Sums, Finish> kernel{convolution, finish};
  launch(context, convolution.models * kernel.down() * kernel.across(), kernel);
}

// Picks a tile no wider than the channels, and a short one where tall ones would leave the GPU idle.
template <class Finish>
void convolve(const Context& context, const Convolution& convolution, const Finish& finish) {
  const Index outputs = convolution.filter.outputs;
  const bool many = convolution.models * convolution.rows() >= 64 * multiprocessors(context);
  if (outputs <= 8) return launch_convolution<Tile<256, 8, 2, 4>>(context, convolution, finish);
  if (outputs <= 16) return launch_convolution<Tile<128, 16, 2, 4>>(context, convolution, finish);
  if (!many) return launch_convolution<Tile<16, 32, 1, 2>>(context, convolution, finish);
  if (outputs <= 32) return launch_convolution<Tile<64, 32, 2, 4>>(context, convolution, finish);
  launch_convolution<Tile<64, 64, 4, 4>>(context, convolution, finish);
}

struct MoveChannelsLast {
  const float* from;
  Index length, channels;
  float* to;

  LWOT_KERNEL void operator()(Index i) const {
    const Index within = i % (length * channels);
    to[i] = from[i - within + within % channels * length + within / channels];
  }
};

inline const float* x_channels_last(const Context& context, const ConvProblem& problem) {
  if (!problem.x_channels_first) return problem.x;
  const Index size = problem.x_start(problem.shape.models, 0);
  float* x = context.allocate(size);
  launch_each(context, size,
              MoveChannelsLast{problem.x, problem.shape.length, problem.shape.first.inputs, x});
  return x;
}

struct Rectify {
  const float* bias;
  Index channels;
  float* out;

  LWOT_KERNEL void operator()(Index model, Index i, Index channel, int, float sum) const {
    out[i] = nonnegative(sum + bias[model * channels + channel]);
  }
};

inline float* room_for_hidden(const Context& context, const ConvShape& shape) {
  return context.allocate(shape.models * shape.records * shape.length * shape.first.outputs);
}

// The first convolution and its ReLU.
inline float* hidden_layer(const Context& context, const ConvProblem& problem, const float* x,
                           float* hidden) {
  const ConvShape& shape = problem.shape;
  convolve(context,
           {shape.models, shape.records, shape.length, 1, shape.first, shape.first.left_padding(), x,
            lay_out(context, shape.models, shape.first, problem.weights.first)},
           Rectify{problem.weights.first_bias, shape.first.outputs, hidden});
  return hidden;
}

}  // namespace lwot::gpu

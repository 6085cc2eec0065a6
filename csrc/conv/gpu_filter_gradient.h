// A filter's gradient as a product on the tensor cores: (input, tap) times positions, by positions times
// outputs. Blocks write partial gradients, which are added in a fixed order: no atomics, so runs repeat.
#pragma once

#include "conv/gpu_signal.h"

namespace lwot::gpu {

// (models, parts, head and tail), to be summed over the parts into (models, head) and (models, tail).
struct Partials {
  float* data;
  Index parts, head_size, tail_size;
  float *head, *tail;

  LWOT_INLINE Index size() const { return head_size + tail_size; }
};

struct FilterGradientProblem {
  Index models, records;
  Signal signal, upstream;
  FilterShape shape;
  float *dL_dfilter, *dL_dbias;
};

// A block takes up to 80 pairs of input and tap, and 8 kAcross outputs, through a slice of a model's
// stretches. Its warps share the positions.
template <int kAcross>
struct FilterGradient : Block<kBlock, 3> {
  static constexpr int kDown = 5, kDepth = 16 * kDown, kOutputs = 8 * kAcross;
  static constexpr int kSums = (kDepth + 1) * kOutputs;  // the last row is the bias's
  static constexpr int kMostPositions = 640;  // of a stretch, so that three blocks fit in shared memory

  FilterGradientProblem problem;
  Partials partials;
  int inputs_each, taps_each, positions_each, pitch;
  unsigned input_groups, tap_groups, output_groups, stretches;

  FilterGradient(const Context& context, const FilterGradientProblem& given) : problem(given) {
    const FilterShape& shape = problem.shape;
    taps_each = int(even_part(shape.taps, kDepth));
    inputs_each = int(even_part(shape.inputs, smaller(kDepth / taps_each, 32)));
    const Index room = buffer_limit(context) / larger(inputs_each, kOutputs) - taps_each - 40;
    positions_each = int(even_part(problem.signal.length, smaller(room, kMostPositions)));
    pitch = pitch_for(positions_each + 8 + taps_each);
    input_groups = unsigned(ceil_div(shape.inputs, inputs_each));
    tap_groups = unsigned(ceil_div(shape.taps, taps_each));
    output_groups = unsigned(ceil_div(shape.outputs, kOutputs));
    stretches = unsigned(ceil_div(problem.signal.length, positions_each));

    const Index all = problem.records * stretches;
    const Index wanted = ceil_div(kBlocksEach * multiprocessors(context), problem.models * groups());
    partials = {nullptr,
                ceil_div(all, ceil_div(all, wanted)),
                shape.size(),
                shape.outputs,
                problem.dL_dfilter,
                problem.dL_dbias};
    partials.data = context.allocate(problem.models * partials.parts * partials.size());
  }

  LWOT_INLINE unsigned groups() const { return input_groups * tap_groups * output_groups; }
  Index blocks() const { return problem.models * partials.parts * groups(); }
  Index floats() const { return larger((inputs_each + kOutputs) * pitch, kWarps * kSums); }

  LWOT_KERNEL void operator()(Index block) const {
    const FilterShape& shape = problem.shape;
    const unsigned part = unsigned(block) / groups(), group = unsigned(block) % groups();
    const unsigned model = part / unsigned(partials.parts), of_filter = group / output_groups;
    const Range outputs = range_at(group % output_groups * kOutputs, kOutputs, int(shape.outputs));
    const Range inputs = range_at(of_filter % input_groups * inputs_each, inputs_each, int(shape.inputs));
    const Range taps = range_at(of_filter / input_groups * taps_each, taps_each, int(shape.taps));
    const int depth = inputs.count * taps.count;
    const Divisor by_taps(taps.count);
    float *shared = kept_shared_floats(), *signal = shared, *upstream = signal + inputs_each * pitch;

    int offsets[2 * kDown];  // of this lane's rows, in the staged signal
    LWOT_UNROLL
    for (int i = 0; i < 2 * kDown; ++i) {
      const int k = lesser(8 * i + lane_group(), depth - 1), input = by_taps.quotient(k);
      offsets[i] = input * (pitch - taps.count) + k + lane_in_group();
    }
    Quad sums[kDown][kAcross] = {};
    float totals[kAcross] = {};

    const unsigned all = unsigned(problem.records) * stretches, parts = unsigned(partials.parts);
    for (unsigned stretch = part - model * parts; stretch < all; stretch += parts) {
      const Index record = model * problem.records + stretch / stretches;
      const Range own =
          range_at(stretch % stretches * positions_each, positions_each, int(problem.signal.length));
      const int padded = (own.count + 7) & -8;
      stage(problem.signal, record, inputs, own.first - shape.left_padding() + taps.first,
            padded + taps.count - 1, signal, pitch);
      stage(problem.upstream, record, outputs, own.first, own.count, upstream, pitch);
      finish_copies();
      for (int first = 8 * same_in_warp(warp_index()); first < own.count; first += 8 * kWarps) {
        const int position = first + lane_in_group();
        Fragment<2> gradients[kAcross];
        LWOT_UNROLL
        for (int n = 0; n < kAcross; ++n) {
          const float* row = upstream + (8 * n + lane_group()) * pitch + position;
          const float near = position < own.count ? row[0] : 0.0f,
                      far = position + 4 < own.count ? row[4] : 0.0f;
          totals[n] += near + far;
          gradients[n] = right_fragment(near, far);
        }
        LWOT_UNROLL
        for (int m = 0; m < kDown; ++m) {
          if (16 * m >= depth) break;
          const float *upper = signal + first + offsets[2 * m], *lower = signal + first + offsets[2 * m + 1];
          const auto values = left_fragment(upper[0], lower[0], upper[4], lower[4]);
          LWOT_UNROLL
          for (int n = 0; n < kAcross; ++n) add_product(sums[m][n], values, gradients[n]);
        }
      }
      block_barrier();
    }

    // As [warp][output][depth and bias].
    float* of_warp = shared + warp_index() * kSums;
    LWOT_UNROLL
    for (int n = 0; n < kAcross; ++n) {
      LWOT_UNROLL
      for (int i = 0; i < 4 * kDown; ++i) {
        const int m = i / 4, output = 8 * n + 2 * lane_in_group() + i % 2;
        if (16 * m < depth) of_warp[output * (kDepth + 1) + 8 * (i / 2) + lane_group()] = sums[m][n][i % 4];
      }
      const float total = warp_sum(totals[n], 4);
      if (lane_in_group() == 0) of_warp[(8 * n + lane_group()) * (kDepth + 1) + kDepth] = total;
    }
    block_barrier();
    float* out = partials.data + part * partials.size();
    for (int i = thread_index(); i < outputs.count * (kDepth + 1); i += kBlock) {
      const int output = outputs.first + i / (kDepth + 1), k = i % (kDepth + 1), input = by_taps.quotient(k);
      if (k == kDepth ? of_filter > 0 : k >= depth) continue;
      float sum = 0;
      LWOT_UNROLL
      for (int warp = 0; warp < kWarps; ++warp) sum += shared[warp * kSums + i];
      out[k == kDepth ? shape.size() + output
                      : shape.at(output, inputs.first + input, taps.first + k - input * taps.count)] = sum;
    }
  }
};

}  // namespace lwot::gpu

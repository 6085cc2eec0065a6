// A convolution as a product on the tensor cores: positions times (input, tap), by (input, tap) times
// outputs.
#pragma once

#include "conv/gpu_signal.h"

namespace lwot::gpu {

struct Convolution {
  Index models, records;
  Signal signal;
  FilterShape shape;
  const float* filter;
  bool reversed;  // carries a gradient from the filter's outputs back to its inputs
  float* out;     // (models, records, length / pool, outputs)

  const float* bias = nullptr;  // added, and then the ReLU follows
  const float* gate = nullptr;  // like `out`: where it is not positive, the result is zero
  int pool = 1;
  std::int32_t* winners = nullptr;  // like `out`; it must be given with a pool

  LWOT_INLINE int outputs() const { return int(reversed ? shape.inputs : shape.outputs); }
  LWOT_INLINE int left_padding() const {
    return int(reversed ? shape.right_padding() : shape.left_padding());
  }
};

// A block takes a stretch of one record, and 8 kAcross of the outputs. Each warp has 16 kDown positions.
template <int kDown, int kAcross>
struct Convolve : Block<kBlock, 3> {
  static constexpr int kMostPositions = kWarps * 16 * kDown, kOutputs = 8 * kAcross;
  static constexpr int kResultPitch = kOutputs + 2;

  Convolution problem;
  int windows, windows_each;  // of the pool: in a record, and in a block
  unsigned stretches, groups;
  int inputs_each, taps_each;  // that are in shared memory at once
  int pitch, filter_pitch;

  Convolve(const Context& context, const Convolution& convolution) : problem(convolution) {
    const Signal& signal = problem.signal;
    windows = int(signal.length / problem.pool);
    windows_each = int(even_part(windows, larger(1, kMostPositions / problem.pool)));
    stretches = unsigned(ceil_div(windows, windows_each));
    groups = unsigned(ceil_div(problem.outputs(), kOutputs));
    const Index positions = round_up(smaller(Index(windows_each) * problem.pool, kMostPositions), 16 * kDown);
    const Index limit = buffer_limit(context), most_depth = limit / kOutputs / 8 * 8 - 8;
    taps_each = int(even_part(problem.shape.taps, smaller(most_depth, 128)));
    pitch = pitch_for(positions + taps_each);
    inputs_each =
        int(even_part(signal.channels, smaller(smaller(limit / pitch, most_depth / taps_each), kBlock)));
    filter_pitch = int(round_up(inputs_each * taps_each, 8)) | 8;  // keeps a load's rows in different banks
  }

  Index blocks() const { return problem.models * problem.records * stretches * groups; }

  // The signal and a row of zeros, the filter, and the table; or in their place, the results.
  Index floats() const {
    return larger((inputs_each + 1) * pitch + (kOutputs + 1) * filter_pitch, kMostPositions * kResultPitch);
  }

  LWOT_KERNEL void operator()(Index block) const {
    float* shared = kept_shared_floats();
    const unsigned stretch = unsigned(block) / groups, record = stretch / stretches;
    const Range outputs = range_at(unsigned(block) % groups * kOutputs, kOutputs, problem.outputs());
    const Range own = range_at(stretch % stretches * windows_each, windows_each, windows);
    // There is more than one turn only if one window is longer than a block's positions.
    for (int done = 0; done < own.count * problem.pool; done += kMostPositions) {
      const int positions = lesser(kMostPositions, own.count * problem.pool - done);
      if (done) block_barrier();
      multiply(shared, record, Index(own.first) * problem.pool + done, positions, outputs);
      block_barrier();
      finish(shared, record, own, outputs, done, positions);
    }
  }

 private:
  LWOT_KERNEL unsigned model_of(unsigned record) const { return record / unsigned(problem.records); }

  // Leaves the results in shared memory.
  LWOT_KERNEL void multiply(float* shared, unsigned record, Index start, int positions, Range outputs) const {
    float* signal = shared;
    float* filter = signal + (inputs_each + 1) * pitch;
    int* offsets = reinterpret_cast<int*>(filter + kOutputs * filter_pitch);
    const int first_row = same_in_warp(warp_index()) * 16 * kDown, row = first_row + lane_group();
    const int all_taps = int(problem.shape.taps);
    Quad sums[kDown][kAcross] = {};
    for (int i = thread_index(); i < pitch; i += kBlock) signal[inputs_each * pitch + i] = 0;

    for (int first_tap = 0; first_tap < all_taps; first_tap += taps_each) {
      for (int first_input = 0; first_input < problem.signal.channels; first_input += inputs_each) {
        const Range taps = range_at(first_tap, taps_each, all_taps);
        const Range inputs = range_at(first_input, inputs_each, problem.signal.channels);
        stage_filter(model_of(record), outputs, inputs, taps, filter, offsets);
        stage(problem.signal, record, inputs, start - problem.left_padding() + taps.first,
              positions + taps.count - 1, signal, pitch);
        finish_copies();
        const int depth = first_row < positions ? inputs.count * taps.count : 0;
        // A lane takes neighbouring depths, 2t and 2t + 1.
        LWOT_UNROLL_BY(2)
        for (int first = 0; first < depth; first += 8) {
          const int k = first + 2 * lane_in_group();
          const auto own = load<2>(offsets + k);
          const float *near = signal + own[0] + row, *far = signal + own[1] + row;
          Fragment<2> weights[kAcross];
          LWOT_UNROLL
          for (int n = 0; n < kAcross; ++n) {
            const Pair pair = load<2>(filter + (8 * n + lane_group()) * filter_pitch + k);
            weights[n] = right_fragment(pair[0], pair[1]);
          }
          LWOT_UNROLL
          for (int m = 0; m < kDown; ++m) {
            const auto values = left_fragment(near[16 * m], near[16 * m + 8], far[16 * m], far[16 * m + 8]);
            LWOT_UNROLL
            for (int n = 0; n < kAcross; ++n) add_product(sums[m][n], values, weights[n]);
          }
        }
        block_barrier();
      }
    }
    LWOT_UNROLL
    for (int i = 0; i < 2 * kDown * kAcross; ++i) {
      const int half = i % 2, n = i / 2 % kAcross, m = i / 2 / kAcross;
      store(shared + (row + 16 * m + 8 * half) * kResultPitch + 8 * n + 2 * lane_in_group(),
            Pair{{sums[m][n][2 * half], sums[m][n][2 * half + 1]}});
    }
  }

  // As [output][input and tap], and where each of those depths lies in the staged signal. The depth is padded
  // with zeros in both factors, since NaN times zero would spread a NaN.
  LWOT_KERNEL void stage_filter(unsigned model, Range outputs, Range inputs, Range taps, float* to,
                                int* offsets) const {
    const FilterShape& shape = problem.shape;
    const int depth = inputs.count * taps.count, padded = (depth + 7) & -8;
    const float* filter = problem.filter + model * shape.size();
    const Index output_stride = problem.reversed ? shape.taps : shape.inputs * shape.taps;
    // Threads that are left over share the outputs.
    const int sharing = greater(1, kBlock / padded), share = thread_index() / padded;
    if (share >= sharing) return;
    for (int k = thread_index() - share * padded; k < padded; k += kBlock) {
      const int input = k / taps.count, tap = k - input * taps.count;
      if (share == 0) offsets[k] = k < depth ? input * pitch + tap : inputs_each * pitch;
      const Index first =
          problem.reversed ? shape.at(inputs.first + input, outputs.first, shape.taps - 1 - taps.first - tap)
                           : shape.at(outputs.first, inputs.first + input, taps.first + tap);
      for (int output = share; output < kOutputs; output += sharing) {
        const bool exists = k < depth && output < outputs.count;
        start_copy(to + output * filter_pitch + k, filter + (exists ? first + output * output_stride : 0),
                   exists);
      }
    }
  }

  // A thread keeps to one output. The results are `positions` of the windows', after the first `done`.
  LWOT_KERNEL void finish(const float* shared, unsigned record, Range own, Range outputs, int done,
                          int positions) const {
    constexpr int kStep = kBlock / kOutputs;
    const int output = thread_index() % kOutputs, channels = problem.outputs();
    if (output >= outputs.count) return;
    int window = thread_index() / kOutputs;
    Index entry = (Index(record) * windows + own.first + window) * channels + outputs.first + output;
    const Index step = Index(kStep) * channels;
    const float* results = shared + output;
    if (problem.winners) {
      for (; window < own.count; window += kStep, entry += step) {
        const float* candidates = results + window * problem.pool * kResultPitch;
        float best = done ? problem.out[entry] : candidates[0];
        int winner = done ? problem.winners[entry] : 0;
        LWOT_UNROLL_BY(4)
        for (int place = 0; place < lesser(problem.pool, positions); ++place) {
          // The first of equal values wins, and NaN beats any number, as in torch.
          const float value = candidates[place * kResultPitch];
          if (value > best || value != value) best = value, winner = done + place;
        }
        problem.out[entry] = best;
        problem.winners[entry] = winner;
      }
    } else if (problem.gate) {
      // All the loads come first, since a store might alias them.
      constexpr int kEach = kMostPositions / kStep;
      float gates[kEach];
      LWOT_UNROLL
      for (int i = 0; i < kEach; ++i)
        gates[i] = window + i * kStep < own.count ? problem.gate[entry + i * step] : 0.0f;
      LWOT_UNROLL
      for (int i = 0; i < kEach; ++i) {
        if (window + i * kStep < own.count)
          problem.out[entry + i * step] =
              gates[i] <= 0.0f ? 0.0f : results[(window + i * kStep) * kResultPitch];
      }
    } else {
      const float bias =
          problem.bias ? problem.bias[Index(model_of(record)) * channels + outputs.first + output] : 0.0f;
      LWOT_UNROLL_BY(4)
      for (; window < own.count; window += kStep, entry += step) {
        const float value = results[window * kResultPitch];
        problem.out[entry] = problem.bias ? nonnegative(value + bias) : value;
      }
    }
  }
};

// use(the kernel whose tile is no wider than it need be)
template <class Use>
void with_kernel_for(const Context& context, const Convolution& convolution, Use use) {
  if (convolution.outputs() <= 8) return use(Convolve<4, 1>(context, convolution));
  if (convolution.outputs() <= 16) return use(Convolve<2, 2>(context, convolution));
  use(Convolve<1, 4>(context, convolution));
}

inline void convolve(const Context& context, const Convolution& convolution) {
  with_kernel_for(context, convolution,
                  [&](const auto& kernel) { launch(context, kernel.blocks(), kernel, kernel.floats()); });
}

inline Signal signal_of_x(const ConvProblem& problem) {
  return {problem.x, problem.shape.length, int(problem.shape.first.inputs), problem.x_channels_first};
}

inline float* room_for_hidden(const Context& context, const ConvShape& shape) {
  return context.allocate(shape.models * shape.records * shape.length * shape.first.outputs);
}

// The first convolution and its ReLU.
inline void find_hidden(const Context& context, const ConvProblem& problem, float* hidden) {
  const ConvShape& shape = problem.shape;
  convolve(context, {shape.models, shape.records, signal_of_x(problem), shape.first, problem.weights.first,
                     false, hidden, problem.weights.first_bias});
}

}  // namespace lwot::gpu

// Only the winner of a pooling window has a gradient, so the second convolution is undone entry by entry.
// Blocks write partial weight gradients, which are added in a fixed order: no atomics, so runs repeat.
#include "common/kernels.h"
#include "conv/gpu_convolve.h"

namespace lwot::gpu {
namespace {

// From dL/dy to dL/dpooled, a block for each record. `partials` is (models, records, gain and shift).
struct UndoNorm : ConvBackwardProblem {
  float *dL_dpooled, *partials;

  LWOT_KERNEL void operator()(Index block) const {
    const Index model = block / shape.records, channels = shape.channels(), size = shape.record_size();
    const ConvOutputs saved = outputs.of(shape, model, block % shape.records);
    const float *gain = weights.of(shape, model).gain, *upstream = dL_dy + block * size;
    const int lane = thread_index() % kWarp;

    float total = 0, total_product = 0;
    for (Index channel = thread_index() / kWarp; channel < channels; channel += kBlock / kWarp) {
      float dL_dshift = 0, dL_dgain = 0;
      for (Index i = lane * channels + channel; i < size; i += kWarp * channels) {
        const float gradient = through_activation(*this, saved.y[i], upstream[i]);
        dL_dshift += gradient;
        dL_dgain += gradient * saved.normalised[i];
      }
      total += dL_dshift * gain[channel];
      total_product += dL_dgain * gain[channel];
      dL_dshift = warp_sum(dL_dshift);
      dL_dgain = warp_sum(dL_dgain);
      float* partial = partials + 2 * block * channels + channel;
      if (lane == 0) partial[0] = dL_dgain, partial[channels] = dL_dshift;
    }
    const float mean = block_sum(total) / float(size), mean_product = block_sum(total_product) / float(size);
    for (unsigned i = thread_index(); i < size; i += kBlock) {
      dL_dpooled[block * size + i] =
          through_norm(gain[i % unsigned(channels)] * through_activation(*this, saved.y[i], upstream[i]),
                       saved.normalised[i], mean, mean_product, *saved.inverse_spread);
    }
  }
};

// A corrupt place stays within its window.
LWOT_KERNEL int place_of(const std::int32_t* winners, Index i, Index pool) {
  return winners ? int(smaller(std::uint32_t(winners[i]), pool - 1)) : 0;
}

// The gradient from before the ReLU, which may overwrite `hidden`. A thread takes kRun channels of one
// position.
struct UndoSecond {
  static constexpr int kRun = 8;

  ConvShape shape;
  const float *dL_dpooled, *matrix;  // the second filter, reversed
  const std::int32_t* winners;
  const float* hidden;
  float* dL_dhidden;

  LWOT_INLINE Index runs() const { return ceil_div(shape.first.outputs, kRun); }

  LWOT_KERNEL void operator()(Index index) const {
    const Index row = index / runs(), record = row / shape.length;
    const int first = int(index % runs()) * kRun, position = int(row % shape.length), pool = int(shape.pool);
    const int inputs = int(shape.second.inputs), channels = int(shape.channels()),
              taps = int(shape.second.taps);
    const int earliest =
        position - int(shape.second.right_padding());  // of the outputs that read this position
    const float* filter = matrix + record / shape.records * shape.second.size() + first;
    const int last = int(smaller((earliest + taps - 1) / pool, shape.windows() - 1));
    float sums[kRun] = {};
    for (int window = int(larger(earliest, 0)) / pool; window <= last; ++window) {
      const Index start = record * shape.record_size() + Index(window) * channels;
      for (int channel = 0; channel < channels; ++channel) {
        const int tap = window * pool + place_of(winners, start + channel, pool) - earliest;
        if (tap < 0 || tap >= taps) continue;
        const float gradient = dL_dpooled[start + channel];
        const float* weights = filter + (Index(tap) * channels + channel) * inputs;
        LWOT_UNROLL
        for (int i = 0; i < kRun; ++i) sums[i] += first + i < inputs ? gradient * weights[i] : 0.0f;
      }
    }
    const Index start = row * inputs + first;
    LWOT_UNROLL
    for (int i = 0; i < kRun; ++i) {
      if (first + i < inputs) dL_dhidden[start + i] = hidden[start + i] <= 0.0f ? 0.0f : sums[i];
    }
  }
};

// A filter's gradient over a slice of the rows of a Convolution. A thread takes one output channel and
// kRun entries of its window, of which the one past the last is the bias.
// `partials` is (models, slices, filter and bias).
struct FilterGradient : Convolution {
  static constexpr int kRun = 4;

  const float* upstream;        // (models, rows, outputs)
  const std::int32_t* winners;  // likewise, or null with no pool
  Index slices;
  float* partials;

  LWOT_INLINE Index runs() const { return ceil_div(filter.taps * filter.inputs + 1, kRun); }

  LWOT_KERNEL void operator()(Index index) const {
    const Index depth = filter.taps * filter.inputs, record_size = length * filter.inputs, step = runs();
    const Index first = index % step, output = index / step % filter.outputs,
                part = index / step / filter.outputs;
    const Index model = part / slices, slice = part % slices, count = windows();
    const Index begin = model * rows() + rows() * slice / slices,
                end = model * rows() + rows() * (slice + 1) / slices;
    const float* record = signal + begin / count * record_size;
    float sums[kRun] = {};
    for (Index row = begin, window = begin % count; row < end; ++row) {
      const Index i = row * filter.outputs + output;
      const Index start = (window * pool + place_of(winners, i, pool) - left_padding) * filter.inputs;
      const float gradient = upstream[i];
      LWOT_UNROLL
      for (int r = 0; r < kRun; ++r) {
        const Index k = first + r * step, at = start + k;
        sums[r] += gradient * (k >= depth ? 1.0f : 0 <= at && at < record_size ? record[at] : 0.0f);
      }
      if (++window == count) window = 0, record += record_size;
    }
    float* out = partials + part * (filter.size() + filter.outputs);
    LWOT_UNROLL
    for (int r = 0; r < kRun; ++r) {
      const Index k = first + r * step;
      if (k < depth) out[filter.at(output, k % filter.inputs, k / filter.inputs)] = sums[r];
      if (k == depth) out[filter.size() + output] = sums[r];
    }
  }
};

// Sums (models, parts, head and tail) over the parts, a warp for each entry.
struct AddPartials {
  const float* partials;
  Index models, parts, head_size, tail_size;
  float *head, *tail;

  LWOT_INLINE Index blocks() const { return ceil_div(models * (head_size + tail_size), kBlock / kWarp); }

  LWOT_KERNEL void operator()(Index block) const {
    const Index size = head_size + tail_size, entry = (block * kBlock + thread_index()) / kWarp;
    const Index model = entry / size, i = entry % size;
    if (model >= models) return;
    float sum = 0;
    for (Index part = thread_index() % kWarp; part < parts; part += kWarp)
      sum += partials[(model * parts + part) * size + i];
    sum = warp_sum(sum);
    if (thread_index() % kWarp == 0)
      (i < head_size ? head[model * head_size + i] : tail[model * tail_size + i - head_size]) = sum;
  }
};

void filter_gradient(const Context& context, const Convolution& convolution, const float* upstream,
                     const std::int32_t* winners, float* dL_dfilter, float* dL_dbias) {
  constexpr Index kThreadsEach = 2048, kFewestRows = 16;
  const FilterShape& filter = convolution.filter;
  FilterGradient kernel{convolution, upstream, winners, 1, nullptr};
  const Index threads = convolution.models * filter.outputs * kernel.runs();
  kernel.slices = smaller(ceil_div(convolution.rows(), kFewestRows),
                          ceil_div(kThreadsEach * multiprocessors(context), threads));
  kernel.partials = context.allocate(convolution.models * kernel.slices * (filter.size() + filter.outputs));
  launch_each(context, threads * kernel.slices, kernel);
  const AddPartials add{kernel.partials, convolution.models, kernel.slices, filter.size(),
                        filter.outputs,  dL_dfilter,         dL_dbias};
  launch(context, add.blocks(), add);
}

struct Store {
  float* out;

  LWOT_KERNEL void operator()(Index, Index i, Index, int, float sum) const { out[i] = sum; }
};

}  // namespace

void run(const Context& context, const ConvBackwardProblem& problem) {
  const ConvShape& shape = problem.shape;
  const FilterShape &first = shape.first, &second = shape.second;
  const ConvWeights<float>& out = problem.dL_dweights;
  const Index models = shape.models, records = shape.records, length = shape.length,
              channels = shape.channels();

  float* dL_dpooled = context.allocate(models * records * shape.record_size());
  float* partials = context.allocate(models * records * 2 * channels);
  launch(context, models * records, UndoNorm{problem, dL_dpooled, partials});
  const AddPartials add{partials, models, records, channels, channels, out.gain, out.shift};
  launch(context, add.blocks(), add);

  const float* x = x_channels_last(context, problem);
  float* dL_dhidden = room_for_hidden(context, shape);
  const float* hidden =
      problem.outputs.hidden ? problem.outputs.hidden : hidden_layer(context, problem, x, dL_dhidden);
  filter_gradient(context,
                  {models, records, length, shape.pool, second, second.left_padding(), hidden, nullptr},
                  dL_dpooled, problem.outputs.winners, out.second, out.second_bias);
  const UndoSecond undo{shape,
                        dL_dpooled,
                        lay_out(context, models, second, problem.weights.second, true),
                        problem.outputs.winners,
                        hidden,
                        dL_dhidden};
  launch_each(context, models * records * length * undo.runs(), undo);

  filter_gradient(context, {models, records, length, 1, first, first.left_padding(), x, nullptr}, dL_dhidden,
                  nullptr, out.first, out.first_bias);
  if (!problem.dL_dx) return;
  const FilterShape reversed{first.inputs, first.outputs, first.taps};
  convolve(context,
           {models, records, length, 1, reversed, first.right_padding(), dL_dhidden,
            lay_out(context, models, first, problem.weights.first, true)},
           Store{problem.dL_dx});
}

}  // namespace lwot::gpu

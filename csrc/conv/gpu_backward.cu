// Four launches: the normalisation, each convolution with its two gradients side by side, and the sums.
#include "common/kernels.h"
#include "conv/gpu_convolve.h"
#include "conv/gpu_filter_gradient.h"

namespace lwot::gpu {
namespace {

// From dL/dy to dL/dpooled, a block for each record. `partials` is (models, records, gain and shift).
struct UndoNorm : Block<kLargestBlock> {
  ConvBackwardProblem problem;
  float *dL_dpooled, *partials;

  LWOT_KERNEL void operator()(Index block) const {
    LWOT_SHARED float of_gain[kThreads], of_shift[kThreads];
    const ConvShape& shape = problem.shape;
    const Index model = unsigned(block) / unsigned(shape.records);
    const unsigned channels = unsigned(shape.channels()),
                   size = unsigned(shape.length) / unsigned(shape.pool) * channels;
    const ConvOutputs saved = problem.outputs.of(shape, model, block - model * shape.records);
    const float *gain = problem.weights.of(shape, model).gain, *upstream = problem.dL_dy + block * size;
    const auto gradient_at = [&](unsigned i) { return through_activation(problem, saved.y[i], upstream[i]); };

    // A thread keeps to one channel, and those with the same channel share the windows.
    const unsigned width = lesser(channels, kThreads), sharing = kThreads / width;
    const unsigned share = thread_index() / width;
    float total = 0, total_product = 0;
    for (unsigned first = 0; first < channels; first += width) {
      const unsigned channel = first + thread_index() % width;
      float dL_dshift = 0, dL_dgain = 0;
      if (channel < channels && share < sharing) {
        LWOT_UNROLL_BY(4)
        for (unsigned i = share * channels + channel; i < size; i += sharing * channels) {
          dL_dshift += gradient_at(i);
          dL_dgain += gradient_at(i) * saved.normalised[i];
        }
        total += dL_dshift * gain[channel];
        total_product += dL_dgain * gain[channel];
      }
      if (first) block_barrier();
      of_gain[thread_index()] = dL_dgain;
      of_shift[thread_index()] = dL_dshift;
      block_barrier();
      for (unsigned own = warp_index(); own < width && first + own < channels; own += kWarps) {
        dL_dgain = dL_dshift = 0;
        for (unsigned i = lane_index() * width + own; i < sharing * width; i += kWarp * width) {
          dL_dgain += of_gain[i];
          dL_dshift += of_shift[i];
        }
        dL_dgain = warp_sum(dL_dgain);
        dL_dshift = warp_sum(dL_dshift);
        float* partial = partials + 2 * block * channels + first + own;
        if (lane_index() == 0) partial[0] = dL_dgain, partial[channels] = dL_dshift;
      }
    }
    const float mean = block_sum<kThreads>(total) / float(size);
    const float mean_product = block_sum<kThreads>(total_product) / float(size);
    const float inverse_spread = *saved.inverse_spread;
    for (unsigned i = thread_index(); i < size; i += kThreads) {
      dL_dpooled[block * size + i] = through_norm(gain[i % channels] * gradient_at(i), saved.normalised[i],
                                                  mean, mean_product, inverse_spread);
    }
  }
};

// Two kernels in one launch.
template <class First, class Second>
struct SideBySide : Block<First::kThreads, First::kBlocksEach> {
  First first;
  Second second;
  Index first_blocks;

  LWOT_KERNEL void operator()(Index block) const {
    block < first_blocks ? first(block) : second(block - first_blocks);
  }
};

// Starts both gradients of a convolution. That of its input is not found if `to_input` has no `out`.
template <int kAcross>
Partials undo_convolution_as(const Context& context, const FilterGradientProblem& problem,
                             const Convolution& to_input) {
  const FilterGradient<kAcross> of_filter(context, problem);
  if (!to_input.out) {
    launch(context, of_filter.blocks(), of_filter, of_filter.floats());
    return of_filter.partials;
  }
  with_kernel_for(context, to_input, [&](auto of_input) {
    using Both = SideBySide<FilterGradient<kAcross>, decltype(of_input)>;
    launch(context, of_filter.blocks() + of_input.blocks(), Both{{}, of_filter, of_input, of_filter.blocks()},
           larger(of_filter.floats(), of_input.floats()));
  });
  return of_filter.partials;
}

Partials undo_convolution(const Context& context, const FilterGradientProblem& problem, const float* filter,
                          float* dL_dinput, const float* gate) {
  const Convolution to_input{problem.models, problem.records, problem.upstream, problem.shape, filter,
                             true,           dL_dinput,       nullptr,          gate};
  return problem.shape.outputs <= 8 ? undo_convolution_as<1>(context, problem, to_input)
                                    : undo_convolution_as<2>(context, problem, to_input);
}

// A block takes 2^bits neighbouring entries, and the threads of each share the parts.
struct AddPartials : Block<> {
  static constexpr int kCount = 3;

  Partials all[kCount];
  int bits[kCount];
  unsigned blocks_each[kCount], ends[kCount];  // for a model; and of the blocks

  AddPartials(Index models, const Partials (&given)[kCount]) {
    for (int i = 0; i < kCount; ++i) {
      all[i] = given[i];
      bits[i] = greater(3, bits_for(kThreads) - bits_for(int(ceil_div(all[i].parts, 8))));
      blocks_each[i] = unsigned(ceil_div(all[i].size(), 1 << bits[i]));
      ends[i] = (i ? ends[i - 1] : 0) + unsigned(models) * blocks_each[i];
    }
  }

  LWOT_KERNEL void operator()(Index block) const {
    LWOT_SHARED float sums[kThreads];
    const int which = (block >= ends[0]) + (block >= ends[1]), width = 1 << bits[which];
    const Partials& partials = all[which];
    const unsigned own = unsigned(block) - (which ? ends[which - 1] : 0);
    const Index model = own / blocks_each[which], size = partials.size();
    const Index entry = Index(own % blocks_each[which]) * width + (thread_index() & (width - 1));
    const float* first = partials.data + model * partials.parts * size + entry;
    const int parts = entry < size ? int(partials.parts) : 0, sharing = kThreads >> bits[which];
    float sum = 0;
    LWOT_UNROLL_BY(8)
    for (int part = thread_index() >> bits[which]; part < parts; part += sharing) sum += first[part * size];
    sums[thread_index()] = sum;
    block_barrier();
    if (thread_index() >= width || entry >= size) return;
    LWOT_UNROLL_BY(8)
    for (int other = thread_index() + width; other < kThreads; other += width) sum += sums[other];
    const Index head = partials.head_size;
    (entry < head ? partials.head[model * head + entry]
                  : partials.tail[model * partials.tail_size + entry - head]) = sum;
  }
};

}  // namespace

void run(const Context& context, const ConvBackwardProblem& problem) {
  const ConvShape& shape = problem.shape;
  const ConvWeights<float>& out = problem.dL_dweights;
  const Index models = shape.models, records = shape.records, channels = shape.channels();

  float* dL_dpooled = context.allocate(models * records * shape.record_size());
  const Partials of_norm{
      context.allocate(models * records * 2 * channels), records, channels, channels, out.gain, out.shift};
  launch(context, models * records, UndoNorm{{}, problem, dL_dpooled, of_norm.data});

  float* hidden = problem.outputs.hidden;
  if (!hidden) find_hidden(context, problem, hidden = room_for_hidden(context, shape));
  float* dL_dhidden = room_for_hidden(context, shape);  // from before the ReLU
  const int width = int(shape.first.outputs);
  const Signal unpooled{dL_dpooled,     shape.length, int(channels), false, problem.outputs.winners,
                        int(shape.pool)};
  const Partials of_second = undo_convolution(
      context,
      {models, records, {hidden, shape.length, width}, unpooled, shape.second, out.second, out.second_bias},
      problem.weights.second, dL_dhidden, hidden);
  const Partials of_first = undo_convolution(context,
                                             {models,
                                              records,
                                              signal_of_x(problem),
                                              {dL_dhidden, shape.length, width},
                                              shape.first,
                                              out.first,
                                              out.first_bias},
                                             problem.weights.first, problem.dL_dx, nullptr);

  const AddPartials add(models, {of_second, of_first, of_norm});
  launch(context, add.ends[AddPartials::kCount - 1], add);
}

}  // namespace lwot::gpu

// The pool is fused with the second convolution, so only `hidden` is ever stored at full length.
#include "common/kernels.h"
#include "conv/gpu_convolve.h"

namespace lwot::gpu {
namespace {

// Leaves the pooled values, before their bias, in `normalised`.
struct Pool {
  ConvOutputs out;

  LWOT_KERNEL void operator()(Index, Index i, Index, int place, float sum) const {
    // The first of equal values wins, and NaN beats any number, as in torch.
    if (place == 0 || sum > out.normalised[i] || sum != sum) out.normalised[i] = sum, out.winners[i] = place;
  }
};

// A block for each record.
struct Normalise : ConvForwardProblem {
  LWOT_KERNEL void operator()(Index block) const {
    const Index model = block / shape.records, record = block % shape.records;
    const ConvOutputs out = outputs.of(shape, model, record);
    const ConvWeights<const float> own = weights.of(shape, model);
    const unsigned size = unsigned(shape.record_size()), channels = unsigned(shape.channels());
    const auto pooled = [&](unsigned i) { return out.normalised[i] + own.second_bias[i % channels]; };

    float sum = 0, sum_of_squares = 0;
    for (unsigned i = thread_index(); i < size; i += kBlock) sum += pooled(i);
    const float mean = block_sum(sum) / float(size);
    for (unsigned i = thread_index(); i < size; i += kBlock)
      sum_of_squares += (pooled(i) - mean) * (pooled(i) - mean);
    const float inverse_spread = inverse_root(block_sum(sum_of_squares) / float(size) + kNormEpsilon);
    if (thread_index() == 0) *out.inverse_spread = inverse_spread;

    const RandomStream random(keys ? keys[model] : 0, record);
    for (unsigned i = thread_index(); i < size; i += kBlock) {
      const float normalised = (pooled(i) - mean) * inverse_spread;
      const float y = nonnegative(normalised * own.gain[i % channels] + own.shift[i % channels]);
      out.normalised[i] = normalised;
      out.y[i] = keys ? drop(*this, random, i, y) : y;
    }
  }
};

}  // namespace

void run(const Context& context, const ConvForwardProblem& problem) {
  const ConvShape& shape = problem.shape;
  float* hidden = problem.outputs.hidden ? problem.outputs.hidden : room_for_hidden(context, shape);
  hidden_layer(context, problem, x_channels_last(context, problem), hidden);
  convolve(context,
           {shape.models, shape.records, shape.length, shape.pool, shape.second, shape.second.left_padding(),
            hidden, lay_out(context, shape.models, shape.second, problem.weights.second)},
           Pool{problem.outputs});
  launch(context, shape.models * shape.records, Normalise{problem});
}

}  // namespace lwot::gpu

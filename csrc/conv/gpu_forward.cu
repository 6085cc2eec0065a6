// The pool is fused with the second convolution, so only `hidden` is ever stored at full length.
#include "common/kernels.h"
#include "conv/gpu_convolve.h"

namespace lwot::gpu {
namespace {

// A block for each record. `normalised` starts as the pooled values, before their bias.
struct Normalise : Block<kLargestBlock> {
  ConvForwardProblem problem;

  LWOT_KERNEL void operator()(Index block) const {
    const ConvShape& shape = problem.shape;
    const Index model = unsigned(block) / unsigned(shape.records), record = block - model * shape.records;
    const ConvOutputs out = problem.outputs.of(shape, model, record);
    const ConvWeights<const float> own = problem.weights.of(shape, model);
    const unsigned channels = unsigned(shape.channels()),
                   size = unsigned(shape.length) / unsigned(shape.pool) * channels;
    const auto pooled = [&](unsigned i) { return out.normalised[i] + own.second_bias[i % channels]; };
    const RandomStream random(problem.keys ? problem.keys[model] : 0, record);

    float sum = 0, sum_of_squares = 0;
    LWOT_UNROLL_BY(4)
    for (unsigned i = thread_index(); i < size; i += kThreads) sum += pooled(i);
    const float mean = block_sum<kThreads>(sum) / float(size);
    LWOT_UNROLL_BY(4)
    for (unsigned i = thread_index(); i < size; i += kThreads)
      sum_of_squares += (pooled(i) - mean) * (pooled(i) - mean);
    const float inverse_spread =
        inverse_root(block_sum<kThreads>(sum_of_squares) / float(size) + kNormEpsilon);
    if (thread_index() == 0) *out.inverse_spread = inverse_spread;

    for (unsigned i = thread_index(); i < size; i += kThreads) {
      const float normalised = (pooled(i) - mean) * inverse_spread;
      const float y = nonnegative(normalised * own.gain[i % channels] + own.shift[i % channels]);
      out.normalised[i] = normalised;
      out.y[i] = problem.keys ? drop(problem, random, i, y) : y;
    }
  }
};

}  // namespace

void run(const Context& context, const ConvForwardProblem& problem) {
  const ConvShape& shape = problem.shape;
  float* hidden = problem.outputs.hidden ? problem.outputs.hidden : room_for_hidden(context, shape);
  find_hidden(context, problem, hidden);
  Convolution second{shape.models,
                     shape.records,
                     {hidden, shape.length, int(shape.second.inputs)},
                     shape.second,
                     problem.weights.second,
                     false,
                     problem.outputs.normalised};
  second.pool = int(shape.pool);
  second.winners = problem.outputs.winners;
  convolve(context, second);
  launch(context, shape.models * shape.records, Normalise{{}, problem});
}

}  // namespace lwot::gpu

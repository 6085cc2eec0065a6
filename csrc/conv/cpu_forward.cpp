// Both convolutions and the pool run tile by tile, so the wide activations never leave the cache.
#include "common/kernels.h"
#include "conv/cpu_filter.h"

namespace lwot::LWOT_BACKEND {
namespace {

struct Filters {
  HiddenLayer first;
  Filter second;

  Filters(const ConvShape& shape, Arena& arena)
      : first(shape.first, arena), second(first.filter.outputs, shape.channels(), shape.second.taps) {
    second.matrix = arena.take(second.size());
  }
};

class Worker {
 public:
  Worker(const ConvForwardProblem& problem, const Filters& filters, const Tiling& tiling, Arena& arena)
      : problem_(problem), shape_(problem.shape), filters_(filters), tiling_(tiling) {
    const Index outputs = round_up((tiling.windows + 1) * shape_.pool, filters.second.fold);
    x_ = arena.take(filters.first.x_size(outputs + shape_.second.taps));
    hidden_ = arena.take(filters.first.hidden_size(outputs + shape_.second.taps));
    convolved_ = arena.take(outputs * filters.second.outputs + kLanes);
  }

  // Leaves the pooled values in `normalised`.
  void convolve_and_pool(Index model, Index record, Index tile) const {
    const Filter& second = filters_.second;
    const Index pool = shape_.pool, channels = shape_.channels(), stride = second.outputs;
    const Index first = tile * tiling_.windows, windows = smaller(tiling_.windows, shape_.windows() - first);
    const Index count = round_up(windows * pool, second.fold);
    const Range own = tiling_.positions(shape_, tile);
    const Tile hidden{hidden_, second.inputs, own.begin - shape_.second.left_padding(),
                      larger(own.end, own.begin + count + shape_.second.right_padding())};
    filters_.first.compute(filters_.first.read_x(problem_, model, record, x_, hidden), hidden, shape_.length);
    second.apply(hidden_, count, convolved_);

    const ConvOutputs out = problem_.outputs.of(shape_, model, record);
    if (const Index width = shape_.first.outputs; out.hidden) {
      copy_rows({out.hidden + own.begin * width, width}, {hidden.at(own.begin), hidden.channels},
                own.end - own.begin, width);
    }
    const float *bias = problem_.weights.of(shape_, model).second_bias, *convolved = convolved_;
    each_vector(channels, [=](Index channel, auto lanes) {
      const Vector offset = lanes.load(bias + channel);
      for (Index window = 0; window < windows; ++window) {
        const float* values = convolved + window * pool * stride + channel;
        Vector best = lanes.load(values), unless_nan{};
        Integers winner{};
        for (int place = 1; place < pool; ++place) {
          const Vector value = lanes.load(values + place * stride);
          winner = value > best ? Integers{} + place : winner;
          best = maximum(value, best);
          unless_nan += 0.0f * value;  // the maximum alone would drop a NaN
        }
        const Index i = (first + window) * channels + channel;
        lanes.store(out.normalised + i, best + offset + unless_nan);
        lanes.store(reinterpret_cast<float*>(out.winners + i), Vector(winner));
      }
    });
  }

  void normalise(Index model, Index record) const {
    const ConvOutputs out = problem_.outputs.of(shape_, model, record);
    const Index size = shape_.record_size(), channels = shape_.channels(), windows = shape_.windows();
    const float mean = mean_of(size, [&](Index i, auto lanes) { return lanes.load(out.normalised + i); });
    const float variance = mean_of(size, [&](Index i, auto lanes) {
      const Vector deviation = lanes.keep(lanes.load(out.normalised + i) - mean);
      return deviation * deviation;
    });
    const float inverse_spread = *out.inverse_spread = 1.0f / sqrtf(variance + kNormEpsilon);

    const ConvWeights<const float> weights = problem_.weights.of(shape_, model);
    for (Index window = 0; window < windows; ++window) {
      each_vector(channels, [=](Index channel, auto lanes) {
        const Index i = window * channels + channel;
        const Vector value = (lanes.load(out.normalised + i) - mean) * inverse_spread;
        lanes.store(out.y + i, nonnegative(value * lanes.load(weights.gain + channel) +
                                           lanes.load(weights.shift + channel)));
      });
    }
    // Flat passes use every lane, however few the channels.
    const RandomStream random(problem_.keys ? problem_.keys[model] : 0, record);
    each_vector(size, [=, problem = problem_](Index i, auto lanes) {
      lanes.store(out.normalised + i, (lanes.load(out.normalised + i) - mean) * inverse_spread);
      if (!problem.keys) return;
      lanes.store(out.y + i,
                  drop(problem, random, Bits(lane_numbers()) + std::uint32_t(i), lanes.load(out.y + i)));
    });
  }

 private:
  // In runs, totalled in double, so that a long record loses no precision.
  template <class Summand>
  LWOT_INLINE static float mean_of(Index size, Summand summand) {
    constexpr Index kRun = 4096;
    double total = 0;
    for (Index start = 0; start < size; start += kRun) {
      Vector sum{};
      each_vector(smaller(kRun, size - start),
                  [&](Index i, auto lanes) { sum += summand(start + i, lanes); });
      total += sum_lanes(sum);
    }
    return float(total / double(size));
  }

  const ConvForwardProblem& problem_;
  const ConvShape& shape_;
  const Filters& filters_;
  const Tiling& tiling_;
  float *x_, *hidden_, *convolved_;
};

}  // namespace

void run(const Context& context, const ConvForwardProblem& problem) {
  const ConvShape& shape = problem.shape;
  const Tiling tiling(context, shape, 1);
  Arena common, own;
  Worker(problem, Filters(shape, common), tiling, own);
  common = {context.allocate(common.used + tiling.threads * own.used)};
  const Filters filters(shape, common);

  in_parallel(tiling.threads, [&](Thread thread) {
    Arena arena{common.data, common.used + thread.rank * own.used};
    const Worker worker(problem, filters, tiling, arena);
    const Range tiles = tiling.share(shape, thread), records = thread.share(shape.records);
    for (Index model = 0; model < shape.models; ++model) {
      const ConvWeights<const float> weights = problem.weights.of(shape, model);
      if (thread.rank == 0) filters.first.fill(weights);
      if (thread.rank == thread.count - 1) filters.second.fill(shape.second, weights.second);
      thread.wait_for_all();
      for (Index i = tiles.begin; i < tiles.end; ++i) {
        worker.convolve_and_pool(model, i / tiling.tiles, i % tiling.tiles);
        if (tiling.whole_records && (i + 1) % tiling.tiles == 0) worker.normalise(model, i / tiling.tiles);
      }
      thread.wait_for_all();
      if (tiling.whole_records) continue;
      for (Index record = records.begin; record < records.end; ++record) worker.normalise(model, record);
    }
  });
}

}  // namespace lwot::LWOT_BACKEND

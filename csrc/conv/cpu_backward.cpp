// Only the winner of a pooling window has a gradient, so the second convolution is undone entry by entry.
// A tile works out the hidden gradient a little past its own ends, and so never writes to another's dL/dx.
// Each thread sums its own weight gradients, and the sums are added in a fixed order.
#include "common/kernels.h"
#include "conv/cpu_filter.h"

namespace lwot::LWOT_BACKEND {
namespace {

struct Filters {
  HiddenLayer first;
  Filter first_reversed;
  Index fold, stride;  // of the hidden tile
  Index span;          // the second filter is one run of so many floats for each output
  float* second;

  Filters(const ConvShape& shape, Arena& arena)
      : first(shape.first, arena),
        first_reversed(first.filter.outputs, shape.first.inputs, shape.first.taps),
        fold(first.filter.fold),
        stride(first.filter.outputs),
        span(round_up(shape.second.taps * stride, kLanes)) {
    first_reversed.matrix = arena.take(first_reversed.size());
    second = arena.take(shape.channels() * span);
  }

  void fill_second(const FilterShape& shape, const float* weights, Range outputs) const {
    for (Index output = outputs.begin; output < outputs.end; ++output) {
      float* run = second + output * span;
      clear(run, span);
      for (Index input = 0; input < shape.inputs; ++input) {
        for (Index tap = 0; tap < shape.taps; ++tap)
          run[tap * stride + input] = weights[shape.at(output, input, tap)];
      }
    }
  }
};

// One thread's weight gradients, laid out as Filters are.
struct Sums {
  float *first, *first_bias, *second, *second_bias, *gain, *shift;
  Index size;

  Sums(const ConvShape& shape, const Filters& filters, Arena& arena) {
    const Index start = arena.used;
    first = arena.take(filters.first.filter.size());
    first_bias = arena.take(filters.first.filter.columns());
    second = arena.take(shape.channels() * filters.span);
    second_bias = arena.take(shape.channels());
    gain = arena.take(shape.channels());
    shift = arena.take(shape.channels());
    size = arena.used - start;
  }
};

// The winners of one output channel in some windows.
struct Winners {
  const float* gradients;
  const std::int32_t* places;
  Index step, count;  // of the windows, in both
  Index pool, stride;

  LWOT_INLINE Vector gradient(Index window) const { return broadcast(gradients[window * step]); }

  // Where the filter lay in a hidden tile, from the first window's start. A corrupt place stays in its
  // window.
  LWOT_INLINE Index offset(Index window) const {
    return (window * pool + smaller(std::uint32_t(places[window * step]), pool - 1)) * stride;
  }
};

constexpr int kMostVectors = kRegisters == 32 ? 20 : 10;

// Runs body(constant count, offset) over a run of vectors, in parts that fit the registers.
template <class Body, int... count>
LWOT_INLINE void in_register_parts(Index vectors, Body body, std::integer_sequence<int, count...>) {
  const Index part = even_part(vectors, kMostVectors);
  for (Index first = 0; first < vectors; first += part) {
    const Index left = smaller(part, vectors - first);
    ((left == count + 1 ? body(std::integral_constant<int, count + 1>{}, first * kLanes) : void()), ...);
  }
}

template <class Body>
LWOT_INLINE void in_register_parts(Index floats, Body body) {
  in_register_parts(ceil_div(floats, kLanes), body, std::make_integer_sequence<int, kMostVectors>{});
}

// dL_dfilter += each winner's gradient times the hidden values under its filter
template <int vectors>
void gather(const Winners winners, const float* hidden, float* dL_dfilter) {
  Vector total[vectors] = {};
  for (Index window = 0; window < winners.count; ++window) {
    const float* values = hidden + winners.offset(window);
    const Vector gradient = winners.gradient(window);
    LWOT_UNROLL
    for (int v = 0; v < vectors; ++v) total[v] += gradient * load(values + v * kLanes);
  }
  LWOT_UNROLL
  for (int v = 0; v < vectors; ++v) store(dL_dfilter + v * kLanes, load(dL_dfilter + v * kLanes) + total[v]);
}

// dL_dhidden += each winner's gradient times the filter, where it lay. Windows are taken `apart`, far enough
// that none has to wait for the writes of the one before.
template <int vectors>
void scatter(const Winners winners, Index apart, const float* filter, float* dL_dhidden) {
  Vector weights[vectors];
  LWOT_UNROLL
  for (int v = 0; v < vectors; ++v) weights[v] = load(filter + v * kLanes);
  for (Index first = 0; first < smaller(apart, winners.count); ++first) {
    for (Index window = first; window < winners.count; window += apart) {
      float* out = opaque(dL_dhidden + winners.offset(window));
      const Vector gradient = winners.gradient(window);
      LWOT_UNROLL
      for (int v = 0; v < vectors; ++v)
        store(out + v * kLanes, load(out + v * kLanes) + gradient * weights[v]);
    }
  }
}

class Worker {
 public:
  const Sums sums;

  Worker(const ConvBackwardProblem& problem, const Filters& filters, const Tiling& tiling, Arena& arena)
      : sums(problem.shape, filters, arena),
        problem_(problem),
        shape_(problem.shape),
        filters_(filters),
        tiling_(tiling) {
    const Index own = (tiling.windows + 1) * shape_.pool + filters.first_reversed.fold;
    const Index positions =
        own + shape_.first.taps + 2 * (shape_.second.taps + shape_.pool) + 4 * filters.fold;
    x_ = arena.take(filters.first.x_size(positions));
    hidden_ = arena.take(filters.first.hidden_size(positions));
    dL_dhidden_ = arena.take(filters.first.hidden_size(positions));
    dL_dx_ = arena.take(own * filters.first_reversed.outputs);
  }

  // From dL/dy to dL/dpooled.
  void undo_norm(Index model, Index record, float* dL_dpooled) const {
    const ConvOutputs saved = problem_.outputs.of(shape_, model, record);
    const float *dL_dy = problem_.dL_dy + (saved.y - problem_.outputs.y),
                *gain = problem_.weights.of(shape_, model).gain;
    const Index channels = shape_.channels(), size = shape_.record_size();
    const ConvProblem problem = problem_;
    const auto add_to = [](auto lanes, float* sum, Vector value) {
      lanes.store(sum, lanes.load(sum) + value);
    };

    float total = 0, total_product = 0;
    each_vector(channels, [&](Index channel, auto lanes) {
      Vector dL_dshift{}, dL_dgain{};
      for (Index i = channel; i < size; i += channels) {
        const Vector gradient = through_activation(problem, lanes.load(saved.y + i), lanes.load(dL_dy + i));
        dL_dshift += gradient;
        dL_dgain += gradient * lanes.load(saved.normalised + i);
      }
      add_to(lanes, sums.shift + channel, dL_dshift);
      add_to(lanes, sums.gain + channel, dL_dgain);
      total += sum_lanes(dL_dshift * lanes.load(gain + channel));
      total_product += sum_lanes(dL_dgain * lanes.load(gain + channel));
    });
    const float mean = total / float(size), mean_product = total_product / float(size);
    const float inverse_spread = *saved.inverse_spread;
    each_vector(channels, [&](Index channel, auto lanes) {
      const Vector factor = lanes.load(gain + channel);
      Vector dL_dbias{};
      for (Index i = channel; i < size; i += channels) {
        const Vector gradient =
            through_norm(factor * through_activation(problem, lanes.load(saved.y + i), lanes.load(dL_dy + i)),
                         lanes.load(saved.normalised + i), mean, mean_product, inverse_spread);
        lanes.store(dL_dpooled + i, gradient);
        dL_dbias += gradient;
      }
      add_to(lanes, sums.second_bias + channel, dL_dbias);
    });
  }

  void undo_convolutions(Index model, Index record, Index tile, const float* dL_dpooled) const {
    const FilterShape &first = shape_.first, &second = shape_.second;
    const Index pool = shape_.pool, fold = filters_.fold;
    const Range own_windows{tile * tiling_.windows, smaller((tile + 1) * tiling_.windows, shape_.windows())};
    const Range own = tiling_.positions(shape_, tile);
    // The hidden positions whose gradient is needed, and the windows that reach them.
    Range needed = own;
    if (problem_.dL_dx) {
      needed = {
          own.begin - first.right_padding(),
          own.begin + round_up(own.end - own.begin, filters_.first_reversed.fold) + first.left_padding()};
    }
    const Range windows{larger(0, needed.begin - second.right_padding()) / pool,
                        smaller(shape_.windows(), ceil_div(needed.end + second.left_padding(), pool))};
    // The tiles start a whole number of vectors before own.begin, and end on a whole vector.
    const Index begin =
        own.begin -
        round_up(own.begin - smaller(needed.begin, windows.begin * pool - second.left_padding()), fold);
    const Index end =
        begin + round_up(larger(needed.end, windows.end * pool + second.right_padding()) - begin, fold) +
        fold;
    const Tile hidden{hidden_, filters_.stride, begin, end},
        dL_dhidden{dL_dhidden_, filters_.stride, begin, end};

    const ConvOutputs saved = problem_.outputs.of(shape_, model, record);
    const Tile x = filters_.first.read_x(problem_, model, record, x_, hidden);
    filters_.first.compute(x, hidden, shape_.length, saved.hidden);
    undo_second(saved.winners, dL_dpooled, own_windows, windows, hidden);
    undo_relu(hidden, own);
    const Filter& filter = filters_.first.filter;
    const Index rows = ceil_div(own.end - own.begin, fold),
                slab = even_part(rows, 4096 / smaller(filter.columns(), 64));
    for (Index row = 0; row < rows; row += slab) {
      const Index position = own.begin + row * fold;
      multiply(filter.depth(), filter.columns() / kLanes,
               {smaller(slab, rows - row),
                {x.at(position - first.left_padding()), 1, fold * first.inputs},
                {dL_dhidden.at(position), filter.columns()},
                {sums.first, filter.columns()},
                {sums.first, filter.columns()}});
    }
    if (problem_.dL_dx) {
      filters_.first_reversed.apply(dL_dhidden.at(needed.begin), own.end - own.begin, dL_dx_);
      const Rows<float> dL_dx{problem_.dL_dx + problem_.x_start(model, record), first.inputs};
      copy_rows(dL_dx.from(own.begin), {dL_dx_, filters_.first_reversed.outputs}, own.end - own.begin,
                first.inputs);
    }
  }

 private:
  void undo_second(const std::int32_t* places, const float* dL_dpooled, Range own, Range reaching,
                   const Tile& hidden) const {
    const Index channels = shape_.channels(), pool = shape_.pool, span = filters_.span,
                stride = filters_.stride;
    const auto winners = [=](Range windows, Index channel) {
      const Index i = windows.begin * channels + channel;
      return Winners{dL_dpooled + i, places + i, channels, windows.end - windows.begin, pool, stride};
    };
    const auto start_of = [&](Range windows) {
      return (windows.begin * pool - shape_.second.left_padding() - hidden.begin) * stride;
    };
    in_register_parts(span, [&](auto vectors, Index offset) {
      for (Index channel = 0; channel < channels; ++channel) {
        gather<vectors>(winners(own, channel), hidden_ + start_of(own) + offset,
                        sums.second + channel * span + offset);
      }
    });
    clear(dL_dhidden_, (hidden.end - hidden.begin) * stride + kLanes);
    const Index apart = 1 + ceil_div(span, pool * stride);
    in_register_parts(span, [&](auto vectors, Index offset) {
      for (Index channel = 0; channel < channels; ++channel) {
        scatter<vectors>(winners(reaching, channel), apart, filters_.second + channel * span + offset,
                         dL_dhidden_ + start_of(reaching) + offset);
      }
    });
  }

  // Outside the signal `hidden` is zero, so this clears the gradient there too.
  void undo_relu(const Tile& hidden, Range own) const {
    const Index size = (hidden.end - hidden.begin) * hidden.channels,
                columns = filters_.first.filter.columns();
    const float* values = hidden_;
    float* gradient = dL_dhidden_;
    const Index from = hidden.at(own.begin) - values, to = hidden.at(own.end) - values;
    for (Index column = 0; column < columns; column += kLanes) {
      Index i = 0;
      const auto undo_until = [&](Index end) {
        Vector total{};
        for (; i < end; i += columns) {
          const Vector passed = load(values + i + column) <= 0.0f ? Vector{} : load(gradient + i + column);
          store(gradient + i + column, passed);
          total += passed;
        }
        return total;
      };
      undo_until(from);
      store(sums.first_bias + column, load(sums.first_bias + column) + undo_until(to));
      undo_until(size);
    }
  }

  const ConvBackwardProblem& problem_;
  const ConvShape& shape_;
  const Filters& filters_;
  const Tiling& tiling_;
  float *x_, *hidden_, *dL_dhidden_, *dL_dx_;
};

// From the layout of Sums back to torch's.
void write_gradients(const ConvShape& shape, const Filters& filters, const Sums& sums,
                     const ConvWeights<float>& out, Thread thread) {
  const Filter& filter = filters.first.filter;
  const Range hidden = thread.share(shape.first.outputs), channels = thread.share(shape.channels());
  for (Index output = hidden.begin; output < hidden.end; ++output) {
    const auto unfold = [&](const float* folded, Index step) {
      float total = 0;
      for (Index copy = 0; copy < filter.fold; ++copy) total += folded[copy * step];
      return total;
    };
    out.first_bias[output] = unfold(sums.first_bias + output, filter.outputs);
    for (Index input = 0; input < shape.first.inputs; ++input) {
      for (Index tap = 0; tap < shape.first.taps; ++tap) {
        out.first[shape.first.at(output, input, tap)] =
            unfold(sums.first + filter.at(0, output, input, tap), filter.at(1, 0, 0, 0));
      }
    }
  }
  for (Index output = channels.begin; output < channels.end; ++output) {
    out.second_bias[output] = sums.second_bias[output];
    out.gain[output] = sums.gain[output];
    out.shift[output] = sums.shift[output];
    for (Index input = 0; input < shape.second.inputs; ++input) {
      for (Index tap = 0; tap < shape.second.taps; ++tap) {
        out.second[shape.second.at(output, input, tap)] =
            sums.second[output * filters.span + tap * filters.stride + input];
      }
    }
  }
}

}  // namespace

void run(const Context& context, const ConvBackwardProblem& problem) {
  const ConvShape& shape = problem.shape;
  Arena common, own;
  const Filters measured(shape, common);
  const Tiling tiling(context, shape, measured.fold);
  Worker(problem, measured, tiling, own);
  const Index record_stride = round_up(shape.record_size(), kLine);
  const Index pooled_size = (tiling.whole_records ? tiling.threads : shape.records) * record_stride;
  common = {context.allocate(common.used + pooled_size + tiling.threads * own.used)};
  const Filters filters(shape, common);
  float* dL_dpooled = common.take(pooled_size);
  Arena of_first_thread = common;
  const Sums total(shape, filters, of_first_thread);

  in_parallel(tiling.threads, [&](Thread thread) {
    Arena arena{common.data, common.used + thread.rank * own.used};
    const Worker worker(problem, filters, tiling, arena);
    const Range tiles = tiling.share(shape, thread), records = thread.share(shape.records);
    for (Index model = 0; model < shape.models; ++model) {
      const ConvWeights<const float> weights = problem.weights.of(shape, model);
      if (thread.rank == 0 && !problem.outputs.hidden) filters.first.fill(weights);
      if (thread.rank == thread.count - 1 && problem.dL_dx)
        filters.first_reversed.fill(shape.first, weights.first, true);
      filters.fill_second(shape.second, weights.second, thread.share(shape.channels()));
      clear(worker.sums.first, total.size);
      for (Index record = records.begin; record < records.end && !tiling.whole_records; ++record) {
        worker.undo_norm(model, record, dL_dpooled + record * record_stride);
      }
      thread.wait_for_all();
      for (Index i = tiles.begin; i < tiles.end; ++i) {
        const Index record = i / tiling.tiles, tile = i % tiling.tiles;
        float* pooled = dL_dpooled + (tiling.whole_records ? thread.rank : record) * record_stride;
        if (tiling.whole_records && tile == 0) worker.undo_norm(model, record, pooled);
        worker.undo_convolutions(model, record, tile, pooled);
      }
      thread.wait_for_all();
      const Range lines = thread.share(total.size / kLine);
      for (int other = 1; other < thread.count; ++other) {
        for (Index i = lines.begin * kLine; i < lines.end * kLine; i += kLanes) {
          store(total.first + i, load(total.first + i) + load(total.first + other * own.used + i));
        }
      }
      thread.wait_for_all();
      write_gradients(shape, filters, total, problem.dL_dweights.of(shape, model), thread);
      thread.wait_for_all();
    }
  });
}

}  // namespace lwot::LWOT_BACKEND

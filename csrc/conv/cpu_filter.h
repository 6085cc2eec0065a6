// A filter laid out for the matrix product, and the tiles of signal that it runs over.
#pragma once

#include "common/cpu_multiply.h"
#include "common/cpu_threads.h"
#include "conv/conv.h"

namespace lwot::LWOT_BACKEND {

// Channels as a tile stores them: whole vectors, or an equal part of one.
LWOT_INLINE Index padded(Index channels) {
  Index width = 1;
  while (width < channels && width < kLanes) width *= 2;
  return round_up(channels, width);
}

LWOT_INLINE void copy_rows(Rows<float> to, Rows<const float> from, Index rows, Index columns) {
  if (to.stride == columns && from.stride == columns) return copy(to.data, from.data, rows * columns);
  for (Index row = 0; row < rows; ++row) copy(to.at(row), from.at(row), columns);
}

// Positions begin .. end of a signal, in scratch memory.
struct Tile {
  float* data;
  Index channels, begin, end;

  LWOT_INLINE float* at(Index position) const { return data + (position - begin) * channels; }

  // Zeroes what lies outside a signal of this length.
  LWOT_INLINE void clear_outside(Index length) const {
    clear(data, (smaller(0, end) - begin) * channels);
    const Index past = larger(length, begin);
    clear(at(smaller(past, end)), (end - past) * channels);
  }

  // A transposing read writes up to kLanes positions and kLanes floats past the tile.
  LWOT_INLINE void read(const float* signal, Index length, bool channels_first) const {
    const Index from = larger(begin, 0), count = smaller(end, length) - from;
    if (channels_first) {
      // The last channels first, since their vectors spill into the next position.
      for (Index channel = (channels - 1) / kLanes * kLanes; channel >= 0; channel -= kLanes) {
        pack(count, smaller(kLanes, channels - channel), {signal + channel * length + from, 1, length}, false,
             {at(from) + channel, channels});
      }
    } else {
      copy(at(from), signal + from * channels, count * channels);
    }
    clear_outside(length);
  }
};

// With fewer outputs than lanes, a vector holds `fold` successive positions, and the matrix holds that
// many copies of the filter, each a tap further down.
struct Filter {
  Index inputs, outputs;  // as the tiles store them
  Index taps, fold;
  float* matrix = nullptr;  // depth() x columns()

  LWOT_INLINE Filter(Index stored_inputs, Index true_outputs, Index tap_count)
      : inputs(stored_inputs),
        outputs(padded(true_outputs)),
        taps(tap_count),
        fold(larger(1, kLanes / outputs)) {}

  LWOT_INLINE Index depth() const { return (taps + fold - 1) * inputs; }
  LWOT_INLINE Index columns() const { return fold * outputs; }
  LWOT_INLINE Index size() const { return round_up(depth() * columns(), kLine); }
  LWOT_INLINE Index at(Index copy, Index output, Index input, Index tap) const {
    return ((tap + copy) * inputs + input) * columns() + copy * outputs + output;
  }

  // `reverse` gives the filter that carries a gradient from the outputs back to the inputs.
  void fill(const FilterShape& shape, const float* weights, bool reverse = false) const {
    clear(matrix, size());
    const Index tap_step = (reverse ? -1 : 1) * inputs * columns();
    for (Index copy = 0; copy < fold; ++copy) {
      for (Index input = 0; input < shape.inputs; ++input) {
        for (Index output = 0; output < shape.outputs; ++output) {
          const float* from = weights + shape.at(output, input, 0);
          float* to = matrix + (reverse ? at(copy, input, output, taps - 1) : at(copy, output, input, 0));
          for (Index tap = 0; tap < taps; ++tap) to[tap * tap_step] = from[tap];
        }
      }
    }
  }

  // `count` positions, rounded up to the fold; so `input` must hold fold - 1 finite positions to spare.
  // With a `bias`, of columns() entries, the ReLU follows.
  void apply(const float* input, Index count, float* output, const float* bias = nullptr) const {
    // A slab of the matrix stays in the first-level cache while the positions pass over it.
    const Index slab = even_part(depth(), 8192 / smaller(columns(), 64));
    for (Index k = 0; k < depth(); k += slab) {
      multiply(ceil_div(count, fold), columns() / kLanes,
               {smaller(slab, depth() - k),
                {input + k, fold * inputs, 1},
                {matrix + k * columns(), columns()},
                {output, columns()},
                {k ? output : bias, k ? columns() : 0},
                bias && k + slab >= depth()});
    }
  }
};

// Hands out a scratch buffer in whole cache lines. A first round with no buffer measures it.
struct Arena {
  float* data = nullptr;
  Index used = 0;

  LWOT_INLINE float* take(Index floats) {
    float* start = data ? data + used : nullptr;
    used += round_up(floats, kLine);
    return start;
  }
};

// The first convolution and its ReLU, which both passes run.
struct HiddenLayer {
  const FilterShape& shape;
  Filter filter;
  float* bias;  // filter.columns()

  HiddenLayer(const FilterShape& first, Arena& arena)
      : shape(first), filter(first.inputs, first.outputs, first.taps) {
    filter.matrix = arena.take(filter.size());
    bias = arena.take(filter.columns());
  }

  void fill(const ConvWeights<const float>& weights) const {
    filter.fill(shape, weights.first);
    clear(bias, filter.columns());
    for (Index i = 0; i < filter.fold; ++i)
      copy(bias + i * filter.outputs, weights.first_bias, shape.outputs);
  }

  // Scratch for a hidden tile of this many positions, and for the tile of x under it.
  Index hidden_size(Index positions) const { return (positions + filter.fold) * filter.outputs + kLanes; }
  Index x_size(Index positions) const {
    return (positions + shape.taps + filter.fold + kLanes) * shape.inputs + kLanes;
  }

  // The tile of x that lies under `hidden`.
  Tile read_x(const ConvProblem& problem, Index model, Index record, float* scratch,
              const Tile& hidden) const {
    const Index length = problem.shape.length, from = larger(hidden.begin, 0);
    const Index to = from + round_up(smaller(hidden.end, length) - from, filter.fold);
    const Tile x{scratch, shape.inputs, from - shape.left_padding(), to + shape.right_padding()};
    x.read(problem.x + problem.x_start(model, record), length, problem.x_channels_first);
    return x;
  }

  // Fills `hidden`, with zeros outside the signal, from the record's saved values if there are any.
  void compute(const Tile& x, const Tile& hidden, Index length, const float* saved = nullptr) const {
    const Index from = larger(hidden.begin, 0), count = smaller(hidden.end, length) - from;
    if (saved) {
      copy_rows({hidden.at(from), hidden.channels}, {saved + from * shape.outputs, shape.outputs}, count,
                shape.outputs);
    } else {
      filter.apply(x.data, count, hidden.at(from), bias);
    }
    hidden.clear_outside(length);
  }
};

// How the passes cut a call up: each record into tiles of whole pooling windows.
struct Tiling {
  int threads;
  Index windows, tiles;  // in a tile, and in a record
  bool whole_records;    // go to each thread, which then finishes one while it is in cache

  // A tile's length is a multiple of `granule` windows.
  Tiling(const Context& context, const ConvShape& shape, Index granule) {
    constexpr Index kTileFloats = 6144, kFewestPositions = 128;
    const double work = double(shape.length) * double(shape.first.size() + shape.second.size() + 64);
    threads = useful_threads(context, work * double(shape.records));
    const Index widest = larger(shape.first.inputs, padded(larger(shape.first.outputs, shape.channels())));
    const Index positions =
        larger(kTileFloats / widest, kFewestPositions + 4 * (shape.first.taps + shape.second.taps));
    const Index for_threads = ceil_div(shape.windows(), ceil_div(threads, shape.records));
    windows =
        round_up(even_part(shape.windows(), smaller(for_threads, ceil_div(positions, shape.pool))), granule);
    tiles = ceil_div(shape.windows(), windows);
    whole_records = tiles == 1 || shape.records % threads == 0 || shape.records >= 16 * threads;
  }

  // The last tile also has the positions that no window covers.
  Range positions(const ConvShape& shape, Index tile) const {
    return {tile * windows * shape.pool,
            tile + 1 == tiles ? shape.length : (tile + 1) * windows * shape.pool};
  }

  // A thread's tiles, counted through all the records.
  Range share(const ConvShape& shape, Thread thread) const {
    const Range records = thread.share(shape.records);
    return whole_records ? Range{records.begin * tiles, records.end * tiles}
                         : thread.share(shape.records * tiles);
  }
};

}  // namespace lwot::LWOT_BACKEND

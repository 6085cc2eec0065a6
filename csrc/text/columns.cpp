// Rows of numbers in text, parsed on several threads. It is a module of its own so that it needs no torch.
#include <pybind11/numpy.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

namespace py = pybind11;

namespace {

constexpr int kMostExponent = 300;
constexpr size_t kBytesPerThread = 1 << 18;

const auto kPowers = [] {
  std::array<double, kMostExponent + 1> powers;
  for (int exponent = 0; exponent <= kMostExponent; ++exponent) powers[exponent] = std::pow(10.0, exponent);
  return powers;
}();

bool is_digit(char c) { return unsigned(c - '0') < 10; }
bool ends_line(char c) { return c == '\n' || c == '\r'; }

// No loop checks for the end of the text, since every loop stops at the end of a line.
struct Dialect {
  char separator, decimal;  // a space separates in runs, and stands for tabs too

  bool is_padding(char c) const { return c == ' ' || c == '"' || (c == '\t' && separator != '\t'); }

  const char* after_padding(const char* at) const {
    while (is_padding(*at)) ++at;
    return at;
  }

  // Past empty cells.
  const char* after_gaps(const char* at) const {
    while (is_padding(*at) || *at == separator) ++at;
    return at;
  }

  const char* after_cell(const char* at) const {
    if (separator == ' ') at = after_padding(at);
    for (bool quoted = false; !ends_line(*at); ++at) {
      if (!quoted && (*at == separator || (separator == ' ' && *at == '\t'))) return at + 1;
      quoted ^= *at == '"';
    }
    return at;
  }

  // To within a unit or two of a double's last place. Returns null if there is no number.
  const char* number(const char* at, double& value) const {
    // Signs are random, so they must not be branches.
    const bool negative = *at == '-';
    at += negative | (*at == '+');
    const char* first = at;
    std::int64_t digits = 0;
    std::int64_t exponent = 0;
    constexpr std::int64_t kFull = 100'000'000'000'000'000;
    for (; is_digit(*at) && digits < kFull; ++at) digits = 10 * digits + (*at - '0');
    for (; is_digit(*at); ++at) ++exponent;
    const bool has_mark = *at == decimal;
    if (has_mark) {
      for (++at; is_digit(*at) && digits < kFull; ++at, --exponent) digits = 10 * digits + (*at - '0');
      while (is_digit(*at)) ++at;
    }
    if (at == first + has_mark) return nullptr;
    if ((*at | ' ') == 'e') {
      const bool down = *++at == '-';
      at += down | (*at == '+');
      if (!is_digit(*at)) return nullptr;
      int stated = 0;
      for (; is_digit(*at); ++at) stated = std::min(10 * stated + (*at - '0'), 100000);
      exponent += (1 - 2 * down) * stated;
    }
    const double power = kPowers[std::min<std::int64_t>(std::abs(exponent), kMostExponent)];
    value = (1 - 2 * negative) * (exponent < 0 ? double(digits) / power : double(digits) * power);
    return at;
  }

  // Writes the columns wanted, `stride` apart. Returns the end of the line, or null if it is not such a row.
  const char* row(const char* at, const std::vector<size_t>& columns, double* to, size_t stride) const {
    size_t column = 0;
    for (const size_t wanted : columns) {
      for (; column < wanted; ++column) at = after_cell(at);
      const char* end = number(after_padding(at), *to);
      if (!end) return nullptr;
      at = after_padding(end);
      if (*at == separator) {
        ++at;
      } else if (!ends_line(*at) && (separator != ' ' || at == end)) {
        return nullptr;
      }
      to += stride, ++column;
    }
    double extra;  // would be a decimal comma, or two rows run together
    if (!ends_line(*at) && number(at = after_gaps(at), extra)) return nullptr;
    while (!ends_line(*at)) ++at;
    return at;
  }
};

struct Piece {
  std::string_view text;
  size_t first = 0, rows = 0;
  const char* fault = nullptr;
};

template <class Work>
void on_threads(std::vector<Piece>& pieces, Work work) {
  const py::gil_scoped_release unlocked;
  std::vector<std::thread> threads;
  for (size_t index = 1; index < pieces.size(); ++index) threads.emplace_back(work, std::ref(pieces[index]));
  work(pieces[0]);
  for (std::thread& thread : threads) thread.join();
}

// The lines that are not empty, which is an upper bound on the rows.
size_t count_lines(std::string_view text) {
  size_t count = 0;
  for (size_t first = 1; first < text.size(); first += 128) {
    unsigned char in_block = 0;  // narrow, so that it vectorises well
    for (size_t i = first, end = std::min(first + 128, text.size()); i < end; ++i) {
      in_block += ((text[i] == '\n') | (text[i] == '\r')) & (text[i - 1] != '\n') & (text[i - 1] != '\r');
    }
    count += in_block;
  }
  return count;
}

py::tuple parse(const py::bytes& content, size_t offset, char separator, char decimal,
                const std::vector<size_t>& columns, size_t threads) {
  const std::string_view whole = content;
  if (offset >= whole.size() || !ends_line(whole.back()) || ends_line(separator) || ends_line(decimal) ||
      columns.empty()) {
    throw py::value_error("expected some columns, and text that ends with a line's end");
  }
  std::vector<Piece> pieces(
      std::clamp<size_t>(whole.size() / kBytesPerThread, 1, std::max<size_t>(threads, 1)));
  for (size_t index = 0, start = offset; index < pieces.size(); ++index) {
    const size_t aim = std::max(start, offset + (whole.size() - offset) * (index + 1) / pieces.size());
    const size_t end = std::min(whole.find_first_of("\r\n", aim), whole.size() - 1) + 1;
    pieces[index].text = whole.substr(start, end - start);
    start = end;
  }
  // A row takes two bytes a number at least, which bounds the memory whatever the lines are.
  on_threads(pieces, [&](Piece& piece) {
    piece.rows = std::min(count_lines(piece.text), piece.text.size() / (2 * columns.size()) + 1);
  });
  size_t room = 0;
  for (Piece& piece : pieces) piece.first = room, room += std::exchange(piece.rows, 0);

  py::array_t<double> table({columns.size(), room});
  double* cells = table.mutable_data();
  on_threads(pieces, [&](Piece& piece) {
    const Dialect dialect{separator, decimal};
    size_t rows = 0;
    for (const char *at = piece.text.data(), *end = at + piece.text.size(); at < end; ++at) {
      const char* line = at;
      if (ends_line(*(at = dialect.after_gaps(line)))) continue;
      if (!(at = dialect.row(line, columns, cells + piece.first + rows++, room))) {
        piece.fault = line;
        break;
      }
    }
    piece.rows = rows;
  });

  size_t rows = 0;
  for (const Piece& piece : pieces) {
    if (piece.fault) return py::make_tuple(py::none(), piece.fault - whole.data());
    for (size_t column = 0; rows != piece.first && column < columns.size(); ++column) {
      std::memmove(cells + column * room + rows, cells + column * room + piece.first,
                   piece.rows * sizeof(double));
    }
    rows += piece.rows;
  }
  return py::make_tuple(table, rows);
}

}  // namespace

PYBIND11_MODULE(_columns, module) {
  module.def(
      "parse", parse,
      "(content, offset, separator, decimal, columns, threads) gives a table (columns, room) and how many "
      "rows fill it, or None and where the first bad line starts.");
}

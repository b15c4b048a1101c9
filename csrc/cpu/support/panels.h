// Reads strided rows many at a time, along the axis on which they lie side by side.
#pragma once

#include "cpu/support/memory.h"
#include "cpu/support/parallel.h"
#include "cpu/support/read.h"

namespace mylib::cpu::MYLIB_ISA {

// Copies `width` rows of Words that lie `spacing` apart to rows that lie `pitch` apart.
template <class Word>
struct Transposer {
  // A square of this side is turned in registers.
  static constexpr int kSide = 16 / sizeof(Word);
  static constexpr int kLine = 64 / sizeof(Word);
  typedef Word Lanes __attribute__((vector_size(16)));

  const Word* from;
  int64_t length;
  int64_t stride;
  int64_t width;
  int64_t spacing;
  Word* to;
  int64_t pitch;

  // Whole lines of the copy are written one after another.
  void copy(int64_t first_line, int64_t end_line) const {
    if (width == 1) {
      return copy_alone(first_line, end_line);
    }
    for (int64_t start = first_line * kLine; start < end_line * kLine; start += kLine) {
      // A square may reach past the last row, and must then not be near the rows' end.
      const bool is_turned = spacing == 1 && start + kLine + kSide <= length;
      for (int64_t row = 0; row < width; row += is_turned ? kSide : 1) {
        for (int index = 0; row * spacing % kLine == 0 && index < kLine; ++index) {
          const int64_t ahead = (start + 2 * kLine + index) * stride + row * spacing;
          __builtin_prefetch(
              reinterpret_cast<const void*>(uintptr_t(from) + ahead * sizeof(Word)), 0, 2);
        }
        for (int index = 0; is_turned && index < kLine; index += kSide) {
          turn_square(row, start + index);
        }
        if (!is_turned) {
          copy_singly(row, start, std::min(length, start + kLine));
        }
      }
    }
  }

 private:
  static MYLIB_INLINE Vector<Word> every_second(const Word* words) {
    return shuffled(load(words), load(words + kLanes<Word>), [](int lane) { return 2 * lane; });
  }

  MYLIB_INLINE void copy_alone(int64_t first_line, int64_t end_line) const {
    const int64_t step = stride;
    const Word* __restrict source = from;
    Word* __restrict target = to;
    const int64_t end = std::min(length, end_line * kLine);
    int64_t start = first_line * kLine;
    for (; start + kLine < end && step <= kLine; start += kLine) {
      prefetch_ahead(source + start * step, 64 * step);
      if (step == 2) {
        for (int64_t index = start; index < start + kLine; index += kLanes<Word>) {
          store(target + index, every_second(source + 2 * index));
        }
        continue;
      }
      for (int index = 0; index < kLine; ++index) {
        target[start + index] = source[(start + index) * step];
      }
    }
    copy_singly(0, start, end);
  }

  MYLIB_INLINE void copy_singly(int64_t row, int64_t begin, int64_t end) const {
    const Word* __restrict source = from + row * spacing;
    Word* __restrict target = to + row * pitch;
    const int64_t step = stride;
#pragma GCC unroll 8
    for (int64_t index = begin; index < end; ++index) {
      target[index] = source[index * step];
    }
  }

  MYLIB_INLINE void turn_square(int64_t row, int64_t index) const {
    Lanes lines[kSide];
#pragma GCC unroll 8
    for (int line = 0; line < kSide; ++line) {
      memcpy(&lines[line], from + (index + line) * stride + row, sizeof(Lanes));
    }
#pragma GCC unroll 3
    for (int turn = 1; turn < kSide; turn *= 2) {
      Lanes mixed[kSide];
#pragma GCC unroll 4
      for (int line = 0; line < kSide / 2; ++line) {
        mixed[2 * line] = interleave<0>(lines[line], lines[line + kSide / 2]);
        mixed[2 * line + 1] = interleave<1>(lines[line], lines[line + kSide / 2]);
      }
#pragma GCC unroll 8
      for (int line = 0; line < kSide; ++line) {
        lines[line] = mixed[line];
      }
    }
    Word* target = to + row * pitch + index;
    const int64_t step = pitch;
    const int64_t rows = width - row;
#pragma GCC unroll 8
    for (int line = 0; line < kSide; ++line) {
      if (line < rows) {
        memcpy(target + line * step, &lines[line], sizeof(Lanes));
      }
    }
  }
};

// Cuts a batch into panels: rows that are neighbours in memory, whatever their numbers.
class Panels {
 public:
  // One panel's rows, at unit stride.
  struct Copy {
    int64_t first_place;
    int64_t count;
    Row first;
    int64_t byte_pitch;

    Row operator[](int64_t row) const {
      Row own = first;
      own.data = static_cast<const char*>(first.data) + row * byte_pitch;
      return own;
    }
  };

  explicit Panels(const Rows& rows) : rows_(rows), element_bytes_(rows.first.element_bytes()) {
    int64_t row_step = 1;
    for (int axis = 0; axis < rows.axes; row_step *= rows.sizes[axis++]) {
      int place = axis;
      // An expanded axis has no neighbours to offer, and goes last.
      const uint64_t fineness = rows.byte_strides[axis] - 1;
      for (; place > 0 && uint64_t(axes_[place - 1].bytes - 1) > fineness; --place) {
        axes_[place] = axes_[place - 1];
      }
      axes_[place] = {rows.byte_strides[axis], rows.sizes[axis], row_step};
    }
    spacing_ = axes_[0].bytes / element_bytes_;
    const bool shares_lines = spacing_ > 0 && spacing_ < rows.first.stride && axes_[0].bytes < 64;
    for (int axis = 0;
         shares_lines && axis < rows.axes && axes_[axis].bytes == run_ * axes_[0].bytes;) {
      run_ *= axes_[axis++].size;
    }
    const int64_t line = 64 / element_bytes_;
    width_ = std::min(
        run_, std::max(line, kCachedBytes / (rows.length() * element_bytes_) / line * line));
  }

  // A long row without neighbours is better read where it lies.
  bool are_worthwhile() const {
    return run_ > 1 || rows_.length() * element_bytes_ <= 4 * kCachedBytes;
  }

  int64_t count() const {
    return rows_.count / run_ * divide_up(run_, width_);
  }

  int64_t width() const {
    return width_;
  }

  // The number of the row that has this place in memory.
  int64_t row_at(int64_t place) const {
    int64_t row = 0;
    for (int axis = 0; axis < rows_.axes; place /= axes_[axis++].size) {
      row += place % axes_[axis].size * axes_[axis].row_step;
    }
    return row;
  }

  Copy copy(int64_t panel, Buffer<char>& memory) const {
    const int64_t per_run = divide_up(run_, width_);
    const int64_t start = panel % per_run * width_;
    // An odd number of lines, so that the rows fall in different sets of the cache.
    const int64_t lines = divide_up(rows_.length() * element_bytes_, 64);
    Copy own = {
        panel / per_run * run_ + start, std::min(width_, run_ - start), {}, (lines | 1) * 64};
    const Row source = rows_[row_at(own.first_place)];
    char* to = memory.reserve(width_ * own.byte_pitch);
    own.first = {to, source.length, 1, source.dtype};
    const auto transpose = [&]<class Word>(Word) {
      const Transposer<Word> shared = {
          static_cast<const Word*>(source.data),
          source.length,
          source.stride,
          own.count,
          spacing_,
          reinterpret_cast<Word*>(to),
          own.byte_pitch / element_bytes_};
      parallel_for(lines, own.count * shared.kLine, [&](int64_t begin, int64_t end) {
        Transposer<Word>(shared).copy(begin, end);
      });
    };
    source.visit_any([&]<class Stored>(const Stored*) { transpose(WordOf<Stored>{}); });
    seal(to);
    return own;
  }

 private:
  static constexpr int64_t kCachedBytes = 256 << 10;

  template <class Stored>
  using WordOf = std::conditional_t<
      std::is_class_v<Stored>,
      std::conditional_t<sizeof(Stored) == 2, uint16_t, uint8_t>,
      Stored>;

  struct Axis {
    int64_t bytes;
    int64_t size;
    int64_t row_step;
  };

  const Rows& rows_;
  int element_bytes_;
  // From the finest stride to the coarsest.
  Axis axes_[Rows::kMaxAxes] = {};
  int64_t spacing_;
  // How many rows lie evenly spaced, side by side.
  int64_t run_ = 1;
  int64_t width_;
};

} // namespace mylib::cpu::MYLIB_ISA

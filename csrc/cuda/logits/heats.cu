#include "cuda/logits/heats.cuh"

namespace mylib::cuda {
namespace {

// A thread takes eight neighbours at a time, which share their coarse bits.
template <class Value>
__device__ void run_heat(
    const Heats<Value>& heats, int64_t row, int64_t heat, Shortlist<Contender>& list) {
  const LogitsJob& job = heats.summary.job;
  const LogitSource<Value> source = heats.summary.source(row);
  const Stream stream = job.locate(row).stream;
  const double temperature = job.filters(row)[kTemperature];
  const int64_t end = lesser(job.length(), (heat + 1) * heats.share);
  for (int64_t start = heat * heats.share; start < end; start += blockDim.x * kCoarsePerBlock) {
    const int64_t first = start + threadIdx.x * kCoarsePerBlock;
    const Value best = heats.summary.roots[row].top;
    const Value rival = list.is_full() ? Value(list.last().logit)
        : heats.room.wanted == 1       ? best
                                       : -kLargest<Value>;
    const Screen<Value> screen(
        source.tempering, rival,
        list.is_full() && heats.has_noise ? list.last().exponential : kLargestExponential);
    Value logits[kCoarsePerBlock];
    unsigned admitted = 0;
#pragma unroll
    for (int slot = 0; slot < kCoarsePerBlock; ++slot) {
      logits[slot] = first + slot < end ? source.row.filtered(first + slot) : -kInfinity<Value>;
      admitted |= unsigned(fabs(logits[slot]) < kInfinity<Value>) << slot;
    }
    const PhiloxBlock block = heats.has_noise && admitted != 0
        ? stream.block(Purpose::kRaceCoarse, first / kCoarsePerBlock)
        : PhiloxBlock{};
#pragma unroll
    for (int slot = 0; slot < kCoarsePerBlock; ++slot) {
      const bool may_enter = heats.has_noise
          ? screen.admits_logit(coarse_bits(block, slot), logits[slot])
          : logits[slot] >= rival;
      admitted &= ~(unsigned(!may_enter) << slot);
    }
    list.offer(admitted, [&](int slot) {
      const Value logit = in_register(logits, slot);
      return heats.has_noise
          ? Contender::by_time(logit, first + slot, temperature, stream, coarse_bits(block, slot))
          : Contender::by_logit(logit, first + slot);
    });
  }
  list.cut();
}

template <class Value>
__global__ void __launch_bounds__(kThreads)
    find_finalists(const __grid_constant__ Heats<Value> heats) {
  Team::whole_grid(heats.summary.job.rows.count)
      .by_blocks(heats.per_row, [&](int64_t row, int64_t heat) {
        if (!is_valid_total(heats.summary.roots[row].sum)) {
          return;
        }
        Shortlist<Contender> list(heats.room);
        run_heat(heats, row, heat, list);
        const int64_t number = row * heats.per_row + heat;
        for (int64_t place = threadIdx.x; place < list.count(); place += blockDim.x) {
          heats.finalists[number * heats.room.wanted + place] = list[place];
        }
        if (threadIdx.x == 0) {
          heats.counts[number] = list.count();
        }
      });
}

} // namespace

template <class Value>
void launch_heats(const Heats<Value>& heats, const Launcher& launcher) {
  launcher.launch<find_finalists<Value>>(
      heats.room.grid(heats.summary.job.rows.count * heats.per_row), heats);
}

template void launch_heats(const Heats<float>&, const Launcher&);
template void launch_heats(const Heats<double>&, const Launcher&);

} // namespace mylib::cuda

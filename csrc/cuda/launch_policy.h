// Launch shapes and the thresholds between them. None changes a sample.
#pragma once

#include <cstdint>

namespace mylib::cuda {

enum class Shape : int {
  kAutomatic,
  kThreadPerDraw,
  kWarpPerDraw,
  kBlockPerRow,
  kStoredBuckets,
  kWideSums,
  kRaceInBlock,
  kRaceScreened,
  kRaceBinned,
};

// Tests set these to reach every shape with small inputs. A shape that cannot serve a call is
// ignored.
inline Shape forced_shape = Shape::kAutomatic;
inline int64_t max_blocks = 1 << 20;

constexpr int kThreads = 256;
// Kernels that keep a tile a warp in registers or shared memory run in smaller blocks.
constexpr int kTileThreads = 128;
// Beyond this, threads loop over draws and keep their row's stream.
constexpr int64_t kMaxDrawBlocks = 4096;

constexpr int64_t kMaxDrawsForThreadPerDraw = 128;
// With fewer tiles, a warp for each keeps more of the device busy.
constexpr int64_t kMinTilesForWideLoads = 8192;
constexpr int kRowThreads = 512;
constexpr int64_t kMaxTilesForBlockPerRow = 32;
constexpr int64_t kMaxDrawsForBlockPerRow = 32;
// Storing a tile's buckets costs about as much as this many draws that sum it again.
constexpr int64_t kDrawsPerTileToStore = 2;
constexpr int64_t kDrawsPerWarpInOneTile = 1024;

constexpr int kMaxRaceThreads = 512;
constexpr int64_t kMaxScreenedDraws = 256;
// The binned race takes this many weights at a time, or one row, which bounds its workspace.
constexpr int64_t kBinnedBatch = 1 << 22;

constexpr int kThresholdThreads = 512;
// Top-p's passes over a row are cut until the batch has about this many blocks.
constexpr int64_t kNucleusBlocks = 2048;

} // namespace mylib::cuda

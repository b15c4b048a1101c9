// verify_draft. See Note [Verifying].
#include "core/jobs/verify_draft.h"

#include "cpu/logits/filtered_row.h"
#include "cpu/support/driver.h"
#include "cpu/support/read.h"
#include "cpu/tree/weight_source.h"

namespace mylib::cpu::MYLIB_ISA {
namespace {

template <class Value>
struct ResidualSource {
  using Weight = double;
  static constexpr double kWork = 6;

  TargetDistribution<Value> target;
  DraftDistribution draft;
  const LogitSource<Value>& logits;

  const double* leaf(int64_t tile, int size, double* __restrict weights, double& top) const {
    top = 0;
    if (!logits.has_weight(tile)) {
      return nullptr;
    }
    alignas(64) Value buffer[kTile];
    const Value* __restrict own = load_tile(target.row, tile, buffer);
    const auto weigh = [&, distribution = target](auto draft_at) {
      with_exponent(distribution.tempering, distribution.top, [&](auto exponent_of) {
        for (int index = 0; index < size; ++index) {
          weights[index] =
              residual(distribution.of_exponent(exponent_of(own[index])), draft_at(index));
        }
      });
    };
    const auto weigh_against = [&]<class Stored>(Stored) {
      alignas(64) Stored copy[kTile];
      const int covered = std::clamp<int64_t>(draft.row.length - tile * kTile, 0, size);
      const Stored* drafted = covered > 0 ? read(draft.row, tile * kTile, covered, copy) : copy;
      if (covered < size) {
        std::memmove(copy, drafted, covered * sizeof(Stored));
        std::fill(copy + covered, copy + size, 0);
        drafted = copy;
      }
      weigh(
          [=, distribution = draft](int index) { return distribution.of_weight(drafted[index]); });
    };
    if (!draft.row.data) {
      const int token = std::clamp<int64_t>(draft.token - tile * kTile, -1, kTile);
      weigh([=](int index) { return index == token ? 1.0 : 0.0; });
    } else if (draft.row.dtype == kDtypeOf<double>) {
      weigh_against(0.0);
    } else {
      weigh_against(0.0f);
    }
    return weights;
  }

  void rescale(const Node* nodes, int count, double, double* weights) const {
    std::transform(nodes, nodes + count, weights, [](Node node) { return node.sum; });
  }
};

template <class Value>
class Verifier {
 public:
  explicit Verifier(const VerifyJob& job)
      : job_(job), target_(job.target, 0), residuals_(job.length(), 1) {}

  bool serve(int64_t row, const Row&) {
    bool is_decided = false;
    for (int64_t position = 0;; ++position) {
      const int64_t target_row = job_.target_row(row, position);
      const Row logits = job_.target.rows[target_row];
      DraftDistribution draft = job_.draft(row, position);
      const Node draft_root = draft.row.data ? root_of(draft.row) : Node{1, 0};
      if (!job_.is_valid(draft, draft_root)) {
        return false;
      }
      draft.normalise(draft_root);
      if (is_decided) {
        // Whether a row is valid must not depend on the draws.
        if (!target_.check(target_row, logits)) {
          return false;
        }
      } else {
        const Node root = target_.open(target_row, logits) ? target_.root() : Node{};
        if (!is_valid_total(root.sum)) {
          return false;
        }
        const TargetDistribution<Value> distribution(
            target_.source().row, target_.source().tempering, root);
        job_.tokens[target_row] = draft.token;
        is_decided = !job_.accepts(row, position, distribution, draft);
        if (is_decided && !draw(row, position, {distribution, draft, target_.source()})) {
          return false;
        }
      }
      if (draft.token == -1) {
        return true;
      }
    }
  }

 private:
  Node root_of(const Row& weights) {
    const auto root = [&]<class Source>(Tree<Source>& tree) {
      tree.fit(weights.length, 0);
      tree.build(Source{weights});
      return tree.root(Source{weights});
    };
    return weights.dtype == kDtypeOf<double> ? root(doubles_) : root(floats_);
  }

  bool draw(int64_t row, int64_t position, const ResidualSource<Value>& source) {
    int64_t token = -1;
    residuals_.build(source);
    residuals_.draw(source, job_.locate(row).stream, {&token, 1}, 0);
    job_.finish(row, position, token);
    return token >= 0;
  }

  const VerifyJob& job_;
  FilteredRow<Value> target_;
  Tree<WeightSource<float>> floats_;
  Tree<WeightSource<double>> doubles_;
  Tree<ResidualSource<Value>> residuals_;
};

} // namespace

template <>
Fault run(const VerifyJob& job) {
  return with_value_type(job.rows, [&]<class Value>(Value) {
    return serve_rows<Verifier<Value>>(
        job, (4.0 * job.draft_length + 9) * job.length(), Reading::kInPlace);
  });
}

} // namespace mylib::cpu::MYLIB_ISA

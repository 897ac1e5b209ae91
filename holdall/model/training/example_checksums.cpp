#include "holdall/model/training/example_checksums.h"

#include <fmt/format.h>

#include "holdall/data/examples/for_each_example.h"
#include "holdall/distributed/exchange.h"
#include "holdall/io/checksum.h"

namespace holdall::detail {
namespace {

// A sum, as any rank may hold any of the examples. Only the training rows know their places.
std::uint64_t sum_of_hashes(const ExampleStore& store, bool with_places) {
  std::uint64_t sum = 0;
  std::uint64_t place = 0;
  for_each_example(store, [&](Example example) {
    place += with_places ? 1 : 0;
    if (example) sum += hash_of(std::as_bytes(example.words()), place);
  });
  return sum;
}

ExampleChecksums checksums_of(const InteractionData& data) {
  const Histories& trained = data.trained;
  std::uint64_t valid = 0;
  for (const Interaction& pair : data.valid.pairs)
    valid += hash_of(std::as_bytes(std::span(&pair.item, 1)), pair.user);
  return {
      checksum(std::as_bytes(std::span(trained.items))) + checksum(std::as_bytes(std::span(trained.offsets))),
      fmt::format("{:016x}", valid)};
}

}  // namespace

ExampleChecksums checksums_of(const distributed::ProcessGroup& group, const TrainingData& data) {
  if (data.interactions) return checksums_of(*data.interactions);
  const auto over_ranks = [&](std::uint64_t own) { return fmt::format("{:016x}", all_reduce(group, own)); };
  return {
      over_ranks(sum_of_hashes(data.train, true)),
      over_ranks(sum_of_hashes(data.held_out.valid, false) + sum_of_hashes(data.held_out.earlier, false))};
}

}  // namespace holdall::detail

// Internal: collectives for Holdall's own use, in which a rank need not know the others' sizes.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "holdall/base/memory.h"
#include "holdall/distributed/process_group.h"

namespace holdall::detail {

/// An all-to-all of bytes. It keeps its memory from one use to the next.
class Exchange {
 public:
  /// Sends `parts[r]` to rank r. All ranks must give the same `signature`. `owner` keeps this object and the
  /// parts alive. If `targets` has an item for each rank, the parts must fit those and go there.
  void start(const distributed::ProcessGroup& group, std::string signature,
             std::span<const std::span<const std::byte>> parts, std::shared_ptr<const void> owner,
             std::uint64_t note = 0, std::span<const std::span<std::byte>> targets = {});
  void wait() const { work_.wait(); }

  /// After `wait`, what a rank sent. This rank's own part is not copied.
  std::span<const std::byte> from(int rank) const { return rank == rank_ ? own_ : received_[rank].span(); }
  template <class T>
  std::span<const T> values_from(int rank) const {
    return {reinterpret_cast<const T*>(from(rank).data()), from(rank).size() / sizeof(T)};
  }
  std::span<const std::uint64_t> notes() const { return notes_; }

 private:
  distributed::Work work_;
  int rank_ = 0;
  std::span<const std::byte> own_;
  std::vector<Scratch<std::byte>> received_;
  std::vector<std::uint64_t> notes_;
};

/// The same ranks, with their own order of collectives.
distributed::ProcessGroup duplicate(const distributed::ProcessGroup& group, std::string_view purpose);

/// A barrier that throws ValueError on all ranks unless they give the same text.
void agree(const distributed::ProcessGroup& group, std::string text);

/// Sends `parts[r]` to rank r, and returns what each rank sent to this one. `what` is for messages.
template <class T>
std::vector<std::vector<T>> trade(const distributed::ProcessGroup& group, std::string what,
                                  std::span<const std::span<const T>> parts) {
  std::vector<std::span<const std::byte>> bytes;
  for (const auto part : parts) bytes.push_back(std::as_bytes(part));
  Exchange exchange;
  exchange.start(group, std::move(what), bytes, nullptr);
  exchange.wait();
  std::vector<std::vector<T>> result;
  for (int rank = 0; rank < group.size(); ++rank) {
    const auto values = exchange.values_from<T>(rank);
    result.emplace_back(values.begin(), values.end());
  }
  return result;
}

template <class T>
std::vector<std::vector<T>> trade(const distributed::ProcessGroup& group, std::string what,
                                  const std::vector<std::vector<T>>& parts) {
  return trade<T>(group, std::move(what), std::vector<std::span<const T>>(parts.begin(), parts.end()));
}

/// All ranks' values, in rank order.
template <class T>
std::vector<T> gather_joined(const distributed::ProcessGroup& group, std::string what, std::vector<T> own) {
  if (group.size() == 1) return own;
  std::vector<T> joined;
  for (const std::vector<T>& part :
       trade<T>(group, std::move(what), std::vector<std::span<const T>>(group.size(), own)))
    joined.insert(joined.end(), part.begin(), part.end());
  return joined;
}

/// Each rank's text.
std::vector<std::string> gather_texts(const distributed::ProcessGroup& group, std::string what,
                                      std::string_view own);

/// Runs `body`, which does not communicate. If it throws on any rank, all throw, and the group stays usable.
void on_all_or_none(const distributed::ProcessGroup& group, std::string what,
                    const std::function<void()>& body);

/// The value of `op` over the ranks' numbers.
template <class T>
T combined(const distributed::ProcessGroup& group, T own,
           distributed::ReduceOp op = distributed::ReduceOp::sum) {
  if (group.size() > 1) group.all_reduce(std::span(&own, 1), op).wait();
  return own;
}

/// Runs `body`, which the ranks do together. If it throws on one, the others fail with the reason.
template <class Body>
auto or_abort(const distributed::ProcessGroup& group, const Body& body) {
  try {
    return body();
  } catch (const std::exception& error) {
    if (group.size() > 1) group.abort(error.what());
    throw;
  }
}

}  // namespace holdall::detail

#include "holdall/rpc/store.h"

#include <algorithm>

#include "holdall/base/fail.h"
#include "holdall/base/sleep.h"
#include "holdall/base/text.h"
#include "holdall/distributed/exchange.h"
#include "holdall/distributed/init.h"
#include "holdall/distributed/plugin.h"
#include "holdall/distributed/rendezvous/rendezvous.h"
#include "holdall/distributed/rendezvous/rendezvous_file.h"
#include "holdall/rpc/credentials.h"
#include "holdall/rpc/thread_pool.h"

namespace holdall::detail {
namespace {

constexpr int kMostWorkers = 32768;

class BorrowedRendezvous final : public distributed::Rendezvous {
 public:
  explicit BorrowedRendezvous(Rendezvous& lender) : lender_(lender) {}

  std::string own_address() override { return lender_.own_address(); }
  std::vector<std::string> exchange(const std::vector<std::string>& texts) override {
    return lender_.exchange(texts);
  }

 private:
  Rendezvous& lender_;
};

}  // namespace

double join_seconds(const rpc::AgentOptions& options) {
  return options.join_timeout.value_or(std::max(options.rpc_timeout, 60.0));
}

MeetingStore::MeetingStore(int rank, std::optional<int> world_size, const rpc::AgentOptions& options)
    : options_{.backend = "gloo",
               .init_method = options.init_method,
               .timeout = join_seconds(options),
               .world_size = world_size,
               .address = options.address} {
  if (rank < -1) fail("the rank must not be negative, and is {}", rank);
  if (world_size && (*world_size < 1 || *world_size > kMostWorkers))
    fail("the world size must be from 1 to {}, not {}", format_count(kMostWorkers), *world_size);
  if (options.group) {
    if (!options.address.empty()) fail("the group has its connections already; leave out address");
    rank_ = options.group->rank();
    size_ = options.group->size();
    if ((rank != -1 && rank != rank_) || world_size.value_or(size_) != size_ ||
        options.init_method != "env://")
      fail("the group makes this rank {} of {}; leave out rank, world_size and init_method", rank_, size_);
    group_ = duplicate(*options.group, "rpc", to_nanoseconds(join_seconds(options)));
    return;
  }
  if (rank != -1) options_.rank = rank;
  const distributed::BackendRequest request = request_for(options_);
  if (request.size != 1) rendezvous_ = meet(request, options.address, read_token(options.security));
  // A worker that is alone meets nobody, but a mistyped method is still an error.
  if (request.size == 1 && options.init_method != "env://" && rendezvous_path(options.init_method).empty())
    rendezvous_address(options.init_method, 1);
  options_.rank = rank_ = request.rank;
  options_.world_size = size_ = request.size;
}

std::string MeetingStore::own_address() {
  if (rendezvous_) return rendezvous_->own_address();
  return options_.address.empty() ? "127.0.0.1" : options_.address;
}

std::vector<std::string> MeetingStore::all_gather(const std::string& text) {
  if (text.size() > 65536) fail("a text for the store must not pass 64 KiB");
  if (size_ == 1) return {text};
  return group_ ? all_gather_texts(*group_, "init_rpc", text)
                : rendezvous_->exchange(std::vector(size_, text));
}

distributed::ProcessGroup MeetingStore::connect_group() {
  if (size_ == 1) return {};
  distributed::BackendFactory gloo;
  on_all_workers(*this, [&] { gloo = find_backend(options_.backend); });
  const auto connect = [&](distributed::BackendRequest request) {
    request.meet = [&] { return std::make_unique<BorrowedRendezvous>(*rendezvous_); };
    request.serves_calls = true;
    return gloo(request);
  };
  return init_process_group(options_, connect, true);
}

void on_all_workers(rpc::Store& store, const std::function<void()>& body) {
  std::exception_ptr own;
  std::string text;
  try {
    body();
  } catch (const std::exception& error) {
    own = std::current_exception();
    text = fmt::format("rank {} cannot start: {:.2000}", store.rank(), printable(error.what()));
  }
  const std::vector<std::string> faults = store.all_gather(text);
  if (own) std::rethrow_exception(own);
  for (const std::string& fault : faults) {
    if (!fault.empty()) throw PeerError(printable(fault));
  }
}

}  // namespace holdall::detail

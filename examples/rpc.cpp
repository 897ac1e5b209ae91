// Each worker has the next one make a vector, and the one after that add it up.
//   holdall launch -n 3 -- build/bin/example_rpc [GRPC]
// A Python worker can take any rank, if it exposes the same two functions.
#include "holdall/rpc/rpc.h"

#include <iostream>
#include <numeric>

#include "holdall/base/rank.h"

namespace rpc = holdall::rpc;

int main(int argc, char** argv) try {
  rpc::expose("count_to", [](int last) {
    if (last < 0) throw holdall::ValueError("cannot count to a negative number");
    std::vector<float> numbers(last);
    std::iota(numbers.begin(), numbers.end(), 1.0F);
    return rpc::Array::adopt(std::move(numbers));
  });
  rpc::expose("add_up", [](const rpc::RRef& numbers) {
    const rpc::Value copy = numbers.to_here();
    const auto values = copy.as<rpc::Array>().values<float>();
    return std::accumulate(values.begin(), values.end(), 0.0);
  });

  const holdall::ProcessRank own = holdall::rank_from_environment();
  const int size = own.world_size.value_or(1);
  rpc::init_rpc("w" + std::to_string(own.rank), rpc::BackendType::named(argc > 1 ? argv[1] : "PROCESS_GROUP"),
                {}, own.rank, size);
  const rpc::RRef numbers = rpc::remote((own.rank + 1) % size, "count_to", {100});
  const auto sum = rpc::rpc_sync((own.rank + 2) % size, "add_up", {numbers}).as<double>();
  try {
    rpc::rpc_sync((own.rank + 1) % size, "count_to", {-1});
  } catch (const holdall::ValueError& error) {
    std::cout << "the sum is " << sum << ", and the error is " << error.what() << '\n';
  }
  rpc::shutdown();
  return sum == 5050 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

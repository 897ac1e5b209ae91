// Each rank passes its number round a ring, and all add up what they got.
//   holdall launch -n 3 -- build/examples/example_process_group
#include <array>
#include <iostream>

#include "holdall/distributed/p2p.h"

int main() try {
  using holdall::distributed::P2POp;
  const auto world = holdall::distributed::init_process_group();
  const int size = world.size();
  const std::array sent = {world.rank()};
  std::array received = {-1};
  const std::array ops = {P2POp(P2POp::Kind::isend, sent, (world.rank() + 1) % size, world),
                          P2POp(P2POp::Kind::irecv, received, (world.rank() + size - 1) % size, world)};
  for (const P2POp& op : ops) std::cerr << op << '\n';
  for (const auto& work : batch_isend_irecv(ops)) work.wait();

  world.all_reduce(received).wait();
  return received[0] == size * (size - 1) / 2 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

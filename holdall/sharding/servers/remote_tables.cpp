// What remote tables do beside their passes: reading, writing, saving and loading.
#include <algorithm>
#include <cstring>
#include <random>

#include "holdall/base/fail.h"
#include "holdall/rpc/worker_state.h"
#include "holdall/sharding/servers/remote_operator.h"

namespace holdall {
namespace {

// One server's rows among consecutive ones of a table.
struct RowRun {
  /// Within the server's part, and among the consecutive rows.
  std::int64_t first_held = 0;
  std::int64_t first_given = 0;
  std::int64_t rows = 0;
};

std::int64_t largest_piece(const detail::ServerLink& link) {
  return std::min<std::int64_t>(16 << 20, detail::WorkerState::of(link.worker()).limits().message_bytes / 2);
}

// Calls `body(runs by server)` for pieces of the rows that are small enough for a message.
template <class Body>
void for_each_row_piece(const detail::ServerLink& link, const Table& table, std::int64_t first_row,
                        std::int64_t rows, const Body& body) {
  const std::int64_t servers = std::min<std::int64_t>(link.servers(), table.rows);
  const std::int64_t piece = std::max<std::int64_t>(1, largest_piece(link) / (4 * table.dim)) * servers;
  for (std::int64_t start = first_row; start < first_row + rows; start += piece) {
    const std::int64_t end = std::min(start + piece, first_row + rows);
    std::vector<RowRun> runs;
    for (std::int64_t server = 0; server < servers; ++server) {
      const auto held_before = [&](std::int64_t row) { return (row - server + servers - 1) / servers; };
      runs.push_back({held_before(start), held_before(start) * servers + server - first_row,
                      held_before(end) - held_before(start)});
    }
    body(runs);
  }
}

class ServedAccess final : public detail::ShardAccess {
 public:
  ServedAccess(const detail::RemoteOperator& remote, int servers) : remote_(remote) {
    for (std::size_t table = 0; table < remote.tables.size(); ++table) {
      const Table& its = remote.tables[table];
      for (const Shard& shard : shards_of(its, table, detail::placement_on(servers, its)))
        shards.push_back(shard);
    }
  }

  std::span<const std::byte> read(const Chunk& chunk, std::size_t row_bytes,
                                  std::vector<std::byte>& buffer) const override {
    buffer.resize(chunk.rows * row_bytes);
    for_each_message(chunk, row_bytes, [&](const Call& call, std::size_t done, std::size_t size) {
      const rpc::Value answer = call("read_bytes", size);
      const auto& bytes = answer.as<rpc::Bytes>().data;
      if (bytes.size() != size) detail::fail<Error>("a parameter server sent other rows than were asked for");
      std::memcpy(&buffer[done], bytes.data(), size);
    });
    return buffer;
  }

  void write(const Chunk& chunk, std::size_t row_bytes, std::span<const std::byte> bytes) const override {
    for_each_message(chunk, row_bytes, [&](const Call& call, std::size_t done, std::size_t size) {
      call("write_bytes", rpc::Bytes{{reinterpret_cast<const char*>(&bytes[done]), size}});
    });
  }

  void change(const Chunk& chunk, std::size_t row_bytes,
              const std::function<void(std::span<std::byte>)>& edit) const override {
    std::vector<std::byte> buffer;
    read(chunk, row_bytes, buffer);
    edit(buffer);
    write(chunk, row_bytes, buffer);
  }

 private:
  /// Calls a function of the chunk's server, with the place in the array and one more argument.
  using Call = std::function<rpc::Value(const char*, rpc::Value)>;

  template <class Body>
  void for_each_message(const Chunk& chunk, std::size_t row_bytes, const Body& body) const {
    const Shard& shard = shards[chunk.shard];
    remote_.when_settled([&](const detail::ServerLink& link) {
      const std::size_t most = largest_piece(link);
      for (std::size_t done = 0, size = chunk.rows * row_bytes; done < size; done += most) {
        const auto call = [&](const char* function, rpc::Value last) {
          return link.call_one(shard.first_row, function,
                               {shard.table, static_cast<int>(chunk.array),
                                chunk.first_row * row_bytes + done, std::move(last)});
        };
        body(call, done, std::min(most, size - done));
      }
    });
  }

  const detail::RemoteOperator& remote_;
};

}  // namespace

namespace detail {

void RemoteOperator::read_rows(std::size_t table, std::int64_t first_row, std::span<float> values) const {
  check_rows(table, first_row, values.size());
  const std::int64_t dim = tables[table].dim;
  when_settled([&](const ServerLink& link) {
    for_each_row_piece(link, tables[table], first_row, std::ssize(values) / dim,
                       [&](const std::vector<RowRun>& runs) {
                         std::vector<rpc::List> arguments;
                         arguments.reserve(runs.size());
                         for (const RowRun& run : runs)
                           arguments.push_back({table, run.first_held, run.rows});
                         ServerLink::Calls calls = link.start("read", std::move(arguments), true);
                         const std::vector<rpc::Value> answers = link.finish(calls);
                         for (std::size_t server = 0; server < runs.size(); ++server) {
                           const auto held = answers[server].as<rpc::Array>().values<const float>();
                           if (std::ssize(held) != runs[server].rows * dim)
                             fail<Error>("a parameter server sent other rows than were asked for");
                           for (std::int64_t row = 0; row < runs[server].rows; ++row)
                             std::copy_n(&held[row * dim], dim,
                                         &values[(runs[server].first_given + row * std::ssize(runs)) * dim]);
                         }
                       });
  });
}

void RemoteOperator::write_rows(std::size_t table, std::int64_t first_row, std::span<const float> values) {
  check_rows(table, first_row, values.size());
  const std::int64_t dim = tables[table].dim;
  when_settled([&](const ServerLink& link) {
    for_each_row_piece(
        link, tables[table], first_row, std::ssize(values) / dim, [&](const std::vector<RowRun>& runs) {
          std::vector<rpc::List> arguments;
          for (const RowRun& run : runs) {
            std::vector<float> held(run.rows * dim);
            for (std::int64_t row = 0; row < run.rows; ++row)
              std::copy_n(&values[(run.first_given + row * std::ssize(runs)) * dim], dim, &held[row * dim]);
            arguments.push_back({table, run.first_held, rpc::Array::adopt(std::move(held))});
          }
          ServerLink::Calls calls = link.start("write", std::move(arguments), false);
          link.finish(calls);
        });
  });
}

std::shared_ptr<const ShardAccess> RemoteOperator::access() {
  return std::make_shared<ServedAccess>(*this, link_.servers());
}

void RemoteOperator::publish_step() const {
  when_settled([&](const ServerLink& link) { link.call_all("set_step", {step}); });
}

void RemoteOperator::save(const std::string& name) const {
  when_settled([&](const ServerLink& link) {
    std::random_device random;
    const std::string generation = fmt::format("{:08x}{:08x}", random(), random());
    rpc::Value saved_step;
    try {
      saved_step = link.call_all("save", {name, generation}).front();
    } catch (const rpc::RemoteFailure&) {
      // The disk may be full.
      link.call_all("delete", {name, generation});
      throw;
    }
    const rpc::Value before = link.call_one(0, "commit", {name, generation, saved_step});
    if (!before.as<std::string>().empty()) link.call_all("delete", {name, before});
  });
}

bool RemoteOperator::load(const std::string& name) {
  return when_settled([&](const ServerLink& link) {
    const rpc::Value found = link.call_one(0, "find", {name});
    if (found.is_none()) return false;
    const auto& index = found.as<rpc::List>();
    // One server's damaged file must leave all as they were.
    for (const bool only_verifies : {true, false})
      link.call_all("load", {name, index.at(0), index.at(1), only_verifies});
    step = index.at(1).as<std::int64_t>();
    return true;
  });
}

void RemoteOperator::take_snapshot() const {
  when_settled([](const ServerLink& link) { link.call_all("take_snapshot", {}); });
}

void RemoteOperator::restore_snapshot(bool with_state) const {
  when_settled([&](const ServerLink& link) { link.call_all("restore_snapshot", {with_state}); });
}

}  // namespace detail

RemoteEmbeddingTables::RemoteEmbeddingTables(const rpc::Worker& worker, const RemoteOptions& remote,
                                             std::vector<Table> tables, const Optimizer& optimizer,
                                             EmbeddingOptions options)
    : EmbeddingOperator(std::make_unique<detail::RemoteOperator>(worker, remote, std::move(tables), optimizer,
                                                                 std::move(options))) {}

detail::RemoteOperator& RemoteEmbeddingTables::remote() const {
  return static_cast<detail::RemoteOperator&>(core());
}

void RemoteEmbeddingTables::barrier() { remote().meet({}); }

void RemoteEmbeddingTables::read_rows(std::size_t table, std::int64_t first_row,
                                      std::span<float> values) const {
  remote().read_rows(table, first_row, values);
}

void RemoteEmbeddingTables::write_rows(std::size_t table, std::int64_t first_row,
                                       std::span<const float> values) {
  remote().write_rows(table, first_row, values);
}

void RemoteEmbeddingTables::save(const std::string& name) const { remote().save(name); }

bool RemoteEmbeddingTables::load(const std::string& name) { return remote().load(name); }

void RemoteEmbeddingTables::close() { remote().close(""); }

}  // namespace holdall

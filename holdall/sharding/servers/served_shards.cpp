#include "holdall/sharding/servers/served_shards.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "holdall/base/fail.h"
#include "holdall/rpc/encoding.h"

namespace holdall::detail {
namespace {

LaneMap lanes_on_servers(const OperatorCore& whole, int servers) {
  std::vector<Placement> placements;
  placements.reserve(whole.tables.size());
  for (const Table& table : whole.tables) placements.push_back(placement_on(servers, table));
  return {whole.tables, whole.options.feature_tables, placements, servers};
}

rpc::Array new_floats(std::size_t count) {
  const rpc::Message memory = allocate_message(count * sizeof(float));
  rpc::Array array(std::span(reinterpret_cast<float*>(memory.bytes.data()), count));
  array.owner = memory.owner;
  return array;
}

}  // namespace

ServedShards::ServedShards(TablesSpec its_spec, int its_server)
    : spec(std::move(its_spec)),
      server(its_server),
      whole_(spec.tables, {.kind = spec.optimizer},
             {.stochastic_rounding = spec.stochastic_rounding, .seed = spec.seed}),
      holder_(whole_, lanes_on_servers(whole_, spec.servers), server) {}

std::size_t ServedShards::check(std::span<const std::uint32_t> words, bool has_gradient) const {
  const std::span<const TableView> views = holder_.views();
  std::size_t next = views.size();
  std::size_t floats = 0;
  bool is_sound = next <= words.size();
  for (std::size_t table = 0; is_sound && table < views.size(); next += words[table++]) {
    is_sound = words[table] <= words.size() - next &&
               std::ranges::all_of(words.subspan(next, words[table]),
                                   [&](std::uint32_t row) { return row < views[table].rows; });
    floats += words[table] * views[table].dim;
  }
  if (!is_sound || words.size() != next + (has_gradient ? floats : 0))
    fail("the rows do not fit this server's tables");
  return floats;
}

rpc::Array ServedShards::gather(std::span<const std::uint32_t> rows) const {
  constexpr std::size_t kAhead = 12;
  const rpc::Array values = new_floats(check(rows, false));
  float* target = values.values<float>().data();
  const std::span<const TableView> views = holder_.views();
  std::size_t next = views.size();
  for (std::size_t table = 0; table < views.size(); ++table) {
    const TableView& view = views[table];
    for (const std::size_t end = next + rows[table]; next < end; ++next, target += view.dim) {
      const std::byte* later = view.weights + rows[std::min(next + kAhead, end - 1)] * view.row_bytes();
      prefetch_line(later);
      prefetch_line(later + view.row_bytes() - 1);
      view.read(rows[next] * view.dim, {target, view.dim});
    }
  }
  return values;
}

void ServedShards::update(std::span<const std::span<const std::uint32_t>> gradients,
                          const Optimizer& settings) {
  if (holder_.is_empty() || gradients.empty()) return;
  whole_.step = step;
  holder_.join_summaries(gradients, joined_);
  holder_.update(joined_, settings, whole_);
}

const TableView& ServedShards::view_of(std::size_t table, std::size_t first_row, std::size_t rows) const {
  for (const TableView& view : holder_.views()) {
    if (view.place.table == table && first_row <= view.rows && rows <= view.rows - first_row) return view;
  }
  fail<IndexError>("this server has no such rows of table {}", table);
}

rpc::Array ServedShards::read(std::size_t table, std::size_t first_row, std::size_t rows) const {
  const TableView& view = view_of(table, first_row, rows);
  const rpc::Array values = new_floats(rows * view.dim);
  view.read(first_row * view.dim, values.values<float>());
  return values;
}

void ServedShards::write(std::size_t table, std::size_t first_row, std::span<const float> values) {
  const std::size_t dim = spec.tables.at(table).dim;
  view_of(table, first_row, (values.size() + dim - 1) / dim).write(first_row * dim, values);
}

std::span<std::byte> ServedShards::bytes(std::size_t table, TableArray array, std::size_t first,
                                         std::size_t count) const {
  const std::span<std::byte> all = bytes_of(memory_of(view_of(table, 0, 0)), array);
  if (first > all.size() || count > all.size() - first)
    fail<IndexError>("this server has no such bytes of table {}", table);
  return all.subspan(first, count);
}

std::vector<Tensor> ServedShards::tensors(bool of_state) {
  std::set<std::string> names;
  for (const Table& table : spec.tables) names.insert(table.name);
  const bool has_names = names.size() == spec.tables.size() && !names.contains("");
  std::vector<Tensor> all;
  for (const HeldShard& shard : holder_.shards()) {
    const Table& table = spec.tables[shard.table];
    for (const ShardArray& array : shard_arrays(has_names ? table.name : std::to_string(shard.table),
                                                table.precision, spec.optimizer, shard, of_state))
      all.push_back({array.info, bytes_of(shard.memory, array.array)});
  }
  return all;
}

void ServedShards::save(const std::filesystem::path& folder) {
  for (const bool of_state : {false, true}) {
    File file = File::create(folder / tensor_file(of_state, server));
    write_safetensors(file, tensors(of_state));
    file.sync();
  }
  // Each of these may be new.
  for (const auto& path : {folder, folder.parent_path(), folder.parent_path().parent_path()})
    File::open(path).sync();
}

void ServedShards::take_snapshot(const std::filesystem::path& folder) {
  if (!snapshot_) snapshot_ = std::make_unique<File>(File::temporary(folder));
  std::uint64_t offset = 0;
  for (const bool of_state : {false, true}) {
    for (const Tensor& tensor : tensors(of_state))
      snapshot_->write_at(std::exchange(offset, offset + tensor.bytes.size()), tensor.bytes);
  }
  snapshot_step_ = step;
}

void ServedShards::restore_snapshot(bool with_state) {
  if (!snapshot_) fail("this server has no snapshot of the tables");
  std::uint64_t offset = 0;
  for (const bool of_state : {false, true}) {
    if (of_state && !with_state) return;
    for (const Tensor& tensor : tensors(of_state))
      snapshot_->read_at(std::exchange(offset, offset + tensor.bytes.size()), tensor.bytes);
  }
  step = snapshot_step_;
}

void ServedShards::load(const std::filesystem::path& folder, bool only_verifies) {
  for (const bool of_state : {false, true}) {
    const SafetensorsReader reader(folder / tensor_file(of_state, server));
    for (const Tensor& tensor : tensors(of_state)) {
      only_verifies ? reader.read_rows(tensor.info, tensor.bytes.size() / tensor.info.shape.front(),
                                       [](std::int64_t, auto) {})
                    : reader.read(tensor);
    }
  }
}

}  // namespace holdall::detail

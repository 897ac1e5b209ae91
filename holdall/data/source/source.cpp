#include "holdall/data/source/source.h"

#include <fmt/core.h>

#include <utility>

#include "holdall/base/text.h"
#include "holdall/io/checksum.h"

namespace holdall::detail {
namespace {

class SerialisedPiece final : public SourcePiece {
 public:
  explicit SerialisedPiece(std::string bytes) : bytes_(std::move(bytes)) {}
  ColumnBlock decode(const DecodeOptions&, std::string&) override { return deserialise(bytes_); }
  std::uint64_t checksum() override { return hash_of(std::as_bytes(std::span(bytes_)), 0); }

 private:
  std::string bytes_;
};

class BlockSource final : public Source {
 public:
  BlockSource(SourceInfo info, std::vector<ColumnBlock> blocks)
      : info_(std::move(info)), blocks_(std::move(blocks)) {}

  const SourceInfo& info() const override { return info_; }

  std::unique_ptr<SourcePiece> next() override {
    if (taken_ == blocks_.size()) return nullptr;
    return serialised_piece(serialise(std::exchange(blocks_[taken_++], {})));
  }

 private:
  SourceInfo info_;
  std::vector<ColumnBlock> blocks_;
  std::size_t taken_ = 0;
};

}  // namespace

std::string SourceInfo::place(std::int64_t line) const {
  if (kind == SourceKind::rows) return fmt::format("{}[{}]", name, line);
  return kind == SourceKind::table ? fmt::format("{}, row {}", name, line) : fmt::format("{}:{}", name, line);
}

std::string SourceInfo::place(std::int64_t line, std::string_view column) const {
  return place(line) + (kind == SourceKind::rows ? '[' + quote(column) + ']' : ": column " + quote(column));
}

std::unique_ptr<SourcePiece> serialised_piece(std::string bytes) {
  return std::make_unique<SerialisedPiece>(std::move(bytes));
}

std::unique_ptr<Source> source_of_blocks(SourceInfo info, std::vector<ColumnBlock> blocks) {
  return std::make_unique<BlockSource>(std::move(info), std::move(blocks));
}

}  // namespace holdall::detail

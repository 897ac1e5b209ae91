// Internal: line charts as SVG, which needs no script.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace holdall::detail {

struct ChartPoint {
  double x = 0;
  double y = 0;
  /// A point with a tip is drawn as a dot.
  std::string tip;
};

/// All text is markup.
struct Series {
  std::string name;
  /// A class of the style sheet.
  std::string style;
  std::vector<ChartPoint> points;
};

struct Chart {
  std::string x_label;
  std::string y_label;
  std::vector<Series> series;
  /// The x axis counts epochs from 0, and this one is marked as kept.
  std::optional<int> kept_epoch;
  /// Stands in for a chart without points.
  std::string when_empty =
      "This needs validation or test rows, scored by a release that keeps these figures.";
  bool y_from_zero = false;
  /// Both axes cover the same range, and the line y = x is drawn.
  bool has_diagonal = false;
};

/// The chart with its legend. Points that are not finite are left out.
std::string draw(Chart chart);

}  // namespace holdall::detail

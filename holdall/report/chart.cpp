#include "holdall/report/chart.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "holdall/report/html.h"

namespace holdall::detail {
namespace {

constexpr double kWidth = 520;
constexpr double kHeight = 250;
constexpr double kLeft = 54;
constexpr double kRight = kWidth - 14;
constexpr double kTop = 18;
constexpr double kBottom = kHeight - 38;
constexpr std::size_t kMostDots = 60;

struct Range {
  void add(double value) {
    low = std::min(low, value);
    high = std::max(high, value);
  }

  double low = INFINITY;
  double high = -INFINITY;
};

// A range widened to ticks at round numbers, and where it lies on the page.
class Axis {
 public:
  Axis(Range range, double start, double end, double smallest_step = 0) : start_(start), end_(end) {
    const double size = std::max(std::abs(range.low), std::abs(range.high));
    if (range.high - range.low <= size * 1e-6) {
      const double margin = size == 0 ? 1 : size * 0.01;
      range = {range.low - margin, range.high + margin};
    }
    const double rough = std::max((range.high - range.low) / 6, smallest_step);
    const double power = std::pow(10, std::floor(std::log10(rough)));
    step_ = power * (rough <= power ? 1 : rough <= 2 * power ? 2 : rough <= 5 * power ? 5 : 10);
    first_ = std::floor(range.low / step_);
    steps_ = std::max(1, static_cast<int>(std::ceil(range.high / step_) - first_));
  }

  double place(double value) const { return start_ + (value / step_ - first_) / steps_ * (end_ - start_); }

  std::vector<double> ticks() const {
    std::vector<double> values;
    for (int tick = 0; tick <= steps_; ++tick) values.push_back((first_ + tick) * step_ + 0.0);
    return values;
  }

  std::string label(double tick) const {
    if (step_ >= 1000 && std::abs(tick) < 200 * step_) return format_short(tick);
    if (step_ < 1e-5 || std::abs(tick) >= 1e7) return fmt::format("{:.4g}", tick);
    return fmt::format("{:.{}f}", tick, std::max(0, static_cast<int>(-std::floor(std::log10(step_) + 1e-9))));
  }

 private:
  double start_;
  double end_;
  double step_;
  double first_;
  int steps_;
};

std::string line(const char* style, double x1, double y1, double x2, double y2) {
  return fmt::format(R"(<path class="{}" d="M{:.1f} {:.1f}L{:.1f} {:.1f}"/>)", style, x1, y1, x2, y2);
}

std::string text(const char* anchor, double x, double y, std::string_view words) {
  return fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}">{}</text>)", x, y, anchor, words);
}

std::string draw_axes(const Chart& chart, const Axis& x, const Axis& y) {
  std::string svg;
  for (const double tick : y.ticks()) {
    svg += line("grid", kLeft, y.place(tick), kRight, y.place(tick));
    svg += text("end", kLeft - 7, y.place(tick) + 4, y.label(tick));
  }
  for (const double tick : x.ticks()) svg += text("middle", x.place(tick), kBottom + 17, x.label(tick));
  svg += text("middle", (kLeft + kRight) / 2, kHeight - 3, chart.x_label);
  if (chart.has_diagonal) svg += line("guide", kLeft, kBottom, kRight, kTop);
  if (chart.kept_epoch) {
    const double place = x.place(*chart.kept_epoch);
    svg += line("guide", place, kTop, place, kBottom);
    svg += text("middle", place, kTop - 5, "kept");
  }
  return svg;
}

std::string draw_series(const Series& series, const Axis& x, const Axis& y) {
  std::string path;
  std::string dots;
  for (const ChartPoint& point : series.points) {
    path += fmt::format("{:.1f},{:.1f} ", x.place(point.x), y.place(point.y));
    if (series.points.size() > (point.tip.empty() ? 1 : kMostDots)) continue;
    dots += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="3.5"><title>{}</title></circle>)",
                        x.place(point.x), y.place(point.y), point.tip);
  }
  return fmt::format("<g class=\"{}\"><polyline points=\"{}\"/>{}</g>\n", series.style, path, dots);
}

}  // namespace

std::string draw(Chart chart) {
  Range xs;
  Range ys;
  std::string legend;
  for (Series& series : chart.series) {
    std::erase_if(series.points, [](const ChartPoint& point) { return !std::isfinite(point.x + point.y); });
    if (series.points.empty()) continue;
    legend += fmt::format(R"(<li><i class="{}"></i>{}</li>)", series.style, series.name);
    for (const ChartPoint& point : series.points) {
      xs.add(point.x);
      ys.add(point.y);
    }
  }
  if (legend.empty()) return "<p class=\"empty\">" + chart.when_empty + "</p>";
  if (chart.kept_epoch) xs.add(0);
  if (chart.y_from_zero) ys.add(0);
  if (chart.has_diagonal) xs = ys = {std::min(xs.low, ys.low), std::max(xs.high, ys.high)};
  const Axis x(xs, kLeft, kRight, chart.kept_epoch && xs.high > 1 ? 1 : 0);
  const Axis y(ys, kBottom, kTop);
  std::string svg = draw_axes(chart, x, y);
  for (const Series& series : chart.series) svg += draw_series(series, x, y);
  return fmt::format(R"(<svg class="chart" viewBox="0 0 {} {}" role="img" aria-label="{} by {}">{}</svg>)"
                     R"(<ul class="legend">{}</ul>)",
                     kWidth, kHeight, chart.y_label, chart.x_label, svg, legend);
}

}  // namespace holdall::detail

#include "cli/top/screen/screen.hpp"

#include <algorithm>
#include <utility>

#include "cli/top/describe.hpp"
#include "cli/top/screen/gpu_views.hpp"
#include "cli/top/screen/text_views.hpp"

namespace memprof::top {
namespace {

constexpr int least_width = 40;
constexpr int least_height = 10;
constexpr int page_rows = 10;

struct Order {
  /// The column's title.
  const char* name;
  bool (*before)(const Process& a, const Process& b, Count gpu);
};

constexpr auto orders = std::to_array<Order>({
    {"VRAM",
     [](const Process& a, const Process& b, Count gpu) {
       return std::pair(memory_of(a, gpu), shared_of(a, gpu)) >
              std::pair(memory_of(b, gpu), shared_of(b, gpu));
     }},
    {"GPU%", [](const Process& a, const Process& b,
                Count gpu) { return share_of(a, gpu) > share_of(b, gpu); }},
    {"RAM", [](const Process& a, const Process& b, Count) { return a.ram_bytes > b.ram_bytes; }},
    {"CPU%", [](const Process& a, const Process& b, Count) { return a.cpu_pct > b.cpu_pct; }},
    {"PID", [](const Process& a, const Process& b, Count) { return a.pid < b.pid; }},
    {"User", [](const Process& a, const Process& b, Count) { return a.user < b.user; }},
    {"Kind", [](const Process& a, const Process& b, Count) { return a.kind < b.kind; }},
    {"Name", [](const Process& a, const Process& b, Count) { return a.name < b.name; }},
});

std::size_t stepped(std::size_t place, int step, std::size_t count) {
  return count == 0 ? 0 : (place + count + step) % count;
}

}  // namespace

Screen::Screen(Options options)
    : options_(options), page_(options.one_process ? Page::inspector : Page::overview) {}

void Screen::add(Snapshot snapshot) {
  if (!std::exchange(started_, true)) grid_ = snapshot.gpus.size() > 1;
  history_.add(snapshot, options_.interval_s);
  if (snapshot.backend != "replay") earlier_.warnings.clear();
  for (const std::string& warning : snapshot.warnings) earlier_.warn(warning);
  snapshot_ = std::move(snapshot);
  if (gpu_ >= snapshot_.gpus.size()) gpu_ = 0;
  if (options_.one_process && !snapshot_.processes.empty()) pid_ = snapshot_.processes[0].pid;
}

Count Screen::listed_gpu() const {
  const bool all = grid_ || options_.one_process || snapshot_.gpus.empty();
  return all ? Count() : Count(snapshot_.gpus[gpu_].index);
}

std::vector<const Process*> Screen::listed_processes() const {
  const Count gpu = listed_gpu();
  std::vector<const Process*> listed;
  for (const Process& process : snapshot_.processes) {
    if (!gpu || process.use_of(*gpu) != nullptr) listed.push_back(&process);
  }
  std::ranges::stable_sort(listed, [&](const Process* a, const Process* b) {
    return reversed_ ? orders[sort_].before(*b, *a, gpu) : orders[sort_].before(*a, *b, gpu);
  });
  return listed;
}

int Screen::selected_row(const std::vector<const Process*>& processes) const {
  const auto found = std::ranges::find(processes, pid_.value_or(-1), &Process::pid);
  return found == processes.end() ? 0 : static_cast<int>(found - processes.begin());
}

void Screen::toggle(Page page) {
  page_ = page_ == page ? Page::overview : page;
  scroll_ = 0;
}

void Screen::step_chart(int step) {
  if (page_ == Page::chart) chart_ = stepped(chart_, step, charted_metrics().size());
  page_ = Page::chart;
}

void Screen::move(int step) {
  if (page_ == Page::chart) return step_chart(std::clamp(step, -1, 1));
  if (page_ != Page::overview) {
    scroll_ = std::max(scroll_ + step, 0);
    return;
  }
  const std::vector<const Process*> listed = listed_processes();
  if (listed.empty()) return;
  pid_ =
      listed[std::clamp(selected_row(listed) + step, 0, static_cast<int>(listed.size()) - 1)]->pid;
}

bool Screen::press(Key key) {
  switch (key) {
    case Key::quit:
      return false;
    case Key::grid:
      grid_ = page_ != Page::overview || !grid_;
      page_ = Page::overview;
      break;
    case Key::bottleneck:
      toggle(Page::bottleneck);
      break;
    case Key::help:
      toggle(Page::help);
      break;
    case Key::inspect:
      if (page_ == Page::overview) move(0);
      toggle(Page::inspector);
      break;
    case Key::back:
      page_ = Page::overview;
      break;
    case Key::sort:
      sort_ = stepped(sort_, 1, orders.size());
      break;
    case Key::reverse:
      reversed_ = !reversed_;
      break;
    case Key::next_chart:
      step_chart(1);
      break;
    case Key::previous_chart:
      step_chart(-1);
      break;
    case Key::next_gpu:
      gpu_ = stepped(gpu_, 1, snapshot_.gpus.size());
      break;
    case Key::previous_gpu:
      gpu_ = stepped(gpu_, -1, snapshot_.gpus.size());
      break;
    case Key::up:
      move(-1);
      break;
    case Key::down:
      move(1);
      break;
    case Key::page_up:
      move(-page_rows);
      break;
    case Key::page_down:
      move(page_rows);
      break;
    case Key::other:
      break;
  }
  return true;
}

void Screen::draw_frame(Canvas& canvas, Box& box) const {
  Box top = canvas.write(box.take(1), "memprof top ", Style::strong);
  for (const auto& [applies, mark] : {std::pair(snapshot_.simulated, "SIMULATED"),
                                      {options_.recording, "RECORDING"},
                                      {ended_, "END OF LOG"}}) {
    if (applies) top = canvas.write(canvas.write(top, mark, Style::reverse), " ");
  }
  canvas.write(top, started_ ? describe_origin(snapshot_) : "waiting for the source");

  const char* keys =
      page_ == Page::overview
          ? "q quit  g grid  n/p GPU  c chart  b bottleneck  s sort  Enter inspect  ? help"
      : page_ == Page::chart ? "q quit  Esc back  c/C chart  n/p GPU  ? help"
                             : "q quit  Esc back  up/down scroll  n/p GPU  ? help";
  canvas.write({0, box.y + --box.height, box.width, 1}, keys, Style::faint);
  if (const std::size_t count = earlier_.warnings.size(); count > 0) {
    const std::string more = count > 1 ? " (1 of " + std::to_string(count) + "; ? lists them)" : "";
    canvas.write(canvas.write_right(box.take(1), more, Style::yellow),
                 "warning: " + earlier_.warnings[0], Style::yellow);
  }
}

void Screen::draw_overview(Canvas& canvas, Box box) const {
  const std::vector<const Process*> listed = listed_processes();
  const int rows = static_cast<int>(listed.size());
  const int spare = 2 + std::min(rows, std::max(box.height / 4, 3));
  const GpuPainter painter{canvas, history_, options_.units};
  if (!snapshot_.gpus.empty() && grid_) painter.draw_grid(box, spare, snapshot_.gpus, gpu_);
  if (!snapshot_.gpus.empty() && !grid_) painter.draw_one(box, spare, snapshot_.gpus[gpu_]);

  Box row = box.take(1);
  const int selected = selected_row(listed);
  if (rows > 0) {
    row = canvas.write_right(row,
                             " process " + std::to_string(selected + 1) + " of " +
                                 std::to_string(rows) + ", by " + orders[sort_].name,
                             Style::faint);
  }
  if (snapshot_.system) canvas.write(row, describe_system(*snapshot_.system, options_.units));
  if (listed.empty()) {
    canvas.write(box, describe_no_processes(snapshot_), Style::faint);
  } else {
    draw_table(canvas, box, process_table(listed, listed_gpu(), options_.units), selected,
               orders[sort_].name);
  }
}

render::Document Screen::inspector_page() const {
  const auto found = std::ranges::find(snapshot_.processes, pid_.value_or(-1), &Process::pid);
  if (found != snapshot_.processes.end()) return describe_process(*found, options_.units);
  return {{render::Paragraph{pid_ ? "Process " + std::to_string(*pid_) + " is no longer listed."
                                  : describe_no_processes(snapshot_)}}};
}

void Screen::draw(Canvas& canvas) {
  Box box = canvas.box();
  if (box.width < least_width || box.height < least_height) {
    canvas.write(box, "Needs 40x10; q quits");
    return;
  }
  draw_frame(canvas, box);
  if (page_ == Page::help) {
    render::Document page = help_page();
    for (const std::string& warning : earlier_.warnings) {
      page[0].emplace_back(render::Paragraph{"warning: " + warning, render::Tone::warning});
    }
    draw_document(canvas, box, page, scroll_);
  } else if (!started_) {
    return;
  } else if (page_ == Page::inspector) {
    draw_document(canvas, box, inspector_page(), scroll_);
  } else if (page_ == Page::overview || snapshot_.gpus.empty()) {
    draw_overview(canvas, box);
  } else if (page_ == Page::bottleneck) {
    draw_document(canvas, box, {describe_gpu(snapshot_.gpus[gpu_], options_.units)}, scroll_);
  } else {
    GpuPainter{canvas, history_, options_.units}.draw_enlarged(box, snapshot_.gpus[gpu_],
                                                               charted_metrics()[chart_]);
  }
}

}  // namespace memprof::top
